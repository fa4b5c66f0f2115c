//! Where arenas lie in the host's memory, and who has which.
//!
//! Each rank's area has room for [`UNITS`] seats, each with its staging memory. An arena is the
//! unit of one number in the areas of all its members.

#![expect(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, OnceLock};

use candor_btl::{Commons, Zeroed};

use super::hierarchy::Hierarchy;
use super::seat::{Gate, Post, Progress, Signed};

/// With more members, a share of a piece could not hold an element.
const MOST_MEMBERS: usize = 2048;
/// One rank can collect from so many in about the time that another level would take.
const RADIX: usize = 8;
/// Beyond this, to reduce a child's vector takes much longer than a level.
const SHORT_VECTOR: usize = 4 << 10;
pub const UNITS: usize = 16;
/// The unit that nobody can claim.
pub const RESERVED: usize = 0;
/// The posts with which calls begin. They are more than twice [`LEAD`](super::arena::LEAD).
pub const FIRSTS: usize = 64;
pub const LATERS: usize = 16;
/// Set in a unit's tenant once a member has taken it up.
pub const IN_USE: u64 = 1;

#[repr(C)]
pub struct Seat {
    pub progress: Progress,
    /// For what the owner lends in this arena, so that a failure here takes back no other loan.
    pub gate: Gate,
    /// Those with which calls begin, and then the later ones.
    pub posts: [Post; FIRSTS + LATERS],
    /// Those of the recent calls. They lie apart from the posts, whose lines the readers poll.
    pub signatures: [Signed; FIRSTS],
}

// SAFETY: it is made of atomics, and of bytes that the stamps guard.
unsafe impl Zeroed for Seat {}

/// The bytes of a rank's area that are not staging memory.
const HEAD: usize = 256 << 10;
const _: () = assert!(128 + UNITS * size_of::<Seat>() <= HEAD);

/// The ranks of a host that are to share an arena.
pub struct Members {
    pub(super) commons: &'static Commons,
    /// Ascending by rank: each one's rank and slot.
    pub(super) all: Vec<(usize, usize)>,
    pub(super) me: usize,
    pub(super) is_crowded: bool,
    /// Made at their first use, which most communicators never reach.
    fan_in: OnceLock<Hierarchy>,
    pairs: OnceLock<Hierarchy>,
    fan_out: OnceLock<Hierarchy>,
}

impl Members {
    /// `all` has each one's rank and slot, ascending by rank. `None` for too few or too many.
    pub fn new(
        commons: &'static Commons,
        all: Vec<(usize, usize)>,
        is_crowded: bool,
    ) -> Option<Arc<Self>> {
        let me = all.iter().position(|&(_, slot)| slot == commons.slot);
        let me = me.filter(|_| (2..=MOST_MEMBERS).contains(&all.len()))?;
        let (fan_in, pairs, fan_out) = Default::default();
        Some(Arc::new(Self { commons, all, me, is_crowded, fan_in, pairs, fan_out }))
    }

    /// For reducing so many bytes. The rank with the most children sets the pace of a long vector.
    #[inline(always)]
    pub(crate) fn fan_in(&self, bytes: usize) -> &Hierarchy {
        if bytes <= SHORT_VECTOR || self.is_crowded {
            let radix = if self.is_crowded { usize::MAX } else { RADIX };
            return self.fan_in.get_or_init(|| self.hierarchy(radix));
        }
        self.pairs.get_or_init(|| self.hierarchy(2))
    }

    /// Any number can read one post at once, so it has only the machine's levels.
    #[inline(always)]
    pub(crate) fn fan_out(&self) -> &Hierarchy {
        self.fan_out.get_or_init(|| self.hierarchy(usize::MAX))
    }

    fn hierarchy(&self, radix: usize) -> Hierarchy {
        // On a crowded host a rank's place changes, and each level would cost a context switch.
        let place =
            |&(_, slot): &_| if self.is_crowded { [0; 3] } else { self.commons.place(slot) };
        let places = Vec::from_iter(self.all.iter().map(place));
        Hierarchy::new(&places, self.me, radix.min(places.len()))
    }

