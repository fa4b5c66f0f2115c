//! Yielding the core, unless that has lately been costly.
//!
//! Among ranks that all wait, a yield is the cheapest way to take turns. Beside a process that
//! computes, it gives away a whole time slice, while a sleeper would run as soon as it is woken.

#![forbid(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SLOW: Duration = Duration::from_millis(1);
/// So many ranks that share a core each do their part of a long collective within [`SLOW`].
const TURNS: usize = 4;
/// The job's own long copies make yields slow too, and short messages after them must not suffer long.
const LONGEST_PENALTY: u32 = 128;
/// The clock adds a twentieth to a yield, so while none is slow only one in so many is timed.
const TIMED_ONE_IN: u32 = 4;

/// Threads may lose each other's updates, which only blurs the estimate.
#[derive(Default)]
pub struct Yielding {
    /// Grows fast with slow yields, and shrinks with quick ones.
    penalty: AtomicU32,
    /// Sleeps to come before the next yield.
    sleeps: AtomicU32,
    yields: AtomicU32,
    round: OnceLock<Duration>,
}

impl Yielding {
    /// How long it may take until all ranks on this core have had their turn. A wait within that is
    /// no reason to sleep, after which each rank would be woken once for each other.
    pub fn round(&self, ranks: impl FnOnce() -> usize) -> Duration {
        *self.round.get_or_init(|| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            SLOW * ranks().div_ceil(cores * TURNS) as u32
        })
    }

    /// Says whether it yielded. If not, the caller should sleep.
    pub fn give_way(&self) -> bool {
        if self.sleeps.load(Relaxed) > 0 {
            return false;
        }
        let yields = self.yields.load(Relaxed);
        self.yields.store(yields.wrapping_add(1), Relaxed);
        let is_timed = self.penalty.load(Relaxed) > 0 || yields.is_multiple_of(TIMED_ONE_IN);
        let start = is_timed.then(Instant::now);
        std::thread::yield_now();
        start.inspect(|start| self.record(start.elapsed()));
        true
    }

    fn record(&self, took: Duration) {
        let penalty = self.penalty.load(Relaxed);
        if took >= self.round.get().copied().unwrap_or(SLOW) {
            self.sleeps.store(penalty, Relaxed);
            self.penalty.store((4 * penalty + 4).min(LONGEST_PENALTY), Relaxed);
        } else if penalty > 0 {
            self.penalty.store(penalty - penalty.div_ceil(16), Relaxed);
        }
    }

    pub fn slept(&self) {
        self.sleeps.store(self.sleeps.load(Relaxed).saturating_sub(1), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_slow_yields_make_a_waiter_sleep() {
        let yielding = Yielding::default();
        for _ in 0..10 {
            yielding.record(SLOW);
            (0..20).for_each(|_| yielding.record(Duration::ZERO));
        }
        assert_eq!(yielding.sleeps.load(Relaxed), 0);
        (0..10).for_each(|_| yielding.record(SLOW));
        for _ in 0..LONGEST_PENALTY {
            assert!(!yielding.give_way());
            yielding.slept();
        }
        assert!(yielding.give_way());
    }
}
