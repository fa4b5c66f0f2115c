//! What every transport promises. Nothing here blocks but [`Sleep::sleep`] and closing.
//!
//! The first three methods are all that a transport must have. The others have defaults for one that
//! lacks the ability, and [`Capabilities`] says which it has.

#![forbid(unsafe_code)]

use std::time::Duration;

use crate::{
    Body, Loss, News, Packet, Peer, Registration, Remote, RemoteAccess, Sent, Sink, Sleep, Span,
};

/// What the channel to one peer is good at. Only the side that asks acts on it, so the two ends
/// need not agree.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// Up to this size, sending a message unasked beats waiting for its receiver.
    pub eager_limit: usize,
    /// The size of the packets of a long message. Other packets get a turn after each.
    pub fragment: usize,
    pub rma: Rma,
    /// From this size on, a get of memory that is not mapped beats packets.
    pub direct_from: usize,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { eager_limit: 64 << 10, fragment: 256 << 10, rma: Rma::None, direct_from: usize::MAX }
    }
}

/// Who carries out gets and puts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rma {
    /// Nobody, or not before the connection is open.
    None,
    /// The caller's own core, within the call, and only in the host's memory.
    ///
    /// A registration may be dropped at any time. A get that has not ended by then is refused,
    /// whatever it has written, so that none succeeds with bytes that their owner has reused.
    ///
    /// Since a get can overtake packets, a sender may also break one off, and begin the next.
    Cpu {
        /// How long a sender that is in an MPI call may be silent.
        patience: Duration,
    },
    /// An adapter, in its own time. A get of what is no longer registered breaks the connection.
    Adapter,
}

/// How far a get or a put has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Started {
    Complete,
    /// [`Sink::completed`] follows, unless the peer is lost.
    Pending,
    /// Packets must do instead.
    Refused,
}

/// What a transport asks of the [`Network`](crate::Network), about one peer.
pub enum Command {
    /// Carry these bytes to the same transport there, out of band.
    Tell(Vec<u8>),
    /// Use TCP from now on. No packet has left yet.
    FallBack,
}

/// Moves packets to and from peers, connecting to each on first use.
pub trait Transport: Send {
    /// Sends as much of the packet as there is room for. `cursor` is zero for a new packet.
    /// A failure is reported by a later [`poll`](Self::poll), through [`Sink::lost`].
    fn send(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent;

    /// Delivers a bounded amount of what has arrived, and says whether anything happened.
    fn poll(&mut self, sink: &mut dyn Sink) -> bool;

    fn capabilities(&self, peer: Peer) -> Capabilities;

    /// Shows `take` the next packet from one peer, if it lies ready in one piece, and consumes it
    /// if `take` says so. Returns `None` while nothing has come, and `Some(false)` if the caller
    /// should turn to [`poll`](Self::poll). A thread that sleeps is still woken by what follows.
    fn take_next(&mut self, _from: Peer, _take: &mut dyn FnMut(u8, &[u8]) -> bool) -> Option<bool> {
        Some(false)
    }

    /// For [`Rma::Cpu`]: a length up to which the channel would take a packet at once, and still
    /// have room for the next ones. The receiver can drop such a packet without touching its bytes.
    fn room(&mut self, _peer: Peer) -> usize {
        0
    }

    /// The address under which the peer can put to this memory. It may be
    /// [mapped](Remote::is_mapped).
    fn address_for(&self, _peer: Peer, memory: Span) -> u64 {
        Remote::private(memory)
    }

    /// Lets the peer [`get`](Self::get) these bytes, unless that is impossible or not worth it.
    fn register(&mut self, _peer: Peer, _memory: Span) -> Option<Registration> {
        None
    }

    /// Fills `into` from the peer's memory. Gets and puts are not ordered with packets.
    fn get(&mut self, _peer: Peer, _into: Span, _from: Remote, _token: u64) -> Started {
        Started::Refused
    }

    /// Writes to a [`window`](Self::window), or to an address that came with an accepted ticket.
    fn put(&mut self, _peer: Peer, _from: Span, _to: Remote, _token: u64) -> Started {
        Started::Refused
    }

    /// For [`Rma::Cpu`]: makes a ticket with which the peer may take over a part of a copy. Exactly
    /// one of [`withdraw`](Self::withdraw) here and [`accept`](Self::accept) there succeeds for it.
    /// It must have been withdrawn, or tried, before the next one is made.
    fn offer(&mut self, _peer: Peer) -> u64 {
        0
    }

    fn withdraw(&mut self, _peer: Peer, _ticket: u64) -> bool {
        true
    }

    fn accept(&mut self, _peer: Peer, _ticket: u64) -> bool {
        false
    }

    /// Lets this memory stay registered until it is [uncached](Self::uncache). Says whether the
    /// transport has a use for that.
    fn cache(&mut self, _serial: u64, _memory: Span, _access: RemoteAccess) -> bool {
        false
    }

    fn uncache(&mut self, _serial: u64) {}

    /// The start of what the peer has cached for writing under this serial. The first call asks it.
    fn window(&mut self, _peer: Peer, _serial: u64) -> Option<Remote> {
        None
    }

    fn forget_window(&mut self, _peer: Peer, _serial: u64) {}

    /// For a transport that is set up out of band, and learns there of its peers' ends.
    fn next_command(&mut self) -> Option<(Peer, Command)> {
        None
    }

    fn hear(&mut self, _from: Peer, _news: News) {}

    /// Whether work that no packet shows is under way, such as connecting or a get, so that silence
    /// proves nothing yet.
    fn is_working(&self) -> bool {
        false
    }

    /// Asks to be woken by arrivals and by room for unfinished sends. The caller then retries those
    /// sends and polls once more before it sleeps, and calls [`disarm`](Self::disarm) after.
    fn arm(&mut self, _sleep: &mut Sleep) {}

    fn disarm(&mut self) {}

    /// Ends a sleep that the transport has [taken over](Sleep::take_over).
    fn interrupt(&mut self) {}

    /// Gives a peer up. On return no adapter touches this process's memory for it.
    fn disconnect(&mut self, _peer: Peer, _why: &Loss) {}

    /// Says goodbye to all peers. It is called between polls until it says that they have
    /// everything that was sent.
    fn close(&mut self) -> bool {
        true
    }
}
