//! Blocks of one size go up a tree, and each rank passes on those of its whole subtree.
//!
//! Cost: log p steps to the base `radix`; a rank sends up to half of all the data.

use candor_pml::{Buffer, Result};

use crate::overlap::place;
use crate::scratch::Scratch;
use crate::tree::Tree;
use crate::{Channel, Team};

/// The root's own block is in `all` already.
pub(crate) async fn tree<C: Channel>(
    team: &Team<'_, C>,
    radix: usize,
    own: &Buffer,
    all: &Buffer,
    root: usize,
) -> Result<()> {
    let tree = Tree::new(team.rank, team.size, root, radix);
    let mut scratch = Scratch::new();
    let held = tree.holdings(own, all, &mut scratch)?;
    let mut batch = team.batch();
    tree.children().for_each(|child| batch.recv(child.rank, &tree.part(&held, child.subtree)));
    batch.finish().await?;
    let Some(parent) = tree.parent() else { return Ok(()) };
    if tree.subtree().len() > 1 {
        place(own, &tree.part(&held, team.rank..team.rank + 1));
    }
    team.send(parent, &held).await
}
