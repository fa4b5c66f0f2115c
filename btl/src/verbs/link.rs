//! All that goes on between this process and one peer, over one connection or more.
//!
//! The first carries all frames. Any others are on further ports, and carry *stripes* of long gets and
//! puts. A connection's place in the list is its *lane*, which is the same at both ends, and a
//! [`Remote`] has a key for each lane. Only memory that stays registered is striped, since registering
//! for one transfer takes longer than one port does to move it.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use super::connection::{Connection, Resources};
use super::device::{MemoryRegion, RemoteAddress};
use super::pairing::Pair;
use super::rail::Rail;
use super::{Config, FRAME, ffi};
use crate::fabric::frame::{Head, Incoming, Tag, words};
use crate::fabric::{EAGER_LIMIT, RegistrationCache, Transfer};
use crate::{Peer, Registration, Remote, Sink, Span, Started};

pub const MOST_LANES: usize = 4;
/// One port of 100 Gb/s takes 20 µs for this.
const STRIPED_FROM: usize = 256 << 10;
/// Stripes begin a whole number of pages apart.
const STRIPE_UNIT: usize = 4096;

/// What all links share.
pub struct Shared<'a> {
    pub rails: &'a mut [Rail],
    pub cache: &'a mut RegistrationCache<MemoryRegion>,
    pub config: &'a Config,
    pub job: u64,
}

impl Shared<'_> {
    #[inline]
    fn of(&mut self, connection: &Connection) -> Resources<'_> {
        let (rail, config, job) = (&mut self.rails[connection.rail], self.config, self.job);
        Resources { rail, cache: self.cache, config, job }
    }
}

/// More lanes are set up only for a pair that has a use for them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Widening {
    #[default]
    Unneeded,
    Wanted,
    Begun,
}

#[derive(Default)]
pub struct Link {
    /// There is at least one, and only the last may be unproven.
    pub lanes: Vec<Connection>,
    pub widening: Widening,
    /// The leader's routes for further lanes.
    pub spare_routes: Vec<Pair>,
    incoming: Incoming,
    /// The peer's windows, by serial. `None` until it has answered, which it does only if it can.
    pub windows: HashMap<u64, Option<Remote>>,
    /// By token: how many stripes of a transfer must end before its last.
    stripes: HashMap<u64, usize>,
}

/// A lane's registration of some memory.
type Way = (usize, Arc<MemoryRegion>);

/// The key for a lane without a registration is zero.
fn remote(memory: Span, ways: &[Way]) -> Remote {
    let mut key = [0; MOST_LANES / 2];
    for (lane, region) in ways {
        key[lane / 2] |= u64::from(region.rkey) << (32 * (lane % 2));
    }
    Remote { address: memory.address() as u64, key }
}

fn on_lane(Remote { address, key }: Remote, lane: usize) -> RemoteAddress {
    RemoteAddress { address, key: (key[lane / 2] >> (32 * (lane % 2))) as u32 }
}

impl Link {
    /// Whether [`serve`](Self::serve) has work, or there is a fault or a wish to deal with.
    #[inline]
    pub fn needs_service(&self, rails: &[Rail]) -> bool {
        self.lanes.iter().any(|it| it.needs_service(&rails[it.rail]))
            || self.widening == Widening::Wanted
    }

    /// Posts what is owed or waiting, as far as there is room.
    pub fn serve(&mut self, shared: &mut Shared) {
        self.lanes.iter_mut().for_each(|it| it.serve(&mut shared.of(it)));
    }

    pub fn has_transfers(&self) -> bool {
        self.lanes.iter().any(|it| it.transfers.are_under_way())
    }

    pub fn is_mid_transfer(&self) -> bool {
        self.incoming.is_mid_packet() || self.has_transfers()
    }

    /// The first lane's registration, and those that `find` gives on the other proven lanes.
    fn ways(
        &self,
        shared: &mut Shared,
        first: Arc<MemoryRegion>,
        find: impl Fn(usize, &mut Resources) -> Option<Arc<MemoryRegion>>,
    ) -> Vec<Way> {
        let others = self.lanes.iter().enumerate().skip(1).filter(|(_, it)| it.is_proven);
        let others = others.filter_map(|(lane, it)| Some((lane, find(lane, &mut shared.of(it))?)));
        std::iter::once((0, first)).chain(others).collect()
    }

