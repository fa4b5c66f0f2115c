//! What goes on between this process and one peer: frames, and gets and puts.
//!
//! A frame is the usual [`Head`] and a sequence number, since providers may complete receives in any
//! order. Credits bound what the provider has to keep for a receiver that is away.

#![forbid(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::endpoint::{Local, Operation};
use super::ffi;
use super::port::{Piece, Pinned, Port, Registering, Work};
use crate::fabric::Transfer;
use crate::fabric::frame::{self, HEAD, Head, Incoming, Tag, put_words, words};
use crate::{
    Body, Direction, Loss, LossKind, Packet, Peer, Remote, Sent, Sink, Span, Started, queue_by_size,
};

/// The frames that one end may have on their way to the other.
const WINDOW: u16 = 256;
const FRONT: usize = HEAD + size_of::<u32>();
/// Only so many pieces of gets and puts are with the provider, so that frames get their turn.
const MOST_PIECES: usize = 64;

pub struct Link {
    peer: Peer,
    /// The provider's number for the peer.
    address: u64,
    /// Our number in the peer's table.
    sender: u32,
    /// The longest frame that both ends have buffers for.
    frame: usize,
    /// Frames so far. They wrap.
    sent: u32,
    pub received: u32,
    /// Those that have overtaken others, by number.
    early: HashMap<u32, Vec<u8>>,
    /// Frames that the peer has room for.
    credits: u16,
    /// Credits that the peer has not been told of.
    freed: u16,
    buffers: usize,
    /// A frame of short packets that has yet to leave. It has had its credit.
    held: Option<Held>,
    /// Frames of our own that have yet to leave.
    owed: VecDeque<(Tag, [u64; 3])>,
    incoming: Incoming,
    /// The peer's windows, by serial. `None` until it has answered, which it does only if it can.
    windows: HashMap<u64, Option<Remote>>,
    waiting: VecDeque<Waiting>,
    /// The bytes that each get or put still lacks, by token.
    unfinished: HashMap<u64, usize>,
    /// The pieces that are with the provider, and their bytes.
    posted: (usize, usize),
    /// The peer has finished, after so many frames.
    pub last: Option<u32>,
    /// Since when it can carry nothing more, and why.
    pub fault: Option<(Instant, Loss)>,
}

struct Held {
    buffer: Local,
    len: usize,
    /// It waits only for room in the provider.
    is_due: bool,
}

/// What is left of a get or a put that has not been posted in full.
#[derive(Clone)]
struct Waiting {
    direction: Direction,
    local: Span,
    remote: Remote,
    token: u64,
    region: Option<Arc<Pinned>>,
}

impl Link {
    pub fn new(peer: Peer, address: u64, sender: u32, frame: usize) -> Self {
        let (early, owed, incoming, windows, waiting, unfinished) = Default::default();
        let (sent, received, freed, buffers, posted, last, fault) = Default::default();
        Self {
            peer,
            address,
            sender,
            frame,
            sent,
            received,
            early,
            credits: WINDOW,
            freed,
            buffers,
            held: None,
            owed,
            incoming,
            windows,
            waiting,
            unfinished,
            posted,
            last,
            fault,
        }
    }

    pub fn fail(&mut self, kind: LossKind, why: String) {
        self.fault.get_or_insert((Instant::now(), kind.because(why)));
    }

    /// Queues a frame that says nothing.
    pub fn owe_greeting(&mut self) {
        self.owed.push_back((Tag::Credit, [0; 3]));
    }

    /// Whether [`serve`](Self::serve) has work, or the link has ended.
    #[inline]
    pub fn needs_service(&self) -> bool {
        !self.owed.is_empty()
            || self.held.as_ref().is_some_and(|it| it.is_due)
            || self.freed >= WINDOW / 2
            || !self.waiting.is_empty()
            || self.fault.is_some()
            || self.has_departed()
    }

    /// The frames that the peer must get in order to have every packet so far.
    pub fn frames(&self) -> u32 {
        self.sent.wrapping_add(self.held.is_some().into())
    }

    pub fn end(self, port: &mut Port) {
        self.held.into_iter().for_each(|held| port.return_buffer(held.buffer));
    }

    /// Whether the peer has finished, and all its frames are here.
    #[inline]
    pub fn has_departed(&self) -> bool {
        self.last.is_some_and(|last| self.has_received(last))
    }

    #[inline]
    pub fn has_received(&self, frames: u32) -> bool {
        self.received.wrapping_sub(frames) as i32 >= 0
    }

