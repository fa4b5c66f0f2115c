//! One rank's end of the wire. It takes every liberty that a transport's contract allows.

use std::sync::Arc;
use std::time::Duration;

use candor_btl::{
    Body, Capabilities, LossKind, Packet, Peer, Registration, Remote, Rma, Sent, Sink, Sleep, Span,
    Started, Transport,
};

use super::conditions::TICK;
use super::heap::unbilled;
use super::wire::{Part, Piece};
use super::{Conditions, SharedWire, fibres};

/// Ranks use their ports more often than they send pieces.
const RANK_STALL_RARITY: usize = 8;

pub struct Port {
    me: Peer,
    wire: SharedWire,
    conditions: Conditions,
    /// The rank dies at this use of the port.
    pub uses_left: Option<usize>,
    /// Those that its adapter has yet to carry out.
    gets: usize,
}

impl Port {
    /// On a fibre, it must be the one with the rank's number.
    pub fn new(me: Peer, wire: &SharedWire) -> Self {
        let conditions = wire.lock().conditions;
        Self { me, wire: wire.clone(), conditions, uses_left: None, gets: 0 }
    }

    /// Lets other fibres run, and perhaps ends this one.
    fn hesitate(&mut self) {
        if !fibres::is_inside() || self.conditions.machine.is_some() {
            return;
        }
        let mut wire = self.wire.lock();
        let time = wire.dice.time_below(TICK) + wire.stall(RANK_STALL_RARITY);
        drop(wire);
        fibres::pass(time);
        if self.uses_left == Some(0) {
            self.wire.lock().kill(self.me);
            fibres::halt();
        }
        self.uses_left = self.uses_left.map(|left| left - 1);
    }

    fn before_look(&mut self) {
        let blocking = self.wire.lock().blocking.take_if(|(rank, _)| *rank == self.me);
        if let Some((rank, mut meanwhile)) = blocking {
            meanwhile();
            self.wire.lock().blocking = Some((rank, meanwhile));
        }
        self.hesitate();
    }

    /// Spends the time that receiving takes.
    fn pay_for(&self, from: Peer, piece: Piece) {
        let wire = self.wire.lock();
        let (costs, is_copied) = (wire.costs(from, self.me), wire.are_neighbours(from, self.me));
        drop(wire);
        if let Some(costs) = costs {
            fibres::pass(costs.overhead + costs.transfer(if is_copied { piece.len() } else { 0 }));
        }
        unbilled(|| drop(piece));
    }

    fn deliver_one(&mut self, sink: &mut dyn Sink) -> bool {
        let mut wire = self.wire.lock();
        let Some(from) = unbilled(|| wire.next_sender(self.me)) else { return false };
        let (piece, lands) = (unbilled(|| wire.pop(from, self.me)), wire.dice.one_in(2));
        drop(wire);
        match piece.part {
            Part::First { kind, size } => sink.begin(from, kind, size, &piece.bytes),
            Part::Later if lands => land(sink, from, &piece.bytes),
            Part::Later => sink.more(from, &piece.bytes),
            Part::Loss => {
                sink.lost(from, LossKind::PeerDied.because(format!("rank {} has died", from.0)))
            }
            Part::Get { into, from: remote, token } => {
                self.gets -= 1;
                match self.read(from, into, remote) {
                    true => sink.completed(token),
                    false => {
                        assert!(self.wire.lock().is_gone(from), "a get outlived its registration")
                    }
                }
            }
        }
        land_hollow(sink, from, piece.hollow);
        self.pay_for(from, piece);
        true
    }

    /// Copies as the peer's registration allows, and says whether that was still there.
    fn read(&self, peer: Peer, mut into: Span, from: Remote) -> bool {
        let wire = self.wire.lock();
        let memory = wire.registrations.get(&from.key[0]).and_then(|it| it.upgrade());
        let Some(memory) = memory.filter(|_| !wire.is_gone(peer)) else { return false };
        let (start, len) = (from.address as usize - memory.address(), into.size());
        into.bytes_mut().copy_from_slice(memory.part(start..start + len).bytes());
        true
    }

    fn is_unlucky(&self) -> bool {
        self.wire.lock().dice.one_in(8)
    }
}

/// Delivers bytes as a socket does: straight into place, as far as the sink offers that.
fn land(sink: &mut dyn Sink, from: Peer, bytes: &[u8]) {
    let mut count = 0;
    if let Some(room) = sink.landing(from) {
        count = room.len().min(bytes.len());
        room[..count].copy_from_slice(&bytes[..count]);
        sink.landed(from, count);
    }
    if count < bytes.len() {
        sink.more(from, &bytes[count..]);
    }
}

/// Delivers so many bytes, without writing them if the sink allows that.
fn land_hollow(sink: &mut dyn Sink, from: Peer, mut left: usize) {
    static ZEROS: [u8; 8 << 10] = [0; _];
    while left > 0 {
        let room = sink.landing(from).map(|room| room.len());
        let count = room.unwrap_or(ZEROS.len()).min(left);
        match room {
            Some(_) => sink.landed(from, count),
            None => sink.more(from, &ZEROS[..count]),
        }
        left -= count;
    }
}

