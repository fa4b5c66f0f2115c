//! Every rank sends its block straight to every other.
//!
//! Cost: one step of p - 1 messages; (p - 1)/p of the n bytes gathered.

use candor_pml::{Buffer, Result};

use crate::{Blocks, Channel, Team};

#[inline]
pub(super) async fn direct<C: Channel>(
    team: &Team<'_, C>,
    own: &Buffer,
    blocks: &Blocks,
) -> Result<()> {
    let mut batch = team.batch();
    (1..team.size).try_for_each(|distance| batch.send(team.after(distance), own))?;
    let sources = (1..team.size).map(|distance| team.before(distance));
    for from in sources.clone().filter(|&from| !team.receives_in_turn(blocks.size_of(from))) {
        batch.recv(from, &blocks.get(from));
    }
    for from in sources.filter(|&from| team.receives_in_turn(blocks.size_of(from))) {
        team.recv(from, &blocks.get(from)).await?;
    }
    batch.finish().await
}
