//! One rank's words in an arena. Only that rank writes them, but for `is_watched` and those
//! that say who has the arena.
//!
//! # Posts
//!
//! A *post* is data that a rank writes once and any others read. Its *stamp* is the call's number
//! in the upper half and its own within the call in the lower. The owner writes the data and then
//! releases the stamp, so a reader that acquires the stamp has the data.
//!
//! Each rank also says up to which stamp it is `done` with the posts of others. It releases that
//! after its last look at them, and an owner reuses a post's memory only after it has acquired, from
//! each reader, a `done` beyond that post's stamp. So no look overlaps a write.
//!
//! # Sleeping
//!
//! A rank that has polled for long stores which watch is to be ended, sets `is_watched` in the
//! other's seat, fences, and looks once more. The other fences after it has posted or moved `done`,
//! and then looks at `is_watched`. The two fences have an order, so either the last look finds the
//! change, or the other finds the flag and nudges.
//!
//! Only crowded ranks, which sleep all the time, make that second fence, since it waits for the cache
//! lines of the post. Among others the sleeper looks again a moment later.
//!
//! # Taking a loan back
//!
//! A rank that fails must have its buffers to itself before it returns. A reader counts its visit in
//! its own [`Gate`], fences, and looks at the owner's key. The owner changes that key, fences, and
//! waits for each other member that is on a visit. So either the reader finds the new key, or the
//! owner finds the visit. Since each has a count of its own, the owner need not wait for the dead.
//!
//! `tests/loom` has the models of all three.

#![expect(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(test, loom)))]
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

#[cfg(all(test, loom))]
use crate::sync::{AtomicBool, AtomicU32, AtomicU64, fence};

/// So many bytes of data lie in the post itself, and a third of them in its stamp's cache line.
pub const INLINE: usize = 96;

/// A call's signature, which a later store releases.
#[derive(Default)]
pub struct Signed([AtomicU64; 2]);

impl Signed {
    #[inline(always)]
    pub fn set(&self, [call, bytes]: [u64; 2]) {
        self.0[0].store(call, Relaxed);
        self.0[1].store(bytes, Relaxed);
    }

    #[inline(always)]
    pub fn get(&self) -> [u64; 2] {
        [self.0[0].load(Relaxed), self.0[1].load(Relaxed)]
    }
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Post {
    pub stamp: AtomicU64,
    pub signature: Signed,
    /// Where the data is.
    place: AtomicU64,
    pub inline: UnsafeCell<[u128; INLINE / 16]>,
}

// SAFETY: `inline` is touched only as the protocol above allows.
unsafe impl Sync for Post {}

impl Post {
    #[inline(always)]
    pub fn publish(&self, stamp: u64, place: u64) {
        self.place.store(place, Relaxed);
        self.stamp.store(stamp, Release);
    }

    #[inline(always)]
    pub fn stamp(&self) -> u64 {
        self.stamp.load(Acquire)
    }

    #[inline(always)]
    pub fn place(&self) -> u64 {
        self.place.load(Relaxed)
    }
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Progress {
    pub done: AtomicU64,
    /// The stamp of the last call that the owner has entered.
    pub entered: AtomicU64,
    is_watched: AtomicBool,
    /// Of the owner's own wait: one more than the member that it is for, and the watch.
    watched: AtomicU32,
    watch: AtomicU64,
    /// A bit for each recent call in which the owner has failed.
    pub failed: AtomicU64,
    /// In the first member's seat: how many have yet to leave the arena.
    pub users: AtomicU32,
    /// Likewise: whom the arena is for, and whether any member has begun to use it.
    pub tenant: AtomicU64,
    /// Whether the owner has been taken off that count.
    pub has_left: AtomicBool,
}

impl Progress {
    #[inline(always)]
    pub fn set_done(&self, stamp: u64) {
        self.done.store(stamp, Release);
    }

    /// For the owner, which must then look once more at what it waits for.
    pub fn start_watching(&self, (member, theirs): (usize, &Self), watch: u64) {
        self.watch.store(watch, Relaxed);
        self.watched.store(member as u32 + 1, Release);
        theirs.is_watched.swap(true, Release);
        fence(SeqCst);
    }

    pub fn stop_watching(&self) {
        self.watched.store(0, Relaxed);
    }

    /// For the owner, after a change: whether it must nudge those that [watch](Self::watch_on) it.
    #[inline(always)]
    pub fn has_watchers(&self) -> bool {
        fence(SeqCst);
        self.has_old_watchers()
    }

    /// The same without the fence, so that it may miss one that is just starting.
    #[inline(always)]
    pub fn has_old_watchers(&self) -> bool {
        self.is_watched.load(Relaxed) && self.is_watched.swap(false, Acquire)
    }

    /// If the owner has moved on meanwhile, this may give its next watch, whomever that is on.
    pub fn watch_on(&self, member: usize) -> Option<u64> {
        (self.watched.load(Acquire) == member as u32 + 1).then(|| self.watch.load(Relaxed))
    }
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Gate {
    /// What the owner has lent may be read while this is unchanged.
    key: AtomicU64,
    /// The loans of others that the owner is reading.
    visits: AtomicU32,
}

/// While it lives, a loan is not taken back. Its holder never waits for another process.
pub struct Visit<'a>(&'a Gate);

impl Gate {
    pub fn key(&self) -> u64 {
        self.key.load(Relaxed)
    }

    /// For the owner, which is to read what another has lent under this key.
    pub fn visit(&self, lender: &Self, key: u64) -> Option<Visit<'_>> {
        self.visits.fetch_add(1, Relaxed);
        let visit = Visit(self);
        fence(SeqCst);
        (lender.key() == key).then_some(visit)
    }

    /// For the owner, which must then wait for each living member that [is on a visit](Self::is_visiting).
    pub fn change_key(&self, reason: u8) {
        self.key.store((self.key() | 0xff).wrapping_add(1) | u64::from(reason), Relaxed);
        fence(SeqCst);
    }

    /// That of the last change.
    pub fn reason(&self) -> u8 {
        self.key() as u8
    }

    pub fn is_visiting(&self) -> bool {
        self.visits.load(Acquire) != 0
    }

    /// For a seat that nobody uses, and whose last owner may have died on a visit.
    pub fn clear(&self) {
        self.visits.store(0, Relaxed);
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.visits.fetch_sub(1, Release);
    }
}
