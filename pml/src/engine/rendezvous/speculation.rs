//! Data that follows its RTS at once, on the chance that the receive is posted.
//!
//! ```text
//! sender                receiver
//!    │──────── RTS ────────►│  matches a posted receive
//!    │═════ SPECULATIVE ═══►│
//!    │◄─── CTS for the rest─│
//! ```
//!
//! That hides the round trip of RTS and CTS, which on a crowded host is two context switches. If the
//! RTS is unexpected, the receiver drops the data and later asks for all of it. So, unlike an eager
//! message, a wrong guess costs the receiver neither a copy nor memory, and the send still ends only
//! once it is matched.
//!
//! The packet is the very next after its RTS, and so needs no header. A sender guesses only with as
//! much as its transport takes at once, so that no later message is stuck behind it while it computes.

use candor_base::trace;
use candor_btl::{Peer, Remote};

use crate::engine::{Engine, State};
use crate::request::RequestId;

/// The most sends in a row that go without a guess.
const LONGEST_PAUSE: u8 = 64;

/// How a sender's guesses about one peer have fared. Each wrong one wastes a copy of its own.
#[derive(Default)]
pub struct Guesses {
    /// Grows fast with wrong guesses, and shrinks with any.
    penalty: u8,
    /// Sends to come before the next guess.
    pause: u8,
}

impl Guesses {
    fn dares(&mut self) -> bool {
        let dares = self.pause == 0;
        match dares {
            true => self.penalty -= self.penalty.div_ceil(4),
            false => self.pause -= 1,
        }
        dares
    }

    fn was_wrong(&mut self) {
        self.pause = self.penalty;
        self.penalty = (2 * self.penalty + 4).min(LONGEST_PAUSE);
    }
}

impl Engine {
    /// How many of a send's bytes are to follow its RTS. `remote` is where they can be fetched.
    pub(super) fn speculate(&mut self, to: Peer, size: usize, remote: Option<Remote>) -> usize {
        let transport = self.network.to(to);
        let is_long = size >= transport.capabilities(to).direct_from;
        let is_fetched = remote.is_some_and(|it| is_long || Remote::is_mapped(it.address));
        let peer = self.state.peers.get_mut(to);
        if is_fetched || peer.is_throttled || !peer.bulk.is_empty() {
            return 0;
        }
        match transport.room(to).min(size) {
            bytes @ 1.. if peer.guesses.dares() => {
                trace!(Pml, "the RTS to peer {} speculates on {bytes} bytes", to.0);
                bytes
            }
            _ => 0,
        }
    }
}

impl State {
    /// An RTS has come that announces so many bytes, and has matched this receive at once, or none.
    pub(in crate::engine) fn await_speculative(
        &mut self,
        from: Peer,
        receive: Option<RequestId>,
        bytes: usize,
    ) {
        let request = receive.and_then(|receive| self.requests.pending(receive));
        let request = request.filter(|it| bytes > 0 && !it.buffer.is_on_device());
        self.peers.get_mut(from).inbound().speculative = request.map(|request| {
            request.transfer().speculative = bytes;
            // The CTS should leave before those bytes are copied.
            self.sated |= bytes < request.wanted;
            request.id
        });
    }

    /// On the sender, after a CTS for the bytes from `start` on.
    pub(in crate::engine) fn judge_guess(&mut self, to: Peer, send: RequestId, start: usize) {
        if start == 0 && self.requests[send].transfer().speculative > 0 {
            self.peers.get_mut(to).guesses.was_wrong();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a thousand sends, where one guess in `period` is wrong.
    fn guesses_made(period: usize) -> usize {
        let (mut guesses, mut made) = (Guesses::default(), 0);
        for _ in 0..1000 {
            if guesses.dares() {
                made += 1;
                (made % period == 0).then(|| guesses.was_wrong());
            }
        }
        made
    }

    #[test]
    fn a_sender_stops_guessing_only_where_that_keeps_failing() {
        assert!(guesses_made(1) < 30);
        assert_eq!(guesses_made(10), 1000);
    }
}
