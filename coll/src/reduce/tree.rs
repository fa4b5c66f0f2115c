//! Partial results go up a tree, in rank order or in that of the machine's parts.
//!
//! Cost: a step for each level; each rank sends n bytes once.

use candor_pml::{Buffer, Result};

use crate::operands::Operands;
use crate::overlap::place;
use crate::scratch::Scratch;
use crate::shared::Shared;
use crate::tree::Tree;
use crate::waiting::{apart, either_way};
use crate::{Channel, Team};

/// It has log p levels to the base `radix`.
#[either_way]
#[inline]
pub(crate) async fn tree<C: Channel>(
    team: &Team<'_, C>,
    radix: usize,
    operands: Operands<'_>,
    root: usize,
) -> Result<()> {
    let tree = Tree::new(team.rank, team.size, root, radix);
    let children = tree.children().map(|child| (child.rank, child.rank < team.rank));
    by_messages(team, (children, tree.parent()), operands).await
}

/// Its levels are the host's caches, NUMA nodes and packages.
#[either_way]
#[inline(always)]
pub(crate) async fn host_tree<C: Channel>(
    team: &Team<'_, C>,
    operands: Operands<'_>,
    root: usize,
) -> Result<()> {
    if let Some(shared) = operands.arena(team).await? {
        return in_arena(shared, operands, root).await;
    }
    let hierarchy = team.hierarchy(operands.input.len()).expect("the algorithm needs one host");
    let (children, parent) = hierarchy.tree(root);
    let children = children.iter().map(|child| (child.member, child.is_before));
    apart(team.channel, || by_messages(team, (children, parent), operands)).await
}

/// Each child comes with whether its operand goes first. A rank other than the root works in its
/// output, if it has one.
#[either_way]
#[inline]
async fn by_messages<C: Channel>(
    team: &Team<'_, C>,
    (children, parent): (impl Iterator<Item = (usize, bool)> + Send, Option<usize>),
    operands @ Operands { input, output, .. }: Operands<'_>,
) -> Result<()> {
    let (mut scratch, mut children, mut so_far) = (Scratch::new(), children.peekable(), input);
    let needs_room = output.is_empty() && children.peek().is_some();
    let room = if needs_room { &scratch.beside(input, input.len())? } else { output };
    for (child, is_before) in children {
        team.recv_combining(child, operands.on(input, room).onto(so_far, is_before)).await?;
        so_far = room;
    }
    match parent {
        Some(parent) => team.send(parent, so_far).await,
        None => place(so_far, room),
    }
}

/// The vector goes piece by piece. A leaf copies its own, unless that is in the heap; any other
/// rank reduces its children's straight into its own post.
#[either_way]
#[inline(always)]
async fn in_arena<C: Channel>(
    shared: Shared<'_, C>,
    whole: Operands<'_>,
    root: usize,
) -> Result<()> {
    let (children, parent) = shared.fan_in(whole.input.len()).tree(root);
    for piece in shared.pieces(whole.input.len(), whole.reduction) {
        let (stamp, input) = (shared.next_stamp(), whole.input.slice(piece.clone()));
        for child in children {
            shared.await_post(child.member, stamp).await?;
        }
        let reduce = |into: &Buffer| {
            let mut so_far = &input;
            for child in children {
                let posted = shared.posted(child.member, stamp)?;
                let theirs = shared.whole(&posted);
                whole.reduction.combine_in_order(child.is_before, &theirs, so_far, into)?;
                so_far = into;
            }
            Ok(())
        };
        match parent {
            None => reduce(&whole.output.slice(piece))?,
            Some(_) if children.is_empty() => shared.post(stamp, parent, &input).await?,
            Some(_) => shared.post_with(stamp, parent, input.len(), reduce).await?,
        }
        shared.done(stamp);
    }
    shared.finish().await
}
