//! Each rank of a host gets the reduction of one slice of all ranks' vectors.

use std::ops::Range;

use candor_pml::{Buffer, Result};

use super::direct::direct;
use crate::blocks::segments;
use crate::operands::Operands;
use crate::scratch::Scratch;
use crate::shared::{Shared, Slicing};
use crate::waiting::either_way;
use crate::{Blocks, Channel, Team};

/// Where each member's slice lies in the input, in one round.
type Slices<'a> = &'a (dyn Fn(usize) -> Range<usize> + Sync);

impl Slicing {
    /// Takes the members' blocks in slices that fit the arena and stay in the cache.
    pub(crate) fn rounds<C: Channel>(
        self,
        shared: Shared<C>,
        whole: Operands,
        longest: usize,
        block: impl Fn(usize) -> Range<usize> + Copy,
    ) -> impl Iterator<Item = impl Fn(usize) -> Range<usize>> {
        let most = match self {
            Self::AllPairs => shared.mutual_piece().min(shared.longest_piece() / shared.team.size),
            Self::Rotation => shared.piece(longest),
        };
        segments(longest, most, whole.reduction.element()).map(move |part| {
            move |member| {
                let Range { start, end } = block(member);
                end.min(start + part.start)..end.min(start + part.end)
            }
        })
    }

    /// The output is this rank's slice of the input, or lies apart from all.
    #[either_way]
    pub(crate) async fn in_arena<C: Channel>(
        self,
        shared: Shared<'_, C>,
        slice: Slices<'_>,
        operands: Operands<'_>,
    ) -> Result<()> {
        match self {
            Self::AllPairs => all_pairs(shared, slice, operands).await,
            Self::Rotation => rotation(shared, slice, operands).await,
        }
    }

    /// `own` has this rank's block of the `inputs`.
    #[either_way]
    pub(crate) async fn by_messages<C: Channel>(
        self,
        team: &Team<'_, C>,
        inputs: &Blocks,
        own: Operands<'_>,
    ) -> Result<()> {
        match self {
            Self::AllPairs => direct(team, inputs, own).await,
            Self::Rotation => ring(team, inputs, own).await,
        }
    }
}

/// Each rank posts the others' slices, and reduces its own outwards from itself, in rank order.
///
/// Cost: one step. Each byte is copied once unless it is in the heap, and reduced once.
#[either_way]
async fn all_pairs<C: Channel>(
    shared: Shared<'_, C>,
    slice: Slices<'_>,
    Operands { input, output, reduction }: Operands<'_>,
) -> Result<()> {
    let (team, stamp) = (shared.team, shared.next_stamp());
    let share = (0..team.size).map(|member| slice(member).len()).max().unwrap_or(0);
    let copy = |member: usize| member * share..member * share + slice(member).len();
    let others = (0..team.rank).rev().chain(team.rank + 1..team.size);
    let fill = |room: &Buffer| {
        others.clone().try_for_each(|to| room.slice(copy(to)).copy_from(&input.slice(slice(to))))
    };
    match shared.loan_of(input) {
        Some(loan) => shared.lend(stamp, None, loan).await?,
        None => shared.post_with(stamp, None, share * team.size, fill).await?,
    }
    shared.await_all(stamp).await?;
    let mut so_far = &input.slice(slice(team.rank));
    for from in others {
        let posted = shared.posted(from, stamp)?;
        let theirs =
            shared.part(&posted, if posted.is_lent() { slice(team.rank) } else { copy(team.rank) });
        reduction.combine_in_order(from < team.rank, &theirs, so_far, output)?;
        so_far = output;
    }
    shared.done(stamp);
    Ok(())
}

/// The partial results go round a ring that follows the machine, and each rank reduces into them
/// straight from its own buffer.
///
/// Cost: p - 1 steps. One slice is copied, and each other byte is reduced once. Only the ring's
/// links between two parts of the machine carry data across.
async fn rotation<C: Channel>(
    shared: Shared<'_, C>,
    slice: Slices<'_>,
    Operands { input, output, reduction }: Operands<'_>,
) -> Result<()> {
    let (ring, size) = (shared.fan_in(0), shared.team.size);
    let (previous, next, own) =
        (ring.before(1), Some(ring.before(size - 1)), |step| input.slice(slice(ring.before(step))));
    let mut stamp = shared.next_stamp();
    shared.post(stamp, next, &own(1)).await?;
    for step in 2..=size {
        shared.await_post(previous, stamp).await?;
        let (read, own) = (stamp, own(step));
        let reduce = |into: &Buffer| {
            reduction.combine(&shared.whole(&shared.posted(previous, read)?), &own, into)
        };
        if step < size {
            stamp = shared.next_stamp();
            shared.post_with(stamp, next, own.len(), reduce).await?;
        } else {
            reduce(output)?;
        }
        shared.done(read);
    }
    Ok(())
}

/// The same rotation by messages.
async fn ring<C: Channel>(team: &Team<'_, C>, inputs: &Blocks, own: Operands<'_>) -> Result<()> {
    let (ring, size) = (team.hierarchy(0).expect("the algorithm needs one host"), team.size);
    let (mut rooms, mut so_far) = ([Scratch::new(), Scratch::new()], inputs.get(ring.before(1)));
    for step in 2..=size {
        let block = inputs.get(ring.before(step));
        let into = if step < size {
            rooms[step % 2].beside(&block, block.len())?
        } else {
            own.output.clone()
        };
        let combine = own.on(&block, &into).onto(&block, true);
        team.exchange_combining(ring.before(size - 1), &so_far, ring.before(1), combine).await?;
        so_far = into;
    }
    Ok(())
}
