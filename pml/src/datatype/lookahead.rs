//! Prefetching for runs that lie far apart, as in the face of a grid or the block of a transpose.
//!
//! A processor prefetches by itself only along consecutive cache lines, so it would wait for memory at
//! the start of each run. Asking some runs ahead makes such copies up to twice as fast.

#![forbid(unsafe_code)]

use std::ops::RangeInclusive;

use candor_btl::prefetch;

use super::copy::CACHE_LINE;
use super::layout::strides;

/// Over narrower gaps, the processor's own prefetching carries on.
const WIDE_GAP: usize = 3 * CACHE_LINE;
/// Shorter runs are copied by loops so tight that the processor has many under way by itself, and a
/// prefetch halves their speed. Within longer ones, its own prefetching soon takes over.
const LENGTHS: RangeInclusive<usize> = CACHE_LINE + 1..=2 << 10;
/// About so many bytes are asked for and not yet copied, in at most so many runs.
const IN_FLIGHT: usize = 8 << 10;
const MOST_RUNS: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    /// From a run to the one that is fetched meanwhile.
    distance: isize,
    len: usize,
}

impl Lookahead {
    /// For runs of `len` bytes, if it pays.
    #[inline]
    pub fn over(len: usize, stride: isize) -> Option<Self> {
        let pays = LENGTHS.contains(&len) && stride.unsigned_abs() >= len + WIDE_GAP;
        pays.then(|| Self {
            distance: strides((IN_FLIGHT >> len.ilog2()).min(MOST_RUNS), stride),
            len,
        })
    }

    /// Before the run at this address is copied. Past the last run it fetches a few lines in vain.
    #[inline(always)]
    pub fn fetch(self, run: *mut u8) {
        let first = run.wrapping_offset(self.distance);
        let offsets = (0..first.addr() % CACHE_LINE + self.len).step_by(CACHE_LINE);
        offsets.for_each(|offset| prefetch::<false>(first.wrapping_add(offset)));
    }
}
