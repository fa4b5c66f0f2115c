//! The state of operations that outlast the call that started them.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::task::Waker;

use candor_btl::Peer;

use crate::engine::Transfer;
use crate::message::{
    Envelope, Fold, Incoming, MatchHeader, Outgoing, Pattern, Room, Signature, Status,
};
use crate::{Buffer, Error, Result, Temporary};

/// Names one operation: its place in the table, and above that how often the place has been used.
/// So a packet or a queue that names an operation which has ended never reaches a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(crate) u64);

impl RequestId {
    /// For another process to name it by.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// A small number that no two live requests share.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn next_generation(self) -> Self {
        Self(self.0.wrapping_add(1 << 32))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Send,
    Receive,
    Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A receive that nothing has matched, or a send whose first packet has not left whole.
    Started,
    /// A receive that takes no message, and ends when its source [nudges](crate::Endpoint::nudge) it.
    Watching,
    Moving,
    Done,
    Cancelled,
    /// What is left of a request until its place is used again.
    Vacant,
}

pub struct Request {
    pub id: RequestId,
    pub role: Role,
    pub phase: Phase,
    /// Nobody will ask for the outcome.
    pub released: bool,
    /// A receive's wildcards are `peer` and this.
    pub any_tag: bool,
    pub peer: Option<Peer>,
    /// A receive from any source that stays posted under [`Scope::AnySource`](crate::Scope).
    pub is_patient: bool,
    /// What a receive asks for, until it becomes what was matched.
    pub header: MatchHeader,
    /// Of a matched receive: its message's place in the order of arrival.
    pub arrival: u64,
    pub buffer: Buffer,
    /// The bytes that a receive stores.
    pub wanted: usize,
    /// Those that it has so far, if they come in pieces.
    pub stored: usize,
    pub transfer: Option<Box<Transfer>>,
    pub fold: Option<Fold>,
    pub room: Option<&'static dyn Room>,
    pub error: Option<Error>,
    pub waker: Option<Waker>,
    /// Where a call that looks at many requests has last seen it.
    pub place: Option<u32>,
}

impl Request {
    #[inline(always)]
    fn new(role: Role, peer: Option<Peer>, header: MatchHeader, buffer: Buffer) -> Self {
        Self {
            id: RequestId(0),
            arrival: 0,
            role,
            phase: Phase::Started,
            released: false,
            any_tag: false,
            is_patient: false,
            peer,
            header,
            stored: 0,
            transfer: None,
            buffer,
            wanted: 0,
            fold: None,
            room: None,
            error: None,
            waker: None,
            place: None,
        }
    }

    #[inline]
    pub fn send(outgoing: &Outgoing) -> Self {
        let Outgoing { to, envelope, signature, data, .. } = *outgoing;
        Self::new(
            Role::Send,
            Some(to),
            MatchHeader { envelope, signature, size: data.len() },
            data.clone(),
        )
    }

    #[inline(always)]
    pub fn receive(incoming: &Incoming) -> Self {
        let Incoming { pattern: Pattern { context, source, tag }, into, signature, fold } =
            *incoming;
        let envelope =
            Envelope { context, source: source.map_or(0, |(rank, _)| rank), tag: tag.unwrap_or(0) };
        let header = MatchHeader { envelope, signature, size: 0 };
        let mut request =
            Self::new(Role::Receive, source.map(|(_, peer)| peer), header, into.clone());
        request.any_tag = tag.is_none();
        request.fold = fold;
        request
    }

    #[inline]
    pub fn task() -> Self {
        let header =
            MatchHeader { envelope: Envelope::default(), signature: Signature::default(), size: 0 };
        Self::new(Role::Task, None, header, Buffer::EMPTY)
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Done | Phase::Cancelled)
    }

    #[inline]
    pub fn is_posted(&self) -> bool {
        self.role == Role::Receive && self.phase == Phase::Started
    }

    pub fn is_moving(&self, role: Role, peer: Peer) -> bool {
        (self.role, self.phase, self.peer) == (role, Phase::Moving, Some(peer))
    }

    /// The other side of a send, or of a receive that has been matched.
    pub fn partner(&self) -> Peer {
        self.peer.expect("only an unmatched receive has no peer")
    }

    pub fn transfer(&mut self) -> &mut Transfer {
        self.transfer.get_or_insert_default()
    }

    /// Makes a send read this copy of its data, and nobody read the original.
    pub fn send_instead(&mut self, copy: Temporary) {
        self.buffer = Buffer::clone(&copy);
        let transfer = self.transfer();
        (transfer.registration, transfer.temporary) = (None, Some(copy));
    }

    pub fn pattern(&self) -> Pattern {
        let Envelope { context, source, tag } = self.header.envelope;
        let source = self.peer.map(|peer| (source, peer));
        Pattern { context, source, tag: (!self.any_tag).then_some(tag) }
    }

    /// Gives a receive its message.
    #[inline]
    pub fn accept(&mut self, from: Peer, header: &MatchHeader, arrival: u64) {
        self.arrival = arrival;
        if let Some(room) = self.room {
            self.buffer = room.make(header.size);
        }
        self.wanted = header.wanted(self.buffer.len(), &self.header.signature);
        self.header = *header;
        self.peer = Some(from);
        self.any_tag = false;
        self.phase = Phase::Moving;
    }

    #[inline(always)]
    pub fn outcome(&self) -> Result<Status> {
        match &self.error {
            Some(error) => Err(error.clone()),
            None => Ok(Status {
                cancelled: self.phase == Phase::Cancelled,
                ..self.header.status(self.wanted)
            }),
        }
    }
}

