//! Waiting: spin briefly, then yield, then sleep until woken.
//!
//! One thread sleeps in the transport and any others among the [`Waiters`]. Whoever changes the
//! engine while they sleep wakes them as it unlocks.
//!
//! # Why no thread sleeps through what it waits for
//!
//! A waiter's condition turns true only with an *event*, which raises the engine's event count under
//! the lock: a request ends, an unexpected message comes, a queue empties, or somebody calls
//! [`Endpoint::notify`]. A task is woken only by such an event too. Waits for anything else only nap.
//!
//! 1. *Before the sleep.* The waiter reads the count, then looks at its condition, and then takes
//!    the lock in [`Endpoint::sleep`]. If the count has changed or a task is woken, it does not sleep.
//!    So it falls asleep only with its condition false at the count that it notes in `asleep_at`,
//!    under the same hold of the lock.
//! 2. *Another thread's event* comes in a later hold. Its guard finds the count different from
//!    `asleep_at`, and wakes all sleepers. That field is cleared only when all are woken, and all who
//!    sleep have noted the same count, since any change in between has woken the earlier ones.
//! 3. *That wake-up cannot come too early.* The thread in the transport has armed it before it
//!    unlocked, and an interrupt of an armed transport ends a sleep that has yet to begin. Any other
//!    takes `falling_asleep` before it unlocks, and gives it up only by waiting on the condition
//!    variable. The waker takes that mutex before it notifies.
//! 4. *A peer's packet* wakes the armed transport. One that came before the arming is found by the
//!    pass that follows it, and then there is no sleep.
//! 5. *Somebody watches the transport.* A thread joins the waiters only while another is `armed`.
//!    That one wakes them all when it leaves the transport, and the first to sleep again arms it.
//!
//! The engine's lock is always taken before `falling_asleep`, so the two cannot deadlock. No sleep
//! is longer than [`LONGEST_SLEEP`], which the watcher needs, but the argument does not.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use candor_btl::Peer;
use parking_lot::{Condvar, Mutex};

use super::lock::Shared;
use super::{Endpoint, Inner};
use crate::message::Pattern;
use crate::request::RequestId;

