//! The root's data goes to every rank.

mod scatter_ring;
mod tree;

use candor_pml::{Buffer, Result};

pub(crate) use tree::tree;

use crate::collective::apart;
use crate::team::Levels;
use crate::{Channel, Collective, Kind, Root, Roster, Team, Terms, choice};

#[derive(Clone, Debug)]
pub struct Bcast {
    pub data: Buffer,
    pub root: Root,
}

impl Collective for Bcast {
    #[inline]
    fn terms(&self, roster: &impl Roster) -> Terms<'_> {
        Terms::of(Kind::Bcast).root(self.root.rank(roster.rank())).bytes(self.data.len())
    }

    #[inline]
    fn within<C: Channel>(&self, team: &Team<C>) -> impl Future<Output = Result<()>> + Send {
        run(team, &self.data, self.root.rank(team.rank))
    }

    async fn between<C: Channel>(&self, local: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        match self.root {
            Root::Aside => Ok(()),
            Root::Here => remote.send(0, &self.data).await,
            Root::Rank(root) => {
                if local.rank == 0 {
                    remote.recv(root, &self.data).await?;
                }
                run(local, &self.data, 0).await
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    Tree { radix: usize },
    ScatterRing,
}

impl Algorithm {
    #[inline]
    pub async fn run<C: Channel>(
        self,
        team: &Team<'_, C>,
        data: &Buffer,
        root: usize,
    ) -> Result<()> {
        match self {
            Self::Tree { radix } => tree(team, radix, data, root).await,
            Self::ScatterRing => apart(|| scatter_ring::scatter_ring(team, data, root)).await,
        }
    }
}

#[inline]
pub(crate) async fn run<C: Channel>(team: &Team<'_, C>, data: &Buffer, root: usize) -> Result<()> {
    match team.hosts() {
        Some(hosts) => apart(|| by_levels(team.levels(hosts, root), data)).await,
        None => flat(team, data, root).await,
    }
}

#[inline]
pub(crate) fn flat<C: Channel>(
    team: &Team<C>,
    data: &Buffer,
    root: usize,
) -> impl Future<Output = Result<()>> {
    choice::bcast(team.shape(), data.len()).run(team, data, root)
}

async fn by_levels<C: Channel>(levels: Levels<'_, C>, data: &Buffer) -> Result<()> {
    if let Some(leaders) = &levels.leaders {
        flat(leaders, data, levels.root).await?;
    }
    flat(&levels.host, data, levels.leader).await
}
