//! No rank leaves before all have come.

mod dissemination;
mod shared;

use candor_pml::{Buffer, Result};

use crate::team::Levels;
use crate::tree::Tree;
use crate::waiting::{Boxed, apart, either_way};
use crate::{Channel, Collective, Kind, Label, Purpose, Roster, Team, Terms, bcast};

#[derive(Clone, Copy, Debug)]
pub struct Barrier;

impl Collective for Barrier {
    #[inline]
    fn terms(&self, _: &impl Roster) -> Terms<'_> {
        Terms::of(Kind::Barrier)
    }

    #[inline(always)]
    fn within<C: Channel>(&self, team: &Team<C>) -> impl Future<Output = Result<()>> + Send {
        run(team)
    }

    async fn between<C: Channel>(&self, local: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        let nothing = Buffer::EMPTY;
        arrive(local).await?;
        if local.rank == 0 {
            remote.exchange(0, &nothing, 0, &nothing).await?;
        }
        bcast::run(local, &nothing, 0).await
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    SharedAllPairs,
    SharedTree,
    Levels,
    Dissemination { radix: usize },
}

impl Algorithm {
    #[either_way]
    #[inline(always)]
    pub async fn run<C: Channel>(self, team: &Team<'_, C>) -> Result<()> {
        match self {
            Self::SharedAllPairs => shared::all_pairs(team.in_arena()).await,
            Self::SharedTree => apart(team.channel, || up_and_down(team, None)).await,
            Self::Levels => by_levels(team.levels(0)).await,
            Self::Dissemination { radix } => dissemination::dissemination(team, radix).await,
        }
    }
}

#[inline(always)]
fn run<C: Channel>(team: &Team<C>) -> impl Future<Output = Result<()>> {
    team.choose(|all| &all.barrier, team.facts(), 0).run(team)
}

/// A barrier within one group that carries the signature of the call which follows it.
#[either_way]
pub async fn before_call<C: Channel>(channel: &C, terms: Terms<'_>, label: Label) -> Result<()> {
    let terms = terms.labelled(Label { purpose: Purpose::Arrival, ..label });
    run(&Team::new(channel, &terms, None)).await
}

/// Rank 0 returns once all have come.
async fn arrive<C: Channel>(team: &Team<'_, C>) -> Result<()> {
    if let Some(shared) = team.shared() {
        return shared::arrive(shared).await;
    }
    let (tree, nothing) = (Tree::new(team.rank, team.size, 0, 8), Buffer::EMPTY);
    for child in tree.children() {
        team.recv(child.rank, &nothing).await?;
    }
    match tree.parent() {
        Some(parent) => team.send(parent, &nothing).await,
        None => Ok(()),
    }
}

/// `at_top` runs on rank 0 while the others wait.
async fn up_and_down<C: Channel>(team: &Team<'_, C>, at_top: Option<Boxed<'_>>) -> Result<()> {
    arrive(team).await?;
    if let Some(at_top) = at_top {
        at_top.await?;
    }
    bcast::run(team, &Buffer::EMPTY, 0).await
}

fn by_levels<C: Channel>(Levels { host, leaders, .. }: Levels<'_, C>) -> Boxed<'_> {
    Box::pin(async move { up_and_down(&host, leaders.as_ref().map(among_leaders)).await })
}

fn among_leaders<'a, C: Channel>(leaders: &'a Team<C>) -> Boxed<'a> {
    Box::pin(async move { run(leaders).await })
}
