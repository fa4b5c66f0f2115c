//! Barriers in an arena.

use candor_pml::Result;

use crate::Channel;
use crate::shared::Shared;
use crate::waiting::either_way;

/// Each rank reads every other's flag. Cost: one step, of p - 1 cache lines.
#[either_way]
#[inline(always)]
pub(super) async fn all_pairs<C: Channel>(shared: Shared<'_, C>) -> Result<()> {
    let stamp = shared.next_stamp();
    shared.post_with(stamp, None, 0, |_| Ok(())).await?;
    shared.await_all(stamp).await?;
    shared.finish().await
}

/// Member 0 returns once all have come. Cost: a step for each level.
#[either_way]
pub(super) async fn arrive<C: Channel>(shared: Shared<'_, C>) -> Result<()> {
    let (stamp, (children, parent)) = (shared.next_stamp(), shared.fan_in(0).tree(0));
    for child in children {
        shared.await_post(child.member, stamp).await?;
    }
    if parent.is_some() {
        shared.post_with(stamp, parent, 0, |_| Ok(())).await?;
    }
    shared.done(stamp);
    shared.finish().await
}
