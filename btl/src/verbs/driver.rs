//! Verbs as a [`Driver`].

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::Verbs;
use super::device::MemoryRegion;
use super::link::{Link, Widening};
use super::message::SetupMessage;
use crate::fabric::frame::Tag;
use crate::fabric::{Common, Driver, EAGER_LIMIT, Transfer};
use crate::{
    Body, Capabilities, Packet, Peer, Registration, Remote, Rma, Sent, Sink, Sleep, Span, Started,
};

/// After this long, no more completions come for a queue pair that is no longer used.
const AFTERLIFE: Duration = Duration::from_secs(1);

impl Driver for Verbs {
    const NAME: &str = "RDMA";
    type Link = Link;
    type Region = MemoryRegion;
    type Message = SetupMessage;

    fn common(&self) -> &Common<Self> {
        &self.common
    }

    fn common_mut(&mut self) -> &mut Common<Self> {
        &mut self.common
    }

    fn begin_setup(&mut self, peer: Peer) -> bool {
        self.offer_addresses(peer)
    }

    fn advance_setup(&mut self, peer: Peer, message: SetupMessage, now: Instant) {
        self.answer(peer, message, now);
    }

    fn has_setups(&self) -> bool {
        !self.setups.is_empty()
    }

    fn pass_time(&mut self, now: Instant) {
        self.expire_proofs(now);
    }

    #[inline]
    fn take_completions(&mut self, sink: &mut dyn Sink) -> bool {
        (0..self.rails.len()).fold(false, |happened, rail| self.take_batch(rail, sink) | happened)
    }

    fn serve(&mut self, peer: Peer) {
        let outcome = self.with(peer, |link, shared| {
            link.serve(shared);
            (link.lanes.iter().any(|it| it.fault.is_some()), link.widening)
        });
        match outcome {
            Some((true, _)) => self.fail(peer),
            Some((_, Widening::Wanted)) => self.widen(peer),
            _ => {}
        }
    }

    fn tidy(&mut self, now: Instant, is_quiet: bool) {
        self.read_events();
        self.rails.iter_mut().for_each(|rail| rail.gpus.cache.forget_freed());
        // So that a job that spawns one job after another does not run out of them.
        self.spent.retain(|&(_, since)| !is_quiet || now < since + AFTERLIFE);
    }

    fn abilities(&self, is_open: bool) -> Capabilities {
        let rma = if is_open { Rma::Adapter } else { Rma::None };
        Capabilities { eager_limit: EAGER_LIMIT, rma, direct_from: 0, ..Capabilities::default() }
    }

    #[inline]
    fn send_frames(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        let sent = self.with(to, |link, shared| {
            let first = &mut link.lanes[0];
            first.send(&mut shared.rails[first.rail], packet, cursor)
        });
        sent.unwrap_or(Sent::Until(cursor))
    }

    fn expose(&mut self, peer: Peer, message: Span) -> Option<Registration> {
        self.with(peer, |link, shared| link.expose(shared, message))?
    }

    fn start_transfer(&mut self, peer: Peer, transfer: Transfer, token: u64) -> Started {
        let started = self.with(peer, |link, shared| link.start_transfer(shared, transfer, token));
        started.unwrap_or(Started::Refused)
    }

    fn say_goodbye(&mut self, peer: Peer, is_first_call: bool) -> bool {
        let is_drained = self.with(peer, |link, _| {
            is_first_call.then(|| link.lanes[0].owe(Tag::Goodbye, [0; 4]));
            link.lanes[0].is_drained()
        });
        is_drained != Some(false)
    }

    fn window_of(&mut self, peer: Peer, serial: u64) -> Option<Remote> {
        self.with(peer, |link, shared| link.window(shared, serial))?
    }

    fn forget_window_of(link: &mut Link, serial: u64) {
        link.windows.remove(&serial);
    }

    fn is_busy(link: &Link) -> bool {
        link.has_transfers()
    }

    fn is_mid_transfer(link: &Link) -> bool {
        link.is_mid_transfer()
    }

    fn halt(&mut self, peer: Peer, _: Option<&crate::Loss>) {
        self.halt_lanes(peer, 0);
        self.setups.remove(&peer);
    }

    fn before_sleep(&mut self, sleep: &mut Sleep) {
        for rail in self.rails.iter().filter(|rail| rail.fault.is_none()) {
            rail.device.arm().iter().for_each(|it| sleep.watch(Some(it)));
        }
    }

    fn after_sleep(&mut self) {
        self.rails.iter().for_each(|rail| rail.device.clear_notices());
    }
}
