//! The chunks that carry long packets.
//!
//! A chunk goes to its reader as a loan. The reader may keep it, since it is in that core's cache
//! now, and repay with another. So chunks wander, but each process always has the same number.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::AtomicU32;

/// A chunk's number on its host.
pub type Chunk = u32;

/// For each process.
pub const CHUNKS: usize = 64;
/// One neighbour holds at most so many, so that a slow one leaves enough for the others.
pub const MOST_LENT: usize = 16;
const MOST_WARM: usize = CHUNKS / 2;
/// A chunk's first use costs as much as several later ones, so one more joins the cold ones after so
/// many uses of those. Traffic that goes both ways finds warm ones, and never needs more.
const USES_PER_CHUNK: usize = 16;

/// For each of a process's loans: one more than the chunk that has settled it, or zero.
#[repr(transparent)]
pub struct Repayments([AtomicU32; CHUNKS]);

impl Default for Repayments {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU32::default()))
    }
}

impl Repayments {
    pub fn repay(&self, loan: u16, chunk: Chunk) {
        self.0[usize::from(loan)].store(chunk + 1, Release);
    }
}

pub struct Loan {
    pub number: u16,
    pub chunk: Chunk,
    /// The chunk has no pages yet.
    pub is_fresh: bool,
}

pub struct Pool {
    /// Chunks that this process read last, which it can write without taking them from anyone.
    warm: Vec<Chunk>,
    /// These are used in turn. By then they have left their last reader's own cache, from which
    /// taking them can be three times as slow.
    cold: VecDeque<Chunk>,
    fresh: Range<Chunk>,
    uses: usize,
    /// The number of each open loan, with the slot that has it and the chunk.
    lent: Vec<(u16, usize, Chunk)>,
    unused_numbers: Vec<u16>,
}

impl Pool {
    pub fn new(slot: usize) -> Self {
        let (warm, cold, uses, lent) = Default::default();
        let fresh = (slot * CHUNKS) as Chunk..((slot + 1) * CHUNKS) as Chunk;
        Self { warm, cold, fresh, uses, lent, unused_numbers: (0..CHUNKS as u16).rev().collect() }
    }

    pub fn is_warm(&self) -> bool {
        !self.warm.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.lent.len() == CHUNKS
    }

    /// Whether the neighbour may have another chunk. It takes in what has been repaid, if need be.
    pub fn may_lend(&mut self, to: usize, repayments: &Repayments) -> bool {
        if self.held_by(to) == MOST_LENT || !self.is_warm() && self.cold.is_empty() {
            self.collect(repayments);
        }
        self.held_by(to) < MOST_LENT
    }

    /// Whether the neighbour could have as many chunks as any may hold.
    pub fn may_lend_most(&mut self, to: usize, repayments: &Repayments) -> bool {
        self.collect(repayments);
        self.held_by(to) == 0 && self.lent.len() + MOST_LENT <= CHUNKS
    }

    fn held_by(&self, slot: usize) -> usize {
        self.lent.iter().filter(|it| it.1 == slot).count()
    }

    fn collect(&mut self, repayments: &Repayments) {
        self.lent.retain(|&(number, ..)| {
            let word = &repayments.0[usize::from(number)];
            let Some(chunk) = word.load(Acquire).checked_sub(1) else { return true };
            word.store(0, Relaxed);
            self.cold.push_back(chunk);
            self.unused_numbers.push(number);
            false
        });
    }

    pub fn lend(&mut self, to: usize) -> Option<Loan> {
        let used = self.warm.pop().or_else(|| {
            self.uses += 1;
            let grows = self.uses.is_multiple_of(USES_PER_CHUNK) && !self.fresh.is_empty();
            if grows { None } else { self.cold.pop_front() }
        });
        let chunk = used.or_else(|| self.fresh.next())?;
        let number = self.unused_numbers.pop().expect("there is a number for each chunk");
        self.lent.push((number, to, chunk));
        Some(Loan { number, chunk, is_fresh: used.is_none() })
    }

    /// Settles the loans of a neighbour that has died. A chunk that it has not repaid for has gone to
    /// nobody else, since it would have passed that on only later.
    pub fn take_back(&self, from: usize, repayments: &Repayments) {
        for &(number, _, chunk) in self.lent.iter().filter(|it| it.1 == from) {
            if repayments.0[usize::from(number)].load(Acquire) == 0 {
                repayments.repay(number, chunk);
            }
        }
    }

    /// What to repay for a chunk that has just been read.
    pub fn exchange(&mut self, read: Chunk, repayments: &Repayments) -> Chunk {
        if self.cold.is_empty() {
            self.collect(repayments);
        }
        if self.warm.len() < MOST_WARM
            && let Some(other) = self.cold.pop_front()
        {
            self.warm.push(read);
            return other;
        }
        read
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn chunks_wander_but_none_is_lost_or_doubled() {
        let mut pools = [0, 1].map(|slot| (Pool::new(slot), Repayments::default()));
        for turn in 0..5000 {
            let [(from, repayments), (to, theirs)] =
                pools.get_disjoint_mut([turn / 7 % 2, 1 - turn / 7 % 2]).unwrap();
            assert!(from.may_lend(9, repayments));
            let loan = from.lend(9).unwrap();
            repayments.repay(loan.number, to.exchange(loan.chunk, theirs));
        }
        let mut all = Vec::new();
        for (pool, repayments) in &mut pools {
            assert!(pool.warm.iter().any(|chunk| chunk / CHUNKS as Chunk == 1));
            let lend = |to| pool.may_lend(to, repayments).then(|| pool.lend(to)).flatten();
            let own: Vec<_> = (10..).map_while(lend).map(|loan| loan.chunk).collect();
            assert_eq!(own.len(), CHUNKS);
            all.extend(own);
        }
        all.sort();
        assert_eq!(all, Vec::from_iter(0..2 * CHUNKS as Chunk));
    }

    #[test]
    fn a_pair_that_takes_turns_touches_no_more_chunks_than_it_needs() {
        let (mut pools, mut fresh) =
            ([0, 1].map(|slot| (Pool::new(slot), Repayments::default())), 0);
        for turn in 0..5000 {
            let [(from, repayments), (to, theirs)] =
                pools.get_disjoint_mut([turn % 2, 1 - turn % 2]).unwrap();
            let loans = [(); 3]
                .map(|()| from.may_lend(9, repayments).then(|| from.lend(9)).flatten().unwrap());
            for loan in loans {
                fresh += usize::from(loan.is_fresh);
                repayments.repay(loan.number, to.exchange(loan.chunk, theirs));
            }
        }
        assert_eq!(fresh, 2 * 3);
    }

    #[test]
    fn a_neighbour_that_repays_nothing_gets_only_a_few() {
        let (mut pool, repayments) = (Pool::new(0), Repayments::default());
        let lend = || pool.may_lend(1, &repayments).then(|| pool.lend(1));
        assert_eq!(std::iter::from_fn(lend).count(), MOST_LENT);
        assert!(pool.may_lend(2, &repayments));
    }
}
