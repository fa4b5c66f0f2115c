//! Libfabric as a [`Driver`].

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_base::sys::{complain, exit_now};

use super::endpoint::Region;
use super::link::Link;
use super::setup::Message;
use super::{Ofi, ffi};
use crate::LossKind::{BadPacket, LinkFailed};
use crate::fabric::{Common, Driver, Transfer};
use crate::{
    Body, Capabilities, Loss, Packet, Peer, Postponed, Registration, Remote, Rma, Sent, Sink,
    Sleep, Span, Started,
};

/// Providers resend and connect only while they are polled, and no descriptor says when that is due.
/// So a sleep lasts at most this part of the time since anything happened, or the shortest nap.
const NAP_SHARE: u32 = 8;
const SHORTEST_NAP: Duration = Duration::from_micros(500);
/// A provider may be the first to notice that a peer has died. TCP gets this long to say so.
const GRACE: Duration = Duration::from_millis(250);
/// How long the provider gets to end the gets and puts of a peer that is lost.
const DRAINING: Duration = Duration::from_secs(1);

impl Driver for Ofi {
    const NAME: &str = "libfabric";
    type Link = Link;
    type Region = Region;
    type Message = Message;

    fn common(&self) -> &Common<Self> {
        &self.common
    }

    fn common_mut(&mut self) -> &mut Common<Self> {
        &mut self.common
    }

    fn begin_setup(&mut self, peer: Peer) -> bool {
        self.begin_proof(peer)
    }

    fn advance_setup(&mut self, peer: Peer, message: Message, now: Instant) {
        self.answer(peer, message, now);
    }

    fn has_setups(&self) -> bool {
        !self.proofs.is_empty()
    }

    fn pass_time(&mut self, now: Instant) {
        self.tick(now);
    }

    #[inline]
    fn take_completions(&mut self, sink: &mut dyn Sink) -> bool {
        self.take_batch(sink)
    }

    fn serve(&mut self, peer: Peer) {
        let outcome = self.with(peer, |link, registering| {
            link.serve(registering.port);
            let fault = link.fault.as_ref().filter(|(since, _)| since.elapsed() >= GRACE);
            (link.has_departed(), fault.map(|(_, loss)| loss.clone()))
        });
        match outcome {
            Some((true, _)) => self.bid_farewell(peer),
            Some((_, Some(loss))) => self.fail(peer, loss),
            _ => {}
        }
    }

    fn tidy(&mut self, now: Instant, _: bool) {
        self.port.iter_mut().for_each(|port| port.gpus.forget_freed());
        self.find_lost_frames(now);
    }

    fn abilities(&self, is_open: bool) -> Capabilities {
        let has_rma = is_open && self.offers[0].caps & ffi::RMA != 0;
        Capabilities {
            eager_limit: self.sizes.eager_limit,
            rma: if has_rma { Rma::Adapter } else { Rma::None },
            direct_from: 0,
            ..Capabilities::default()
        }
    }

    #[inline]
    fn send_frames(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        // A sleeper may be the watcher itself, which would then not look.
        let is_short = cursor == 0 && packet.size() < self.sizes.short_below && !self.is_armed;
        let is_held = is_short
            && self.burst.takes(to)
            && self.with(to, |link, it| link.hold_back(it.port, packet)) == Some(true);
        let sent = if is_held {
            self.burst.hold_back(to);
            Some(Sent::Whole)
        } else {
            self.with(to, |link, it| link.send(it.port, packet, cursor))
        };
        is_short.then(|| self.burst.note());
        sent.unwrap_or(Sent::Until(cursor))
    }

    fn expose(&mut self, peer: Peer, message: Span) -> Option<Registration> {
        self.with(peer, |_, registering| registering.expose(message))?
    }

    fn start_transfer(&mut self, peer: Peer, transfer: Transfer, token: u64) -> Started {
        let started = self.with(peer, |link, it| link.start_transfer(it, transfer, token));
        started.unwrap_or(Started::Refused)
    }

    /// The link stays open until the peer has answered.
    fn say_goodbye(&mut self, peer: Peer, is_first_call: bool) -> bool {
        if let Some(frames) = self.with(peer, |link, _| link.frames()).filter(|_| is_first_call) {
            self.tell(peer, &Message::Leaving { frames });
        }
        false
    }

    fn window_of(&mut self, peer: Peer, serial: u64) -> Option<Remote> {
        self.with(peer, |link, it| link.window(it.port, serial))?
    }

    fn forget_window_of(link: &mut Link, serial: u64) {
        link.forget_window(serial);
    }

    fn is_busy(link: &Link) -> bool {
        link.has_transfers() || link.fault.is_some()
    }

    fn is_mid_transfer(link: &Link) -> bool {
        link.is_mid_transfer()
    }

    /// One peer's operations cannot be stopped without closing the endpoint. If the provider does not
    /// end them in time, it waits for a peer that is silent. One that is alive could still answer a
    /// get, into memory that the program has had back, so then the process cannot go on.
    fn halt(&mut self, peer: Peer, loss: Option<&Loss>) {
        self.proofs.remove(&peer);
        let Some((link, port)) = self.common.peers[peer].link.take().zip(self.port.as_mut()) else {
            return;
        };
        let start = Instant::now();
        if link.has_transfers() {
            while port.has_pieces_with(peer) && start.elapsed() < DRAINING && port.poll().is_ok() {
                std::thread::sleep(Duration::from_micros(50));
            }
            if let Some(Loss { kind: LinkFailed | BadPacket, sentence }) = loss
                && port.has_pieces_with(peer)
            {
                let me = self.common.peers.me;
                complain(&format!(
                    "{sentence}. {me} ends, since libfabric cannot stop a transfer that is under way"
                ));
                exit_now(1);
            }
            port.abandon(peer);
        }
        link.end(port);
    }

    fn before_sleep(&mut self, sleep: &mut Sleep) {
        self.is_armed = true;
        let is_of_use = self.failure.is_none() || self.common.peers.has_needy();
        let Some(port) = self.port.as_ref().filter(|_| is_of_use) else { return };
        if std::mem::take(&mut self.is_active) || !self.proofs.is_empty() {
            self.last_active = Instant::now();
        }
        sleep.nap_for(SHORTEST_NAP.max(self.last_active.elapsed() / NAP_SHARE));
        sleep.watch(port.endpoint.descriptor.as_ref());
        if !port.endpoint.may_sleep() {
            sleep.nap_for(SHORTEST_NAP);
        }
    }

    fn after_sleep(&mut self) {
        self.is_armed = false;
    }

    fn watch_bursts(&mut self, watcher: Option<Arc<Postponed>>) {
        self.burst.watcher = watcher;
    }

    #[inline]
    fn release_burst(&mut self) {
        if self.burst.end() {
            while let Some(peer) = self.burst.release() {
                self.with(peer, |link, it| link.release(it.port));
            }
        }
    }
}
