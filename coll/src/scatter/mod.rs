//! Every rank gets a block from the root.

mod direct;
mod shared;
mod tree;

use candor_pml::{Buffer, Result};

pub(crate) use direct::deal;

use crate::gather::{self, Algorithm};
use crate::waiting::{apart, either_way};
use crate::{Blocks, Channel, Collective, Kind, Root, Roster, Team, Terms};

#[derive(Clone, Debug)]
pub struct Scatter {
    /// Empty but at the root. Its form tells `MPI_Scatter` from `MPI_Scatterv` on every rank.
    pub send: Blocks,
    /// `None` is `MPI_IN_PLACE`, at the root.
    pub recv: Option<Buffer>,
    pub root: Root,
}

impl Collective for Scatter {
    fn buffers(&self) -> [&[Buffer]; 2] {
        [self.send.parts(), self.recv.as_slice()]
    }

    fn terms(&self, roster: &impl Roster) -> Terms<'_> {
        let kinds = [Kind::Scatter, Kind::Scatterv];
        gather::terms(kinds, &self.send, self.root, roster)
    }

    fn moves_nothing(&self, _: &impl Roster) -> bool {
        gather::moves_nothing(self.recv.as_ref(), &self.send)
    }

    fn is_aliased(&self) -> bool {
        self.recv.as_ref().is_some_and(|recv| self.send.aliased(recv))
    }

    #[either_way]
    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let (recv, root) = (self.recv.as_ref(), self.root.rank(team.rank));
        let algorithm = team.choose(|all| &all.scatter, team.facts(), 0);
        run(algorithm, team, &self.send, recv.unwrap_or(&Buffer::EMPTY), root).await?;
        // The root's own block moves last, so that it may land on any other.
        match recv {
            Some(recv) if team.rank == root => team.keep(&self.send.get(root), recv),
            _ => Ok(()),
        }
    }

    async fn between<C: Channel>(&self, _: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        match (self.root, &self.recv) {
            (Root::Here, _) => deal(remote, &self.send).await,
            (Root::Rank(root), Some(recv)) => remote.recv(root, recv).await,
            _ => Ok(()),
        }
    }
}

/// Moves every block but the root's own.
#[either_way]
#[inline]
pub async fn run<C: Channel>(
    algorithm: Algorithm,
    team: &Team<'_, C>,
    all: &Blocks,
    own: &Buffer,
    root: usize,
) -> Result<()> {
    match algorithm {
        Algorithm::Shared => shared::scatter(team.in_arena(), all, own, root).await,
        Algorithm::Direct if team.rank == root => deal(team, all).await,
        Algorithm::Direct => team.recv(root, own).await,
        Algorithm::Tree { radix } => {
            apart(team.channel, || tree::tree(team, radix, all, own, root)).await
        }
    }
}
