//! The table of a fabric's peers. It is plain data, and knows no adapter and no clock.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use crate::{Command, Loss, News, Peer, ProcessId};

/// ```text
/// Unused ─► Connecting ─► Open ─► Departed
///    └──────────┴──────────┴─────────┴─────► Ended
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Unused,
    /// The peer's job does without this fabric.
    Unequipped,
    Connecting,
    Open,
    /// The peer has said goodbye.
    Departed,
    /// It is lost, or has been left to TCP.
    Ended,
}

pub struct Entry<L> {
    pub state: State,
    /// It is in `needy`.
    pub(super) is_needy: bool,
    /// This process has said goodbye to it.
    pub(super) has_goodbye: bool,
    pub link: Option<Box<L>>,
    id: ProcessId,
    pub host: String,
}

pub struct Peers<L> {
    entries: Vec<Entry<L>>,
    pub me: ProcessId,
    /// Fail where the fabric does not work, and do not fall back on TCP.
    pub(super) is_demanded: bool,
    pub(super) verbose: bool,
    pub(super) commands: VecDeque<(Peer, Command)>,
    /// What has come out of band, for the next poll.
    pub(super) news: Vec<(Peer, News)>,
    /// Those whose links have something to post, or have ended.
    pub(super) needy: Vec<Peer>,
    /// Losses that the next poll reports.
    pub(super) losses: Vec<(Peer, Loss)>,
}

impl<L> Peers<L> {
    pub fn new(me: ProcessId, is_demanded: bool, verbose: bool) -> Self {
        let (entries, commands, news, needy, losses) = Default::default();
        Self { entries, me, is_demanded, verbose, commands, news, needy, losses }
    }

    pub(super) fn introduce(&mut self, peer: Peer, id: ProcessId, host: &str, is_equipped: bool) {
        let entry = |state, host| Entry {
            state,
            is_needy: false,
            has_goodbye: false,
            link: None,
            id,
            host,
        };
        // Those between have their turn later.
        let count = self.entries.len().max(peer.index() + 1);
        self.entries.resize_with(count, || entry(State::Unequipped, String::new()));
        self[peer] =
            entry(if is_equipped { State::Unused } else { State::Unequipped }, host.into());
    }

    pub fn all(&self) -> impl Iterator<Item = Peer> + use<L> {
        (0..self.entries.len() as u32).map(Peer)
    }

    pub fn links(&self) -> impl Iterator<Item = &L> {
        self.entries.iter().filter_map(|it| it.link.as_deref())
    }

    /// The number may be any that a frame has claimed.
    #[inline]
    pub fn link(&mut self, peer: Peer) -> Option<&mut L> {
        self.entries.get_mut(peer.index())?.link.as_deref_mut()
    }

    #[inline]
    pub fn is_open(&self, peer: Peer) -> bool {
        self[peer].state == State::Open
    }

    /// Has the next poll [serve](super::Driver::serve) the peer.
    #[inline]
    pub fn attend_to(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self[peer].is_needy, true) {
            self.needy.push(peer);
        }
    }

    pub fn has_needy(&self) -> bool {
        !self.needy.is_empty()
    }

    /// Of each pair, the process with the lower id makes the choices.
    pub fn leads(&self, peer: Peer) -> bool {
        self.me < self[peer].id
    }

    pub fn own_host(&self) -> &str {
        &self[Peer(self.me.rank)].host
    }

    /// This process and the peer, each with its host.
    pub(super) fn names(&self, peer: Peer) -> [String; 2] {
        [Peer(self.me.rank), peer].map(|it| self[it].id.name(self.me, &self[it].host))
    }

    pub fn ends(&self, peer: Peer) -> String {
        self.names(peer).join(" and ")
    }
}

impl<L> Index<Peer> for Peers<L> {
    type Output = Entry<L>;

    #[inline]
    fn index(&self, peer: Peer) -> &Entry<L> {
        &self.entries[peer.index()]
    }
}

impl<L> IndexMut<Peer> for Peers<L> {
    #[inline]
    fn index_mut(&mut self, peer: Peer) -> &mut Entry<L> {
        &mut self.entries[peer.index()]
    }
}
