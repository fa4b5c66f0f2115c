//! Bruck's algorithm: each step doubles the run of blocks that a rank holds, from its own on.
//!
//! Cost: log p steps; (p - 1)/p of the n bytes gathered, and a local copy of them.

use candor_pml::Result;

use crate::scratch::Scratch;
use crate::{Blocks, Channel, Team};

pub(super) async fn bruck<C: Channel>(team: &Team<'_, C>, blocks: &Blocks) -> Result<()> {
    let bytes_of = |count| (0..count).map(|i| blocks.size_of(team.after(i))).sum::<usize>();
    let mut scratch = Scratch::new();
    let run = scratch.buffer(blocks.total())?;
    run.copy_from(&blocks.get(team.rank));
    let mut held = 1;
    while held < team.size {
        let count = held.min(team.size - held);
        let data = run.slice(0..bytes_of(count));
        let into = run.slice(bytes_of(held)..bytes_of(held + count));
        team.exchange(team.before(held), &data, team.after(held), &into).await?;
        held += count;
    }
    let mut start = bytes_of(1);
    for block in (1..team.size).map(|i| blocks.get(team.after(i))) {
        block.copy_from(&run.slice(start..start + block.len()));
        start += block.len();
    }
    Ok(())
}
