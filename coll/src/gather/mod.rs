//! The root gets a block from every rank.

mod direct;
mod shared;
mod tree;

use candor_pml::{Buffer, Result};

pub(crate) use direct::collect;

use crate::waiting::{apart, either_way};
use crate::{Blocks, Channel, Collective, Kind, Root, Roster, Team, Terms};

#[derive(Clone, Debug)]
pub struct Gather {
    /// `None` is `MPI_IN_PLACE`, at the root.
    pub send: Option<Buffer>,
    /// Empty but at the root. Its form tells `MPI_Gather` from `MPI_Gatherv` on every rank.
    pub recv: Blocks,
    pub root: Root,
}

/// The terms of a gather or scatter, whose `kinds` are the even and the varying one. Sizes are
/// compared block by block, so that each may have room to spare.
#[inline]
pub(crate) fn terms(
    kinds: [Kind; 2],
    all: &Blocks,
    root: Root,
    roster: &impl Roster,
) -> Terms<'static> {
    Terms::of(kinds[usize::from(all.each().is_none())]).root(root.rank(roster.rank()))
}

#[inline]
pub(crate) fn moves_nothing(own: Option<&Buffer>, all: &Blocks) -> bool {
    all.each() == Some(0) && own.is_none_or(Buffer::is_empty)
}

impl Collective for Gather {
    fn buffers(&self) -> [&[Buffer]; 2] {
        [self.send.as_slice(), self.recv.parts()]
    }

    fn terms(&self, roster: &impl Roster) -> Terms<'_> {
        terms([Kind::Gather, Kind::Gatherv], &self.recv, self.root, roster)
    }

    fn moves_nothing(&self, _: &impl Roster) -> bool {
        moves_nothing(self.send.as_ref(), &self.recv)
    }

    fn is_aliased(&self) -> bool {
        self.send.as_ref().is_some_and(|send| self.recv.aliased(send))
    }

    #[either_way]
    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let (send, root) = (self.send.as_ref(), self.root.rank(team.rank));
        if let Some(send) = send.filter(|_| team.rank == root) {
            // The root's own block moves first, so that it may come from where any other goes.
            team.keep(send, &self.recv.get(root))?;
        }
        team.choose(|all| &all.gather, team.facts(), 0)
            .run(team, send.unwrap_or(&Buffer::EMPTY), &self.recv, root)
            .await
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
    Shared,
    Direct,
    Tree { radix: usize },
}

impl Algorithm {
    /// The root's own block is in `all` already.
    #[either_way]
    #[inline]
    pub async fn run<C: Channel>(
        self,
        team: &Team<'_, C>,
        own: &Buffer,
        all: &Blocks,
        root: usize,
    ) -> Result<()> {
        match self {
            Self::Shared => shared::gather(team.in_arena(), own, all, root).await,
            Self::Direct if team.rank == root => collect(team, all).await,
            Self::Direct => team.send(root, own).await,
            Self::Tree { radix } => {
                apart(team.channel, || tree::tree(team, radix, own, all, root)).await
            }
        }
    }
}
