//! Sending through shared memory.
//!
//! A rank's first packets to a neighbour go through that one's inbox. If it keeps sending, it claims
//! one of the neighbour's rings for good. So memory and polling grow with the neighbours that a rank
//! talks to often, and not with all pairs.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::copy::{self, Way};
use super::pair::Record;
use super::pool::MOST_LENT;
use super::record::{IN_RECORD, Label, PAYLOAD, PIECE, Part, Place, cells};
use super::segment::{CELL, CHUNK_DATA, INBOX_RECORD, MOST_RINGS};
use super::sync::before_waking;
use super::{Neighbour, SharedMemory};
use crate::{Body, FIRST_PIECE, Packet, Sent};

/// Packets through the inbox that earn a ring.
const EARNED_AFTER: u32 = 8;
/// A rank that has just got its core back finds every ring cold, so it is better off with few.
const MOST_RINGS_WHEN_CROWDED: usize = 8;

/// From this size on, `memcpy` writes whole lines without fetching them, which beats claiming them.
const PLAIN_FROM: usize = 16 << 10;

/// A shorter packet is one piece. Two let both sides copy at once, but each has a price.
const CUT_FROM: usize = 16 << 10;
/// Half of what a neighbour may hold. The rest is for the eager messages that follow.
const CHUNKS_AT_ONCE: usize = MOST_LENT / 2;

const _: () = assert!(PIECE + FIRST_PIECE <= INBOX_RECORD);

/// For memory that this process read last. Some processors leave its lines shared with the writer.
#[inline(never)]
fn copy_to_warm(into: &mut [u8], from: &[u8]) {
    let way = if from.len() < PLAIN_FROM { Way::Claiming } else { Way::Plain };
    way.copy(into, from);
}

impl Neighbour {
    /// Writes a whole packet into the record at `start`.
    ///
    /// # Safety
    /// The record is reserved, and has room for the packet.
    #[inline(always)]
    unsafe fn fill<B: Body + ?Sized>(&mut self, record: Record, packet: &Packet<B>) -> Label {
        let len = packet.size();
        // SAFETY: by the contract above.
        let payload = unsafe { slice::from_raw_parts_mut(record.start.add(PAYLOAD), len) };
        let (head, rest) = payload.split_at_mut(packet.header.len());
        match packet.body.as_slice() {
            Some(body) if body.len() <= CELL => copy::short(rest, body),
            Some(body) if record.is_fast_box => copy_to_warm(rest, body),
            Some(body) => self.record_pace.copy(rest, body),
            None => packet.body.read(0, rest),
        }
        copy::words(head, packet.header);
        Label { part: Part::Whole, kind: packet.kind, len }
    }
}

impl SharedMemory {
    #[inline(always)]
    pub fn send<B: Body + ?Sized>(&mut self, to: usize, packet: &Packet<B>, cursor: usize) -> Sent {
        let (neighbour, bytes) = (&mut self.neighbours[to], PAYLOAD + packet.size());
        if bytes <= neighbour.longest_record
            && let Some(record) = neighbour.pair.reserve(cells(bytes))
        {
            // SAFETY: the record is reserved, and no longer than the longest.
            let label = unsafe { neighbour.fill(record, packet) };
            neighbour.pair.publish(record, cells(bytes), label.encode());
            self.ring_bell(to);
            return Sent::Whole;
        }
        let sent = self.send_otherwise(to, &Packet { ..*packet }, cursor);
        if sent != Sent::Whole {
            self.note_stall(to);
        }
        sent
    }

    #[inline(never)]
    fn send_otherwise<B: Body + ?Sized>(
        &mut self,
        to: usize,
        packet: &Packet<B>,
        cursor: usize,
    ) -> Sent {
        if cursor == 0 && self.neighbours[to].pair.writer.is_none() {
            self.try_to_earn_ring(to);
        }
        let bytes = PAYLOAD + packet.size();
        if bytes > self.longest_record(to) {
            return self.send_pieces(to, packet, cursor);
        }
        // SAFETY: the record is reserved, and no longer than the longest.
        let fill = |this: &mut Self, record| unsafe { this.neighbours[to].fill(record, packet) };
        self.write_record(to, bytes, fill).map_or(Sent::Until(0), |()| Sent::Whole)
    }

    /// Zero without a ring, since the inbox must keep its cells for all other senders.
    pub fn room(&mut self, to: usize) -> usize {
        let ring = self.neighbours[to].pair.writer.as_mut();
        let has_cells = ring.and_then(|it| it.reserve(MOST_LENT as u64)).is_some();
        let is_idle = has_cells && self.pool.may_lend_most(to, &self.station.repayments);
        if is_idle { CHUNKS_AT_ONCE * CHUNK_DATA } else { 0 }
    }

    fn longest_record(&self, to: usize) -> usize {
        self.neighbours[to].longest_record.max(INBOX_RECORD)
    }

