//! What describes a collective call, and how one is run.

use std::future::Future;

use candor_pml::{Buffer, RequestId, Result, error};

use crate::shared::{Shared, Turn};
use crate::waiting::{apart, either_way};
use crate::{Channel, Label, Roster, Team, Tenancy, Terms};

/// The arguments of one collective call on one rank. It can be run any number of times.
pub trait Collective: Send + Sync {
    fn terms(&self, roster: &impl Roster) -> Terms<'_>;

    /// The caller's buffers.
    fn buffers(&self) -> [&[Buffer]; 2] {
        [&[], &[]]
    }

    /// Whether the send and receive buffers certainly share memory, which the standard forbids.
    fn is_aliased(&self) -> bool {
        false
    }

    /// Whether every rank of one group can tell that the call moves no data.
    #[inline(always)]
    fn moves_nothing(&self, roster: &impl Roster) -> bool {
        self.terms(roster).moves_nothing()
    }

    /// Runs within one group.
    fn within<C: Channel>(&self, team: &Team<C>) -> impl Future<Output = Result<()>> + Send;

    /// Runs between the two groups of an intercommunicator.
    fn between<C: Channel>(
        &self,
        _local: &Team<C>,
        _remote: &Team<C>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Err(error!(Comm, "this collective is not defined on an intercommunicator")) }
    }
}

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank of the group, or of the remote group if there is one.
    Rank(usize),
    /// This process: `MPI_ROOT`.
    Here,
    /// Another process of this group, so that this one has no part: `MPI_PROC_NULL`.
    Aside,
}

impl Root {
    /// The root's rank in its own group, as all that take part know it.
    #[inline]
    pub(crate) fn rank(self, mine: usize) -> usize {
        match self {
            Self::Rank(rank) => rank,
            Self::Here | Self::Aside => mine,
        }
    }
}

/// Calls that have a `tenancy` may come to use an arena. All ranks must pass the same.
///
/// A task touches no buffer until the requests in `after` are over. It waits for them only once it has
/// its turn in the arena, or later calls could overtake it on some ranks and not on others.
#[either_way]
#[inline(always)]
pub async fn perform<C: Channel>(
    channel: &C,
    tenancy: Option<&Tenancy>,
    collective: &impl Collective,
    label: Label,
    after: &[RequestId],
) -> Result<()> {
    let terms = collective.terms(channel.roster()).labelled(label);
    let _callbacks =
        (!C::BLOCKS && terms.has_user_operator()).then(|| channel.endpoint().expect_callbacks());
    if channel.roster().remote_size() > 0 {
        let team = Team::new(channel, &terms, None);
        let between = || async {
            await_each(channel, after).await?;
            collective.between(&team, &team.remote()).await
        };
        return apart(channel, between).await;
    }
    let turn = match tenancy {
        Some(tenancy) => tenancy.admit(channel).await?,
        None => Turn::NONE,
    };
    let team = Team::new(channel, &terms, turn.arena);
    let part = (turn.arena.is_some() && !team.is_host).then(|| team.on_host());
    let host = turn.arena.map(|arena| Shared::new(part.as_ref().unwrap_or(&team), arena));
    let mut outcome = Ok(());
    if let Some(host) = host {
        outcome = host.enter().await;
    }
    if !after.is_empty() {
        outcome = outcome.and(apart(channel, || await_each(channel, after)).await);
    }
    if outcome.is_ok() {
        outcome = collective.within(&team).await;
    }
    host.iter().for_each(|host| host.leave(outcome.as_ref().err()));
    outcome
}

async fn await_each(channel: &impl Channel, requests: &[RequestId]) -> Result<()> {
    let mut outcome = Ok(());
    for &request in requests {
        outcome = outcome.and(channel.endpoint().finished(request).await.map(drop));
    }
    outcome
}
