//! A buffer that holds one block for each rank.

use std::ops::{Deref, Range};

use candor_pml::{Buffer, Result};

use crate::overlap::{aliased, overlap};
use crate::scratch::Scratch;

/// Blocks, with the sum of their sizes.
#[derive(Clone, Debug, Default)]
pub struct BlockList {
    blocks: Vec<Buffer>,
    total: usize,
}

impl BlockList {
    #[inline]
    pub fn with_capacity(count: usize) -> Self {
        Self { blocks: Vec::with_capacity(count), total: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, block: Buffer) {
        self.total += block.len();
        self.blocks.push(block);
    }
}

impl From<Vec<Buffer>> for BlockList {
    fn from(blocks: Vec<Buffer>) -> Self {
        Self { total: blocks.iter().map(Buffer::len).sum(), blocks }
    }
}

impl Deref for BlockList {
    type Target = [Buffer];

    #[inline(always)]
    fn deref(&self) -> &[Buffer] {
        &self.blocks
    }
}

#[derive(Clone, Debug)]
pub enum Blocks {
    /// Consecutive blocks of `each` packed bytes. Those past the end are short or empty.
    Even { whole: Buffer, each: usize },
    /// Blocks of any size, anywhere.
    Listed(BlockList),
}

impl FromIterator<Buffer> for Blocks {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Buffer>>(blocks: I) -> Self {
        Self::Listed(Vec::from_iter(blocks).into())
    }
}

impl Blocks {
    /// What a rank passes for blocks that only the root has.
    pub const NONE: Blocks = Blocks::Even { whole: Buffer::EMPTY, each: 0 };

    /// Cuts `whole` into `parts` blocks of nearly one size, between elements.
    #[inline]
    pub fn shares(whole: &Buffer, parts: usize, element: usize) -> Self {
        let each = (whole.len() / element).div_ceil(parts) * element;
        Self::Even { whole: whole.clone(), each }
    }

    /// Cuts `whole` into consecutive blocks of the given sizes.
    pub fn consecutive(whole: &Buffer, sizes: impl Iterator<Item = usize>) -> Self {
        let mut end = 0;
        let next = |size| {
            end += size;
            whole.slice(end - size..end)
        };
        sizes.map(next).collect()
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Buffer {
        match self {
            Self::Even { whole, each } => whole.slice(span(whole, *each, rank)),
            Self::Listed(blocks) => blocks[rank].clone(),
        }
    }

    #[inline]
    pub fn size_of(&self, rank: usize) -> usize {
        match self {
            Self::Even { whole, each } => span(whole, *each, rank).len(),
            Self::Listed(blocks) => blocks[rank].len(),
        }
    }

    /// The one size of all blocks, if the call says that they have one.
    #[inline]
    pub(crate) fn each(&self) -> Option<usize> {
        match self {
            Self::Even { each, .. } => Some(*each),
            Self::Listed(_) => None,
        }
    }

    /// The buffers that together hold the blocks, in order.
    #[inline]
    pub(crate) fn parts(&self) -> &[Buffer] {
        match self {
            Self::Even { whole, .. } => std::slice::from_ref(whole),
            Self::Listed(blocks) => blocks,
        }
    }

    #[inline]
    pub(crate) fn longest(&self) -> usize {
        self.each().unwrap_or_else(|| self.parts().iter().map(Buffer::len).max().unwrap_or(0))
    }

    #[inline]
    pub fn total(&self) -> usize {
        match self {
            Self::Even { whole, .. } => whole.len(),
            Self::Listed(list) => list.total,
        }
    }

    #[inline]
    pub(crate) fn overlap(&self, other: &Buffer) -> bool {
        self.parts().iter().any(|part| overlap(part, other))
    }

    pub(crate) fn aliased(&self, other: &Buffer) -> bool {
        self.parts().iter().any(|part| aliased(part, other))
    }

    /// Whether `test` holds for a part of these blocks and a part of the others that overlap.
    #[inline(always)]
    pub(crate) fn meet(&self, others: &Blocks, test: fn(&Buffer, &Buffer) -> bool) -> bool {
        let (mine, theirs) = (self.hull(), others.hull());
        mine.start < theirs.end && theirs.start < mine.end && self.sweep(others, test)
    }

    /// Compares neighbours in memory, so that interleaved blocks do not cost a quadratic search.
    #[cold]
    fn sweep(&self, others: &Blocks, test: fn(&Buffer, &Buffer) -> bool) -> bool {
        let mut parts = Vec::new();
        for (side, blocks) in [self, others].into_iter().enumerate() {
            parts.extend(blocks.parts().iter().filter(|it| !it.is_empty()).map(|it| (side, it)));
        }
        parts.sort_by_key(|(_, part)| part.addresses().start);
        let mut furthest: [Option<&Buffer>; 2] = [None; 2];
        parts.into_iter().any(|(side, part)| {
            if furthest[side].is_none_or(|it| it.addresses().end < part.addresses().end) {
                furthest[side] = Some(part);
            }
            furthest[1 - side].is_some_and(|other| test(part, other))
        })
    }

    #[inline(always)]
    fn hull(&self) -> Range<usize> {
        if let Self::Even { whole, .. } = self {
            return whole.addresses();
        }
        let spans = self.parts().iter().map(Buffer::addresses).filter(|span| !span.is_empty());
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// Blocks of the same sizes, one after another in `packed`.
    pub(crate) fn laid_out_in(&self, packed: &Buffer) -> Blocks {
        match self {
            Self::Even { each, .. } => Self::Even { whole: packed.clone(), each: *each },
            Self::Listed(blocks) => Self::consecutive(packed, blocks.iter().map(Buffer::len)),
        }
    }

    /// Fills these blocks from others of the same shape.
    pub(crate) fn copy_from(&self, source: &Blocks) -> Result<()> {
        self.parts().iter().zip(source.parts()).try_for_each(|(part, from)| part.copy_from(from))
    }

    pub(crate) fn copied_to(&self, scratch: &mut Scratch) -> Result<Blocks> {
        let copy = self.laid_out_in(&scratch.buffer(self.total())?);
        copy.copy_from(self)?;
        Ok(copy)
    }
}

#[inline]
pub(crate) fn span(whole: &Buffer, each: usize, rank: usize) -> Range<usize> {
    whole.len().min(rank * each)..whole.len().min((rank + 1) * each)
}

/// Consecutive ranges that cover `0..total`, each of at most `most` bytes or else one element.
#[inline(always)]
pub(crate) fn segments(
    total: usize,
    most: usize,
    element: usize,
) -> impl Iterator<Item = Range<usize>> {
    // Most calls have one segment, and a division would cost more than all their other sums.
    let step = if total <= most { total } else { (most / element).max(1) * element };
    let mut next = Some(0);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let start = next?;
            let end = total.min(start + step);
            next = (end < total).then_some(end);
            Some(start..end)
        },
    )
}
