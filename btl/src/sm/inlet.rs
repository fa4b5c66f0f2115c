//! Receiving through shared memory.
//!
//! A few busy senders are polled directly, and spared the doorbell. The rest ring it, so that an
//! idle poll does not grow with the host's ranks.

use std::slice;

use super::record::{IN_RECORD, Label, PAYLOAD, PIECE, Part, Place, cells};
use super::segment::CHUNK;
use super::{SharedMemory, sync};
use crate::Sink;

const MOST_POLLED: usize = 16;
/// After this many visits to senders for whom there was no place, the polled ones are chosen anew.
const PATIENCE: u32 = 1 << 12;
/// The most records from one sender in one poll.
const BATCH: usize = 64;

impl SharedMemory {
    #[inline]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut happened = false;
        for index in 0..self.polled.len() {
            let from = self.polled[index];
            if self.neighbours[from].inlet.peek().is_some() {
                self.drain(from, sink);
                happened = true;
            }
        }
        happened | (self.segment.bell(self.slot).has_rung() && self.answer_doorbell(sink))
    }

    #[inline(never)]
    fn answer_doorbell(&mut self, sink: &mut impl Sink) -> bool {
        let segment = self.segment.clone();
        let mut happened = false;
        segment.bell(self.slot).answer(|from| {
            if self.neighbours[from].inlet.peek().is_some() {
                happened = true;
                self.promote(from);
                if !self.drain(from, sink) {
                    segment.bell(self.slot).note(from);
                }
            }
        });
        happened
    }

    /// Says whether the ring is now empty.
    #[inline(never)]
    fn drain(&mut self, from: usize, sink: &mut impl Sink) -> bool {
        for _ in 0..BATCH {
            let neighbour = &self.neighbours[from];
            let Some((cell, label)) = neighbour.inlet.peek() else { return true };
            let Label { part, kind, len } = Label::decode(label);
            let payload = neighbour.inlet.storage.cell(cell).wrapping_add(PAYLOAD);
            let (start, size, cells) = if part == Part::Whole {
                (payload, len, cells(PAYLOAD + len))
            } else {
                // SAFETY: the record is published, and a piece's holds a place.
                let Place { size, offset } = unsafe { payload.cast::<Place>().read() };
                debug_assert!(len <= CHUNK);
                match offset {
                    IN_RECORD => {
                        (payload.wrapping_add(PIECE - PAYLOAD), size as usize, cells(PIECE + len))
                    }
                    _ => (self.segment.pool(from, offset as usize), size as usize, 1),
                }
            };
            // SAFETY: the sender wrote these bytes, and leaves them alone until they are consumed.
            let piece = unsafe { slice::from_raw_parts(start, len) };
            match part {
                Part::Later => sink.more(neighbour.peer, piece),
                _ => sink.begin(neighbour.peer, kind, size, piece),
            }
            self.consume(from, cells);
        }
        false
    }

    #[inline(always)]
    pub fn take_next(&mut self, from: usize, take: impl FnOnce(u8, &[u8]) -> bool) -> Option<bool> {
        let neighbour = &self.neighbours[from];
        let (cell, label) = neighbour.inlet.peek()?;
        let Label { part, kind, len } = Label::decode(label);
        let payload = neighbour.inlet.storage.cell(cell).wrapping_add(PAYLOAD);
        // SAFETY: as in `drain`.
        if part != Part::Whole || !take(kind, unsafe { slice::from_raw_parts(payload, len) }) {
            return Some(false);
        }
        if !neighbour.polled {
            self.promote(from);
        }
        self.consume(from, cells(PAYLOAD + len));
        Some(true)
    }

    #[inline(always)]
    fn consume(&mut self, from: usize, cells: u64) {
        let neighbour = &mut self.neighbours[from];
        if neighbour.inlet.consume(cells, neighbour.fenced) {
            self.rouse(from);
        }
    }

    #[cold]
    fn promote(&mut self, from: usize) {
        if self.neighbours[from].polled {
            return;
        }
        if self.polled.len() == MOST_POLLED {
            self.passed_over += 1;
            if self.passed_over < PATIENCE {
                return;
            }
            self.demote_all();
        }
        self.neighbours[from].polled = true;
        self.neighbours[from].inlet.set_polled(true);
        self.polled.push(from);
    }

    /// Makes every sender ring the doorbell again. It includes a heavy barrier.
    pub(super) fn demote_all(&mut self) {
        self.passed_over = 0;
        for from in self.polled.drain(..) {
            self.neighbours[from].polled = false;
            self.neighbours[from].inlet.set_polled(false);
            // For what the sender published before it saw the change.
            self.segment.bell(self.slot).note(from);
        }
        sync::heavy_barrier(self.has_membarrier);
    }
}
