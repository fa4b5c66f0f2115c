//! Receiving through shared memory: from the rings that senders have claimed, and from the inbox.

use std::slice;

use super::pair::Record;
use super::record::{IN_RECORD, Label, PAYLOAD, PIECE, Part, Place, cells};
use super::segment::{CHUNK, InboxRecord};
use super::sync::before_waking;
use super::{NOBODY, SharedMemory};
use crate::Sink;

/// The most records from one ring, or the inbox, in one poll.
const BATCH: usize = 64;

impl SharedMemory {
    #[inline]
    pub fn poll(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        let mut happened = false;
        for index in 0..self.polled.len() {
            let from = self.polled[index];
            if self.neighbours[from].pair.peek().is_some() {
                self.drain_ring(from, sink);
                happened = true;
            }
        }
        if self.next_in_inbox().is_some() {
            self.drain_inbox(sink);
            happened = true;
        }
        happened
    }

    /// A neighbour may send before this process has been told who it is, which follows at once.
    #[inline(always)]
    fn next_in_inbox(&self) -> Option<(&'static InboxRecord, usize)> {
        let next = self.inbox.peek(self.inbox_position);
        next.filter(|&(_, from)| self.neighbours[from].peer != NOBODY)
    }

    #[inline(never)]
    fn drain_ring(&mut self, from: usize, sink: &mut (impl Sink + ?Sized)) {
        for _ in 0..BATCH {
            let Some((record, label)) = self.neighbours[from].pair.peek() else { break };
            let bytes = self.deliver(from, record.start, label, sink);
            self.consume(from, record, bytes);
            // The sender may be about to write the other fast box, and a look would take it away.
            let spares_fast_box =
                record.is_fast_box && self.neighbours[from].pair.awaits_fast_box();
            if spares_fast_box || sink.is_sated() {
                break;
            }
        }
    }

    #[inline(never)]
    fn drain_inbox(&mut self, sink: &mut (impl Sink + ?Sized)) {
        for _ in 0..BATCH {
            let Some((record, from)) = self.next_in_inbox() else { break };
            // SAFETY: the cell is full, so its sender has done with it.
            let label = unsafe { (*record.get())[0] } as u32;
            match Label::decode(label) {
                Label { part: Part::Switch, kind: index, .. } => {
                    self.neighbours[from]
                        .pair
                        .open_reader(self.segment.ring(self.slot, index.into()));
                    self.polled.push(from);
                }
                _ => _ = self.deliver(from, record.get().cast(), label, sink),
            }
            self.inbox.consume(self.inbox_position);
            self.inbox_position += 1;
            if sink.is_sated() {
                break;
            }
        }
        before_waking(self.crowded);
        self.segment.waiters(self.slot).drain(|sender| self.wake(sender));
    }

    /// Gives the sink what a published record holds or points to, and returns the record's length.
    #[inline(always)]
    fn deliver(
        &mut self,
        from: usize,
        record: *mut u8,
        bits: u32,
        sink: &mut (impl Sink + ?Sized),
    ) -> usize {
        let label = Label::decode(bits);
        if label.part != Part::Whole {
            return self.deliver_piece(from, record, bits, sink);
        }
        // SAFETY: the sender wrote these bytes, and leaves them alone until they are consumed.
        let packet = unsafe { slice::from_raw_parts(record.add(PAYLOAD), label.len) };
        sink.begin(self.neighbours[from].peer, label.kind, label.len, packet);
        PAYLOAD + label.len
    }

    #[inline(never)]
    fn deliver_piece(
        &mut self,
        from: usize,
        record: *mut u8,
        bits: u32,
        sink: &mut (impl Sink + ?Sized),
    ) -> usize {
        let (neighbour, label) = (&self.neighbours[from], Label::decode(bits));
        // SAFETY: a piece's record holds a place, and the sender leaves that and the piece alone
        // until the record is consumed and the loan repaid.
        let (place, piece) = unsafe {
            let place = record.add(PAYLOAD).cast::<Place>().read();
            debug_assert!(usize::from(place.offset) + label.len <= CHUNK);
            let start = match place.chunk {
                IN_RECORD => record.add(PIECE),
                chunk => self.segment.chunk(chunk).add(place.offset.into()),
            };
            (place, slice::from_raw_parts(start, label.len))
        };
        match label.part {
            Part::First => sink.begin(neighbour.peer, label.kind, place.size as usize, piece),
            _ => sink.more(neighbour.peer, piece),
        }
        if place.chunk == IN_RECORD {
            return PIECE + label.len;
        }
        let repayment = self.pool.exchange(place.chunk, &self.station.repayments);
        neighbour.station.repayments.repay(place.loan, repayment);
        PIECE
    }

    #[inline(always)]
    pub fn take_next(&mut self, from: usize, take: impl FnOnce(u8, &[u8]) -> bool) -> Option<bool> {
        let pair = &self.neighbours[from].pair;
        if pair.reader.is_none() {
            return self.next_in_inbox().map(|_| false);
        }
        let (record, label) = pair.peek()?;
        let label = Label::decode(label);
        // SAFETY: as in `deliver`.
        let packet = || unsafe { slice::from_raw_parts(record.start.add(PAYLOAD), label.len) };
        if label.part != Part::Whole || !take(label.kind, packet()) {
            return Some(false);
        }
        self.consume(from, record, PAYLOAD + label.len);
        Some(true)
    }

    /// Takes back what a neighbour held when it died. A cell of the inbox would hold up all senders
    /// behind it, and so becomes an empty packet, which the sink drops as it does all from a lost peer.
    pub fn recover_from(&mut self, dead: usize) {
        let empty = Label { part: Part::Whole, kind: 0, len: 0 };
        for cell in self.inbox.claimed_by(dead) {
            // SAFETY: its claimant is no more.
            unsafe { (*cell.record.get())[0] = empty.encode().into() };
            cell.fill();
        }
        self.pool.take_back(dead, &self.station.repayments);
    }

    #[inline(always)]
    fn consume(&mut self, from: usize, record: Record, bytes: usize) {
        if self.neighbours[from].pair.consume(record, cells(bytes), self.crowded) {
            self.wake(from);
        }
    }
}
