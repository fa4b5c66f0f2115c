//! Every rank trades blocks with its neighbours in a topology.
//!
//! Cost: one step, with one message along each edge.

use std::borrow::Cow;
use std::sync::Arc;

use candor_pml::{Buffer, Result};

use crate::overlap::{aliased, overlap};
use crate::scratch::Scratch;
use crate::waiting::either_way;
use crate::{Blocks, Channel, Collective, Kind, Roster, Team, Terms};

/// One rank's edges. `None` stands for `MPI_PROC_NULL`: it has a block, which does not move.
#[derive(Clone, Debug, Default)]
pub struct Neighbourhood {
    pub sources: Vec<Option<u32>>,
    pub destinations: Vec<Option<u32>>,
    /// The edges come in pairs, down and up each dimension, and what goes down arrives from above.
    /// That matters when both lead to one rank. Otherwise repeated edges match in order.
    pub cartesian: bool,
}

#[derive(Clone, Debug)]
pub enum NeighbourData {
    /// One block for all destinations: an allgather.
    Same(Buffer),
    /// A block for each destination: an all-to-all.
    Each(Blocks),
}

#[derive(Clone, Debug)]
pub struct NeighbourExchange {
    pub edges: Arc<Neighbourhood>,
    pub send: NeighbourData,
    pub recv: Blocks,
}

impl Collective for NeighbourExchange {
    fn buffers(&self) -> [&[Buffer]; 2] {
        let send = match &self.send {
            NeighbourData::Same(it) => std::slice::from_ref(it),
            NeighbourData::Each(it) => it.parts(),
        };
        [send, self.recv.parts()]
    }

    fn terms(&self, _: &impl Roster) -> Terms<'_> {
        Terms::of(match self.send {
            NeighbourData::Same(_) => Kind::NeighbourAllgather,
            NeighbourData::Each(_) => Kind::NeighbourAlltoall,
        })
    }

    fn is_aliased(&self) -> bool {
        match &self.send {
            NeighbourData::Same(block) => self.recv.aliased(block),
            NeighbourData::Each(blocks) => blocks.meet(&self.recv, aliased),
        }
    }

    #[either_way]
    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let mut scratch = Scratch::new();
        let send = match &self.send {
            NeighbourData::Same(block) if self.recv.overlap(block) => {
                Cow::Owned(NeighbourData::Same(scratch.copy_of(block)?))
            }
            NeighbourData::Each(blocks) if blocks.meet(&self.recv, overlap) => {
                Cow::Owned(NeighbourData::Each(blocks.copied_to(&mut scratch)?))
            }
            apart => Cow::Borrowed(apart),
        };
        let Neighbourhood { sources, destinations, cartesian } = &*self.edges;
        let block = |edge| match &*send {
            NeighbourData::Same(block) => block.clone(),
            NeighbourData::Each(all) => all.get(edge),
        };
        let inward = (0..sources.len()).map(|edge| edge ^ usize::from(*cartesian));
        // A dimension of one rank that wraps round leads back to that rank. Such blocks are copied.
        let me = Some(team.rank as u32);
        let own_in = inward.clone().filter(|&edge| sources[edge] == me);
        let own_out = (0..destinations.len()).filter(|&edge| destinations[edge] == me);
        let copies_own = own_in.clone().count() == own_out.clone().count();
        let other = |rank: Option<u32>| rank.filter(|_| rank != me || !copies_own);

        let mut batch = team.batch();
        for edge in inward {
            other(sources[edge]).inspect(|&from| batch.recv(from as usize, &self.recv.get(edge)));
        }
        for (edge, &to) in destinations.iter().enumerate() {
            other(to).map_or(Ok(()), |to| batch.send(to as usize, &block(edge)))?;
        }
        for (from, to) in own_out.zip(own_in).filter(|_| copies_own) {
            team.keep(&block(from), &self.recv.get(to))?;
        }
        batch.finish().await
    }
}
