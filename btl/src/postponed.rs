//! Packets that a transport holds back, and the thread that sees to it that they leave.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::Thread;
use std::time::Duration;

pub struct Postponed {
    /// Odd while packets are held back. Any poll sends them.
    count: AtomicU32,
    /// The transports that hold some.
    holders: AtomicU32,
    watcher: Thread,
    is_dozing: AtomicBool,
}

impl Postponed {
    /// The watcher looks this often while there are bursts, and polls if it finds the same twice.
    pub const PATIENCE: Duration = Duration::from_micros(400);

    /// The calling thread is the watcher.
    pub fn watched_here() -> Self {
        let (count, holders, is_dozing) = Default::default();
        Self { count, holders, watcher: std::thread::current(), is_dozing }
    }

    pub(crate) fn begin(&self) {
        self.holders.fetch_add(1, SeqCst);
        self.count.fetch_or(1, SeqCst);
        if self.is_dozing.swap(false, SeqCst) {
            self.watcher.unpark();
        }
    }

    pub(crate) fn end(&self) {
        if self.holders.fetch_sub(1, SeqCst) == 1 {
            self.count.fetch_add(1, SeqCst);
        }
    }

    /// Parks the watcher for at most this long. `seen` is its memory from one nap to the next. Says
    /// whether packets are overdue.
    pub fn nap(&self, seen: &mut u32, limit: Duration) -> bool {
        // Either this finds the count changed, or whoever changes it finds the flag.
        self.is_dozing.store(true, SeqCst);
        let before = self.count.load(SeqCst);
        let is_lively = std::mem::replace(seen, before) != before || before % 2 == 1;
        if is_lively {
            self.is_dozing.store(false, SeqCst);
        }
        std::thread::park_timeout(if is_lively { limit.min(Self::PATIENCE) } else { limit });
        self.is_dozing.store(false, SeqCst);
        before % 2 == 1 && self.count.load(SeqCst) == before
    }
}
