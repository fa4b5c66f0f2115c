//! The vectors are reduced up a tree, and the result goes back down it.
//!
//! Cost: 2 log p steps to the base `radix`, but only 2 (p - 1) messages of n bytes among all ranks.

use candor_pml::Result;

use crate::operands::Operands;
use crate::{Channel, Team, bcast, reduce};

pub(super) async fn through_root<C: Channel>(
    team: &Team<'_, C>,
    radix: usize,
    operands: Operands<'_>,
) -> Result<()> {
    reduce::tree(team, radix, operands, 0).await?;
    bcast::tree(team, radix, operands.output, 0).await
}
