//! Sends, receives and probes.

mod address;
mod buffered;
mod exchange;
mod partitioned;
mod probe;
mod wildcard;

use std::sync::Arc;

use candor_pml::{Buffer, Incoming, Lane, Mode, Outgoing, Result, Room};

pub use buffered::{Attachment, SendBuffer};
pub use exchange::Half;
pub use partitioned::Partitioned;
pub use probe::Message;

pub(super) use self::address::{Destination, bad_tag};
use super::{Communicator, Party, Request, Status, Tag};

/// When a send counts as complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    /// Once the receive has begun.
    Synchronous,
    /// At once, since the data is copied to the attached buffer.
    Buffered,
}

impl Communicator {
    #[inline(always)]
    pub fn send(&self, data: &Buffer, to: Party, tag: Tag, mode: SendMode) -> Result<()> {
        match self.address(data, to, tag)? {
            None => Ok(()),
            Some(to) if mode == SendMode::Buffered => self.send_buffered(data, to),
            Some(to) => self.endpoint().send(self.outgoing(data, to, mode)),
        }
    }

    #[inline(always)]
    pub fn start_send(
        &self,
        data: &Buffer,
        to: Party,
        tag: Tag,
        mode: SendMode,
    ) -> Result<Request> {
        self.start_half(Half { buffer: data, party: to, tag, stamp: 0 }, mode)
    }

    #[inline(always)]
    pub fn start_half(&self, send: Half, mode: SendMode) -> Result<Request> {
        let data = send.buffer;
        let started = match self.address(data, send.party, send.tag) {
            Err(error) => Err(error),
            Ok(None) => Ok(None),
            Ok(Some(to)) if mode == SendMode::Buffered => {
                self.send_buffered(data, to.stamped(send.stamp)).map(|()| None)
            }
            Ok(Some(to)) => {
                self.endpoint().start_send(self.outgoing(data, to.stamped(send.stamp), mode))
            }
        };
        match started {
            Ok(id) => Ok(id.map_or(Request::Done, Request::Send)),
            Err(error) => self.defer(error, Request::Send),
        }
    }

    pub fn send_init(
        self: &Arc<Self>,
        data: Buffer,
        to: Party,
        tag: Tag,
        mode: SendMode,
    ) -> Result<Request> {
        self.destination(Lane::PointToPoint, to, tag)?;
        let this = Arc::clone(self);
        Ok(Request::persistent(move || this.start_send(&data, to, tag, mode)))
    }

    #[inline(always)]
    pub fn recv(&self, into: &Buffer, from: Party, tag: Tag) -> Result<Status> {
        let Some(pattern) = self.pattern(Lane::PointToPoint, from, tag)? else {
            return Ok(Status::FROM_NOBODY);
        };
        self.endpoint().recv(Incoming::new(pattern, into)).map(Status::of_receive)
    }

    #[inline(always)]
    pub fn start_recv(&self, into: &Buffer, from: Party, tag: Tag) -> Result<Request> {
        match self.pattern(Lane::PointToPoint, from, tag) {
            Ok(Some(pattern)) => {
                Ok(Request::Receive(self.endpoint().start_recv(Incoming::new(pattern, into))))
            }
            Ok(None) => Ok(Request::FromNobody),
            Err(error) => self.defer(error, Request::Receive),
        }
    }

    /// Receives a message of any size, into a buffer from `room`.
    pub fn start_recv_sized(
        &self,
        room: &'static dyn Room,
        from: Party,
        tag: Tag,
    ) -> Result<Request> {
        Ok(match self.pattern(Lane::PointToPoint, from, tag)? {
            Some(pattern) => Request::Receive(self.endpoint().start_recv_sized(
                pattern,
                Default::default(),
                room,
            )),
            None => Request::FromNobody,
        })
    }

    pub fn recv_init(self: &Arc<Self>, into: Buffer, from: Party, tag: Tag) -> Result<Request> {
        self.pattern(Lane::PointToPoint, from, tag)?;
        let this = Arc::clone(self);
        Ok(Request::persistent(move || this.start_recv(&into, from, tag)))
    }

    /// For a message that is about to be sent.
    #[inline(always)]
    fn address(&self, data: &Buffer, to: Party, tag: Tag) -> Result<Option<Destination>> {
        let to = self.destination(Lane::PointToPoint, to, tag)?;
        if let (Some(profile), Some(to)) = (self.runtime().profile(), to) {
            profile.note_send(self, to.peer, to.envelope.tag, data.len());
        }
        Ok(to)
    }

    #[inline]
    fn outgoing<'a>(&self, data: &'a Buffer, to: Destination, mode: SendMode) -> Outgoing<'a> {
        Outgoing { mode: self.mode_of(mode), ..to.outgoing(data) }
    }

    #[inline]
    fn mode_of(&self, mode: SendMode) -> Mode {
        let synchronous = mode == SendMode::Synchronous || self.runtime().settings().check;
        if synchronous { Mode::Synchronous } else { Mode::Standard }
    }
}
