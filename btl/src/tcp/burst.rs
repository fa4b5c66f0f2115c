//! TCP's part in a [burst](crate::burst).

use std::time::Instant;

use super::Tcp;
use crate::{Peer, Postponed};

/// More would save nothing, and keep the receiver waiting.
pub const MOST_BYTES: usize = 16 << 10;

impl Tcp {
    pub(super) fn hold_back(&mut self, peer: Peer) {
        // The watcher itself may be the sleeper.
        if self.burst.hold_back(peer) {
            self.events.wake_by(self.is_armed.then(|| Instant::now() + Postponed::PATIENCE));
        }
    }

    #[inline]
    pub fn end_burst(&mut self) {
        if self.burst.end() {
            self.release();
        }
    }

    fn release(&mut self) {
        while let Some(peer) = self.burst.release() {
            self.stream(peer).and_then(|it| it.flow(0)).map(|flow| flow.flush());
            self.check_on(peer);
        }
    }
}