impl Transport for Port {
    fn send(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        let costs = self.wire.lock().costs(self.me, to);
        match costs {
            Some(costs) => fibres::pass(costs.overhead),
            None => self.hesitate(),
        }
        unbilled(|| self.wire.lock().send((self.me, to), packet, cursor))
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.before_look();
        let most = match self.conditions.machine {
            Some(_) => 1,
            None => 1 + self.wire.lock().dice.below(8),
        };
        (0..most).take_while(|_| self.deliver_one(sink)).count() > 0
    }

    fn take_next(&mut self, from: Peer, take: &mut dyn FnMut(u8, &[u8]) -> bool) -> Option<bool> {
        self.before_look();
        let mut wire = self.wire.lock();
        if self.conditions.machine.is_none() && wire.dice.one_in(16) {
            return Some(false);
        }
        let Piece { part, bytes, .. } = wire.peek(from, self.me)?;
        if !matches!(*part, Part::First { kind, size } if size == bytes.len() && take(kind, bytes))
        {
            return Some(false);
        }
        let piece = unbilled(|| wire.pop(from, self.me));
        drop(wire);
        self.pay_for(from, piece);
        Some(true)
    }

    fn capabilities(&self, _: Peer) -> Capabilities {
        self.conditions.capabilities
    }

    /// It often promises more than the wire takes, as a real one may when its ring is full.
    fn room(&mut self, _: Peer) -> usize {
        let Capabilities { rma, fragment, .. } = self.conditions.capabilities;
        match rma {
            Rma::Cpu { .. } => self.wire.lock().dice.pick(&[0, 7, fragment, usize::MAX]),
            _ => 0,
        }
    }

    fn register(&mut self, _: Peer, memory: Span) -> Option<Registration> {
        let memory = (!self.is_unlucky()).then(|| Arc::new(memory))?;
        let mut wire = self.wire.lock();
        let key = wire.dice.roll();
        wire.registrations.insert(key, Arc::downgrade(&memory));
        Some(Registration::new(Remote { address: memory.address() as u64, key: [key, 0] }, memory))
    }

    fn get(&mut self, peer: Peer, mut into: Span, from: Remote, token: u64) -> Started {
        if self.conditions.capabilities.rma == Rma::Adapter && !self.is_unlucky() {
            self.wire.lock().push(peer, self.me, (Part::Get { into, from, token }, Vec::new(), 0));
            self.gets += 1;
            return Started::Pending;
        }
        // Long enough for the peer to take up an offer, or to end its send.
        let time = self.wire.lock().dice.time_below(TICK * 3 * self.conditions.delay as u32);
        fibres::is_inside().then(|| fibres::pass(time));
        self.hesitate();
        into.bytes_mut().fill(0xee);
        let is_read = !self.is_unlucky() && self.read(peer, into, from);
        if is_read { Started::Complete } else { Started::Refused }
    }

    fn put(&mut self, peer: Peer, from: Span, to: Remote, _: u64) -> Started {
        self.hesitate();
        if self.is_unlucky() || self.wire.lock().is_gone(peer) {
            return Started::Refused;
        }
        // SAFETY: all ranks share this address space, and the peer has named the memory.
        let mut to = unsafe { Span::new(to.address as usize, from.size(), None) };
        to.bytes_mut().copy_from_slice(from.bytes());
        Started::Complete
    }

    fn offer(&mut self, _: Peer) -> u64 {
        let wire = &mut *self.wire.lock();
        let ticket = wire.dice.roll();
        wire.offers.insert(ticket);
        ticket
    }

    fn withdraw(&mut self, _: Peer, ticket: u64) -> bool {
        self.wire.lock().offers.remove(&ticket)
    }

    fn accept(&mut self, peer: Peer, ticket: u64) -> bool {
        self.withdraw(peer, ticket)
    }

    fn is_working(&self) -> bool {
        self.gets > 0
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        let (me, wire) = (self.me, self.wire.clone());
        sleep.take_over(move |limit| {
            if !fibres::is_inside() {
                return step_all(me, &wire);
            }
            let due = wire.lock().next_due(me).unwrap_or(Duration::MAX);
            fibres::sleep(limit.min(due.saturating_sub(fibres::now())));
        });
    }
}

/// While a rank of a [`Cluster`](super::Cluster) sleeps inside a task, all take a step.
fn step_all(sleeper: Peer, wire: &SharedWire) {
    let wire = wire.lock();
    let is_blocking = wire.blocking.as_ref().is_some_and(|(rank, _)| *rank == sleeper);
    let everyone = if is_blocking { Vec::new() } else { wire.endpoints.clone() };
    drop(wire);
    fibres::pass(TICK);
    everyone.iter().filter_map(|it| it.upgrade()).for_each(|endpoint| _ = endpoint.progress());
}
