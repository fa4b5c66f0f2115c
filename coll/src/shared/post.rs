//! Writing and reading posts: all that algorithms see of an arena.
//!
//! All members draw the same stamps in the same order. For each, a member may post, reads the posts
//! that it needs, and says that it is done.

#![expect(unsafe_code)]

use std::ops::Range;
use std::ptr;

use candor_pml::{Buffer, Cause, Class, Error, Result, Signature, Status, error};

use super::arena::{CALL, Claim, Member, SECTORS, first_index, has_reached, signature_of};
use super::layout::{FIRSTS, LATERS, Seat};
use super::seat::{INLINE, Post, Visit};
use super::{Event, Shared};
use crate::waiting::either_way;
use crate::{Channel, Roster, mismatch};

/// From this size on, data in the heap is read where it is. Its owner then waits for its readers.
const LENT_FROM: usize = 4 << 10;

// The lower half of a post's place. Any other value is an offset in the staging memory.
const IN_POST: u32 = u32::MAX;
/// The post holds a [`Loan`].
const IN_HEAP: u32 = u32::MAX - 1;
/// The data is on a GPU, from where only messages can take it fast.
const ON_DEVICE: u32 = u32::MAX - 2;

/// Data's offset in the heap, its length, and the key to its owner's gate.
pub(crate) type Loan = [[u8; 8]; 3];

#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    number: u64,
    /// Of its post in each seat.
    index: usize,
}

/// Another member's post. It must be dropped before its stamp is [done](Shared::done).
pub(crate) struct Posted {
    pub(super) data: Buffer,
    post: &'static Post,
    loan: Option<Visit<'static>>,
    member: usize,
}

impl Posted {
    /// Whether it is the very buffer that was posted, and no copy.
    pub fn is_lent(&self) -> bool {
        self.loan.is_some()
    }

    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        self.post.place() as u32 == ON_DEVICE
    }

    pub(super) fn signature(&self) -> Signature {
        signature_of(&self.post.signature)
    }
}

impl Stamp {
    #[inline(always)]
    fn new(number: u64) -> Self {
        let index = match number % CALL {
            1 => first_index(number),
            step => FIRSTS + (number / CALL * 5 + step) as usize % LATERS,
        };
        Self { number, index }
    }

    #[inline(always)]
    fn in_seat(self, seat: &'static Seat) -> &'static Post {
        &seat.posts[self.index]
    }
}

/// # Safety
/// The protocol of the module `seat` lets this process use the bytes while the buffer lives.
#[inline(always)]
unsafe fn bytes_at(address: usize, len: usize) -> Buffer {
    // SAFETY: by the contract above.
    unsafe { Buffer::bytes(ptr::with_exposed_provenance_mut(address), len) }
}

impl<C: Channel> Shared<'_, C> {
    #[inline(always)]
    pub fn next_stamp(self) -> Stamp {
        self.arena.stamp.set(self.arena.stamp.get() + 1);
        Stamp::new(self.arena.stamp.get())
    }

    /// Posts `len` bytes, which `fill` writes, for one reader or for all. It may wait until those
    /// are done with all but the two posts before, or with all if it is longer than a piece.
    #[either_way]
    #[inline(always)]
    pub async fn post_with(
        self,
        stamp: Stamp,
        reader: Option<usize>,
        len: usize,
        fill: impl FnOnce(&Buffer) -> Result<()> + Send,
    ) -> Result<()> {
        let post = self.vacate(stamp, reader).await?;
        let (address, place) = if len <= INLINE {
            (post.inline.get().expose_provenance(), IN_POST)
        } else {
            let offset = self.stage(stamp, reader, len).await?;
            (self.arena.members[self.arena.me].staging + offset, offset as u32)
        };
        // SAFETY: the readers are done with these bytes, and take them again only once published.
        fill(&unsafe { bytes_at(address, len) })?;
        self.publish(stamp, (place, len));
        Ok(())
    }

    /// Posts a copy of the data, or lends it. In that case it must stay as it is until
    /// [`finish`](Self::finish), or until all are done with the stamp.
    #[either_way]
    #[inline(always)]
    pub async fn post(self, stamp: Stamp, reader: Option<usize>, data: &Buffer) -> Result<()> {
        match self.loan_of(data) {
            Some(loan) => self.lend(stamp, reader, loan).await,
            None => self.post_with(stamp, reader, data.len(), |room| room.copy_from(data)).await,
        }
    }

