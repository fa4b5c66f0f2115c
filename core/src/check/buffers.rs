//! The buffers of operations in flight: nothing may write where they read or write, or read where
//! they write.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hasher;
use std::ops::Range;

use candor_pml::{Class, Datatype, Result};
use twox_hash::XxHash64;

use super::{Checker, Use, found};
use crate::collective::aliasing;

/// Data in more pieces is compared with nothing.
const MOST_RUNS: usize = 1 << 16;
/// Of the buffers whose spans overlap a new one's, as the columns of a matrix do.
const MOST_COMPARED: usize = 16;

/// Stands for a buffer in flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hold(u64);

#[derive(Default)]
pub(super) struct Pending {
    count: u64,
    held: HashMap<Hold, Held>,
    /// Their first addresses, by whether they write and the power of two that bounds their spans.
    /// In each set, those that can reach an address begin within that bound of it.
    index: BTreeMap<(bool, u32), BTreeSet<(usize, Hold)>>,
}

struct Held {
    data: Use,
    /// Of one that is read.
    digest: Option<u64>,
}

/// The bytes of so many elements, as offsets in ascending order. Empty if there are too many pieces.
pub(super) fn pieces(datatype: &Datatype, bytes: usize) -> Vec<Range<isize>> {
    let runs = datatype.runs(0..bytes).take(MOST_RUNS + 1);
    let mut pieces: Vec<_> =
        runs.map(|it| it.offset..it.offset.wrapping_add_unsigned(it.len)).collect();
    pieces.truncate(if pieces.len() > MOST_RUNS { 0 } else { MOST_RUNS });
    pieces.sort_unstable_by_key(|piece| piece.start);
    pieces
}

impl Use {
    fn pieces(&self) -> Vec<Range<usize>> {
        if let Some(start) = self.buffer.dense_start() {
            return std::iter::once(start..start + self.buffer.len()).collect();
        }
        let offsets = pieces(&self.datatype, self.buffer.len());
        let lowest = offsets.first().map_or(0, |piece| piece.start);
        let at = |offset: isize| self.buffer.addresses().start.wrapping_add_signed(offset - lowest);
        offsets.iter().map(|piece| at(piece.start)..at(piece.end)).collect()
    }

    fn class(&self) -> (bool, u32) {
        (self.writes, usize::BITS - self.buffer.addresses().len().leading_zeros())
    }

    fn digest(&self) -> Option<u64> {
        const CHUNK: usize = 16 << 10;
        if self.writes || self.buffer.is_on_device() {
            return None;
        }
        let (len, mut hasher) = (self.buffer.len(), XxHash64::with_seed(0));
        let mut room = vec![0; len.min(CHUNK)];
        for offset in (0..len).step_by(CHUNK) {
            let chunk = &mut room[..CHUNK.min(len - offset)];
            self.buffer.read(offset, chunk).ok()?;
            hasher.write(chunk);
        }
        Some(hasher.finish())
    }

    fn role(&self) -> &'static str {
        if self.writes { "receives into" } else { "sends from" }
    }
}

fn first_shared(ours: &[Range<usize>], theirs: &[Range<usize>]) -> Option<Range<usize>> {
    let (mut ours, mut theirs) = (ours.iter().peekable(), theirs.iter().peekable());
    loop {
        let (one, other) = (*ours.peek()?, *theirs.peek()?);
        let shared = one.start.max(other.start)..one.end.min(other.end);
        if !shared.is_empty() {
            return Some(shared);
        }
        _ = if one.end <= other.end { ours.next() } else { theirs.next() };
    }
}

fn sorted_pieces(blocks: &[&Use]) -> Vec<Range<usize>> {
    let mut pieces: Vec<_> = blocks.iter().flat_map(|it| it.pieces()).take(MOST_RUNS).collect();
    pieces.sort_unstable_by_key(|piece| piece.start);
    pieces
}

