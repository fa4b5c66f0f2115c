//! Every block goes straight to its rank, for `window` ranks at a time. Each rank starts with its
//! neighbours, so that no one rank is the target of all.
//!
//! Cost: p / `window` steps, with p - 1 messages in all. No byte travels twice.

use candor_pml::Result;

use super::FEW;
use crate::waiting::either_way;
use crate::{Blocks, Channel, Team};

#[either_way]
#[inline]
pub(super) async fn direct<C: Channel>(
    team: &Team<'_, C>,
    window: usize,
    send: &Blocks,
    recv: &Blocks,
) -> Result<()> {
    let least = usize::from(team.size > FEW);
    let mut batch = team.batch();
    let mut nearest = 1;
    loop {
        let distances = nearest..team.size.min(nearest + window);
        for distance in distances.clone() {
            let (to, from) = (team.after(distance), team.before(distance));
            let (data, into) = (send.get(to), recv.get(from));
            if into.len() >= least && !team.receives_in_turn(into.len()) {
                batch.recv(from, &into);
            }
            if data.len() >= least {
                batch.send(to, &data)?;
            }
        }
        if nearest == 1 {
            team.keep(&send.get(team.rank), &recv.get(team.rank))?;
        }
        for distance in distances.clone() {
            let (from, into) = (team.before(distance), recv.get(team.before(distance)));
            if into.len() >= least && team.receives_in_turn(into.len()) {
                team.recv(from, &into).await?;
            }
        }
        batch.finish().await?;
        nearest = distances.end;
        if nearest >= team.size {
            return Ok(());
        }
    }
}
