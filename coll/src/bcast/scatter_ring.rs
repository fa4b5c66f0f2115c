//! The root deals a share to each other rank, and those pass the shares round a ring. The root
//! stays out of the ring, since its buffer may be read-only.
//!
//! Cost: p - 1 steps; no rank sends more than n bytes.

use candor_pml::{Buffer, Result};

use crate::{Blocks, Channel, Team};

pub(super) async fn scatter_ring<C: Channel>(
    team: &Team<'_, C>,
    data: &Buffer,
    root: usize,
) -> Result<()> {
    let ring = team.size - 1;
    let shares = Blocks::shares(data, ring.max(1), 1);
    let rank_at = |place: usize| (root + 1 + place % ring) % team.size;
    if team.rank == root {
        let mut batch = team.batch();
        (0..ring).try_for_each(|place| batch.send(rank_at(place), &shares.get(place)))?;
        return batch.finish().await;
    }
    let place = team.before(root + 1);
    let (next, previous) = (rank_at(place + 1), rank_at(place + ring - 1));
    let mut newest = shares.get(place);
    team.recv(root, &newest).await?;
    for step in 1..ring {
        let share = shares.get((place + ring - step) % ring);
        team.exchange(next, &newest, previous, &share).await?;
        newest = share;
    }
    Ok(())
}
