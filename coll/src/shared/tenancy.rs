//! How a series of collective calls earns an arena, and takes turns in it.
//!
//! Most communicators are used a few times, so making one must stay free. At an early call a host's
//! first member claims a unit and tells the others, and some calls later all begin to use it. By
//! then the word has long arrived, so that no call waits for a rank that it otherwise would not.
//! The world needs no word, since a unit is reserved for it, and so uses that from its second call.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Poll, Waker};

use candor_pml::{
    Buffer, Endpoint, Envelope, Incoming, Lane, Outgoing, Pattern, RequestId, Result,
};

use super::arena::Arena;
use super::layout::{IN_USE, Members, RESERVED, UNITS};
use crate::waiting::either_way;
use crate::{Channel, Roster};

const OFFERED_AT: u64 = 4;
/// The calls that go by messages.
pub const USED_FROM: u64 = 16;

/// The claim on an arena of calls that all ranks start in one order: a communicator's blocking ones, its nonblocking ones,
/// or those of one persistent request.
#[derive(Default)]
pub struct Tenancy {
    /// Calls are started one after another, so a load and a store are enough.
    calls: AtomicU64,
    offer: OnceLock<Box<Offer>>,
    is_reserved: AtomicBool,
}

struct Offer {
    members: Arc<Members>,
    /// Tells this series from any other that has the unit before or after it.
    tenant: u64,
    state: Mutex<State>,
    /// The nonblocking call whose turn it is. It changes only while `state` is locked.
    serving: AtomicU64,
    /// Set in call `USED_FROM`.
    arena: OnceLock<Option<Arena>>,
}

struct State {
    unit: Unit,
    /// The nonblocking calls that wait for their turn.
    waiting: BTreeMap<u64, Waker>,
}

#[derive(Clone, Copy)]
enum Unit {
    /// The length of this message is one more than the unit's number, or zero for none. So its
    /// receive has no buffer, and can be left to end by itself.
    Coming(RequestId),
    Known(Option<usize>),
}

/// A call's right to the arena. The next nonblocking call gets it when this is dropped.
pub(crate) struct Turn<'a> {
    pub arena: Option<&'a Arena>,
    queue: Option<&'a Offer>,
}

impl Turn<'_> {
    pub const NONE: Self = Self { arena: None, queue: None };
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.queue.inspect(|offer| offer.pass_turn());
    }
}

impl Tenancy {
    /// Before the first call, and for only one series in the life of a host's memory.
    pub fn take_reserved_unit(&self) {
        self.is_reserved.store(true, Relaxed);
        self.calls.store(OFFERED_AT, Relaxed);
    }

