//! A connection: its queue pair, what is under way on it, and the frames that packets travel in.

#![forbid(unsafe_code)]

mod registering;
mod rma;

use std::collections::VecDeque;
use std::sync::Arc;

pub use self::registering::Resources;
use self::rma::Transfers;
use super::FRAME;
use super::device::{Local, MAX_INLINE, MemoryRegion, Operation, QueuePair, RemoteAddress};
use super::explain::Fault;
use super::message::Greeting;
use super::pairing::Pair;
use super::rail::Rail;
use crate::fabric::frame::{self, HEAD, Head, Tag, put_words};
use crate::{Body, Packet, Peer, Sent};

/// Of inline sends, one in this many asks for a completion, which stands for the earlier ones.
const SIGNAL_EVERY: u32 = 16;
/// Places in the send queue that new data leaves to answers, which the peer may be waiting for.
const RESERVED: usize = 16;
const MOST_BUFFERS: u32 = 32;
/// A request's id is the peer, above this many bits of a count.
const COUNT_BITS: u32 = 24;

/// A request that the adapter has not finished.
#[derive(Default)]
struct WorkRequest {
    buffer: Option<Local>,
    region: Option<Arc<MemoryRegion>>,
    on_completion: OnCompletion,
}

#[derive(Clone, Copy, Default)]
enum OnCompletion {
    #[default]
    Nothing,
    Proof,
    Transfer(rma::Piece),
    /// So many puts are complete.
    Fence(usize),
}

/// A request that waits for room in the send queue.
enum Owed {
    Frame(Tag, [u64; 4]),
    Transfer(Operation<'static>, OnCompletion),
}

pub struct Connection {
    /// First, so that it is destroyed before the memory that it uses is released.
    pub pair: QueuePair,
    peer: Peer,
    pub rail: usize,
    pub route: Pair,
    /// Why it can carry nothing more.
    pub fault: Option<Fault>,
    pub is_proven: bool,
    pub has_departed: bool,
    /// Our goodbye has been posted. No completion would follow a later frame, and none is needed.
    is_closed: bool,
    /// Our number in the peer's table.
    sender: u32,
    probe: RemoteAddress,
    /// Frames that the peer has room for.
    credits: u16,
    /// Credits that the peer has not been told of.
    freed: u16,
    /// Oldest first.
    under_way: VecDeque<WorkRequest>,
    finished: u32,
    unsignalled: u32,
    completions_due: usize,
    buffers: u32,
    owed: VecDeque<Owed>,
    pub transfers: Transfers,
}

/// The peer to whose connection a request with this id belongs.
#[inline]
pub fn owner(id: u64) -> Peer {
    Peer((id >> COUNT_BITS) as u32)
}

impl Connection {
    pub fn new(peer: Peer, rail: usize, pair: QueuePair, route: Pair) -> Self {
        Self {
            pair,
            peer,
            rail,
            route,
            fault: None,
            is_proven: false,
            has_departed: false,
            is_closed: false,
            sender: 0,
            probe: RemoteAddress::default(),
            credits: 0,
            freed: 0,
            under_way: VecDeque::new(),
            finished: 0,
            unsignalled: 0,
            completions_due: 0,
            buffers: 0,
            owed: VecDeque::new(),
            transfers: Transfers::default(),
        }
    }

    pub fn greet(&mut self, theirs: &Greeting) {
        (self.sender, self.credits, self.probe) = (theirs.sender, theirs.window, theirs.probe);
    }

    /// Moves packets of the full MTU both ways, which takes nothing but the peer's adapter.
    pub fn start_proof(&mut self, rail: &Rail) {
        let (local, _) = rail.probe();
        self.owed.extend([
            Owed::Transfer(Operation::Write(local, self.probe), OnCompletion::Nothing),
            Owed::Transfer(Operation::Read(local, self.probe), OnCompletion::Proof),
        ]);
    }

    /// Queues a frame that costs no credit.
    pub fn owe(&mut self, tag: Tag, words: [u64; 4]) {
        self.owed.push_back(Owed::Frame(tag, words));
    }

    /// Whether [`serve`](Self::serve) has work, or there is a fault to deal with.
    #[inline]
    pub fn needs_service(&self, rail: &Rail) -> bool {
        !self.owed.is_empty()
            || self.freed >= rail.window() / 2
            || self.transfers.are_waiting()
            || self.fault.is_some()
    }

    /// Whether the peer has all that was sent, as far as the last request has asked.
    pub fn is_drained(&self) -> bool {
        self.owed.is_empty() && self.under_way.is_empty()
    }

    /// Posts what is owed, as far as there is room.
    pub fn serve(&mut self, resources: &mut Resources) {
        while self.has_room(resources.rail, 0)
            && let Some(owed) = self.owed.pop_front()
        {
            match owed {
                Owed::Transfer(operation, on_completion) => {
                    let work = WorkRequest { on_completion, ..WorkRequest::default() };
                    self.post(resources.rail, operation, work, true);
                }
                Owed::Frame(tag, words) if self.post_words(resources.rail, tag, &words) => {}
                Owed::Frame(..) => return self.owed.push_front(owed),
            }
        }
        if self.freed >= resources.rail.window() / 2 {
            self.post_words(resources.rail, Tag::Credit, &[]);
        }
        self.advance_transfers(resources);
    }

