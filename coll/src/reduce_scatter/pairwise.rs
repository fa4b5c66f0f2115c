//! In step `s` each rank sends the rank `s` further on that rank's block, and reduces what it gets
//! into its own. The order wraps round, so the operator must be commutative.
//!
//! Cost: p - 1 steps; n (p - 1)/p bytes, and no extra memory.

use candor_pml::Result;

use crate::operands::Operands;
use crate::{Blocks, Channel, Team};

pub(super) async fn pairwise<C: Channel>(
    team: &Team<'_, C>,
    inputs: &Blocks,
    own: Operands<'_>,
) -> Result<()> {
    let mut so_far = own.input;
    for step in 1..team.size {
        let (to, from) = (team.after(step), team.before(step));
        team.exchange_combining(to, &inputs.get(to), from, own.onto(so_far, true)).await?;
        so_far = own.output;
    }
    Ok(())
}
