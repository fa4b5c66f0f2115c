//! Notices that a program keeps testing and probing while nothing happens. No wait shows that.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

use super::Endpoint;

/// A program that leaves more seconds than this between two polls is doing something else.
const LONGEST_GAP: u64 = 3;
/// After so many polls within a second, the clock is read only once in as many again.
const BURST: u64 = 64;

/// Times are in whole seconds.
#[derive(Default)]
pub struct Polling {
    looked_at: AtomicU64,
    /// The polls since then.
    count: AtomicU64,
    /// A count that grows whenever anything happens, and when it was first seen at that.
    quiet: Mutex<(u64, u64)>,
}

impl Endpoint {
    /// For a test or probe that found nothing, and is likely to be called again at once.
    #[inline]
    pub fn found_nothing(&self) {
        let count = self.polling.count.load(Relaxed) + 1;
        self.polling.count.store(count, Relaxed);
        if count < BURST || count.is_multiple_of(BURST) {
            let now = coarse_seconds();
            if self.polling.looked_at.load(Relaxed) != now {
                self.look_at_polling(now);
            }
        }
        self.idle();
    }

    #[cold]
    fn look_at_polling(&self, now: u64) {
        self.polling.count.store(0, Relaxed);
        let activity = {
            let state = &self.inner.lock().engine.state;
            state
                .peers
                .iter()
                .fold(state.events(), |sum, (_, link)| sum + link.sent + link.received)
        };
        let (seen, since) = &mut *self.polling.quiet.lock();
        let gap = now.saturating_sub(self.polling.looked_at.swap(now, Relaxed));
        if std::mem::replace(seen, activity) != activity || gap > LONGEST_GAP {
            *since = now;
        }
        if let Some(observer) = self.observer.get() {
            observer.polled(Duration::from_secs(now.saturating_sub(*since)));
        }
    }
}

/// It costs a few loads, and no reading of the hardware's clock.
#[inline]
fn coarse_seconds() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE).map_or(0, |time| time.tv_sec() as u64)
}
