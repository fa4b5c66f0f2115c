//! The root posts the data piece by piece, and the leader of each part of the machine posts it again
//! for that part.
//!
//! Cost: one write for each part, and p - 1 reads. A step for each level.

use candor_pml::{Buffer, Result};

use crate::Channel;
use crate::blocks::segments;
use crate::device::LONG;
use crate::shared::Shared;
use crate::waiting::either_way;

/// Gives false, with nothing moved, if the root's data is long and on a GPU.
#[either_way]
#[inline(always)]
pub(super) async fn tree<C: Channel>(
    shared: Shared<'_, C>,
    data: &Buffer,
    root: usize,
) -> Result<bool> {
    let (children, parent) = shared.fan_out().tree(root);
    let mut is_on_device = parent.is_none() && data.is_on_device() && data.len() > LONG;
    for piece in segments(data.len(), shared.piece(data.len()), 1) {
        let (stamp, piece) = (shared.next_stamp(), data.slice(piece));
        if let Some(parent) = parent {
            shared.await_post(parent, stamp).await?;
            let posted = shared.posted(parent, stamp)?;
            is_on_device = posted.is_on_device();
            piece.copy_from(&shared.whole(&posted))?;
        }
        shared.done(stamp);
        if is_on_device {
            shared.post_on_device(stamp).await?;
            shared.flush();
            return Ok(false);
        } else if !children.is_empty() {
            shared.post(stamp, None, &piece).await?;
        }
    }
    shared.finish().await.map(|()| true)
}
