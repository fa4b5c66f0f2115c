//! Blocks of one size go down a tree, and each rank gets those of its whole subtree.
//!
//! Cost: log p steps to the base `radix`; the root sends every block once.

use candor_pml::{Buffer, Result};

use crate::scratch::Scratch;
use crate::tree::Tree;
use crate::{Channel, Team};

pub(super) async fn tree<C: Channel>(
    team: &Team<'_, C>,
    radix: usize,
    all: &Buffer,
    own: &Buffer,
    root: usize,
) -> Result<()> {
    let tree = Tree::new(team.rank, team.size, root, radix);
    let mut scratch = Scratch::new();
    let held = tree.holdings(own, all, &mut scratch)?;
    if let Some(parent) = tree.parent() {
        team.recv(parent, &held).await?;
        if tree.subtree().len() > 1 {
            own.copy_from(&tree.part(&held, team.rank..team.rank + 1));
        }
    }
    let mut batch = team.batch();
    for child in tree.children().rev() {
        batch.send(child.rank, &tree.part(&held, child.subtree))?;
    }
    batch.finish().await
}