    /// Stops the adapter, and releases all memory that it had. Returns the spent queue pair.
    pub fn halt(self, rail: &mut Rail) -> QueuePair {
        // Stopping it makes a completion of every unsignalled send too. When hundreds of peers
        // leave at once those could overflow the queue, and they hold no memory.
        if !self.has_departed || self.completions_due > 0 {
            self.pair.queue.halt();
        }
        rail.spare_completions += self.completions_due;
        self.under_way.iter().flat_map(|work| work.buffer).for_each(|it| rail.return_buffer(it));
        self.pair
    }

    pub fn send(&mut self, rail: &mut Rail, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        frame::send(packet, cursor, FRAME - HEAD, |cut| {
            self.post_frame(rail, cut.tag, packet.kind, cut.len, |into| cut.fill(into))
        })
    }

    #[inline]
    fn has_room(&self, rail: &Rail, reserved: usize) -> bool {
        self.under_way.len() + reserved < self.pair.depth
            && rail.spare_completions > reserved
            && self.fault.is_none()
    }

    #[inline]
    fn may_send_data(&self, rail: &Rail) -> bool {
        self.credits > 0 && self.has_room(rail, RESERVED)
    }

    #[inline]
    fn take_buffer(&mut self, rail: &mut Rail) -> Option<Local> {
        let buffer =
            (self.buffers < MOST_BUFFERS).then(|| rail.take_buffer(self.buffers > 0))??;
        self.buffers += 1;
        Some(buffer)
    }

    fn post_words(&mut self, rail: &mut Rail, tag: Tag, words: &[u64]) -> bool {
        if self.is_closed {
            self.freed = 0;
            return true;
        }
        let has_left = self.post_frame(rail, tag, 0, 8 * words.len(), |it| put_words(it, words));
        self.is_closed = has_left && tag == Tag::Goodbye;
        has_left
    }

    /// Sends a frame with `len` bytes after its head, if there is room for it.
    #[inline]
    fn post_frame(
        &mut self,
        rail: &mut Rail,
        tag: Tag,
        kind: u8,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if !if tag.costs_credit() { self.may_send_data(rail) } else { self.has_room(rail, 0) } {
            return false;
        }
        let len = HEAD + len;
        let (mut small, mut buffer) = ([0; MAX_INLINE], None);
        if len > self.pair.inline {
            let Some(whole) = self.take_buffer(rail) else { return false };
            buffer = Some(whole);
        }
        let frame = &mut buffer.as_mut().map_or(&mut small[..], |it| it.span.bytes_mut())[..len];
        let credits = std::mem::take(&mut self.freed);
        frame[..HEAD].copy_from_slice(&Head { tag, kind, credits, sender: self.sender }.encode());
        fill(&mut frame[HEAD..]);
        self.credits -= u16::from(tag.costs_credit());
        let is_signalled =
            buffer.is_some() || tag == Tag::Goodbye || self.unsignalled + 1 == SIGNAL_EVERY;
        let operation = match buffer {
            Some(buffer) => Operation::Send(buffer.part(0..len)),
            None => Operation::SendInline(&small[..len]),
        };
        self.post(rail, operation, WorkRequest { buffer, ..WorkRequest::default() }, is_signalled);
        true
    }

    /// `work` holds whatever keeps the memory registered. It is kept until it is complete, or the
    /// queue pair has been stopped.
    #[inline]
    fn post(&mut self, rail: &mut Rail, operation: Operation, work: WorkRequest, signal: bool) {
        self.under_way.push_back(work);
        let count = self.finished.wrapping_add(self.under_way.len() as u32) % (1 << COUNT_BITS);
        let id = u64::from(self.peer.0) << COUNT_BITS | u64::from(count);
        self.unsignalled = if signal { 0 } else { self.unsignalled + 1 };
        self.completions_due += usize::from(signal);
        rail.spare_completions -= usize::from(signal);
        if let Err(error) = self.pair.queue.post(id, operation, signal) {
            self.fault =
                Some(Fault::new(format!("the adapter refused a request: {error}"), "see `dmesg`"));
        }
    }

    /// The request with this id has succeeded, and so have all before it. `finish` gets the token of
    /// each transfer that has thereby ended.
    #[inline]
    pub fn complete(&mut self, id: u64, rail: &mut Rail, finish: &mut impl FnMut(u64)) {
        self.completions_due -= 1;
        rail.spare_completions += 1;
        let count = (id as u32).wrapping_sub(self.finished) % (1 << COUNT_BITS);
        self.finished = self.finished.wrapping_add(count);
        for _ in 0..count {
            let Some(work) = self.under_way.pop_front() else { break };
            match work.on_completion {
                OnCompletion::Nothing => {}
                OnCompletion::Proof => self.is_proven = true,
                OnCompletion::Transfer(piece) => {
                    self.transfers.finish_piece(piece, work.buffer, finish)
                }
                OnCompletion::Fence(puts) => self.transfers.finish_fence(puts, finish),
            }
            if let Some(buffer) = work.buffer {
                self.buffers -= 1;
                rail.return_buffer(buffer);
            }
        }
    }

    /// Does the accounts for a frame that has come. `None` means that it makes no sense.
    #[inline]
    pub fn count(&mut self, head: Head) -> Option<()> {
        self.credits = self.credits.checked_add(head.credits)?;
        self.freed = self.freed.checked_add(head.tag.costs_credit().into())?;
        self.has_departed |= head.tag == Tag::Goodbye;
        self.is_proven = true;
        Some(())
    }
}
