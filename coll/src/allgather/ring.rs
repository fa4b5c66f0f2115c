//! Each rank passes the block that it got last to its right-hand neighbour.
//!
//! Cost: p - 1 steps; (p - 1)/p of the n bytes gathered, between neighbours only.

use candor_pml::Result;

use crate::{Blocks, Channel, Team};

pub(super) async fn ring<C: Channel>(team: &Team<'_, C>, blocks: &Blocks) -> Result<()> {
    for step in 1..team.size {
        let (newest, next) = (blocks.get(team.before(step - 1)), blocks.get(team.before(step)));
        team.exchange(team.after(1), &newest, team.before(1), &next).await?;
    }
    Ok(())
}
