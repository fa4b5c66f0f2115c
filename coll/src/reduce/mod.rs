//! The root gets the reduction of all ranks' vectors.

mod scatter_gather;
mod slices;
mod tree;

use candor_pml::{Buffer, Result};

pub(crate) use slices::slices;
pub(crate) use tree::{host_tree, tree};

use crate::operands::{Operands, dense};
use crate::overlap::aliased;
use crate::scratch::Scratch;
use crate::shared::Slicing;
use crate::team::Levels;
use crate::waiting::{Boxed, apart, either_way};
use crate::{Channel, Collective, Kind, Reduction, Root, Roster, Team, Terms, pipeline};

#[derive(Clone)]
pub struct Reduce {
    /// `None` is `MPI_IN_PLACE`, and what the root of an intercommunicator passes.
    pub send: Option<Buffer>,
    /// Empty but at the root.
    pub recv: Buffer,
    pub reduction: Reduction,
    pub root: Root,
}

impl Reduce {
    #[inline]
    fn operands(&self) -> Operands<'_> {
        Operands::new(self.send.as_ref(), &self.recv, &self.reduction)
    }
}

impl Collective for Reduce {
    fn buffers(&self) -> [&[Buffer]; 2] {
        [self.send.as_slice(), std::slice::from_ref(&self.recv)]
    }

    #[inline]
    fn terms(&self, roster: &impl Roster) -> Terms<'_> {
        self.operands().terms(Kind::Reduce).root(self.root.rank(roster.rank()))
    }

    fn is_aliased(&self) -> bool {
        self.send.as_ref().is_some_and(|send| aliased(send, &self.recv))
    }

    #[either_way]
    #[inline]
    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let (operands, root) = (self.operands(), self.root.rank(team.rank));
        if operands.are_usable() {
            return run(team, operands, root).await;
        }
        apart(team.channel, || async {
            let mut scratch = Scratch::new();
            let packed = scratch.copy_of(operands.input)?;
            run(team, operands.on(&packed, &packed), root).await?;
            if team.rank == root {
                self.recv.copy_from(&packed)?;
            }
            Ok(())
        })
        .await
    }

    async fn between<C: Channel>(&self, local: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        match self.root {
            Root::Aside => Ok(()),
            Root::Here => remote.recv(0, &self.recv).await,
            Root::Rank(root) => {
                let mut scratch = Scratch::new();
                let ours =
                    to_leader(local, self.operands().input, &self.reduction, &mut scratch).await?;
                if local.rank == 0 { remote.send(root, &ours).await } else { Ok(()) }
            }
        }
    }
}

/// Reduces vectors of any layout into rank 0's scratch. Other ranks get an empty buffer.
pub(crate) async fn to_leader<C: Channel>(
    team: &Team<'_, C>,
    input: &Buffer,
    reduction: &Reduction,
    scratch: &mut Scratch,
) -> Result<Buffer> {
    let mut packed = Scratch::new();
    let input = dense(input, &mut packed)?;
    let output = scratch.beside(&input, if team.rank == 0 { input.len() } else { 0 })?;
    apart(team.channel, || run(team, Operands { input: &input, output: &output, reduction }, 0))
        .await?;
    Ok(output)
}

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    HostTree,
    Slices(Slicing),
    Pipeline,
    Levels,
    Tree { radix: usize },
    ScatterGather { share: usize },
}

impl Algorithm {
    #[either_way]
    #[inline]
    pub async fn run<C: Channel>(
        self,
        team: &Team<'_, C>,
        operands: Operands<'_>,
        root: usize,
    ) -> Result<()> {
        match self {
            Self::HostTree => host_tree(team, operands, root).await,
            Self::Slices(slicing) => {
                apart(team.channel, || slices(team, slicing, operands, Some(root))).await
            }
            Self::Pipeline => pipeline::reduce(team, operands, root).await,
            Self::Levels => by_levels(team.levels(root), operands).await,
            Self::Tree { radix } => apart(team.channel, || tree(team, radix, operands, root)).await,
            Self::ScatterGather { share } => {
                apart(team.channel, || scatter_gather::scatter_gather(team, share, operands, root))
                    .await
            }
        }
    }
}

#[inline(always)]
pub(crate) fn run<C: Channel>(
    team: &Team<C>,
    operands: Operands,
    root: usize,
) -> impl Future<Output = Result<()>> {
    let (bytes, reduction) = (operands.input.len(), operands.reduction);
    team.choose(|all| &all.reduce, team.facts_of(reduction, bytes), bytes).run(team, operands, root)
}

fn by_levels<'a, C: Channel>(levels: Levels<'a, C>, operands: Operands<'a>) -> Boxed<'a> {
    Box::pin(async move {
        let Some(leaders) = &levels.leaders else {
            return run(&levels.host, operands, levels.leader).await;
        };
        let mut scratch = Scratch::new();
        let Operands { input, output, .. } = operands;
        let ours = if output.is_empty() { &scratch.beside(input, input.len())? } else { output };
        run(&levels.host, operands.on(input, ours), levels.leader).await?;
        run(leaders, operands.on(ours, ours), levels.root).await
    })
}