    /// A bit for each of the slot's units that is taken.
    fn taken(&self, slot: usize) -> &'static AtomicU64 {
        self.commons.areas.get(slot * 128)
    }

    /// The seats of one unit lie together, so that an arena takes few pages.
    fn seat_offset(&self, unit: usize, slot: usize) -> usize {
        self.commons.slots * 128 + (unit * self.commons.slots + slot) * size_of::<Seat>()
    }

    pub(super) fn seat(&self, unit: usize, member: usize) -> &'static Seat {
        self.commons.areas.get(self.seat_offset(unit, self.all[member].1))
    }

    pub(super) fn staging_size(&self) -> usize {
        (Commons::area(self.commons.slots) - HEAD) / UNITS
    }

    pub(super) fn staging(&self, unit: usize, member: usize) -> *mut u8 {
        let (slots, size) = (self.commons.slots, self.staging_size());
        self.commons.areas.bytes(slots * HEAD + (unit * slots + self.all[member].1) * size, size)
    }

    /// Takes a unit that is free at every member, if there is one. Another leader that tries at the
    /// same time may make both miss it, which costs only speed.
    pub(super) fn claim(&self, tenant: u64) -> Option<usize> {
        let unit = (RESERVED + 1..UNITS).find(|&unit| {
            let take = |&&(_, slot): &&(usize, usize)| {
                self.taken(slot).fetch_or(1 << unit, AcqRel) >> unit & 1 == 0
            };
            let count = self.all.iter().take_while(take).count();
            if count < self.all.len() {
                self.give_back(unit, count);
            }
            count == self.all.len()
        })?;
        self.seat(unit, 0).progress.users.store(self.all.len() as u32, Release);
        self.tenant(unit).store(tenant, Release);
        Some(unit)
    }

    fn tenant(&self, unit: usize) -> &'static AtomicU64 {
        &self.seat(unit, 0).progress.tenant
    }

    /// Says whether the unit is still this tenant's. All members get the same answer.
    pub(super) fn take_up(&self, unit: usize, tenant: u64) -> bool {
        let outcome = self.tenant(unit).compare_exchange(tenant, tenant | IN_USE, AcqRel, Acquire);
        outcome.is_ok() || outcome == Err(tenant | IN_USE)
    }

    fn give_back(&self, unit: usize, members: usize) {
        for &(_, slot) in &self.all[..members] {
            self.taken(slot).fetch_and(!(1 << unit), Release);
        }
    }

    /// This member is done with the unit for good. The last makes it as new, and frees it.
    ///
    /// Members that make the same calls all use the unit, or none does, and then the first frees it
    /// alone. But a death or a revocation stops each at another call. So it takes the unit away in
    /// the one word in which the others take it up, and a unit in use waits for all who live.
    pub(super) fn leave(&self, unit: usize, tenant: u64, is_dead: impl Fn(usize) -> bool) {
        let word = self.tenant(unit);
        let is_unused = self.me == 0 && word.compare_exchange(tenant, 0, AcqRel, Acquire).is_ok();
        let is_last = || {
            let leaves = |&member: &usize| {
                (member == self.me || is_dead(self.all[member].0))
                    && !self.seat(unit, member).progress.has_left.swap(true, AcqRel)
            };
            let count = (0..self.all.len()).filter(leaves).count() as u32;
            self.seat(unit, 0).progress.users.fetch_sub(count, AcqRel) == count
        };
        if is_unused {
            self.give_back(unit, self.all.len());
        } else if word.load(Acquire) == tenant | IN_USE && is_last() {
            word.store(0, Release);
            (0..self.all.len()).for_each(|member| self.seat(unit, member).clear());
            self.give_back(unit, self.all.len());
        }
    }
}

impl Seat {
    fn clear(&self) {
        self.progress.set_done(0);
        self.progress.entered.store(0, Release);
        self.progress.failed.store(0, Release);
        self.progress.has_left.store(false, Release);
        self.progress.stop_watching();
        self.gate.clear();
        self.signatures.iter().for_each(|signature| signature.set([0; 2]));
        // A page that was never written need not be now.
        let used = self.posts.iter().filter(|post| post.stamp() != 0);
        used.for_each(|post| post.publish(0, 0));
    }
}
