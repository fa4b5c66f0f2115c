//! Short packets that follow one another closely share a system call.
//!
//! The first few leave at once. The rest wait for the process's next look at the network, or for
//! whoever keeps its [`Postponed`] count under watch. Without such a watcher none is held back.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Peer, Postponed};

/// A burst ends with a look at the network, or with a pause that is long beside a system call.
const PAUSE: Duration = Duration::from_micros(3);
const AT_ONCE: u32 = 3;
/// A sender that bursts can outrun its receiver, and what is in the sockets escapes the receiver's
/// budget. So after this many packets with no word from any peer, each pays its system call again.
const MOST_UNANSWERED: u32 = 8192;

#[derive(Default)]
pub struct Burst {
    pub watcher: Option<Arc<Postponed>>,
    /// The packets since the last look, and when the latest was done with.
    count: u32,
    latest: Option<Instant>,
    unanswered: u32,
    /// Those that have been sent to, and those for which something is held back.
    begun: Vec<Peer>,
    held: Vec<Peer>,
}

impl Burst {
    /// Whether a short packet for this peer is to be held back.
    #[inline]
    pub fn takes(&mut self, peer: Peer) -> bool {
        if self.latest.is_some_and(|latest| latest.elapsed() > PAUSE) {
            self.restart();
        }
        self.count = self.count.saturating_add(1);
        // One packet for each of many peers gains nothing by waiting.
        let is_repeated = self.begun.contains(&peer);
        if !is_repeated && self.begun.len() < 16 {
            self.begun.push(peer);
        }
        self.unanswered = self.unanswered.saturating_add(1);
        self.count > AT_ONCE
            && is_repeated
            && self.watcher.is_some()
            && self.unanswered <= MOST_UNANSWERED
    }

    /// Something has arrived.
    #[inline]
    pub fn hear(&mut self) {
        self.unanswered = 0;
    }

    /// A short packet has been sent or held back. The first of a burst saves itself the clock.
    #[inline]
    pub fn note(&mut self) {
        self.latest = (self.count > 1).then(Instant::now);
    }

    #[inline]
    fn restart(&mut self) {
        (self.count, self.latest) = (0, None);
        self.begun.clear();
    }

    /// Says whether the packet is the only one that is held back.
    pub fn hold_back(&mut self, peer: Peer) -> bool {
        let is_first = self.held.is_empty();
        if is_first {
            self.watcher.iter().for_each(|watcher| watcher.begin());
        }
        if !self.held.contains(&peer) {
            self.held.push(peer);
        }
        is_first
    }

    /// Says whether there is anything to [release](Self::release).
    #[inline]
    pub fn end(&mut self) -> bool {
        self.restart();
        !self.held.is_empty()
    }

    /// The next peer whose packets must now leave.
    pub fn release(&mut self) -> Option<Peer> {
        let peer = self.held.pop()?;
        self.watcher.iter().filter(|_| self.held.is_empty()).for_each(|watcher| watcher.end());
        Some(peer)
    }
}
