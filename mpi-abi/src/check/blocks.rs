//! The buffer of a collective, as a block for each rank or neighbour.

use raw::check::Use;
use raw::diagnosis::Origin;

use crate::prelude::*;

/// Nothing is read until it is asked for, since many arguments matter only at a root.
#[derive(Clone, Copy)]
pub(super) enum Blocks {
    /// It stands for every rank's.
    One(Elements),
    Even(Elements),
    /// With counts and displacements.
    Varying(Address, [Counts; 2], DatatypeHandle),
    Typed(Address, [Counts; 2], DatatypeArray),
}

impl Blocks {
    /// Otherwise blocks that touch may well be variables that happen to be neighbours.
    pub(super) fn are_one_array(self) -> bool {
        match self {
            Self::One(_) | Self::Even(_) => true,
            Self::Varying(all, ..) => !all.pointer().is_null(),
            Self::Typed(..) => false,
        }
    }

    /// The first `count`. There are none with `MPI_IN_PLACE`, or for arguments that the body will refuse.
    pub(super) fn list(self, count: usize) -> Vec<Elements> {
        self.try_list(count).unwrap_or_default()
    }

    fn try_list(self, blocks: usize) -> Result<Vec<Elements>> {
        let place = |all: Address, count, at: i64, datatype, unit: isize| Elements {
            address: all.displaced((at as isize).wrapping_mul(unit)),
            count,
            datatype,
        };
        let places = |[counts, at]: [Counts; 2]| -> Result<_> {
            Ok(counts.iter(blocks)?.zip(at.iter(blocks)?))
        };
        match self {
            Self::One(Elements { address, .. })
            | Self::Even(Elements { address, .. })
            | Self::Varying(address, ..)
            | Self::Typed(address, ..)
                if address.is_in_place() =>
            {
                Ok(Vec::new())
            }
            Self::One(block) => Ok(vec![block; blocks]),
            Self::Even(Elements { address, count, datatype }) => {
                let unit = datatype.get()?.extent();
                let block = |i| place(address, count, count.wrapping_mul(i), datatype, unit);
                Ok((0..blocks as i64).map(block).collect())
            }
            Self::Varying(all, arrays, datatype) => {
                let unit = datatype.get()?.extent();
                Ok(places(arrays)?
                    .map(|(count, at)| place(all, count, at, datatype, unit))
                    .collect())
            }
            Self::Typed(all, arrays, datatypes) => datatypes.read(blocks, |datatypes| {
                let block = |((count, at), datatype)| place(all, count, at, datatype, 1);
                Ok(places(arrays)?.zip(datatypes.handles()).map(block).collect())
            }),
        }
    }
}

/// Within one array, blocks that follow one another are joined, which is quicker, and lets the bounds of an allocation
/// be found from its start.
pub(super) fn uses(
    mut blocks: Vec<Elements>,
    is_one_array: bool,
    origin: &'static Origin,
    writes: bool,
) -> impl Iterator<Item = Use> {
    blocks.retain(|block| block.count > 0);
    blocks.dedup_by(|next, run| {
        let span = run.datatype.find().map(|it| it.extent().wrapping_mul(run.count as isize));
        let follows = is_one_array
            && next.datatype == run.datatype
            && span.is_some_and(|span| run.address.displaced(span) == next.address);
        run.count = run.count.saturating_add(if follows { next.count } else { 0 });
        // An allgather sends one block to all.
        follows
            || !writes
                && (next.address, next.count, next.datatype)
                    == (run.address, run.count, run.datatype)
    });
    blocks.into_iter().filter_map(move |block| block.used(origin, writes))
}
