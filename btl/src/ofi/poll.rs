//! Takes completions to the links that they concern.

#![forbid(unsafe_code)]

use std::time::Instant;

use super::Ofi;
use super::endpoint::Completion;
use super::port::Work;
use super::setup::Message;
use crate::LossKind::{BadPacket, LinkFailed};
use crate::fabric::frame::Head;
use crate::fabric::{Driver, State};
use crate::{Peer, Sink};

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
                    Err(why) => (self.failed_receive, self.must_count) = (why, true),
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

    /// Nothing says whose frame a failed receive has lost, and it is harmless if that peer has died.
    /// So every peer is asked how many it has sent, and a link fails if those do not all come.
    pub(super) fn find_lost_frames(&mut self, now: Instant) {
        if std::mem::take(&mut self.must_count) {
            let peers = &self.common.peers;
            for peer in Vec::from_iter(peers.all().filter(|&peer| peers.is_open(peer))) {
                self.tell(peer, &Message::Count);
            }
        }
        for (peer, frames, _) in Vec::from_iter(self.counts.extract_if(.., |it| it.2 <= now)) {
            let why =
                format!("a receive has failed, and its frame is lost: {}", self.failed_receive);
            self.with(peer, |link, _| {
                (!link.has_received(frames)).then(|| link.fail(LinkFailed, why))
            });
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