    /// Reserves a record of up to the longest length, in the ring if there is one, has `fill` write
    /// all but its first word, and publishes it. Gives `None` if there is no room.
    fn write_record(
        &mut self,
        to: usize,
        bytes: usize,
        fill: impl FnOnce(&mut Self, Record) -> Label,
    ) -> Option<()> {
        if self.neighbours[to].pair.writer.is_some() {
            let record = self.neighbours[to].pair.reserve(cells(bytes))?;
            let label = fill(self, record).encode();
            self.neighbours[to].pair.publish(record, cells(bytes), label);
        } else {
            let cell = self.segment.inbox(to).claim(self.slot)?;
            let label = fill(self, Record { start: cell.record.get().cast(), is_fast_box: false });
            // SAFETY: the cell is claimed.
            unsafe { (*cell.record.get())[0] = label.encode().into() };
            cell.fill();
        }
        self.ring_bell(to);
        Some(())
    }

    fn try_to_earn_ring(&mut self, to: usize) {
        let neighbour = &mut self.neighbours[to];
        neighbour.packets = neighbour.packets.saturating_add(1);
        if neighbour.packets == EARNED_AFTER {
            let most = if self.crowded { MOST_RINGS_WHEN_CROWDED } else { MOST_RINGS };
            let index = neighbour.station.rings.fetch_add(1, Relaxed) as usize;
            neighbour.claimed_ring = (index < most).then_some(index as u8);
        }
        let Some(index) = neighbour.claimed_ring else { return };
        let switch = Label { part: Part::Switch, kind: index, len: 0 };
        if self.write_record(to, PAYLOAD, |_, _| switch).is_some() {
            let (ring, neighbour) = (self.segment.ring(to, index.into()), &mut self.neighbours[to]);
            neighbour.pair.open_writer(ring);
            neighbour.longest_record = ring.longest_record();
        }
    }

    /// The cursor counts the bytes of the body that have left. The header goes with the first.
    fn send_pieces<B: Body + ?Sized>(
        &mut self,
        to: usize,
        packet: &Packet<B>,
        mut cursor: usize,
    ) -> Sent {
        let size = packet.body.size();
        // Each streamed piece ends in a wait for memory, which costs more than the overlap gains.
        let streams = !self.pool.is_warm() && self.neighbours[to].piece_pace.is_streaming();
        let wished = if streams || size < CUT_FROM { 1 } else { 2 };
        // Of equal length, so that a kept chunk is as warm as any of them needs.
        let step = size.div_ceil(wished.max(size.div_ceil(CHUNK_DATA))).next_multiple_of(CELL);
        while cursor < size {
            let Some(sent) = self.send_piece(to, packet, cursor, step.min(size - cursor)) else {
                return Sent::Until(cursor);
            };
            cursor += sent;
        }
        Sent::Whole
    }

    /// Sends up to `len` bytes of the body, and says how many.
    fn send_piece<B: Body + ?Sized>(
        &mut self,
        to: usize,
        packet: &Packet<B>,
        cursor: usize,
        len: usize,
    ) -> Option<usize> {
        let header = if cursor == 0 { packet.header } else { &[] };
        if !self.pool.may_lend(to, &self.station.repayments) {
            return None;
        }
        // If other peers hold the whole pool, they must not hold up this one.
        let has_chunk = !self.pool.is_empty();
        let room = self.longest_record(to) - PIECE - header.len();
        let len = if has_chunk { len } else { len.min(room) };
        let bytes = if has_chunk { PIECE } else { PIECE + header.len() + len };
        self.write_record(to, bytes, |this, record| {
            // The body starts on a cache line.
            let (is_warm, offset) = (this.pool.is_warm(), CELL - header.len());
            let mut place = Place {
                size: packet.size() as u64,
                chunk: IN_RECORD,
                offset: offset as u16,
                loan: 0,
            };
            let mut start = record.start.wrapping_add(PIECE);
            if let Some(loan) = this.pool.lend(to) {
                if loan.is_fresh {
                    this.segment.populate(loan.chunk, CELL + len);
                }
                (place.chunk, place.loan) = (loan.chunk, loan.number);
                start = this.segment.chunk(loan.chunk).wrapping_add(offset);
            }
            // SAFETY: the chunk is ours until it is published, the record is reserved, and both
            // are aligned and long enough.
            let piece = unsafe {
                record.start.add(PAYLOAD).cast::<Place>().write(place);
                slice::from_raw_parts_mut(start, header.len() + len)
            };
            let (head, body) = piece.split_at_mut(header.len());
            copy::words(head, header);
            match packet.body.as_slice().map(|all| &all[cursor..cursor + len]) {
                Some(data) if is_warm => copy_to_warm(body, data),
                Some(data) => this.neighbours[to].piece_pace.copy(body, data),
                None => packet.body.read(cursor, body),
            }
            let part = if cursor == 0 { Part::First } else { Part::Later };
            Label { part, kind: packet.kind, len: piece.len() }
        })?;
        Some(len)
    }

    #[inline(always)]
    fn ring_bell(&mut self, to: usize) {
        before_waking(self.crowded);
        if self.neighbours[to].station.bell.is_set() {
            self.wake(to);
        }
    }

    #[cold]
    fn note_stall(&mut self, to: usize) {
        if !std::mem::replace(&mut self.neighbours[to].is_stalled, true) {
            self.stalled.push(to);
        }
    }
}
