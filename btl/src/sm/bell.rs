//! How a process learns of work: a bit for each sender, and a word that says how to wake it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU32, AtomicU64, fence};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// On the word itself.
    Futex = 1,
    /// In `poll`, which includes the process's wake socket.
    Socket = 2,
}

#[derive(Clone, Copy)]
pub struct Bell<'a> {
    pub sleep: &'a AtomicU32,
    pub senders: &'a [AtomicU64],
}

impl Bell<'_> {
    /// Notes that this sender's ring has records, and says how to wake the owner if it sleeps.
    pub fn ring(self, sender: usize) -> Option<Sleep> {
        self.note(sender);
        fence(SeqCst);
        self.rouse()
    }

    pub fn note(self, sender: usize) {
        self.senders[sender / 64].fetch_or(1 << (sender % 64), Release);
    }

    /// Marks the owner as awake. Only one caller is told to wake it.
    pub fn rouse(self) -> Option<Sleep> {
        if self.sleep.load(Relaxed) == 0 {
            return None;
        }
        match self.sleep.swap(0, Relaxed) {
            0 => None,
            1 => Some(Sleep::Futex),
            _ => Some(Sleep::Socket),
        }
    }

    /// A heavy barrier and one more look for work must follow.
    pub fn announce(self, sleep: Sleep) {
        self.sleep.swap(sleep as u32, Relaxed);
    }

    #[inline]
    pub fn has_rung(self) -> bool {
        self.senders.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// Clears the bits, and visits each sender that had one.
    pub fn answer(self, mut visit: impl FnMut(usize)) {
        for (index, word) in self.senders.iter().enumerate() {
            let mut bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
            while bits != 0 {
                visit(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
