//! One rank's view of an arena, and the frame of each call in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};

use candor_btl::Commons;
use candor_pml::{Error, Result, Signature};

use super::Shared;
use super::layout::{FIRSTS, LATERS, Members, Seat};
use super::seat::Signed;
use crate::selection::Facts;
use crate::waiting::{apart, either_way};
use crate::{Channel, Roster, mismatch};

/// A rank runs at most so many calls ahead of the slowest.
pub const LEAD: u64 = 24;
/// Staging memory is taken back in so many parts.
pub(super) const SECTORS: usize = 16;
/// From one call's stamps to the next one's.
pub(super) const CALL: u64 = 1 << 32;

/// A value that only the call in turn touches, on whichever thread it runs.
#[derive(Default)]
pub(super) struct Local(AtomicU64);

impl Local {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// Who must be done with some of this rank's memory before it is written again.
#[derive(Default)]
pub(super) struct Claim {
    /// They must be done up to this stamp.
    pub until: Local,
    /// One more than the only reader, or zero for all.
    pub reader: Local,
}

pub(super) struct Member {
    pub seat: &'static Seat,
    pub staging: usize,
    pub rank: usize,
}

pub struct Arena {
    pub(super) members: Box<[Member]>,
    pub(super) me: usize,
    pub(super) seat: &'static Seat,
    pub(super) commons: &'static Commons,
    pub(super) staging_size: usize,
    pub(super) is_crowded: bool,
    pub(super) facts: Facts,
    pub(super) host: Arc<Members>,
    /// The last stamp that was handed out.
    pub(super) stamp: Local,
    /// All others are known to be done up to here.
    pub(super) all_done: Local,
    /// Where the next post's data goes in the staging memory.
    pub(super) cursor: Local,
    /// How much of that is in use, in eighths of a sector.
    pub(super) extent: Local,
    pub(super) sectors: [Claim; SECTORS],
    pub(super) laters: [Claim; LATERS],
    /// Whether the seat has changed since watchers were last looked for.
    pub(super) has_changed: Local,
    /// Whether this call has posted a reference to the program's memory.
    pub(super) has_lent: Local,
    /// A bit for each recent call in which this rank has compared its signature with all others'.
    pub(super) compared: Local,
}

/// Stamps wrap, and no two that are compared lie half of their range apart.
#[inline(always)]
pub(super) fn has_reached(stamp: u64, goal: u64) -> bool {
    stamp.wrapping_sub(goal) as i64 >= 0
}

#[inline(always)]
pub(super) fn first_index(stamp: u64) -> usize {
    (stamp / CALL) as usize % FIRSTS
}

#[inline(always)]
pub(super) fn signature_of(signed: &Signed) -> Signature {
    let [call, bytes] = signed.get();
    Signature { call, bytes }
}

impl Seat {
    /// The signature of a recent call, if the owner has entered that.
    #[inline(always)]
    pub(super) fn signature_in(&self, call: u64) -> Option<Signature> {
        has_reached(self.progress.entered.load(Acquire), call)
            .then(|| signature_of(&self.signatures[first_index(call)]))
    }
}

impl Arena {
    pub(super) fn new(of: &Arc<Members>, unit: usize) -> Self {
        let member = |(index, &(rank, _))| Member {
            seat: of.seat(unit, index),
            staging: of.staging(unit, index).expose_provenance(),
            rank,
        };
        let members: Box<[Member]> = of.all.iter().enumerate().map(member).collect();
        let (stamp, all_done, cursor, extent, sectors, laters, has_changed, has_lent, compared) =
            Default::default();
        Self {
            seat: members[of.me].seat,
            members,
            me: of.me,
            commons: of.commons,
            staging_size: of.staging_size(),
            is_crowded: of.is_crowded,
            facts: Facts::in_arena(of.all.len(), of.is_crowded),
            host: Arc::clone(of),
            stamp,
            all_done,
            cursor,
            extent,
            sectors,
            laters,
            has_changed,
            has_lent,
            compared,
        }
    }

    /// The stamp with which the current call has begun.
    #[inline(always)]
    pub(super) fn call(&self) -> u64 {
        self.stamp.get() & !(CALL - 1)
    }

