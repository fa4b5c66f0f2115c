//! Each rank posts all its blocks, and reads its own in every other's post. Long blocks travel as
//! messages, for `window` ranks at a time, or on a crowded host in [rounds].
//!
//! Cost: one step for short blocks, which are copied twice. One in the heap is copied once.

use candor_pml::Result;

use super::rounds::rounds;
use crate::shared::Shared;
use crate::waiting::{apart, either_way};
use crate::{Blocks, Channel};

#[either_way]
#[inline(always)]
pub(super) async fn alltoall<C: Channel>(
    shared: Shared<'_, C>,
    window: usize,
    send: &Blocks,
    recv: &Blocks,
) -> Result<()> {
    let (team, stamp) = (shared.team, shared.next_stamp());
    let (mut batch, others) = (team.batch(), team.size - 1);
    let dealing = shared.dealing(others, 2, |index| send.get(team.after(index + 1))).or_in_rounds();
    let mut deferred = Vec::new();
    dealing.post(stamp, None).await?;
    let mut indices = 0..0;
    while indices.end < others {
        shared.await_messages(&mut batch).await?;
        indices = indices.end..others.min(indices.end + window);
        indices
            .clone()
            .try_for_each(|index| dealing.send(index, team.after(index + 1), &mut batch))?;
        if indices.start == 0 {
            team.keep(&send.get(team.rank), &recv.get(team.rank))?;
        }
        for index in indices.clone() {
            let from = team.before(index + 1);
            let block = shared
                .take_block((from, stamp), (index, others), &recv.get(from), &mut batch)
                .await?;
            if let Some(block) = block {
                deferred.push((index, block));
            }
        }
    }
    if dealing.deferred == 0 && deferred.is_empty() {
        return shared.end_dealing(stamp, &mut batch).await;
    }
    shared.done(stamp);
    shared.await_messages(&mut batch).await?;
    let longest =
        deferred.iter().map(|(_, it)| it.owners_longest).fold(dealing.deferred, usize::max);
    let blocks = deferred.into_iter().map(|(index, it)| (index, it.into)).collect();
    apart(team.channel, || rounds(shared, longest, (send, dealing.deferred), blocks)).await
}
