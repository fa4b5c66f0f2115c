//! The in-memory transport. It takes every liberty that the contract allows.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use candor_btl::{
    Body, Capabilities, DirectAccess, FIRST_PIECE, Packet, Peer, Sent, Sink, Sleeper, Transport,
};
use candor_pml::Endpoint;

use super::{Conditions, Dice};

struct Piece {
    /// The packet's kind and size, if this piece begins it.
    begins: Option<(u8, usize)>,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Channel {
    pieces: VecDeque<Piece>,
    bytes: usize,
}

/// All that is on its way.
pub(super) struct Wire {
    conditions: Conditions,
    dice: Dice,
    /// For each receiver, its channels that are not empty.
    inboxes: Vec<BTreeMap<Peer, Channel>>,
    offers: HashSet<u64>,
    pub endpoints: Vec<Weak<Endpoint<Port>>>,
}

impl Wire {
    pub fn new(ranks: usize, conditions: Conditions) -> Self {
        let inboxes = (0..ranks).map(|_| BTreeMap::new()).collect();
        Self {
            conditions,
            dice: Dice(!conditions.seed),
            inboxes,
            offers: HashSet::new(),
            endpoints: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.inboxes.iter().all(BTreeMap::is_empty)
    }

    /// Whether a channel delivers now. Each has a speed of its own, so some fall far behind.
    fn is_due(&mut self, from: Peer, to: Peer) -> bool {
        let pair = u64::from(from.0) << 32 | u64::from(to.0);
        self.dice.one_in(1 + Dice(self.conditions.seed ^ pair).below(self.conditions.delay))
    }

    fn pop(&mut self, from: Peer, to: Peer) -> Option<Piece> {
        let inbox = &mut self.inboxes[to.index()];
        let channel = inbox.get_mut(&from)?;
        let piece = channel.pieces.pop_front()?;
        channel.bytes -= piece.bytes.len();
        if channel.pieces.is_empty() {
            inbox.remove(&from);
        }
        Some(piece)
    }
}

/// One rank's end of the wire.
pub struct Port {
    me: Peer,
    wire: Arc<Mutex<Wire>>,
    conditions: Conditions,
    /// Runs before each look at the wire.
    pub(super) meanwhile: Option<Box<dyn FnMut() + Send>>,
}

impl Port {
    pub(super) fn new(me: Peer, wire: Arc<Mutex<Wire>>, conditions: Conditions) -> Self {
        Self { me, wire, conditions, meanwhile: None }
    }

    fn let_others_run(&mut self) {
        if let Some(meanwhile) = &mut self.meanwhile {
            meanwhile();
        }
    }

    fn copy(&mut self, from: *const u8, to: *mut u8, bytes: usize) -> io::Result<()> {
        if self.wire.lock().unwrap().dice.one_in(4) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        // SAFETY: all ranks share this address space, and the peer has named the memory.
        unsafe { to.copy_from(from, bytes) };
        Ok(())
    }
}

/// While a rank sleeps inside a task, all take a step.
pub struct Sleep(Vec<Weak<Endpoint<Port>>>);

impl Sleeper for Sleep {
    fn sleep(self, _: Duration) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|endpoint| _ = endpoint.progress());
    }
}

impl Transport for Port {
    type Sleeper = Sleep;

    fn send<B: Body + ?Sized>(&mut self, to: Peer, packet: &Packet<B>, mut cursor: usize) -> Sent {
        let Wire { conditions, dice, inboxes, .. } = &mut *self.wire.lock().unwrap();
        let (channel, size) = (inboxes[to.index()].entry(self.me).or_default(), packet.size());
        while channel.bytes < conditions.capacity {
            let (header, least) =
                if cursor == 0 { (packet.header, FIRST_PIECE) } else { (&[][..], 1) };
            let mut bytes = vec![0; (least + dice.below(conditions.piece)).min(size - cursor)];
            let (front, back) = bytes.split_at_mut(header.len());
            front.copy_from_slice(header);
            packet.body.read(cursor.saturating_sub(packet.header.len()), back);
            let begins = (cursor == 0).then_some((packet.kind, size));
            cursor += bytes.len();
            channel.bytes += bytes.len();
            channel.pieces.push_back(Piece { begins, bytes });
            if cursor == size {
                return Sent::Whole;
            }
        }
        Sent::Until(cursor)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.let_others_run();
        let wire = &mut *self.wire.lock().unwrap();
        let mut delivered = false;
        for from in wire.inboxes[self.me.index()].keys().copied().collect::<Vec<_>>() {
            let pieces = if wire.is_due(from, self.me) { 1 + wire.dice.below(8) } else { 0 };
            for _ in 0..pieces {
                let Some(Piece { begins, bytes }) = wire.pop(from, self.me) else { break };
                delivered = true;
                match begins {
                    Some((kind, size)) => sink.begin(from, kind, size, &bytes),
                    None if wire.dice.one_in(2) => sink.more(from, &bytes),
                    None => land(sink, from, &bytes),
                }
            }
        }
        delivered
    }

    fn take_next(&mut self, from: Peer, take: impl FnOnce(u8, &[u8]) -> bool) -> Option<bool> {
        self.let_others_run();
        let wire = &mut *self.wire.lock().unwrap();
        if wire.dice.one_in(16) {
            return Some(false);
        }
        let Piece { begins, bytes } = wire.inboxes[self.me.index()].get(&from)?.pieces.front()?;
        let taken = begins.is_some_and(|(kind, size)| size == bytes.len() && take(kind, bytes));
        Some(taken && wire.pop(from, self.me).is_some())
    }

    fn capabilities(&self, _: Peer) -> Capabilities {
        let Conditions { eager_limit, direct_from, .. } = self.conditions;
        Capabilities { eager_limit, direct_from, ..Capabilities::default() }
    }

    fn direct(&mut self, _: Peer) -> Option<&mut dyn DirectAccess> {
        Some(self)
    }

    fn arm(&mut self) -> Sleep {
        let everyone = &self.wire.lock().unwrap().endpoints;
        Sleep(if self.meanwhile.is_none() { everyone.clone() } else { Vec::new() })
    }

    fn disarm(&mut self) {}

    fn interrupt(&mut self) {}
}

/// Delivers bytes as a socket does: straight into place, as far as the sink offers that.
fn land(sink: &mut impl Sink, from: Peer, bytes: &[u8]) {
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

impl DirectAccess for Port {
    fn get(&mut self, _: Peer, address: u64, into: &mut [u8]) -> io::Result<()> {
        self.copy(address as *const u8, into.as_mut_ptr(), into.len())
    }

    fn put(&mut self, _: Peer, address: u64, data: &[u8]) -> io::Result<()> {
        self.copy(data.as_ptr(), address as *mut u8, data.len())
    }

    /// No other rank runs between an offer and its withdrawal, so chance decides which wins.
    fn offer(&mut self, _: Peer) -> u64 {
        let wire = &mut *self.wire.lock().unwrap();
        let ticket = wire.dice.roll();
        wire.offers.insert(ticket);
        ticket
    }

    fn withdraw(&mut self, _: Peer, ticket: u64) -> bool {
        let wire = &mut *self.wire.lock().unwrap();
        wire.dice.one_in(2) && wire.offers.remove(&ticket)
    }

    fn accept(&mut self, _: Peer, ticket: u64) -> bool {
        self.wire.lock().unwrap().offers.remove(&ticket)
    }
}
