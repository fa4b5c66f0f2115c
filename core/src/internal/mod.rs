//! The library's own messages on a communicator: a [`Line`] to one process, and collectives on values.
//!
//! Each [`Lane`] is a context of its own, so they never meet the program's. Values are encoded by
//! [`Wire`]. Their bytes belong to the [`Transfer`] while it is under way, so no caller has to keep
//! anything alive.

#![expect(unsafe_code)]

mod collective;

use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{self, Poll};

use candor_base::codec::Wire;
use candor_btl::Peer;
use candor_pml::{
    Buffer, Context, Envelope, Error, Incoming, Lane, Mode, Outgoing, Pattern, RequestId, Result,
    Status, error,
};

use crate::point_to_point::Destination;
use crate::{Communicator, Endpoint, Party, Tag};

/// The messages of one tag between this process and one other, in both directions.
#[derive(Clone, Copy)]
pub struct Line {
    endpoint: &'static Endpoint,
    pub to: Destination,
    pub from: Pattern,
}

impl Communicator {
    pub(crate) fn line(&self, lane: Lane, rank: u32, tag: i32) -> Line {
        let peer = self.targets().peer(rank);
        Line::new(self.endpoint(), [self.rank(), rank], peer, self.context(lane), tag)
    }

    /// For a rank and a tag that the program has chosen. `None` for `MPI_PROC_NULL`.
    pub(crate) fn checked_line(&self, lane: Lane, party: Party, tag: Tag) -> Result<Option<Line>> {
        let ends = self.destination(lane, party, tag)?.zip(self.pattern(lane, party, tag)?);
        Ok(ends.map(|(to, from)| Line { endpoint: self.endpoint(), to, from }))
    }
}

impl Line {
    /// For processes that share no communicator. `context` and `tag` must name the pair.
    pub fn between(endpoint: &'static Endpoint, peer: Peer, context: Context, tag: i32) -> Self {
        Self::new(endpoint, [0, 0], peer, context, tag)
    }

    fn new(
        endpoint: &'static Endpoint,
        [source, their_rank]: [u32; 2],
        peer: Peer,
        context: Context,
        tag: i32,
    ) -> Self {
        let to = Destination { peer, envelope: Envelope { context, source, tag } };
        let from = Pattern { context, source: Some((their_rank, peer)), tag: Some(tag) };
        Self { endpoint, to, from }
    }

    /// Another line to the same process.
    pub fn on(mut self, context: Context, tag: i32) -> Self {
        self.to.envelope = Envelope { context, tag, ..self.to.envelope };
        Self { from: Pattern { context, tag: Some(tag), ..self.from }, ..self }
    }

    /// Sends from memory that the program keeps alive. Gives no request if that is done already.
    pub fn start_send(&self, data: &Buffer) -> Result<Option<RequestId>> {
        self.endpoint.start_send(self.to.outgoing(data))
    }

    pub fn start_recv(&self, into: &Buffer) -> RequestId {
        self.endpoint.start_recv(Incoming::new(self.from, into))
    }

    pub fn send(&self, bytes: Vec<u8>) -> Result<Transfer> {
        Transfer::send(self.endpoint, self.to, Mode::Standard, bytes)
    }

    /// Receives at most `len` bytes, into the memory of `room` if that is enough.
    pub fn receive(&self, room: Vec<u8>, len: usize) -> Result<Transfer> {
        Transfer::receive(self.endpoint, self.from, room, len)
    }

    /// Waits for the next message, whatever its length.
    pub fn receive_whole(&self) -> Result<Vec<u8>> {
        let Self { endpoint, from, .. } = *self;
        let len = endpoint.wait_for_message(from, || endpoint.probe(&from))?.sent;
        self.receive(Vec::new(), len)?.wait()
    }
}

/// A send or a receive with its bytes, which it gives back at its end. If it is dropped sooner they
/// are leaked, since the engine or a peer may still touch them.
#[must_use]
pub struct Transfer {
    endpoint: &'static Endpoint,
    /// `None` once it has ended.
    request: Option<RequestId>,
    bytes: Vec<u8>,
    is_receive: bool,
}

