//! The root gets a block from every rank.

mod direct;
mod tree;

use candor_pml::{Buffer, Result};

pub(crate) use direct::collect;
pub(crate) use tree::tree;

use crate::collective::apart;
use crate::{Blocks, Channel, Collective, Kind, Root, Roster, Team, Terms, choice};

#[derive(Clone, Debug)]
pub struct Gather {
    /// `None` is `MPI_IN_PLACE`, at the root.
    pub send: Option<Buffer>,
    /// Empty but at the root. Its form tells `MPI_Gather` from `MPI_Gatherv` on every rank.
    pub recv: Blocks,
    pub root: Root,
}

/// The one size of all blocks, if the call has one. Only the root knows it from `all`.
#[inline]
pub(crate) fn block_size(own: Option<&Buffer>, all: &Blocks, is_root: bool) -> Option<usize> {
    all.each().map(|each| if is_root { each } else { own.map_or(0, Buffer::len) })
}

/// The terms of a gather or scatter, whose `kinds` are the even and the varying one.
#[inline]
pub(crate) fn terms(
    kinds: [Kind; 2],
    own: Option<&Buffer>,
    all: &Blocks,
    root: Root,
    roster: &impl Roster,
) -> Terms<'static> {
    let is_root =
        root == Root::Here || roster.remote_size() == 0 && root == Root::Rank(roster.rank());
    let terms = match block_size(own, all, is_root) {
        Some(each) => Terms::of(kinds[0]).bytes(each),
        None => Terms::of(kinds[1]),
    };
    terms.root(root.rank(roster.rank()))
}

impl Collective for Gather {
    fn terms(&self, roster: &impl Roster) -> Terms<'_> {
        terms([Kind::Gather, Kind::Gatherv], self.send.as_ref(), &self.recv, self.root, roster)
    }

    fn is_aliased(&self) -> bool {
        self.send.as_ref().is_some_and(|send| self.recv.aliased(send))
    }

    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let (send, root) = (self.send.as_ref(), self.root.rank(team.rank));
        if let Some(send) = send.filter(|_| team.rank == root) {
            // The root's own block moves first, so that it may come from where any other goes.
            team.keep(send, &self.recv.get(root))?;
        }
        let algorithm =
            choice::gather(team.shape(), block_size(send, &self.recv, team.rank == root));
        algorithm.run(team, send.unwrap_or(&Buffer::EMPTY), &self.recv, root).await
    }

    async fn between<C: Channel>(&self, _: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        match (self.root, &self.send) {
            (Root::Here, _) => collect(remote, &self.recv).await,
            (Root::Rank(root), Some(send)) => remote.send(root, send).await,
            _ => Ok(()),
        }
    }
}

/// An algorithm for a gather, or its mirror image for a scatter.
#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    Direct,
    /// Only for blocks of one size.
    Tree {
        radix: usize,
    },
}

impl Algorithm {
    /// The root's own block is in `all` already.
    pub async fn run<C: Channel>(
        self,
        team: &Team<'_, C>,
        own: &Buffer,
        all: &Blocks,
        root: usize,
    ) -> Result<()> {
        match self {
            Self::Direct if team.rank == root => collect(team, all).await,
            Self::Direct => team.send(root, own).await,
            Self::Tree { radix } => apart(|| tree(team, radix, own, &all.parts()[0], root)).await,
        }
    }
}
