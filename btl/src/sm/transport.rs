//! Shared memory as a [`Transport`].

#![forbid(unsafe_code)]

use std::time::Duration;

use super::{Card, SharedMemory};
use crate::{
    Body, Capabilities, Loss, LossKind, Packet, Peer, Registration, Remote, Rma, Sent, Sink, Sleep,
    Span, Started, Transport,
};

/// A sender in an MPI call may be copying for other peers, or waking up.
const PATIENCE: Duration = Duration::from_micros(50);
/// Where ranks outnumber cores, it may be waiting for its turn.
const PATIENCE_WHEN_CROWDED: Duration = Duration::from_millis(10);
const NO_SLOT: u32 = u32::MAX;

pub struct Neighbours {
    pub memory: SharedMemory,
    /// By peer.
    slots: Vec<u32>,
    patience: Duration,
}

impl Neighbours {
    pub fn new(memory: SharedMemory, crowded: bool) -> Self {
        let patience = if crowded { PATIENCE_WHEN_CROWDED } else { PATIENCE };
        Self { memory, slots: Vec::new(), patience }
    }

    /// Says whether the peer shares this memory.
    pub fn introduce(&mut self, peer: Peer, card: Card) -> bool {
        let Some(slot) = self.memory.introduce(peer, card) else { return false };
        self.slots.resize(self.slots.len().max(peer.index() + 1), NO_SLOT);
        self.slots[peer.index()] = slot as u32;
        true
    }

    #[inline(always)]
    pub fn slot_of(&self, peer: Peer) -> Option<usize> {
        self.slots.get(peer.index()).filter(|&&slot| slot != NO_SLOT).map(|&slot| slot as usize)
    }

    fn slot(&self, neighbour: Peer) -> usize {
        self.slots[neighbour.index()] as usize
    }
}

impl Transport for Neighbours {
    fn send(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        self.memory.send(self.slot(to), packet, cursor)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.memory.poll(sink)
    }

    fn capabilities(&self, _: Peer) -> Capabilities {
        let rma = Rma::Cpu { patience: self.patience };
        Capabilities { rma, fragment: 1 << 20, ..self.memory.capabilities() }
    }

    fn take_next(&mut self, from: Peer, take: &mut dyn FnMut(u8, &[u8]) -> bool) -> Option<bool> {
        self.memory.take_next(self.slot(from), take)
    }

    fn room(&mut self, peer: Peer) -> usize {
        self.memory.room(self.slot(peer))
    }

    fn address_for(&self, peer: Peer, memory: Span) -> u64 {
        self.memory.address_for(self.slot(peer), memory)
    }

    fn register(&mut self, peer: Peer, memory: Span) -> Option<Registration> {
        memory.device().is_none().then(|| self.memory.lease(self.slot(peer), memory))
    }

    fn get(&mut self, peer: Peer, mut into: Span, from: Remote, _: u64) -> Started {
        let is_right = self.memory.read_leased(self.slot(peer), from, into.bytes_mut());
        if is_right { Started::Complete } else { Started::Refused }
    }

    fn put(&mut self, peer: Peer, from: Span, to: Remote, _: u64) -> Started {
        let written = self.memory.put(self.slot(peer), to.address, from.bytes());
        if written.is_ok() { Started::Complete } else { Started::Refused }
    }

    fn offer(&mut self, peer: Peer) -> u64 {
        self.memory.offer(self.slot(peer))
    }

    fn withdraw(&mut self, peer: Peer, ticket: u64) -> bool {
        self.memory.withdraw(self.slot(peer), ticket)
    }

    fn accept(&mut self, peer: Peer, ticket: u64) -> bool {
        let slot = self.slot(peer);
        self.memory.can_copy_directly(slot) && self.memory.accept(slot, ticket)
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if sleep.is_alone() {
            let futex = self.memory.arm_futex();
            return sleep.take_over(|limit| futex.sleep(limit));
        }
        sleep.watch(self.memory.arm_socket().as_ref());
        if !self.memory.has_settled() {
            sleep.nap();
        }
    }

    fn disarm(&mut self) {
        self.memory.disarm();
    }

    fn interrupt(&mut self) {
        self.memory.interrupt();
    }

    fn disconnect(&mut self, peer: Peer, why: &Loss) {
        if why.kind == LossKind::PeerDied {
            self.memory.recover_from(self.slot(peer));
        }
    }
}