impl Transfer {
    pub fn send(
        endpoint: &'static Endpoint,
        to: Destination,
        mode: Mode,
        mut bytes: Vec<u8>,
    ) -> Result<Self> {
        let len = bytes.len();
        let request =
            endpoint.start_send(Outgoing { mode, ..to.outgoing(&view(&mut bytes, len)) })?;
        Ok(Self { endpoint, request, bytes, is_receive: false })
    }

    pub fn receive(
        endpoint: &'static Endpoint,
        from: Pattern,
        mut bytes: Vec<u8>,
        len: usize,
    ) -> Result<Self> {
        bytes.clear();
        bytes.try_reserve_exact(len).map_err(|_| no_memory(len))?;
        let request = Some(endpoint.start_recv(Incoming::new(from, &view(&mut bytes, len))));
        Ok(Self { endpoint, request, bytes, is_receive: true })
    }

    /// One whose memory is the program's, for a list that has both kinds.
    pub fn of(endpoint: &'static Endpoint, request: Option<RequestId>) -> Self {
        Self { endpoint, request, bytes: Vec::new(), is_receive: false }
    }

    /// `None` if it has ended.
    pub fn request(&self) -> Option<RequestId> {
        self.request
    }

    pub fn wait(mut self) -> Result<Vec<u8>> {
        let outcome = self.request.map_or(Ok(Status::default()), |id| self.endpoint.wait(id));
        self.end(outcome).map(|(bytes, _)| bytes)
    }

    /// Lets it run on, and frees the bytes at its end.
    pub fn release(self) {
        let Self { endpoint, request: Some(id), .. } = self else { return };
        let needs_task = self.bytes.capacity() > 0;
        endpoint.release(if needs_task {
            endpoint.spawn(async { self.await.map(drop) })
        } else {
            id
        });
    }

    fn end(&mut self, outcome: Result<Status>) -> Result<(Vec<u8>, Status)> {
        let (was_under_way, mut bytes) =
            (self.request.take().is_some(), mem::take(&mut self.bytes));
        let status = outcome?;
        if self.is_receive && was_under_way && !status.cancelled {
            // SAFETY: the receive has written so many bytes, for which there was room.
            unsafe { bytes.set_len(status.received) };
        }
        Ok((bytes, status))
    }
}

impl Future for Transfer {
    type Output = Result<(Vec<u8>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context) -> Poll<Self::Output> {
        let poll = |id| self.endpoint.poll_request(id, context.waker());
        self.request.map_or(Poll::Ready(Ok(Status::default())), poll).map(|it| self.end(it))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if self.request.is_some() {
            mem::forget(mem::take(&mut self.bytes));
        }
    }
}

/// The first `len` bytes of a vector's memory. It is private, since it is right only by the rule of
/// this module: the vector is then neither touched nor freed until the operation has ended.
fn view(bytes: &mut Vec<u8>, len: usize) -> Buffer {
    assert!(len <= bytes.capacity());
    // SAFETY: by that rule. A vector's memory stays where it is when the vector moves.
    unsafe { Buffer::bytes(bytes.as_mut_ptr(), len) }
}

/// For a future that lends its own memory to the engine. Safe code may drop any future half-way,
/// which must then not free that memory. It is boxed at once, so that its caller need not hold it.
pub fn leak_if_dropped<R>(work: impl Future<Output = R>) -> impl Future<Output = R> {
    let mut work = ManuallyDrop::new(Box::pin(work));
    async move {
        let outcome = work.as_mut().await;
        drop(ManuallyDrop::into_inner(work));
        outcome
    }
}

/// The packed bytes of `data`, in the memory of `bytes` if that is enough.
pub fn copy_of(data: &Buffer, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    bytes.clear();
    bytes.try_reserve_exact(data.len()).map_err(|_| no_memory(data.len()))?;
    data.append_to(&mut bytes).map(|()| bytes)
}

fn no_memory(len: usize) -> Error {
    error!(NoMem, "no memory for a copy of {len} bytes")
}

pub fn decode<T: Wire>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).ok_or_else(unexpected)
}

/// Values that follow each other without a count.
pub fn decode_all<T: Wire>(mut bytes: &[u8]) -> Result<Vec<T>> {
    let next = || (!bytes.is_empty()).then(|| T::take(&mut bytes).ok_or_else(unexpected));
    std::iter::from_fn(next).collect()
}

fn unexpected() -> Error {
    error!(Other, "a peer's message was not the one expected; do all ranks make the same call?")
}