    /// Registers a whole message for the peer to read, unless copying it is cheaper.
    pub fn expose(&self, shared: &mut Shared, message: Span) -> Option<Registration> {
        let (size, mut resources) = (message.size(), shared.of(&self.lanes[0]));
        (size > EAGER_LIMIT).then_some(())?;
        let (ways, debit) = if let Some(first) = resources.lasting(message) {
            (
                self.ways(shared, first, |_, it| {
                    (size >= STRIPED_FROM).then(|| it.lasting(message))?
                }),
                None,
            )
        } else {
            // Any number of sends may be waiting for their receivers.
            let debit = resources.cache.budget.debit(size)?;
            (vec![(0, resources.register(message, size, ffi::ACCESS_REMOTE_READ)?)], Some(debit))
        };
        Some(Registration::new(remote(message, &ways), (ways, debit)))
    }

    pub fn start_transfer(
        &mut self,
        shared: &mut Shared,
        transfer: Transfer,
        token: u64,
    ) -> Started {
        let (direction, local, remote) = transfer;
        let (size, is_on_gpu) = (local.size(), local.device().is_some());
        let may_last = is_on_gpu || size > FRAME;
        match may_last.then(|| shared.of(&self.lanes[0]).lasting(local)).flatten() {
            None if is_on_gpu => return Started::Refused,
            Some(first) if size >= STRIPED_FROM => {
                let find = |lane, it: &mut Resources| {
                    (on_lane(remote, lane).key != 0).then(|| it.lasting(local))?
                };
                let ways = self.ways(shared, first, find);
                let stripe = size.div_ceil(ways.len()).next_multiple_of(STRIPE_UNIT);
                self.stripes.extend((ways.len() > 1).then_some((token, ways.len() - 1)));
                for ((lane, region), start) in ways.into_iter().zip((0..).step_by(stripe)) {
                    let here = local.part(start..size.min(start + stripe));
                    let part = (direction, here, on_lane(remote.plus(start), lane));
                    self.lanes[lane].queue_transfer(part, Some(region), token);
                }
                if self.widening == Widening::Unneeded {
                    self.widening = Widening::Wanted;
                }
            }
            region => {
                self.lanes[0].queue_transfer((direction, local, on_lane(remote, 0)), region, token)
            }
        }
        self.serve(shared);
        Started::Pending
    }

    pub fn window(&mut self, shared: &mut Shared, serial: u64) -> Option<Remote> {
        let place = *self.windows.entry(serial).or_insert_with(|| {
            self.lanes[0].owe(Tag::KeyWanted, [serial, 0, 0, 0]);
            None
        });
        self.serve(shared);
        place
    }

    /// The old keys serve until the new ones have come.
    pub fn renew_keys(&mut self) {
        self.windows.keys().for_each(|&it| self.lanes[0].owe(Tag::KeyWanted, [it, 0, 0, 0]));
    }

    /// The lane's request with this id has succeeded.
    #[inline]
    pub fn complete(&mut self, lane: usize, id: u64, rail: &mut Rail, sink: &mut dyn Sink) {
        self.lanes[lane].complete(id, rail, &mut |token| match self.stripes.remove(&token) {
            None => sink.completed(token),
            Some(1) => {}
            Some(others) => _ = self.stripes.insert(token, others - 1),
        });
    }

    /// Acts on a frame. `None` means that it makes no sense.
    #[inline]
    pub fn receive(
        &mut self,
        shared: &mut Shared,
        from: Peer,
        (head, bytes): (Head, &[u8]),
        sink: &mut dyn Sink,
    ) -> Option<()> {
        self.lanes[0].count(head)?;
        match head.tag {
            Tag::Whole | Tag::First | Tag::More | Tag::Several => {
                self.incoming.deliver(from, head, bytes, sink)?
            }
            Tag::Credit | Tag::Goodbye => {}
            Tag::KeyWanted => self.tell_keys(shared, words(bytes)?.0),
            Tag::Key => {
                let ([serial, address, key @ ..], _) = words::<4>(bytes)?;
                self.windows.entry(serial).and_modify(|it| *it = Some(Remote { address, key }));
            }
        }
        Some(())
    }

    fn tell_keys(&mut self, shared: &mut Shared, [serial]: [u64; 1]) {
        let find = |it: &mut Resources| it.cache.window(&it.rail.device, serial);
        let Some((first, memory)) = find(&mut shared.of(&self.lanes[0])) else { return };
        let is_long = memory.size() >= STRIPED_FROM;
        let ways = self.ways(shared, first, |_, it| Some(is_long.then(|| find(it))??.0));
        let Remote { address, key: [low, high] } = remote(memory, &ways);
        self.lanes[0].owe(Tag::Key, [serial, address, low, high]);
    }
}
