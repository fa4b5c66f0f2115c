//! Takes completions to the links that they concern.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use candor_base::sys::complain;

use super::Ofi;
use super::endpoint::Completion;
use super::port::Work;
use crate::LossKind::{BadPacket, LinkFailed};
use crate::fabric::frame::Head;
use crate::fabric::{Driver, State, is_first_to_speak};
use crate::{Peer, Sink};

/// The end of a link explains a failed receive if the two are no further apart than this.
const COINCIDENCE: Duration = Duration::from_secs(2);

impl Ofi {
    #[inline]
    pub(super) fn take_batch(&mut self, sink: &mut dyn Sink) -> bool {
        let Some(port) = self.port.as_mut().filter(|_| self.failure.is_none()) else {
            return false;
        };
        // Buffers go back only now, so that the caller has had its turn to answer what was in them.
        if let Err(why) = port.post_receives().and_then(|()| port.poll()) {
            self.fail_port(why);
            return true;
        }
        let happened = !port.completions.is_empty();
        while let Some(completion) = self.port.as_mut().and_then(|it| it.completions.pop_front()) {
            self.complete(completion, sink);
        }
        happened
    }

    #[inline]
    fn complete(&mut self, Completion { number, outcome }: Completion, sink: &mut dyn Sink) {
        let Some(port) = &mut self.port else { return };
        let Some(work) = port.finish(number) else { return };
        match work {
            Work::Receive(buffer) => {
                port.recycle(buffer);
                match outcome {
                    Ok(0) => {}
                    Ok(len) => {
                        self.receive(buffer.first(len.min(buffer.span.size())).span.bytes(), sink)
                    }
                    Err(why) => _ = self.failed_receive.get_or_insert((Instant::now(), why)),
                }
            }
            Work::Send(peer, _) | Work::Piece(peer, _) => {
                // Nothing takes the buffer before the link has read it.
                work.send_buffer().into_iter().for_each(|buffer| port.return_buffer(buffer));
                self.with(peer, |link, _| link.complete(&work, outcome.err(), sink));
            }
        }
    }

    /// A frame that is from no peer with a link is dropped.
    #[inline]
    fn receive(&mut self, frame: &[u8], sink: &mut dyn Sink) {
        let Some((Head { sender, tag, .. }, _)) = Head::split(frame) else { return };
        tag.costs_credit().then(|| self.burst.hear());
        let peer = Peer(sender);
        let before = self.with(peer, |link, registering| {
            let before = link.received;
            if link.receive(registering, frame, sink).is_none() {
                link.fail(BadPacket, Self::unreadable());
            }
            before
        });
        if let Some(before) = before.filter(|_| self.common.peers[peer].state == State::Connecting)
        {
            self.advance_proof(peer, before);
        }
    }

    /// Nothing says whose frame it was, and its sender's operation may have completed long before.
    /// It is harmless if that peer has died, so it is no ground to end the job.
    pub(super) fn report_failed_receive(&mut self, now: Instant) {
        let peers = &self.common.peers;
        if let Some((time, why)) =
            self.failed_receive.take_if(|(time, _)| now > *time + COINCIDENCE)
            && self.last_end.is_none_or(|end| end + COINCIDENCE < time)
            && is_first_to_speak(peers.me.job, "receive")
        {
            complain(&format!(
                "warning: {} on {} has lost a frame, so a message may never arrive: {why}; `mpirun \
                 --doctor` tries the fabric, and `--mca btl ^ofi` does without it",
                peers.me,
                peers.own_host()
            ));
        }
    }

    #[cold]
    fn fail_port(&mut self, why: String) {
        for peer in self.common.peers.all() {
            self.with(peer, |link, _| link.fail(LinkFailed, why.clone()));
        }
        self.failure = Some(why);
    }
}
