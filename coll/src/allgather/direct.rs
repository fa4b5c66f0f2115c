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
    for from in (2..team.size).map(|distance| team.before(distance)) {
        batch.recv(from, &blocks.get(from));
    }
    // One receive needs no request, and between two ranks that is the only one.
    if team.size > 1 {
        team.recv(team.before(1), &blocks.get(team.before(1))).await?;
    }
    batch.finish().await
}