#[derive(Default)]
pub struct Requests {
    table: Vec<Request>,
    vacant: Vec<RequestId>,
    started: u64,
    finished: u64,
    /// The `place`s of requests that have ended, the oldest first.
    pub ended: VecDeque<u32>,
    /// The places that the last call on many requests has returned.
    pub last_places: Vec<usize>,
}

impl Requests {
    /// Takes a closure so that the request is built in its place.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> Request) -> RequestId {
        let id = self.vacant.pop().unwrap_or_else(|| self.grow());
        self.started += 1;
        let place = &mut self.table[id.index()];
        (place.buffer, place.error) = (Buffer::EMPTY, None);
        // Nothing is left to drop, and saying so keeps the new request off the stack.
        std::mem::forget(std::mem::replace(place, Request { id, ..make() }));
        id
    }

    #[cold]
    fn grow(&mut self) -> RequestId {
        let id = u32::try_from(self.table.len()).expect("fewer than 2^32 requests are pending");
        self.table.push(Request::task());
        RequestId(id.into())
    }

    #[inline(always)]
    fn vacate(&mut self, id: RequestId) {
        self[id].phase = Phase::Vacant;
        self.vacant.push(id.next_generation());
    }

    #[inline]
    pub fn unfinished(&self) -> usize {
        (self.started - self.finished) as usize
    }

    /// Takes one out of the count that will never finish, and so must close no shortcut.
    pub fn discount_one(&mut self) {
        self.started -= 1;
    }

    /// How many have ever finished.
    #[inline]
    pub fn finished(&self) -> u64 {
        self.finished
    }

    pub fn finish(&mut self, id: RequestId, phase: Phase) {
        self[id].transfer = None;
        self.finish_bare(id, phase);
    }

    /// For a request that holds no [`Transfer`].
    #[inline(always)]
    pub fn finish_bare(&mut self, id: RequestId, phase: Phase) {
        let request = &mut self.table[id.index()];
        debug_assert!(!request.is_over() && request.transfer.is_none());
        request.phase = phase;
        self.finished += 1;
        if let Some(waker) = request.waker.take() {
            waker.wake();
        }
        if request.released {
            self.forget(id);
        } else if let Some(place) = request.place {
            self.ended.push_back(place);
        }
    }

    #[inline(never)]
    fn forget(&mut self, id: RequestId) {
        self.vacate(id);
    }

    /// Releases an unfinished send, which from now on reads `data`.
    pub fn release_with(&mut self, id: RequestId, data: Vec<u8>) {
        self[id].send_instead(data.into());
        self[id].released = true;
    }

    pub fn fail(&mut self, id: RequestId, error: Error) {
        self[id].error = Some(error);
        self.finish(id, Phase::Done);
    }

    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Result<Status>> {
        let request = &self.table[id.index()];
        if !request.is_over() {
            return None;
        }
        let outcome = request.outcome();
        self.vacate(id);
        Some(outcome)
    }

    /// `None` while it is under way, and `Some(None)` if it has ended otherwise than with plain success.
    #[inline(always)]
    pub fn take_plain(&mut self, id: RequestId) -> Option<Option<Status>> {
        let request = &mut self.table[id.index()];
        let is_whole = request.wanted == request.header.size || request.role == Role::Send;
        if request.phase != Phase::Done || request.error.is_some() || !is_whole {
            return request.is_over().then_some(None);
        }
        let status = request.header.status(request.wanted);
        self.vacate(id);
        Some(Some(status))
    }

    pub fn release(&mut self, id: RequestId) {
        self[id].released = true;
        self.take(id);
    }

    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.table.get(id.index()).filter(|it| it.id == id && it.phase != Phase::Vacant)
    }

    /// For an id that a packet or a queue has held, and whose operation may have ended meanwhile.
    #[inline]
    pub fn is_pending(&self, id: RequestId) -> bool {
        self.get(id).is_some_and(|request| !request.is_over())
    }

    #[inline]
    pub fn pending(&mut self, id: RequestId) -> Option<&mut Request> {
        self.is_pending(id).then(|| &mut self[id])
    }

    /// The request that has this [`index`](RequestId::index) now.
    #[inline(always)]
    pub fn at(&self, index: u32) -> RequestId {
        self.table[index as usize].id
    }

    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        self.table.iter().filter(|it| it.phase != Phase::Vacant).map(|it| (it.id, it))
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline]
    fn index(&self, id: RequestId) -> &Request {
        debug_assert_eq!(self.table[id.index()].id, id);
        &self.table[id.index()]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        debug_assert_eq!(self.table[id.index()].id, id);
        &mut self.table[id.index()]
    }
}