    pub fn has_transfers(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Whether the layer above waits for something that only the peer can finish.
    pub fn is_mid_transfer(&self) -> bool {
        self.incoming.is_mid_packet() || self.has_transfers()
    }

    /// Posts what is owed or waiting, as far as there is room.
    pub fn serve(&mut self, port: &mut Port) {
        self.release(port);
        while let Some(&(tag, words)) = self.owed.front()
            && self.post_frame(port, tag, 0, size_of_val(&words), |into| put_words(into, &words))
        {
            self.owed.pop_front();
        }
        if self.freed >= WINDOW / 2 {
            self.post_frame(port, Tag::Credit, 0, 0, |_| {});
        }
        while self.posted.0 < MOST_PIECES
            && self.posted.1 < port.sizes.most_posted
            && self.post_piece(port).is_some()
        {}
    }

    #[inline]
    pub fn send(&mut self, port: &mut Port, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        // One system call does for the last packet of a burst and those before it.
        if self.held.is_some() && cursor == 0 && self.append(port, packet) {
            self.release(port);
            return Sent::Whole;
        }
        frame::send(packet, cursor, self.frame - FRONT, |cut| {
            self.release(port)
                && self.credits > 0
                && self.post_frame(port, cut.tag, packet.kind, cut.len, |into| cut.fill(into))
        })
    }

    /// Takes a short packet for the next [`release`](Self::release), if there is room.
    #[inline]
    pub fn hold_back(&mut self, port: &mut Port, packet: &Packet<dyn Body + '_>) -> bool {
        if self.append(port, packet) {
            return true;
        }
        let has_room = self.release(port) && self.credits > 0;
        let Some(buffer) = has_room.then(|| self.take_buffer(port)).flatten() else { return false };
        self.credits -= 1;
        self.held = Some(Held { buffer, len: FRONT, is_due: false });
        self.append(port, packet)
    }

    #[inline]
    fn append(&mut self, port: &Port, packet: &Packet<dyn Body + '_>) -> bool {
        let Some(Held { buffer, len, .. }) = &mut self.held else { return false };
        let room = &mut buffer.span.bytes_mut()[*len..self.frame.min(port.sizes.burst)];
        frame::append(packet, room).map(|used| *len += used).is_some()
    }

    /// Posts what is held back. Until that has worked, no other frame leaves.
    #[inline]
    pub fn release(&mut self, port: &mut Port) -> bool {
        let Some(Held { buffer, len, .. }) = self.held else { return true };
        let has_left =
            self.fault.is_none() && self.post_filled(port, (Tag::Several, 0), buffer, len);
        self.held = (!has_left).then_some(Held { buffer, len, is_due: true });
        has_left
    }

    #[inline]
    fn take_buffer(&mut self, port: &mut Port) -> Option<Local> {
        let is_allowed = self.buffers < port.sizes.sends_per_peer && self.fault.is_none();
        is_allowed.then(|| port.take_buffer(self.buffers > 0))?
    }

    /// Sends a frame with `len` bytes after its front, if there is room for it.
    #[inline]
    fn post_frame(
        &mut self,
        port: &mut Port,
        tag: Tag,
        kind: u8,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let buffer = self.held.is_none().then(|| self.take_buffer(port)).flatten();
        let Some(mut buffer) = buffer else { return false };
        fill(&mut buffer.span.bytes_mut()[FRONT..FRONT + len]);
        if !self.post_filled(port, (tag, kind), buffer, FRONT + len) {
            port.return_buffer(buffer);
            return false;
        }
        self.credits -= u16::from(tag.costs_credit());
        true
    }

    /// Adds the front to a frame of this whole length.
    #[inline]
    fn post_filled(&mut self, port: &mut Port, what: (Tag, u8), buffer: Local, len: usize) -> bool {
        let ((tag, kind), mut frame) = (what, buffer.first(len));
        let head = Head { tag, kind, credits: self.freed, sender: self.sender };
        frame.span.bytes_mut()[..HEAD].copy_from_slice(&head.encode());
        frame.span.bytes_mut()[HEAD..FRONT].copy_from_slice(&self.sent.to_le_bytes());
        if !self.post(port, Operation::Send(self.address), frame, Work::Send(self.peer, buffer)) {
            return false;
        }
        (self.sent, self.freed) = (self.sent.wrapping_add(1), 0);
        true
    }

    /// If it gives false, any buffer is still the caller's.
    #[inline]
    fn post(&mut self, port: &mut Port, operation: Operation, local: Local, work: Work) -> bool {
        let has_buffer = work.send_buffer().is_some();
        let Err(failure) = port.post(operation, local, work) else {
            self.buffers += usize::from(has_buffer);
            return true;
        };
        failure.into_iter().for_each(|why| self.fail(LossKind::LinkFailed, why));
        false
    }

    /// A send or a piece is over. Its buffer is the caller's to return.
    #[inline]
    pub fn complete(&mut self, work: &Work, failure: Option<String>, sink: &mut dyn Sink) {
        self.buffers -= usize::from(work.send_buffer().is_some());
        if let Some(why) = failure {
            return self.fail(LossKind::LinkFailed, why);
        }
        let &Work::Piece(_, Piece { token, direction, mut memory, buffer, .. }) = work else {
            return;
        };
        self.posted = (self.posted.0 - 1, self.posted.1 - memory.size());
        if let (Some(buffer), Direction::Get) = (buffer, direction) {
            let read = buffer.first(memory.size());
            memory.bytes_mut().copy_from_slice(read.span.bytes());
        }
        let left = self.unfinished.get_mut(&token).expect("a piece belongs to a transfer");
        *left -= memory.size();
        if *left == 0 {
            self.unfinished.remove(&token);
            sink.completed(token);
        }
    }

    /// Acts on a frame, and on any that were waiting for it. `None` means that it makes no sense.
    #[inline]
    pub fn receive(
        &mut self,
        registering: &mut Registering,
        frame: &[u8],
        sink: &mut dyn Sink,
    ) -> Option<()> {
        let number = u32::from_le_bytes(*frame.get(HEAD..)?.first_chunk()?);
        if number != self.received {
            // Frames that cost no credit are few, but for the keys of windows.
            let is_plausible = number.wrapping_sub(self.received) <= u16::MAX.into();
            return (is_plausible && self.early.insert(number, frame.to_vec()).is_none())
                .then_some(());
        }
        self.act_on(registering, frame, sink)?;
        while !self.early.is_empty()
            && let Some(next) = self.early.remove(&self.received)
        {
            self.act_on(registering, &next, sink)?;
        }
        Some(())
    }

    #[inline]
    fn act_on(
        &mut self,
        registering: &mut Registering,
        frame: &[u8],
        sink: &mut dyn Sink,
    ) -> Option<()> {
        let ((head, _), bytes) = (Head::split(frame)?, &frame[FRONT..]);
        self.received = self.received.wrapping_add(1);
        self.credits = self.credits.checked_add(head.credits)?;
        self.freed = self.freed.checked_add(head.tag.costs_credit().into())?;
        match head.tag {
            Tag::Whole | Tag::First | Tag::More | Tag::Several => {
                self.incoming.deliver(self.peer, head, bytes, sink)?
            }
            Tag::Credit => {}
            Tag::KeyWanted => {
                let ([serial], _) = words(bytes)?;
                if let Some((region, memory)) =
                    registering.cache.window(&registering.port.endpoint, serial)
                {
                    let Remote { address, key: [key, _] } = region.remote(memory);
                    self.owed.push_back((Tag::Key, [serial, address, key]));
                }
            }
            Tag::Key => {
                let ([serial, address, key], _) = words(bytes)?;
                self.windows
                    .entry(serial)
                    .and_modify(|it| *it = Some(Remote { address, key: [key, 0] }));
            }
            Tag::Goodbye => return None,
        }
        Some(())
    }

    pub fn window(&mut self, port: &mut Port, serial: u64) -> Option<Remote> {
        let place = *self.windows.entry(serial).or_insert_with(|| {
            self.owed.push_back((Tag::KeyWanted, [serial, 0, 0]));
            None
        });
        self.serve(port);
        place
    }

    pub fn forget_window(&mut self, serial: u64) {
        self.windows.remove(&serial);
    }

    /// `local` is not empty. The host's memory is copied through buffers if it lacks a registration
    /// that it needs.
    pub fn start_transfer(
        &mut self,
        registering: &mut Registering,
        (direction, local, remote): Transfer,
        token: u64,
    ) -> Started {
        let access = if direction == Direction::Get {
            ffi::READ | ffi::RECV
        } else {
            ffi::WRITE | ffi::SEND
        };
        let is_long = local.size() > self.frame && registering.port.endpoint.needs_local_regions();
        let region =
            (is_long || local.device().is_some()).then(|| registering.pin(local, access)).flatten();
        if local.device().is_some() && region.is_none() {
            return Started::Refused;
        }
        let waiting = Waiting { direction, local, remote, token, region: region.map(Arc::new) };
        queue_by_size(&mut self.waiting, waiting, |it| it.local.size());
        self.unfinished.insert(token, local.size());
        self.serve(registering.port);
        Started::Pending
    }

    /// Gives `None` if nothing is waiting, or there is no room.
    fn post_piece(&mut self, port: &mut Port) -> Option<()> {
        let waiting = self.waiting.front().filter(|_| self.fault.is_none())?;
        let Waiting { direction, local, remote, token, region } = waiting.clone();
        let is_copied = region.is_none() && port.endpoint.needs_local_regions();
        let buffer = if is_copied { Some(self.take_buffer(port)?) } else { None };
        let longest = buffer.map_or(port.sizes.piece, |it| it.span.size());
        let memory = local.part(0..local.size().min(longest));
        let mut place = match (&region, buffer) {
            (Some(pinned), _) => pinned.0.local(memory),
            (_, Some(buffer)) => buffer.first(memory.size()),
            _ => Local { span: memory, descriptor: 0 },
        };
        let operation = match direction {
            Direction::Get => Operation::Read(self.address, remote),
            Direction::Put => {
                is_copied.then(|| place.span.bytes_mut().copy_from_slice(memory.bytes()));
                Operation::Write(self.address, remote)
            }
        };
        let work = Work::Piece(self.peer, Piece { token, direction, memory, buffer, region });
        if !self.post(port, operation, place, work) {
            buffer.into_iter().for_each(|buffer| port.return_buffer(buffer));
            return None;
        }
        self.posted = (self.posted.0 + 1, self.posted.1 + memory.size());
        match self.waiting.front_mut().filter(|_| memory.size() < local.size()) {
            Some(rest) => {
                (rest.local, rest.remote) =
                    (local.part(memory.size()..local.size()), remote.plus(memory.size()))
            }
            None => _ = self.waiting.pop_front(),
        }
        Some(())
    }
}