fn refuse_double_writes(blocks: &[&Use], pieces: &[Range<usize>]) -> Result<()> {
    if pieces.windows(2).all(|pair| pair[0].end <= pair[1].start) {
        return Ok(());
    }
    let (class, what, remedy) = match blocks {
        [_] => (Class::Type, "the datatype's entries", "its strides, displacements and extent"),
        _ => (Class::Buffer, "the blocks", "the counts, the displacements and the datatype"),
    };
    found(
        class,
        format!("{what} overlap, so a receive would write some bytes twice. Check {remedy}"),
    )
}

impl Pending {
    fn conflict(&self, new: &Use) -> Option<(&Use, Range<usize>)> {
        let span = new.buffer.addresses();
        let sets = self.index.iter().filter(|((writes, _), _)| *writes || new.writes);
        let near = sets.flat_map(|(&(_, bits), starts)| {
            let from = span.start.saturating_sub(1usize.checked_shl(bits).unwrap_or(usize::MAX));
            starts.range((from, Hold(0))..(span.end, Hold(0))).rev().take(MOST_COMPARED)
        });
        let others = near.map(|(_, hold)| &self.held[hold].data);
        let mut ours = None;
        others.filter(|other| other.buffer.addresses().end > span.start).find_map(|other| {
            Some((other, first_shared(ours.get_or_insert_with(|| new.pieces()), &other.pieces())?))
        })
    }
}

impl Checker {
    /// For the buffers of a call, before it starts.
    pub fn inspect(&self, all: &[Use]) -> Result<()> {
        let all = || all.iter().filter(|data| !data.buffer.is_empty());
        all().try_for_each(|data| self.inspect_bounds(data))?;
        let (written, read): (Vec<_>, Vec<_>) = all().partition(|data| data.writes);
        let pieces = sorted_pieces(&written);
        if !pieces.is_empty() && first_shared(&pieces, &sorted_pieces(&read)).is_some() {
            return Err(aliasing());
        }
        refuse_double_writes(&written, &pieces)?;
        all().try_for_each(|data| self.refuse_conflict(data))
    }

    fn refuse_conflict(&self, data: &Use) -> Result<()> {
        let conflict =
            self.pending.lock().conflict(data).map(|(it, at)| (it.role(), it.origin, at));
        let Some((role, other, shared)) = conflict else { return Ok(()) };
        found(
            Class::Buffer,
            format!(
                "buffers overlap: this call {} {} bytes at {:#x} that {other} still {role}. \
                 Complete that operation first, or use separate buffers",
                data.role(),
                shared.len(),
                shared.start
            ),
        )
    }

    /// The buffer is in flight from now on.
    pub fn hold(&self, data: Use) -> Hold {
        let digest = data.digest();
        let pending = &mut *self.pending.lock();
        pending.count += 1;
        let hold = Hold(pending.count);
        if !data.buffer.is_empty() {
            let start = data.buffer.addresses().start;
            pending.index.entry(data.class()).or_default().insert((start, hold));
            pending.held.insert(hold, Held { data, digest });
        }
        hold
    }

    fn take(&self, hold: Hold) -> Option<Held> {
        let pending = &mut *self.pending.lock();
        let held = pending.held.remove(&hold)?;
        let starts = pending.index.get_mut(&held.data.class())?;
        starts.remove(&(held.data.buffer.addresses().start, hold));
        if starts.is_empty() {
            pending.index.remove(&held.data.class());
        }
        Some(held)
    }

    /// For an operation whose end the program will not learn of.
    pub fn forget(&self, hold: Hold) {
        self.take(hold);
    }

    /// The program is about to learn that the operation is over.
    pub fn release(&self, hold: Hold) -> Result<()> {
        match self.take(hold) {
            Some(Held { data, digest }) if digest != data.digest() => found(
                Class::Buffer,
                format!(
                    "the buffer of {} has changed in flight, so either content may have been sent. \
                     Leave it alone until that operation is complete",
                    data.origin
                ),
            ),
            _ => Ok(()),
        }
    }
}
