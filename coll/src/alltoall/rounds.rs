//! Long blocks through an arena: in each round a rank posts the next piece of all its blocks, and reads
//! its own in every other's post.
//!
//! Cost: a step for each round, and two copies of each byte. On a crowded host that takes far fewer
//! context switches than messages, of which each pair has only a few chunks under way.

use candor_btl::Body;
use candor_pml::{Buffer, Result};

use super::swap::swap;
use crate::shared::Shared;
use crate::{Blocks, Channel};

/// For blocks of one size. A piece has been posted by the time that another lands on it.
pub(super) async fn in_place<C: Channel>(shared: Shared<'_, C>, blocks: &Blocks) -> Result<()> {
    let (team, each) = (shared.team, blocks.longest());
    if shared.yields_to_device(each, || blocks.parts().iter().any(Buffer::is_on_device)).await? {
        return swap(team, blocks).await;
    }
    let others = (0..team.size - 1).map(|index| (index, blocks.get(team.before(index + 1))));
    rounds(shared, each, (blocks, each), others.collect()).await
}

/// All ranks pass the same `longest` block of any, and so draw the same stamps. This rank posts until
/// `own_longest`, and reads the blocks in `into`, each from the rank that is its index + 1 before.
pub(super) async fn rounds<C: Channel>(
    shared: Shared<'_, C>,
    longest: usize,
    (send, own_longest): (&Blocks, usize),
    into: Vec<(usize, Buffer)>,
) -> Result<()> {
    let (team, others) = (shared.team, shared.team.size - 1);
    let piece = shared.piece_for_each(others).min(longest.max(1));
    let total = into.iter().map(|(_, block)| block.len()).sum();
    for start in (0..longest).step_by(piece) {
        let stamp = shared.next_stamp();
        let part = |block: &Buffer| start.min(block.len())..block.len().min(start + piece);
        if start < own_longest {
            let fill = |room: &Buffer| {
                (0..others).try_for_each(|index| {
                    let block = send.get(team.after(index + 1));
                    room.slice(index * piece..room.len()).copy_from(&block.slice(part(&block)))
                })
            };
            shared.post_with(stamp, None, others * piece, fill).await?;
        }
        for (index, block) in into.iter().filter(|(_, block)| start < block.len()) {
            let (from, place) = (team.before(index + 1), index * piece);
            shared.await_post(from, stamp).await?;
            let data = shared.part(&shared.posted(from, stamp)?, place..place + part(block).len());
            block.write_part(start, data.as_slice().expect("a post has no gaps"), total)?;
        }
        shared.done(stamp);
    }
    shared.finish().await
}
