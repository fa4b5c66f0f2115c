//! What an engine remembers about each peer.

use std::collections::VecDeque;
use std::ops::Range;

use candor_btl::{Peer, queue_by_size};

use super::arrival::Inbound;
use super::rendezvous::Guesses;
use crate::Error;
use crate::request::RequestId;
use crate::wire::{Control, Header};

/// Something to send.
#[derive(Clone, Copy, Debug)]
pub enum Queued {
    /// A message's first packet, of this kind.
    Message {
        send: RequestId,
        kind: u8,
    },
    Control(Control),
    /// The bytes that the send's RTS has announced.
    Speculative {
        send: RequestId,
    },
    /// The name of a piece that the send has put into its GPU's outbox.
    Piece {
        send: RequestId,
        receive: RequestId,
    },
    /// Bytes that a CTS has asked for, as one or more packets.
    Data {
        send: RequestId,
        receive: RequestId,
        start: usize,
        end: usize,
    },
}

/// A packet that is being handed to the transport.
pub struct Leaving {
    pub kind: u8,
    pub header: Header,
    /// The send that it belongs to, and those of its bytes that are the body.
    pub send: Option<RequestId>,
    pub range: Range<usize>,
    /// The send ends with it.
    pub is_last: bool,
    /// The receiver has ended the send meanwhile.
    pub is_unwanted: bool,
    pub cursor: usize,
}

impl Leaving {
    /// One that belongs to no send.
    pub fn new(kind: u8, header: Header) -> Self {
        Self {
            kind,
            header,
            send: None,
            range: 0..0,
            is_last: false,
            is_unwanted: false,
            cursor: 0,
        }
    }
}

impl From<Control> for Leaving {
    fn from(control: Control) -> Self {
        let (kind, header) = control.encode();
        Self::new(kind, header)
    }
}

#[derive(Default)]
pub struct PeerState {
    /// Messages below this size go straight to the transport. Zero while anything is in the way.
    pub(super) clear_below: usize,
    /// Packets handed over, wholly or in part.
    pub sent: u64,
    /// Packets that arrived whole.
    pub received: u64,
    inbound: Option<Box<Inbound>>,
    /// The packet that the transport has seen and not finished.
    pub(super) leaving: Option<Box<Leaving>>,
    pub(super) urgent: VecDeque<Queued>,
    pub(super) bulk: VecDeque<Queued>,
    pub(super) is_backlogged: bool,
    /// The peer wants an RTS for every message.
    pub(super) is_throttled: bool,
    /// We do.
    pub(super) is_throttling: bool,
    /// Its latest message came in pieces, and no receive has gone by that yet.
    pub(super) sends_long: bool,
    pub(super) guesses: Guesses,
    /// Its transport has lost it, and nobody has ruled on that yet.
    pub is_suspect: bool,
    pub lost: Option<Error>,
}

impl PeerState {
    pub(super) fn inbound(&mut self) -> &mut Inbound {
        self.inbound.get_or_insert_default()
    }

    pub(super) fn enqueue(&mut self, item: Queued) {
        let left = |item: &Queued| match *item {
            Queued::Data { start, end, .. } => end - start,
            _ => 0,
        };
        match item {
            _ if self.lost.is_some() => {}
            Queued::Data { .. } => queue_by_size(&mut self.bulk, item, left),
            _ => self.urgent.push_back(item),
        }
    }

    /// Drops all that is under way, and gives the first cause.
    pub(super) fn lose(&mut self, error: Error) -> Error {
        (self.clear_below, self.inbound, self.leaving) = (0, None, None);
        self.urgent.clear();
        self.bulk.clear();
        self.lost.get_or_insert(error).clone()
    }
}

/// So many peers' states lie in one vector. In a large job a rank talks to few of the others, so
/// theirs are made a page at a time.
const FIRST: usize = 256;
const PAGE: usize = 8;

#[derive(Default)]
pub struct Peers {
    first: Vec<PeerState>,
    pages: Vec<Option<Box<[PeerState; PAGE]>>>,
}

impl Peers {
    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> &mut PeerState {
        if peer.index() >= self.first.len() {
            return self.new_or_paged(peer.index());
        }
        &mut self.first[peer.index()]
    }

    #[cold]
    fn new_or_paged(&mut self, index: usize) -> &mut PeerState {
        if index < FIRST {
            self.first.resize_with(index + 1, PeerState::default);
            return &mut self.first[index];
        }
        let page = index / PAGE;
        if page >= self.pages.len() {
            self.pages.resize_with(page + 1, || None);
        }
        &mut self.pages[page].get_or_insert_with(Box::default)[index % PAGE]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Peer, &PeerState)> {
        let pages = (0..).step_by(PAGE).zip(&self.pages);
        let paged = pages.filter_map(|(start, page)| Some((start..).zip(page.as_deref()?)));
        (0..).zip(&self.first).chain(paged.flatten()).map(|(index, state)| (Peer(index), state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_peer_has_its_own_state_and_those_far_from_any_in_use_have_none() {
        let (mut states, peers) = (Peers::default(), [1, 255, 256, 263, 264, 1_000_000]);
        peers.iter().rev().for_each(|&peer| states.get_mut(Peer(peer)).sent += u64::from(peer));
        let used = states.iter().filter(|(_, state)| state.sent > 0);
        let used: Vec<_> = used.map(|(peer, state)| (peer.0, state.sent)).collect();
        assert_eq!(used, peers.map(|peer| (peer, u64::from(peer))));
        assert_eq!(states.iter().count(), FIRST + 3 * PAGE);
    }
}