    /// Counts a call when it is first polled.
    #[either_way]
    #[inline(always)]
    pub(crate) async fn admit<C: Channel>(&self, channel: &C) -> Result<Turn<'_>> {
        let call = self.calls.load(Relaxed);
        self.calls.store(call + 1, Relaxed);
        if call == OFFERED_AT {
            self.make_offer(channel);
        }
        let Some(offer) = self.offer.get().filter(|_| call >= USED_FROM) else {
            return Ok(Turn::NONE);
        };
        if !C::BLOCKS && offer.serving.load(Acquire) != call {
            poll_fn(|context| offer.poll_turn(call, context.waker())).await;
        }
        let mut turn = Turn { arena: None, queue: (!C::BLOCKS).then_some(offer) };
        if call == USED_FROM {
            Box::pin(offer.take_up(channel)).await?;
        }
        turn.arena = offer.arena.get().and_then(Option::as_ref);
        Ok(turn)
    }

    #[cold]
    fn make_offer(&self, channel: &impl Channel) {
        let (roster, endpoint) = (channel.roster(), channel.endpoint());
        let Some(members) = roster.neighbours().filter(|_| roster.may_have_arena()).cloned() else {
            return;
        };
        let (context, tag, leader) =
            (roster.context().with_lane(Lane::Arena), channel.tag(), members.all[0].0);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((context, tag));
        let tenant = hash & !IN_USE | 1 << 63;
        let unit = if self.is_reserved.load(Relaxed) {
            self.calls.store(USED_FROM, Relaxed);
            Unit::Known(Some(RESERVED))
        } else if members.me == 0 {
            let unit = members.claim(tenant);
            static LENGTH: [u8; UNITS] = [0; UNITS];
            // SAFETY: the bytes last for ever, and a send only reads.
            let word =
                unsafe { Buffer::bytes(LENGTH.as_ptr().cast_mut(), unit.map_or(0, |it| it + 1)) };
            for &(rank, _) in &members.all[1..] {
                let envelope = Envelope { context, source: leader as u32, tag };
                // A member that is lost needs no word.
                let send = endpoint.start_send(Outgoing::new(roster.peer(rank), envelope, &word));
                send.into_iter().flatten().for_each(|send| endpoint.release(send));
            }
            Unit::Known(unit)
        } else {
            let source = Some((leader as u32, roster.peer(leader)));
            let pattern = Pattern { context, source, tag: Some(tag) };
            Unit::Coming(endpoint.start_recv(Incoming::new(pattern, &Buffer::EMPTY)))
        };
        let state = Mutex::new(State { unit, waiting: BTreeMap::new() });
        let (serving, arena) = (USED_FROM.into(), OnceLock::new());
        self.offer.get_or_init(|| Box::new(Offer { members, tenant, state, serving, arena }));
    }

    /// Checks the last calls, in which this rank may have had no word from one that disagreed. All
    /// ranks have made all their calls.
    pub fn audit(&self, roster: &impl Roster) -> Result<()> {
        let arena = self.offer.get().and_then(|offer| offer.arena.get()?.as_ref());
        arena.map_or(Ok(()), |arena| arena.audit_latest(roster))
    }

    /// For when no call is under way, and none will follow. `is_dead` takes a rank.
    pub fn end(&mut self, endpoint: &Endpoint, is_dead: impl Fn(usize) -> bool) {
        let Some(offer) = self.offer.take() else { return };
        let unit = match offer.state().unit {
            Unit::Coming(receive) => {
                let word = endpoint.peek(receive);
                endpoint.release(receive);
                word.and_then(|word| word.ok()?.sent.checked_sub(1))
            }
            Unit::Known(unit) => unit,
        };
        if let Some(unit) = unit.filter(|&unit| unit != RESERVED) {
            offer.members.leave(unit, offer.tenant, is_dead);
        }
    }
}

impl Offer {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// Calls use the arena in their order. That adds no wait which a collective may not have: each
    /// earlier call needs only that all ranks have started it, and so do they before this one.
    fn poll_turn(&self, call: u64, waker: &Waker) -> Poll<()> {
        let mut state = self.state();
        if self.serving.load(Relaxed) == call {
            return Poll::Ready(());
        }
        state.waiting.insert(call, waker.clone());
        Poll::Pending
    }

    fn pass_turn(&self) {
        let (mut state, next) = (self.state(), self.serving.load(Relaxed) + 1);
        self.serving.store(next, Release);
        if !state.waiting.is_empty() {
            state.waiting.remove(&next).into_iter().for_each(Waker::wake);
        }
    }

    async fn take_up(&self, channel: &impl Channel) -> Result<()> {
        let offered = std::mem::replace(&mut self.state().unit, Unit::Known(None));
        let unit = match offered {
            Unit::Coming(receive) => channel.finish(receive).await?.sent.checked_sub(1),
            Unit::Known(unit) => unit,
        };
        let unit = unit.filter(|&it| it == RESERVED || self.members.take_up(it, self.tenant));
        self.state().unit = Unit::Known(unit);
        self.arena.get_or_init(|| unit.map(|unit| Arena::new(&self.members, unit)));
        Ok(())
    }
}
