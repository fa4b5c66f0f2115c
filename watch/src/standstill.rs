//! Notices a rank whose main thread stands still while another keeps making collective calls, as in
//! a background loop that negotiates for it. No call of such a job ever waits.
//!
//! A main thread that is stuck may yet wake now and then, as PyTorch's does to see whether the workers
//! of its data loader are alive. It then *dozes*: its waits have timeouts, and it uses next to no CPU.

use std::time::{Duration, Instant};

use super::OwnThread;
use super::threads::Thread;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A rank that has begun no collective for this long has no such loop.
const TALKS_WITHIN: Duration = Duration::from_secs(4);
/// With fewer collectives for each time that it wakes, the main thread may be making them itself.
const COLLECTIVES_PER_WAKING: u64 = 4;
/// A thread spins once it has been awake at all looks for this long.
const SPINS_AFTER: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Standstill {
    looked_at: Instant,
    /// A count, with when it last changed.
    collectives: (u32, Instant),
    /// The main thread's switches and ticks at the last look.
    usage: Option<[u64; 2]>,
    /// When the main thread was last seen to have run, to have done more than doze, and to sleep.
    ran_at: Instant,
    worked_at: Instant,
    slept_at: Instant,
    /// The main thread waits for the others, as it may for a whole job.
    pub is_parked: bool,
}

impl Standstill {
    pub fn new(now: Instant) -> Self {
        let [looked_at, ran_at, worked_at, slept_at] = [now; 4];
        Self {
            looked_at,
            collectives: (0, now),
            usage: None,
            ran_at,
            worked_at,
            slept_at,
            is_parked: false,
        }
    }

    pub fn look(&mut self, now: Instant, collectives: u32, pid: impl FnOnce() -> Option<u32>) {
        if now < self.looked_at + LOOK_EVERY {
            return;
        }
        self.looked_at = now;
        let begun = u64::from(collectives.wrapping_sub(self.collectives.0));
        if begun > 0 {
            self.collectives = (collectives, now);
        }
        let Some(main) = pid().map(|pid| Thread::new(pid, pid)) else {
            return *self = Self::new(now);
        };
        let is_asleep = matches!(main.state(), Some(b'S' | b'D'));
        // What the kernel keeps from us is no reason for a report.
        self.is_parked = is_asleep
            && (OwnThread::is_one(&main) || main.system_call().is_none() || main.is_parked());
        let later = main.switches().zip(main.ticks()).map(<[u64; 2]>::from);
        let earlier = std::mem::replace(&mut self.usage, later);
        let [wakings, ticks] = match earlier.zip(later) {
            Some((earlier, later)) => [0, 1].map(|it| later[it].wrapping_sub(earlier[it])),
            None => [u64::MAX; 2],
        };
        if is_asleep {
            self.slept_at = now;
        }
        if wakings > 0 || !is_asleep {
            self.ran_at = now;
        }
        // Any waking may be charged a whole tick.
        if ticks > 2 || self.is_parked || self.spins() || wakings >= begun / COLLECTIVES_PER_WAKING
        {
            self.worked_at = now;
        }
    }

    /// For how many whole seconds the main thread has not run.
    pub fn time(&self) -> Duration {
        self.since(self.ran_at)
    }

    pub fn dozing_time(&self) -> Duration {
        self.since(self.worked_at)
    }

    /// As Horovod's main thread does while it waits for the loop.
    pub fn spins(&self) -> bool {
        self.since(self.slept_at) >= SPINS_AFTER
    }

    fn since(&self, moment: Instant) -> Duration {
        let talks = self.collectives.0 != 0 && self.looked_at < self.collectives.1 + TALKS_WITHIN;
        Duration::from_secs(if talks { (self.looked_at - moment).as_secs() } else { 0 })
    }
}