    /// How others can read the data where it is, if that is possible and worth it.
    #[inline(always)]
    pub fn loan_of(self, data: &Buffer) -> Option<Loan> {
        let (commons, len) = (self.arena.commons, data.len());
        let start = data.contiguous().filter(|_| len >= LENT_FROM)?;
        let offset = commons.heap.locate(start, len)?;
        self.arena.has_lent.set(1);
        Some([offset, len as u64, self.arena.seat.gate.key()].map(u64::to_ne_bytes))
    }

    #[either_way]
    #[inline(never)]
    pub async fn lend(self, stamp: Stamp, reader: Option<usize>, loan: Loan) -> Result<()> {
        let post = self.vacate(stamp, reader).await?;
        // SAFETY: as in `post_with`.
        unsafe { post.inline.get().cast::<Loan>().write(loan) };
        self.publish(stamp, (IN_HEAP, size_of::<Loan>()));
        Ok(())
    }

    /// Posts no data, but that this rank's is on a GPU.
    #[either_way]
    pub async fn post_on_device(self, stamp: Stamp) -> Result<()> {
        self.vacate(stamp, None).await.map(|_| self.publish(stamp, (ON_DEVICE, 0)))
    }

    /// A call's first post is free once the call has been entered.
    #[either_way]
    #[inline(always)]
    async fn vacate(self, stamp: Stamp, reader: Option<usize>) -> Result<&'static Post> {
        let post = stamp.in_seat(self.arena.seat);
        if let Some(later) = stamp.index.checked_sub(FIRSTS) {
            self.renew(&self.arena.laters[later], stamp, reader).await?;
        }
        Ok(post)
    }

    #[either_way]
    #[inline(always)]
    async fn renew(self, claim: &Claim, stamp: Stamp, reader: Option<usize>) -> Result<()> {
        if !has_reached(self.arena.all_done.get(), claim.until.get()) {
            let last_reader = (claim.reader.get() as usize).checked_sub(1);
            self.await_done(last_reader, claim.until.get()).await?;
        }
        claim.until.set(stamp.number + 1);
        claim.reader.set(reader.map_or(0, |it| it as u64 + 1));
        Ok(())
    }

    /// Takes the next bytes of the staging memory, which is used as a ring, and gives their offset.
    #[either_way]
    #[inline(always)]
    async fn stage(self, stamp: Stamp, reader: Option<usize>, len: usize) -> Result<usize> {
        let (arena, sector) = (self.arena, self.arena.staging_size / SECTORS);
        assert!(len <= arena.staging_size);
        let shift = sector.ilog2();
        // A page's first use takes as long as many later ones, so the ring begins with room for four
        // such posts. It grows with each lap, since lines that have left their readers' caches are
        // quicker to write.
        let extent = (arena.extent.get() as usize).max(((len + sector - 1) >> shift) * 4 * 8);
        let fits = |start: &usize| start + len <= (extent / 8).min(SECTORS) << shift;
        let start = Some(arena.cursor.get() as usize).filter(fits).unwrap_or(0);
        arena.extent.set((extent + usize::from(start == 0)).min(8 * SECTORS) as u64);
        arena.cursor.set((start + len).next_multiple_of(128) as u64);
        if !start.is_multiple_of(sector) {
            // The post before lies in this sector too.
            let claim = &arena.sectors[start >> shift];
            claim.until.set(stamp.number + 1);
            if claim.reader.get() != reader.map_or(0, |it| it as u64 + 1) {
                claim.reader.set(0);
            }
        }
        for claim in
            &arena.sectors[(start + sector - 1) >> shift..(start + len + sector - 1) >> shift]
        {
            self.renew(claim, stamp, reader).await?;
        }
        Ok(start)
    }

    #[inline(always)]
    fn publish(self, stamp: Stamp, (place, len): (u32, usize)) {
        let (post, Signature { call, bytes }) =
            (stamp.in_seat(self.arena.seat), self.team.terms.signature);
        post.signature.set([call, bytes]);
        post.publish(stamp.number, (len as u64) << 32 | u64::from(place));
        self.arena.has_changed.set(1);
        self.team.channel.roster().observe(|| Event::Posted { stamp: stamp.number, bytes: len });
    }

    #[either_way]
    #[inline(always)]
    pub async fn await_post(self, member: usize, stamp: Stamp) -> Result<()> {
        let post = stamp.in_seat(self.arena.members[member].seat);
        self.wait(member, &post.stamp, |seen| seen == stamp.number).await?;
        let from = self.arena.members[member].rank;
        self.team.channel.roster().observe(|| Event::Awaited { stamp: stamp.number, from });
        self.compare(member, signature_of(&post.signature))
    }

    #[either_way]
    #[inline(always)]
    pub async fn await_all(self, stamp: Stamp) -> Result<()> {
        for distance in 1..self.team.size {
            self.await_post(self.team.before(distance), stamp).await?;
        }
        self.arena.compared.set(self.arena.compared.get() | 1 << first_index(stamp.number));
        Ok(())
    }

    #[inline(always)]
    pub(super) fn compare(self, member: usize, theirs: Signature) -> Result<()> {
        if theirs.agrees_with(self.team.terms.signature) {
            return Ok(());
        }
        Err(self.disagreement(member, theirs))
    }

    #[cold]
    fn disagreement(self, member: usize, signature: Signature) -> Error {
        let (team, source) = (self.team, self.arena.members[member].rank as u32);
        let status = Status { source, signature, ..Status::default() };
        mismatch::explain(team.terms, team.channel.roster(), &status, 0)
    }

    /// A post that has been awaited, or this rank's own.
    #[inline(always)]
    pub fn posted(self, member: usize, stamp: Stamp) -> Result<Posted> {
        let owner = &self.arena.members[member];
        let post = stamp.in_seat(owner.seat);
        let (place, len) = (post.place() as u32, (post.place() >> 32) as usize);
        let address = match place {
            ON_DEVICE.. => post.inline.get().expose_provenance(),
            offset => owner.staging + offset as usize,
        };
        // SAFETY: the post is published, and this rank is not done with it.
        let posted = Posted { data: unsafe { bytes_at(address, len) }, post, loan: None, member };
        if place == IN_HEAP { self.borrow(posted) } else { Ok(posted) }
    }

    /// Follows the loan that is the post's data.
    #[inline(always)]
    pub(super) fn borrow(self, Posted { data, post, member, .. }: Posted) -> Result<Posted> {
        let (start, len, visit) = self.visit(member, &data.by_fields())?;
        // SAFETY: the owner leaves the bytes alone until this rank is done, or has ended its visit.
        Ok(Posted { data: unsafe { bytes_at(start, len) }, post, loan: Some(visit), member })
    }

    /// Gives the address and the length of what is lent.
    #[inline(never)]
    fn visit(self, member: usize, words: &Buffer) -> Result<(usize, usize, Visit<'static>)> {
        let (commons, Member { rank, seat, .. }) =
            (self.arena.commons, &self.arena.members[member]);
        let mut loan = Loan::default();
        words.read(0, loan.as_flattened_mut())?;
        let [offset, len, key] = loan.map(u64::from_ne_bytes);
        let Some(visit) = self.arena.seat.gate.visit(&seat.gate, key) else {
            let why = format!(
                "rank {rank} has failed in a collective call, and has taken its data back; its own error says why"
            );
            let class = Class::numbered(seat.gate.reason().into());
            return Err(Error::new(class, why).caused_by(Cause::PeerFailed));
        };
        let start = commons.heap.view(offset, len as usize).ok_or_else(|| {
            error!(
                NoMem,
                "cannot map the memory that rank {rank} has from MPI_Alloc_mem; raise `ulimit -v`"
            )
        })?;
        Ok((start.expose_provenance(), len as usize, visit))
    }

    /// These bytes of a post, which are about to be read.
    #[inline(always)]
    pub fn part(self, posted: &Posted, range: Range<usize>) -> Buffer {
        let data = posted.data.slice(range);
        self.team.channel.roster().observe(|| Event::Read {
            stamp: posted.post.stamp(),
            from: self.arena.members[posted.member].rank,
            bytes: data.addresses(),
        });
        data
    }

    #[inline(always)]
    pub fn whole(self, posted: &Posted) -> Buffer {
        self.part(posted, 0..posted.data.len())
    }

    /// This rank will read no more posts with this stamp or an earlier one.
    #[inline(always)]
    pub fn done(self, stamp: Stamp) {
        self.arena.seat.progress.set_done(stamp.number + 1);
        self.arena.has_changed.set(1);
    }

    /// Ends an algorithm. On return nobody reads this rank's buffers any more.
    #[either_way]
    #[inline(always)]
    pub async fn finish(self) -> Result<()> {
        if self.arena.has_lent.get() != 0 {
            self.await_done(None, self.arena.stamp.get() + 1).await?;
            self.arena.has_lent.set(0);
        }
        if !self.team.is_whole() {
            self.flush();
        }
        Ok(())
    }
}
