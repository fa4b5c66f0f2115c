//! Every rank gets the reduction of all ranks' vectors, with the same bits.

mod all_pairs;
mod halving_doubling;
mod pairing;
mod recursive_doubling;
mod scatter_allgather;
mod through_root;

use candor_pml::{Buffer, Result};

use crate::operands::Operands;
use crate::overlap::aliased;
use crate::pipeline::{self, Route};
use crate::scratch::Scratch;
use crate::shared::Slicing;
use crate::team::Levels;
use crate::waiting::{Boxed, apart, either_way};
use crate::{Channel, Collective, Kind, Reduction, Roster, Team, Terms, bcast, device, reduce};

#[derive(Clone)]
pub struct Allreduce {
    /// `None` is `MPI_IN_PLACE`.
    pub send: Option<Buffer>,
    pub recv: Buffer,
    pub reduction: Reduction,
}

impl Allreduce {
    #[inline]
    fn operands(&self) -> Operands<'_> {
        Operands::new(self.send.as_ref(), &self.recv, &self.reduction)
    }
}

impl Collective for Allreduce {
    fn buffers(&self) -> [&[Buffer]; 2] {
        [self.send.as_slice(), std::slice::from_ref(&self.recv)]
    }

    #[inline]
    fn terms(&self, _: &impl Roster) -> Terms<'_> {
        self.operands().terms(Kind::Allreduce)
    }

    fn is_aliased(&self) -> bool {
        self.send.as_ref().is_some_and(|send| aliased(send, &self.recv))
    }

    #[either_way]
    #[inline]
    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let operands = self.operands();
        if operands.are_usable() {
            return run(team, operands).await;
        }
        apart(team.channel, || async {
            let mut scratch = Scratch::new();
            let packed = scratch.copy_of(operands.input)?;
            run(team, operands.on(&packed, &packed)).await?;
            self.recv.copy_from(&packed)
        })
        .await
    }

    async fn between<C: Channel>(&self, local: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        let mut scratch = Scratch::new();
        let ours =
            reduce::to_leader(local, self.operands().input, &self.reduction, &mut scratch).await?;
        if local.rank == 0 {
            remote.exchange(0, &ours, 0, &self.recv).await?;
        }
        bcast::run(local, &self.recv, 0).await
    }
}

/// Those with a `share` take a long vector in segments of that many bytes for each rank, so that
/// a result is still in the cache when it is sent on.
#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    HostTree,
    Slices(Slicing),
    Pipeline(Route),
    Levels,
    RecursiveDoubling,
    AllPairs,
    ThroughRoot { radix: usize },
    HalvingDoubling { share: usize },
    ScatterAllgather { share: usize },
}

impl Algorithm {
    #[either_way]
    #[inline]
    pub async fn run<C: Channel>(self, team: &Team<'_, C>, operands: Operands<'_>) -> Result<()> {
        match self {
            Self::HostTree => {
                apart(team.channel, || async {
                    reduce::host_tree(team, operands, 0).await?;
                    bcast::run(team, operands.output, 0).await
                })
                .await
            }
            Self::Slices(slicing) => {
                apart(team.channel, || reduce::slices(team, slicing, operands, None)).await
            }
            Self::Pipeline(route) => pipeline::allreduce(team, route, operands).await,
            Self::Levels => by_levels(team.levels(0), operands).await,
            Self::RecursiveDoubling => {
                apart(team.channel, || recursive_doubling::recursive_doubling(team, operands)).await
            }
            Self::AllPairs => match operands.arena(team).await? {
                Some(shared) => all_pairs::in_arena(shared, operands).await,
                None => apart(team.channel, || all_pairs::by_messages(team, operands)).await,
            },
            Self::ThroughRoot { radix } => {
                apart(team.channel, || through_root::through_root(team, radix, operands)).await
            }
            Self::HalvingDoubling { share } | Self::ScatterAllgather { share } => {
                apart(team.channel, || self.in_segments(team, share, operands)).await
            }
        }
    }

    async fn in_segments<C: Channel>(
        self,
        team: &Team<'_, C>,
        share: usize,
        whole: Operands<'_>,
    ) -> Result<()> {
        for segment in device::segments(team, share, whole) {
            let (input, output) = (whole.input.slice(segment.clone()), whole.output.slice(segment));
            let operands = whole.on(&input, &output);
            if matches!(self, Self::HalvingDoubling { .. }) {
                halving_doubling::halving_doubling(team, operands).await?;
            } else {
                scatter_allgather::scatter_allgather(team, operands).await?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
pub(crate) fn run<C: Channel>(
    team: &Team<C>,
    operands: Operands,
) -> impl Future<Output = Result<()>> {
    let (bytes, reduction) = (operands.input.len(), operands.reduction);
    team.choose(|all| &all.allreduce, team.facts_of(reduction, bytes), bytes).run(team, operands)
}

fn by_levels<'a, C: Channel>(levels: Levels<'a, C>, operands: Operands<'a>) -> Boxed<'a> {
    Box::pin(async move {
        let Levels { host, leaders, .. } = &levels;
        reduce::run(host, operands, 0).await?;
        if let Some(leaders) = leaders {
            run(leaders, operands.on(operands.output, operands.output)).await?;
        }
        bcast::run(host, operands.output, 0).await
    })
}
