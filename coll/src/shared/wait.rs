//! Waiting for another member, and waking those that wait for this one.

use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use candor_pml::Result;

use super::Shared;
use super::arena::{CALL, has_reached};
use crate::Channel;
use crate::waiting::{apart, either_way};

impl<C: Channel> Shared<'_, C> {
    /// Until a word of the member's seat holds a stamp that will do.
    #[either_way]
    #[inline(always)]
    pub(super) async fn wait(
        self,
        member: usize,
        word: &'static AtomicU64,
        will_do: impl Fn(u64) -> bool + Send,
    ) -> Result<u64> {
        loop {
            let seen = word.load(Acquire);
            if will_do(seen) {
                return Ok(seen);
            }
            self.await_change(member, word, seen).await?;
        }
    }

    #[either_way]
    #[inline(never)]
    async fn await_change(self, member: usize, word: &'static AtomicU64, seen: u64) -> Result<()> {
        self.flush();
        self.team.channel.poll_word(self.arena.members[member].rank, word, seen).await;
        if word.load(Acquire) != seen {
            return Ok(());
        }
        apart(self.team.channel, || self.watch(member, word, seen)).await
    }

    /// Sleeps until the member has changed its seat, or has failed.
    async fn watch(self, member: usize, word: &'static AtomicU64, seen: u64) -> Result<()> {
        let (arena, team) = (self.arena, self.team);
        let (ours, theirs) = (&arena.seat.progress, &arena.members[member]);
        let watch = team.channel.start_watch(theirs.rank, team.terms.signature, word, seen);
        ours.start_watching((member, &theirs.seat.progress), watch.to_bits());
        // One that is in another call would never post what is awaited.
        let signature = theirs.seat.signature_in(arena.call());
        let mut outcome = signature.map_or(Ok(()), |it| self.compare(member, it));
        if outcome.is_ok() && word.load(Acquire) == seen {
            outcome = team.channel.finish(watch).await.map(drop);
        } else {
            team.channel.abandon(watch);
        }
        ours.stop_watching();
        // A member that has failed since may have done what was needed of it.
        if word.load(Acquire) == seen { outcome } else { Ok(()) }
    }

    /// Until one member, or all others, are done with the posts before this stamp.
    #[inline(always)]
    pub(super) fn await_done(
        self,
        reader: Option<usize>,
        goal: u64,
    ) -> impl Future<Output = Result<()>> {
        apart(self.team.channel, move || self.await_each_done(reader, goal))
    }

    #[either_way]
    async fn await_each_done(self, reader: Option<usize>, goal: u64) -> Result<()> {
        let (arena, mut least) = (self.arena, self.arena.stamp.get().wrapping_add(CALL));
        for member in reader.map_or(0..self.team.size, |it| it..it + 1).filter(|&it| it != arena.me)
        {
            let word = &arena.members[member].seat.progress.done;
            let done = self.wait(member, word, |done| has_reached(done, goal)).await?;
            least = if has_reached(done, least) { least } else { done };
        }
        if reader.is_none() {
            arena.all_done.set(least);
        }
        Ok(())
    }

    /// Must follow a change of the seat before this rank waits for anything or returns. It is put
    /// off until then, since its fence would wait for the changed cache lines.
    #[inline(always)]
    pub fn flush(self) {
        if self.arena.has_changed.get() != 0 {
            self.arena.has_changed.set(0);
            let (progress, fences) = (&self.arena.seat.progress, self.arena.is_crowded);
            let is_watched =
                if fences { progress.has_watchers() } else { progress.has_old_watchers() };
            if is_watched {
                self.nudge_watchers();
            }
        }
    }

    #[cold]
    pub(super) fn nudge_watchers(self) {
        for member in &self.arena.members {
            if let Some(watch) = member.seat.progress.watch_on(self.arena.me) {
                self.team.channel.nudge(member.rank, watch);
            }
        }
    }
}
