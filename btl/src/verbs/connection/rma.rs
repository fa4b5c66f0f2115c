//! RDMA reads and writes, in which the peer's CPU takes no part.
//!
//! A transfer is posted in pieces, of which only a few are with the adapter at once. So this end's
//! memory is registered while earlier pieces move, and packets get their turn in the send queue.
//!
//! A write is acknowledged when the peer's adapter has it, which may be before its memory does, and
//! under relaxed ordering later writes may pass it. No read may, on PCIe. So puts are complete only
//! after a *fence*, which is a short read of the peer's strictly ordered probe. One does for many.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Connection, OnCompletion, RESERVED, Resources, WorkRequest};
use crate::verbs::device::{Local, MemoryRegion, Operation, RemoteAddress};
use crate::verbs::rail::Rail;
use crate::verbs::{FRAME, ffi};
use crate::{Direction, Span, queue_by_size};

/// Ordinary memory is registered this much at a time.
const REGISTERED: usize = 1 << 20;
/// A packet cannot overtake a write, whereas a read is only a short request at this end.
const LONGEST_WRITE: usize = 256 << 10;
const MOST_WRITTEN: usize = 2 * LONGEST_WRITE;
const MOST_READ: usize = 4 << 20;
const MOST_FENCES: usize = 2;

#[derive(Default)]
pub struct Transfers {
    waiting: VecDeque<Waiting>,
    unfinished: usize,
    /// The bytes that are with the adapter, by direction.
    posted: [usize; 2],
    /// The tokens of puts that are posted in full, and how many of the last have no fence yet.
    puts: VecDeque<u64>,
    unfenced: usize,
    fences: usize,
}

/// What is left of a transfer that has not been posted in full.
struct Waiting {
    direction: Direction,
    local: Span,
    remote: RemoteAddress,
    token: u64,
    /// The registration of so many of the next bytes.
    region: Option<(Arc<MemoryRegion>, usize)>,
    /// Zero once a registration has failed, as it would again.
    whole: usize,
}

/// The part of a transfer that one request moves.
#[derive(Clone, Copy)]
pub struct Piece {
    direction: Direction,
    local: Span,
    /// On a get's last piece.
    token: Option<u64>,
}

impl Transfers {
    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty() || self.wants_fence()
    }

    fn wants_fence(&self) -> bool {
        self.unfenced > 0 && self.fences < MOST_FENCES
    }

    pub fn are_under_way(&self) -> bool {
        self.unfinished != 0
    }

    pub(super) fn finish_piece(
        &mut self,
        piece: Piece,
        buffer: Option<Local>,
        finish: &mut impl FnMut(u64),
    ) {
        let Piece { direction, mut local, token } = piece;
        self.posted[direction as usize] -= local.size();
        if let (Some(buffer), Direction::Get) = (buffer, direction) {
            let read = buffer.span.part(0..local.size());
            local.bytes_mut().copy_from_slice(read.bytes());
        }
        self.unfinished -= usize::from(token.is_some());
        token.into_iter().for_each(finish);
    }

    pub(super) fn finish_fence(&mut self, puts: usize, finish: &mut impl FnMut(u64)) {
        (self.fences, self.unfinished) = (self.fences - 1, self.unfinished - puts);
        self.puts.drain(..puts).for_each(finish);
    }
}

impl Connection {
    /// `local` is not empty. Without a region it is the host's, and is registered piece by piece or
    /// else copied through buffers.
    pub fn queue_transfer(
        &mut self,
        (direction, local, remote): (Direction, Span, RemoteAddress),
        region: Option<Arc<MemoryRegion>>,
        token: u64,
    ) {
        let whole = local.size();
        let region = region.map(|region| (region, whole));
        let waiting = Waiting { direction, local, remote, token, region, whole };
        queue_by_size(&mut self.transfers.waiting, waiting, |it| it.local.size());
        self.transfers.unfinished += 1;
    }

    pub(super) fn advance_transfers(&mut self, resources: &mut Resources) {
        while self.has_room(resources.rail, RESERVED)
            && let Some(mut waiting) = self.transfers.waiting.pop_front()
        {
            let has_moved = self.post_piece(resources, &mut waiting).is_some();
            if waiting.local.size() > 0 {
                self.transfers.waiting.push_front(waiting);
            }
            if !has_moved {
                break;
            }
        }
        if self.transfers.wants_fence() && self.has_room(resources.rail, 0) {
            self.post_fence(resources.rail);
        }
    }

    fn post_fence(&mut self, rail: &mut Rail) {
        let on_completion = OnCompletion::Fence(std::mem::take(&mut self.transfers.unfenced));
        self.transfers.fences += 1;
        let read = Operation::Read(rail.probe().0.part(0..8), self.probe);
        self.post(rail, read, WorkRequest { on_completion, ..WorkRequest::default() }, true);
    }

    /// Gives `None` if the adapter has enough to do, or no buffer is free.
    fn post_piece(&mut self, resources: &mut Resources, waiting: &mut Waiting) -> Option<()> {
        let Waiting { direction, local, remote, token, whole, .. } = *waiting;
        let (access, longest, most) = match direction {
            Direction::Put => (0, LONGEST_WRITE, MOST_WRITTEN),
            Direction::Get => {
                // A read beyond the number that the queue pair allows would hold up all behind it.
                let longest = self.pair.longest_read();
                let most = MOST_READ.min(longest * usize::from(self.pair.info.reads));
                (ffi::ACCESS_LOCAL_WRITE, longest, most)
            }
        };
        (self.transfers.posted[direction as usize] < most).then_some(())?;
        if waiting.region.is_none() && whole > FRAME {
            let next = local.part(0..REGISTERED.min(local.size()));
            waiting.region = resources.register(next, whole, access).map(|it| (it, next.size()));
            waiting.whole = if waiting.region.is_some() { whole } else { 0 };
        }
        let mut work = WorkRequest::default();
        let (piece, place) = if let Some((region, len)) = waiting.region.take() {
            let piece = local.part(0..len.min(longest));
            waiting.region = (len > longest).then(|| (Arc::clone(&region), len - longest));
            (piece, work.region.insert(region).local(piece))
        } else {
            let piece = local.part(0..FRAME.min(local.size()));
            let mut buffer =
                work.buffer.insert(self.take_buffer(resources.rail)?).part(0..piece.size());
            if direction == Direction::Put {
                buffer.span.bytes_mut().copy_from_slice(piece.bytes());
            }
            (piece, buffer)
        };
        waiting.local = local.part(piece.size()..local.size());
        waiting.remote.address = remote.address.wrapping_add(piece.size() as u64);
        self.transfers.posted[direction as usize] += piece.size();
        let token = (waiting.local.size() == 0).then_some(token);
        let (operation, token) = match direction {
            Direction::Get => (Operation::Read(place, remote), token),
            Direction::Put => {
                self.transfers.puts.extend(token);
                self.transfers.unfenced += usize::from(token.is_some());
                (Operation::Write(place, remote), None)
            }
        };
        work.on_completion = OnCompletion::Transfer(Piece { direction, local: piece, token });
        self.post(resources.rail, operation, work, true);
        Some(())
    }
}
