//! Every rank sends its vector to every other, and reduces all of them itself, in rank order.
//!
//! Cost: one step of p - 1 messages, each of n bytes. In an arena a rank writes n bytes once.

use candor_pml::Result;

use crate::operands::Operands;
use crate::overlap::{place, same_place};
use crate::scratch::Scratch;
use crate::shared::Shared;
use crate::waiting::either_way;
use crate::{Channel, Team};

#[either_way]
#[inline(always)]
pub(super) async fn by_messages<C: Channel>(
    team: &Team<'_, C>,
    operands: Operands<'_>,
) -> Result<()> {
    let Operands { input, output, reduction } = operands;
    if team.size == 2 {
        let (other, combine) = (1 - team.rank, operands.onto(input, team.rank == 1));
        return team.exchange_combining(other, input, other, combine).await;
    }
    let mut scratch = Scratch::new();
    let own = if same_place(input, output) { &scratch.copy_of(input)? } else { input };
    if team.size == 1 {
        return place(input, output);
    }
    let mut batch = team.batch();
    (1..team.size).try_for_each(|distance| batch.send(team.after(distance), own))?;
    if team.rank < 2 {
        team.recv_combining(1 - team.rank, operands.onto(own, team.rank == 1)).await?;
    } else {
        team.recv(0, output).await?;
    }
    for rank in if team.rank < 2 { 2 } else { 1 }..team.size {
        if rank == team.rank {
            reduction.combine(output, own, output)?;
        } else {
            team.recv_combining(rank, operands.onto(output, false)).await?;
        }
    }
    batch.finish().await
}

#[either_way]
#[inline(always)]
pub(super) async fn in_arena<C: Channel>(shared: Shared<'_, C>, whole: Operands<'_>) -> Result<()> {
    let team = shared.team;
    for piece in shared.pieces(whole.input.len(), whole.reduction) {
        let (input, output) = (whole.input.slice(piece.clone()), whole.output.slice(piece));
        let stamp = shared.next_stamp();
        match (!same_place(&input, &output)).then(|| shared.loan_of(&input)).flatten() {
            Some(loan) => shared.lend(stamp, None, loan).await?,
            None => {
                shared.post_with(stamp, None, input.len(), |room| room.copy_from(&input)).await?
            }
        }
        shared.await_all(stamp).await?;
        if team.rank < 2 {
            let posted = shared.posted(1 - team.rank, stamp)?;
            whole.reduction.combine_in_order(
                team.rank == 1,
                &shared.whole(&posted),
                &input,
                &output,
            )?;
        } else {
            let posted = [shared.posted(0, stamp)?, shared.posted(1, stamp)?];
            whole.reduction.combine(
                &shared.whole(&posted[0]),
                &shared.whole(&posted[1]),
                &output,
            )?;
        }
        for member in 2..team.size {
            whole.reduction.combine(
                &output,
                &shared.whole(&shared.posted(member, stamp)?),
                &output,
            )?;
        }
        shared.done(stamp);
    }
    shared.finish().await
}