    /// A rank that only writes in a call, as a broadcast's root, learns nothing of the others'
    /// arguments. So each compares an old call with the next member's, whose signature is still
    /// there: that one has finished the call, and cannot be a whole ring of them further on.
    #[inline(always)]
    fn audit(&self, call: u64, roster: &impl Roster) -> Result<()> {
        if self.compared.get() >> first_index(call) & 1 == 1 {
            return Ok(());
        }
        let next = self.members.get(self.me + 1).unwrap_or(&self.members[0]);
        let [ours, theirs] =
            [self.seat, next.seat].map(|seat| signature_of(&seat.signatures[first_index(call)]));
        if ours.agrees_with(theirs) {
            Ok(())
        } else {
            self.explain(call, (ours, theirs), next, roster)
        }
    }

    #[cold]
    fn explain(
        &self,
        call: u64,
        (ours, theirs): (Signature, Signature),
        next: &Member,
        roster: &impl Roster,
    ) -> Result<()> {
        // Whoever has failed in that call has told the program already.
        let failed =
            |it: &Member| it.seat.progress.failed.load(Acquire) >> first_index(call) & 1 == 1;
        if self.members.iter().any(failed) || next.seat.signature_in(call).is_none() {
            return Ok(());
        }
        Err(mismatch::in_earlier_call(roster, ours, (next.rank, theirs)))
    }

    pub(super) fn audit_latest(&self, roster: &impl Roster) -> Result<()> {
        (0..LEAD).rev().try_for_each(|age| self.audit(self.call().wrapping_sub(age * CALL), roster))
    }
}

impl<C: Channel> Shared<'_, C> {
    /// Shows the call's signature, whatever algorithm follows, so that ranks which disagree on the
    /// algorithm find out.
    #[either_way]
    #[inline(always)]
    pub async fn enter(self) -> Result<()> {
        let arena = self.arena;
        let call = arena.call().wrapping_add(CALL);
        arena.stamp.set(call);
        // Before the first calls there are none to wait for, and no post of theirs to audit.
        let old = call.wrapping_sub(LEAD * CALL);
        if !has_reached(arena.all_done.get(), old.wrapping_add(CALL)) {
            self.await_done(None, old.wrapping_add(CALL)).await?;
        }
        let audited = arena.audit(old, self.team.channel.roster());
        let bit = 1 << first_index(call);
        if arena.seat.progress.failed.load(Relaxed) & bit != 0 {
            arena.seat.progress.failed.fetch_and(!bit, Relaxed);
        }
        arena.compared.set(arena.compared.get() & !bit);
        let Signature { call: kind, bytes } = self.team.terms.signature;
        arena.seat.signatures[first_index(call)].set([kind, bytes]);
        arena.seat.progress.entered.store(call, Release);
        if (call / CALL).is_multiple_of(1 << 24) {
            apart(self.team.channel, || self.forget_old_stamps()).await?;
        }
        if arena.seat.progress.has_old_watchers() {
            self.nudge_watchers();
        }
        audited
    }

    /// Long before their numbers come round again.
    async fn forget_old_stamps(self) -> Result<()> {
        let (arena, call) = (self.arena, self.arena.call());
        self.await_done(None, call).await?;
        arena.seat.posts.iter().for_each(|post| post.publish(call, 0));
        arena.sectors.iter().chain(&arena.laters).for_each(|claim| claim.until.set(call));
        Ok(())
    }

    /// Ends the call, also one that could not be entered.
    #[inline(always)]
    pub fn leave(self, failure: Option<&Error>) {
        let (arena, call) = (self.arena, self.arena.call());
        if let Some(failure) = failure {
            self.give_up(failure);
        }
        arena.seat.progress.set_done(call.wrapping_add(CALL));
        arena.has_changed.set(1);
        self.flush();
    }

    #[cold]
    fn give_up(self, failure: &Error) {
        let (arena, channel) = (self.arena, self.team.channel);
        arena.seat.progress.failed.fetch_or(1 << first_index(arena.call()), Release);
        if arena.has_lent.get() != 0 {
            arena.has_lent.set(0);
            arena.seat.gate.change_key(failure.class() as u8);
            for Member { seat, rank, .. } in &arena.members {
                let peer = channel.roster().peer(*rank);
                while seat.gate.is_visiting() && !channel.endpoint().is_lost(peer) {
                    std::thread::yield_now();
                }
            }
        }
    }
}
