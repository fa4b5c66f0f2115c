//! A post that holds a block for each of several readers, for gathers, scatters and all-to-alls.
//!
//! It begins with a word for each block: how the block travels, and where its entry ends. The owner
//! alone decides how, since only it knows the sizes and the memory of all its blocks.

use candor_pml::{Buffer, Result};

use super::Shared;
use super::post::{Loan, Stamp};
use crate::Channel;
use crate::device::LONG;
use crate::terms::Decoded;
use crate::transfer::Batch;
use crate::waiting::either_way;

const WORD: usize = size_of::<u32>();
const END: u32 = (1 << 30) - 1;
/// With cores enough, a longer block gains more from a message, whose two copies overlap.
const LONGEST_COPY: usize = 8 << 10;

#[derive(Clone, Copy)]
enum Way {
    Copied,
    Lent(Loan),
    Message,
}

/// The blocks that a rank gives out.
pub(crate) struct Dealing<'a, C, F> {
    shared: Shared<'a, C>,
    count: usize,
    block: F,
    longest_copy: usize,
}

impl<'a, C: Channel> Shared<'a, C> {
    /// Copies may take `1 / parts` of the staging memory.
    #[inline(always)]
    pub fn dealing<F: Fn(usize) -> Buffer>(
        self,
        count: usize,
        parts: usize,
        block: F,
    ) -> Dealing<'a, C, F> {
        let share = self.arena.staging_size / parts / count - WORD;
        let longest_copy = if self.arena.is_crowded { share } else { share.min(LONGEST_COPY) };
        Dealing { shared: self, count, block, longest_copy }
    }

    /// Takes block `index` of the `count` in a member's post, or starts to receive it.
    #[either_way]
    #[inline(always)]
    pub async fn take_block(
        self,
        (member, stamp): (usize, Stamp),
        (index, count): (usize, usize),
        into: &Buffer,
        batch: &mut Batch<'_, C>,
    ) -> Result<()> {
        self.await_post(member, stamp).await?;
        let mut posted = self.posted(member, stamp)?;
        let word = |index: usize| {
            let mut bytes = [0; WORD];
            posted.data.read(index * WORD, &mut bytes).map(|()| u32::from_ne_bytes(bytes))
        };
        let (own, start) =
            (word(index)?, index.checked_sub(1).map_or(Ok((count * WORD) as u32), word)?);
        posted.data = posted.data.slice((start & END) as usize..(own & END) as usize);
        match own >> 30 {
            0 => {}
            1 => posted = self.borrow(posted)?,
            _ => {
                batch.recv(member, into);
                return Ok(());
            }
        }
        let data = self.whole(&posted);
        if data.len() == into.len() {
            return into.copy_from(&data);
        }
        self.team
            .fit(member, (data.len(), Decoded::from(posted.signature()).element), into)?
            .copy_from(&data)
    }

    /// Waits for the blocks that travel as messages, and for the readers of those that are lent.
    #[either_way]
    #[inline(always)]
    pub async fn end_dealing(self, stamp: Stamp, batch: &mut Batch<'_, C>) -> Result<()> {
        self.done(stamp);
        self.await_messages(batch).await?;
        self.finish().await
    }

    #[either_way]
    #[inline(always)]
    pub async fn await_messages(self, batch: &mut Batch<'_, C>) -> Result<()> {
        if !batch.is_empty() {
            self.flush();
        }
        batch.finish().await
    }
}

impl<C: Channel, F: Fn(usize) -> Buffer + Sync> Dealing<'_, C, F> {
    #[inline(always)]
    fn way(&self, block: &Buffer) -> Way {
        match self.shared.loan_of(block) {
            Some(loan) => Way::Lent(loan),
            None if block.len() > self.longest_copy => Way::Message,
            None if block.len() > LONG && block.is_on_device() => Way::Message,
            None => Way::Copied,
        }
    }

    #[either_way]
    #[inline(always)]
    pub async fn post(&self, stamp: Stamp, reader: Option<usize>) -> Result<()> {
        let entry = |index| {
            let block = (self.block)(index);
            match self.way(&block) {
                way @ Way::Copied => (0, block.len(), way, block),
                way @ Way::Lent(_) => (1, size_of::<Loan>(), way, block),
                way @ Way::Message => (2, 0, way, block),
            }
        };
        let len = (0..self.count).map(|index| WORD + entry(index).1).sum();
        let fill = |room: &Buffer| {
            let mut end = self.count * WORD;
            (0..self.count).try_for_each(|index| {
                let ((code, len, way, block), start) = (entry(index), end);
                end += len;
                room.write(index * WORD, &(code << 30 | end as u32).to_ne_bytes())?;
                match way {
                    Way::Copied => room.slice(start..end).copy_from(&block),
                    Way::Lent(loan) => room.write(start, loan.as_flattened()),
                    Way::Message => Ok(()),
                }
            })
        };
        self.shared.post_with(stamp, reader, len, fill).await
    }

    /// Starts to send a block to its member, if it travels as a message.
    #[inline(always)]
    pub fn send(&self, index: usize, to: usize, batch: &mut Batch<'_, C>) -> Result<()> {
        let block = (self.block)(index);
        if !matches!(self.way(&block), Way::Message) {
            return Ok(());
        }
        self.shared.flush();
        batch.send(to, &block)
    }
}
