//! A post that holds a block for each of several readers, for gathers, scatters and all-to-alls.
//!
//! It begins with a word for each block: how the block travels, and where its entry ends. The owner
//! alone decides how, since only it knows the sizes and the memory of all its blocks.

use candor_pml::{Buffer, Result};

use super::Shared;
use super::post::{Loan, Posted, Stamp};
use crate::Channel;
use crate::device::LONG;
use crate::terms::Decoded;
use crate::transfer::Batch;
use crate::waiting::either_way;

const WORD: usize = size_of::<u32>();
const END: u32 = (1 << 30) - 1;
/// With cores enough, a longer block gains more from a message, whose two copies overlap.
const LONGEST_COPY: usize = 8 << 10;
/// Each round costs every rank a context switch, so it must carry at least this for each reader.
const SHORTEST_ROUND: usize = 4 << 10;

type Lengths = [[u8; size_of::<usize>()]; 2];

#[derive(Clone, Copy)]
enum Way {
    Copied,
    Lent(Loan),
    Message,
    /// Its entry is the length of the block, and that of its owner's longest.
    Rounds,
}

/// A block that its owner will post in [rounds](Dealing::or_in_rounds).
pub(crate) struct Deferred {
    /// The part of the reader's block that it fills.
    pub into: Buffer,
    pub owners_longest: usize,
}

/// The blocks that a rank gives out.
pub(crate) struct Dealing<'a, C, F> {
    shared: Shared<'a, C>,
    count: usize,
    block: F,
    longest_copy: usize,
    /// The longest block if all go in rounds, and otherwise zero.
    pub deferred: usize,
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
        Dealing { shared: self, count, block, longest_copy, deferred: 0 }
    }

    /// Takes block `index` of the `count` in a member's post, or starts to receive it, or says
    /// that it is to come.
    #[either_way]
    #[inline(always)]
    pub async fn take_block(
        self,
        (member, stamp): (usize, Stamp),
        (index, count): (usize, usize),
        into: &Buffer,
        batch: &mut Batch<'_, C>,
    ) -> Result<Option<Deferred>> {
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
            2 => {
                batch.recv(member, into);
                return Ok(None);
            }
            _ => return self.defer(member, &posted, into).map(Some),
        }
        let data = self.whole(&posted);
        match data.len() == into.len() {
            true => into.copy_from(&data)?,
            false => self.fit(member, &posted, data.len(), into)?.copy_from(&data)?,
        }
        Ok(None)
    }

    #[inline(never)]
    fn defer(self, member: usize, posted: &Posted, into: &Buffer) -> Result<Deferred> {
        let mut entry = Lengths::default();
        posted.data.read(0, entry.as_flattened_mut())?;
        let [len, owners_longest] = entry.map(usize::from_ne_bytes);
        Ok(Deferred { into: self.fit(member, posted, len, into)?, owners_longest })
    }

    fn fit(self, member: usize, posted: &Posted, len: usize, into: &Buffer) -> Result<Buffer> {
        self.team.fit(member, (len, Decoded::from(posted.signature()).element), into)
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
    /// On a crowded host, if any block is too long to be copied, all follow in later posts instead.
    /// Very uneven blocks would leave those posts nearly empty, and stay messages.
    #[inline(always)]
    pub fn or_in_rounds(mut self) -> Self {
        if self.shared.arena.is_crowded && self.longest_copy >= SHORTEST_ROUND {
            let (mut longest, mut total, mut needs_messages) = (0, 0, false);
            for block in (0..self.count).map(&self.block) {
                if block.is_on_device() {
                    return self;
                }
                needs_messages |=
                    block.len() > self.longest_copy && matches!(self.way(&block), Way::Message);
                (longest, total) = (block.len().max(longest), total + block.len());
            }
            if needs_messages && longest / 4 <= total / self.count {
                self.deferred = longest;
            }
        }
        self
    }

    #[inline(always)]
    fn way(&self, block: &Buffer) -> Way {
        if self.deferred > 0 {
            return Way::Rounds;
        }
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
                way @ Way::Rounds => (3, size_of::<Lengths>(), way, block),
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
                    Way::Rounds => {
                        let entry: Lengths = [block.len(), self.deferred].map(usize::to_ne_bytes);
                        room.write(start, entry.as_flattened())
                    }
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