/// Before the first yield, when there are cores enough.
pub const SPIN_FOR: Duration = Duration::from_micros(20);
/// A receive looks at its sender alone for this long, or this often if each look follows a yield.
const SHORTCUT_FOR: Duration = Duration::from_micros(5);
const SHORTCUT_YIELDS: u32 = 8;
const PASSES_PER_CLOCK: u32 = 32;
/// Waking takes about a hundredth of this, so no wait gets noticeably longer by sleeping.
const YIELD_FOR: Duration = Duration::from_millis(4);
/// The observer hears of a wait once it is this long.
const LONG_WAIT: Duration = Duration::from_millis(100);
pub const LONGEST_SLEEP: Duration = Duration::from_millis(250);
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// What a thread waits for, as far as a deadlock report needs to know.
#[derive(Clone, Copy, Debug)]
pub enum Awaited<'a> {
    Request(RequestId),
    Any(&'a [RequestId]),
    All(&'a [RequestId]),
    Probe(Pattern),
    /// The requests that would wake this waker.
    Future(&'a Waker),
    /// Room for the packets that are queued.
    Flush,
    /// Something that only this job's messages can bring about, such as "the lock on rank 3".
    Messages(&'a str),
    /// A change in shared memory. Nothing announces that, so the thread only naps.
    Memory(&'a str),
    /// Something that may happen however stuck the job is. The thread only naps.
    Outside(&'a str),
}

/// Hears of each wait that outlasted its spin, as it ends: when it began, and the peer that it was
/// for, if one is known.
pub type WaitRecorder = Box<dyn Fn(Instant, Option<Peer>) + Send + Sync>;

/// Where threads sleep while another has the transport.
#[derive(Default)]
pub struct Waiters {
    /// Held from the decision to sleep until the sleep has begun, so that no wake-up is missed.
    falling_asleep: Mutex<()>,
    wake_up: Condvar,
}

pub struct Sleepers {
    waiters: Arc<Waiters>,
    /// A thread is between arming and disarming the transport.
    armed: bool,
    /// The engine's event count, if a thread fell asleep at it and has not been woken.
    asleep_at: Option<u64>,
    /// Threads among the waiters.
    resting: usize,
}

impl Sleepers {
    pub fn new(waiters: Arc<Waiters>) -> Self {
        Self { waiters, armed: false, asleep_at: None, resting: 0 }
    }

    fn wake_waiters(&self) {
        if self.resting > 0 {
            drop(self.waiters.falling_asleep.lock());
            self.waiters.wake_up.notify_all();
        }
    }
}

impl Shared for Inner {
    #[inline]
    fn before_unlock(&mut self) {
        if self.sleepers.asleep_at.is_some_and(|events| events != self.engine.state.events()) {
            self.wake_sleepers();
        }
    }
}

impl Inner {
    #[cold]
    fn wake_sleepers(&mut self) {
        self.sleepers.asleep_at = None;
        if self.sleepers.armed {
            self.engine.network.interrupt();
        }
        self.sleepers.wake_waiters();
    }
}

/// Spinning is bounded by time, since a pass over sockets takes fifty times one over memory.
#[derive(Default)]
pub struct Spin {
    passes: u32,
    since: Option<Instant>,
}

impl Spin {
    /// Pauses, unless the time is up. A short spin never reads the clock.
    #[inline(always)]
    pub(super) fn within(&mut self, limit: Duration) -> bool {
        if (self.passes + 1).is_multiple_of(PASSES_PER_CLOCK) && self.has_lasted(limit) {
            return false;
        }
        self.passes += 1;
        std::hint::spin_loop();
        true
    }

    #[cold]
    fn has_lasted(&mut self, limit: Duration) -> bool {
        let now = Instant::now();
        now - *self.since.get_or_insert(now) >= limit
    }
}

/// How long nothing has happened.
#[derive(Default)]
struct Lull {
    spin: Spin,
    since: Option<Instant>,
    /// The event count before the waiter last looked at its condition, once it is ready to sleep.
    events: Option<u64>,
    observed: bool,
    /// Only found out for a recorder.
    peer: Option<Option<Peer>>,
}

impl Endpoint {
    /// Drives progress until `ready` yields. It is called with the engine unlocked.
    #[inline(always)]
    pub fn wait_until<R>(&self, awaited: Awaited, mut ready: impl FnMut() -> Option<R>) -> R {
        let mut lull = Lull::default();
        loop {
            if let Some(result) = ready() {
                self.end_lull(&mut lull);
                self.has_driver.store(false, Relaxed);
                return result;
            }
            self.wait_once(&awaited, &mut lull);
        }
    }

    #[inline(never)]
    fn wait_once(&self, awaited: &Awaited, lull: &mut Lull) {
        self.has_driver.store(true, Relaxed);
        if self.progress() {
            return self.end_lull(lull);
        }
        self.inner.note_idle();
        if self.is_crowded() || lull.since.is_some() || !lull.spin.within(SPIN_FOR) {
            self.rest(awaited, lull);
        }
    }

    #[inline]
    fn end_lull(&self, lull: &mut Lull) {
        if let Some(since) = lull.since {
            self.tell_of_end(lull, since);
        }
        *lull = Lull::default();
    }

    #[inline(never)]
    fn tell_of_end(&self, lull: &Lull, since: Instant) {
        if let (Some(peer), Some(record)) = (lull.peer, self.wait_recorder.get()) {
            record(lull.spin.since.unwrap_or(since), peer);
        }
        if let Some(observer) = self.observer.get().filter(|_| lull.observed) {
            observer.resumed();
        }
    }

    /// Only the first recorder counts.
    pub fn set_wait_recorder(&self, recorder: WaitRecorder) {
        self.wait_recorder.get_or_init(|| recorder);
    }

    #[inline(never)]
    fn rest(&self, awaited: &Awaited, lull: &mut Lull) {
        let is_recorded = self.wait_recorder.get().is_some();
        if is_recorded && lull.peer.is_none() && !matches!(awaited, Awaited::Outside(_)) {
            lull.peer = Some(self.awaited_peer(awaited));
        }
        let now = self.now();
        let waited = now - *lull.since.get_or_insert(now);
        if waited < self.yield_for() && self.give_way() {
            return;
        }
        if waited >= LONG_WAIT && !lull.observed {
            self.expose_mismatch();
        }
        let events = self.inner.lock().engine.state.events();
        match lull.events.replace(events) {
            // The condition must be looked at once more, after this reading.
            None => return,
            Some(before) if before != events => return self.end_lull(lull),
            Some(_) => {}
        }
        if waited >= LONG_WAIT
            && let Some(observer) = self.observer.get()
        {
            lull.observed = true;
            observer.idle(awaited, waited, &|| self.inspect_awaiting(Some(awaited)));
        }
        let limit = match awaited {
            Awaited::Memory(_) | Awaited::Outside(_) => LONGEST_NAP.min(waited / 8),
            _ if waited < LONG_WAIT => LONG_WAIT,
            _ => LONGEST_SLEEP,
        };
        self.yielding.slept();
        self.has_driver.store(false, Relaxed);
        if self.sleep(events, limit) {
            self.end_lull(lull);
        }
    }

    /// Sleeps unless the event count has left `events`. Says whether it found work instead.
    pub(super) fn sleep(&self, events: u64, limit: Duration) -> bool {
        let mut inner = self.inner.lock();
        inner.words.give_up();
        let limit = limit.min(inner.words.longest_sleep(|| self.now()));
        let Inner { words, engine, .. } = &mut *inner;
        words.poll(&mut engine.state.requests);
        if inner.engine.state.events() != events || self.woken.any() {
            return true;
        }
        debug_assert!(inner.sleepers.asleep_at.is_none_or(|noted| noted == events));
        if inner.sleepers.armed {
            inner.sleepers.asleep_at = Some(events);
            inner.sleepers.resting += 1;
            let mut falling_asleep = self.waiters.falling_asleep.lock();
            drop(inner);
            self.waiters.wake_up.wait_for(&mut falling_asleep, limit);
            drop(falling_asleep);
            self.inner.lock().sleepers.resting -= 1;
            return false;
        }
        let sleeper = inner.engine.arm();
        let moved = inner.engine.progress();
        if !moved {
            inner.sleepers.armed = true;
            inner.sleepers.asleep_at = Some(events);
            drop(inner);
            sleeper.sleep(limit);
            inner = self.inner.lock();
            debug_assert!(inner.sleepers.armed, "only this thread disarms the transport");
            inner.sleepers.armed = false;
            // Somebody must watch the transport if this thread now leaves.
            inner.wake_sleepers();
        }
        inner.engine.network.disarm();
        moved
    }

    /// The time, which in a simulation is not the system's.
    pub fn now(&self) -> Instant {
        self.virtual_clock.map_or_else(Instant::now, |clock| clock())
    }

    /// Makes waiting threads look at their conditions again.
    pub fn notify(&self) {
        self.inner.lock().engine.state.changes += 1;
    }

    /// For a call that made no progress, and is likely to be repeated at once.
    #[inline]
    pub fn idle(&self) {
        self.inner.note_idle();
        if self.is_crowded() && self.virtual_clock.is_none() {
            std::thread::yield_now();
        }
    }

    /// Spins and yields as any wait does, until the word has changed or it would be time to sleep.
    /// `source` says whom and which call the wait is for.
    #[inline(always)]
    pub fn poll_word(&self, word: &AtomicU64, seen: u64, source: &dyn Fn() -> Pattern) {
        let (mut spin, mut since) = (Spin::default(), None);
        while word.load(Relaxed) == seen {
            if self.serve() {
                (spin, since) = (Spin::default(), None);
            }
            let spins = !self.is_crowded() && since.is_none() && spin.within(SHORTCUT_FOR);
            if (!spins || spin.passes.is_multiple_of(PASSES_PER_CLOCK))
                && !self.keep_polling(spins, &mut since, source)
            {
                return;
            }
        }
    }

    #[inline(never)]
    fn keep_polling(
        &self,
        spins: bool,
        since: &mut Option<Instant>,
        source: &dyn Fn() -> Pattern,
    ) -> bool {
        if self.progress() || spins {
            return true;
        }
        self.inner.note_idle();
        let now = Instant::now();
        // Only a proper wait is recorded.
        now - *since.get_or_insert(now) < self.yield_for()
            && self.wait_recorder.get().is_none()
            && self.is_worth_waiting_for(source)
            && self.give_way()
    }

    /// Every death in a communicator brings a ban, so without any there is nothing to look up.
    fn is_worth_waiting_for(&self, source: &dyn Fn() -> Pattern) -> bool {
        let state = &mut self.inner.lock().engine.state;
        state.bans.is_empty() || state.hindrance(&source()).is_none()
    }

    fn yield_for(&self) -> Duration {
        let ranks = || self.inner.lock().engine.network.commons().map_or(1, |it| it.slots);
        if self.is_crowded() { self.yielding.round(ranks) } else { YIELD_FOR }
    }

    /// Pauses between two looks at one sender. Says whether another is worth it.
    #[inline(always)]
    pub(super) fn relax(&self, spin: &mut Spin) -> bool {
        self.inner.note_idle();
        if !self.is_crowded() {
            return spin.within(SHORTCUT_FOR);
        }
        spin.passes += 1;
        // A yield can be long, and only a proper wait is recorded.
        let is_recorded = self.wait_recorder.get().is_some();
        spin.passes < SHORTCUT_YIELDS && !is_recorded && self.give_way()
    }

    /// Corrects [`Config::crowded`](super::Config::crowded), where that was not known at first.
    pub fn set_crowded(&self, crowded: bool) {
        self.crowded.store(crowded, Relaxed);
    }

    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.crowded.load(Relaxed)
    }

    fn give_way(&self) -> bool {
        self.virtual_clock.is_none() && self.yielding.give_way()
    }
}
