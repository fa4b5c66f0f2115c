//! How the messages of one collective call travel.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use candor_btl::Peer;
use candor_pml::{
    Buffer, Cause, Context, Endpoint, Envelope, Error, Fold, Incoming, Outgoing, Pattern,
    RequestId, Result, Room, Signature, Status,
};

use crate::waiting::{InATask, InTheCall, Waiting};
use crate::{Event, Hosts, Members, Selection};

/// Who takes part. *Members* are the ranks of this process's group, followed by those of the
/// remote group if there is one.
pub trait Roster: Sync {
    fn context(&self) -> Context;
    fn rank(&self) -> usize;
    fn size(&self) -> usize;
    fn peer(&self, member: usize) -> Peer;

    /// Whether ranks outnumber cores somewhere. The whole group must give the same answer.
    fn crowded(&self) -> bool;

    fn remote_size(&self) -> usize {
        0
    }

    /// Whether the group's ranks are on more than one host.
    fn spans_hosts(&self) -> bool {
        false
    }

    fn hosts(&self) -> Option<&Hosts> {
        None
    }

    /// The same on all ranks.
    fn selection(&self) -> &Selection;

    /// The group's ranks on this host, if there are several and all share its memory.
    fn neighbours(&self) -> Option<&Arc<Members>>;

    fn may_have_arena(&self) -> bool {
        true
    }

    #[inline(always)]
    fn observe(&self, _event: impl FnOnce() -> Event) {}
}

/// Carries messages between members. Those of one pair keep their order, so one tag serves a
/// whole call.
pub trait Channel: Waiting + Sync {
    fn roster(&self) -> &impl Roster;

    fn endpoint(&self) -> &Endpoint;

    fn tag(&self) -> i32;

    /// Waits for a member to change a word in shared memory, for as long as polling it pays.
    fn poll_word(
        &self,
        member: usize,
        word: &'static AtomicU64,
        seen: u64,
    ) -> impl Future<Output = ()> + Send;

    /// A request that ends when the member changes the word, [nudges](Self::nudge) it, or fails in
    /// this call.
    fn start_watch(
        &self,
        member: usize,
        signature: Signature,
        word: &'static AtomicU64,
        seen: u64,
    ) -> RequestId;

    fn nudge(&self, member: usize, watch: u64) {
        self.endpoint().nudge(self.roster().peer(member), watch);
    }

    /// Gives `None` if the data has already left.
    fn start_send(
        &self,
        to: usize,
        data: &Buffer,
        signature: Signature,
    ) -> Result<Option<RequestId>>;

    fn start_recv(&self, from: usize, into: &Buffer, signature: Signature) -> RequestId;

    fn start_recv_sized(
        &self,
        from: usize,
        room: &'static dyn Room,
        signature: Signature,
    ) -> RequestId;

    fn recv(
        &self,
        from: usize,
        into: &Buffer,
        signature: Signature,
        fold: Option<Fold>,
    ) -> impl Future<Output = Result<Status>> + Send;

    fn finish(&self, request: RequestId) -> impl Future<Output = Result<Status>> + Send;

    /// Gives up on a request, which then leaves its buffer alone.
    fn abandon(&self, request: RequestId);
}

/// The channel of one call on an endpoint. `W` is the way in which it waits.
pub struct Link<'a, R, W> {
    endpoint: &'a Endpoint,
    roster: &'a R,
    tag: i32,
    waiting: PhantomData<W>,
}

/// Waits in the call itself, so its futures are ready at once and a receive needs no request.
pub type Blocking<'a, R> = Link<'a, R, InTheCall>;

/// Never waits: its futures are for a task of the endpoint.
pub type Polled<'a, R> = Link<'a, R, InATask>;

impl<'a, R: Roster, W> Link<'a, R, W> {
    #[inline]
    pub fn new(endpoint: &'a Endpoint, roster: &'a R, tag: i32) -> Self {
        Self { endpoint, roster, tag, waiting: PhantomData }
    }

    /// Lets the members that still need this rank in the call know that it has failed.
    #[cold]
    pub fn tell_of_failure(&self, error: &Error) {
        let roster = self.roster;
        let whose = if roster.remote_size() > 0 { " of one group" } else { "" };
        let first_hand = format!("rank {}{whose} has failed in this call: {error}", roster.rank());
        let why = match error.cause() {
            Cause::PeerFailed => error,
            _ => &Error::new(error.class(), first_hand),
        };
        let members = roster.size() + roster.remote_size();
        let others = (1..members).map(|distance| (roster.rank() + distance) % members);
        self.endpoint.tell_of_failure(others.map(|to| self.address(to)), why);
    }

    #[inline(always)]
    fn address(&self, to: usize) -> (Peer, Envelope) {
        let roster = self.roster;
        // The source is the number that the receiver has for this member.
        let source = roster.rank() + if to < roster.size() { 0 } else { roster.remote_size() };
        (
            roster.peer(to),
            Envelope { context: roster.context(), source: source as u32, tag: self.tag },
        )
    }

    #[inline]
    fn pattern(&self, from: usize) -> Pattern {
        let source = Some((from as u32, self.roster.peer(from)));
        Pattern { context: self.roster.context(), source, tag: Some(self.tag) }
    }

    #[inline]
    fn incoming<'b>(&self, from: usize, into: &'b Buffer, signature: Signature) -> Incoming<'b> {
        Incoming { signature, ..Incoming::new(self.pattern(from), into) }
    }
}

impl<R: Roster, W: Sync> Channel for Link<'_, R, W>
where
    Self: Waiting,
{
    #[inline]
    fn roster(&self) -> &impl Roster {
        self.roster
    }

    fn endpoint(&self) -> &Endpoint {
        self.endpoint
    }

    fn tag(&self) -> i32 {
        self.tag
    }

    #[inline(always)]
    fn poll_word(
        &self,
        member: usize,
        word: &'static AtomicU64,
        seen: u64,
    ) -> impl Future<Output = ()> + Send {
        let source = move || self.pattern(member);
        match Self::BLOCKS {
            true => Self::at_once(|| self.endpoint.poll_word(word, seen, &source)),
            false => Self::later(self.endpoint.polled_word(word, seen)),
        }
    }

    fn start_watch(
        &self,
        member: usize,
        signature: Signature,
        word: &'static AtomicU64,
        seen: u64,
    ) -> RequestId {
        let nothing = Buffer::EMPTY;
        let incoming = self.incoming(member, &nothing, signature);
        self.endpoint.start_watch(incoming, word, seen, self.roster.crowded())
    }

    #[inline]
    fn start_send(
        &self,
        to: usize,
        data: &Buffer,
        signature: Signature,
    ) -> Result<Option<RequestId>> {
        let (peer, envelope) = self.address(to);
        let message = Outgoing { signature, ..Outgoing::new(peer, envelope, data) };
        self.endpoint.start_send(message)
    }

    #[inline]
    fn start_recv(&self, from: usize, into: &Buffer, signature: Signature) -> RequestId {
        self.endpoint.start_recv(self.incoming(from, into, signature))
    }

    fn start_recv_sized(
        &self,
        from: usize,
        room: &'static dyn Room,
        signature: Signature,
    ) -> RequestId {
        self.endpoint.start_recv_sized(self.pattern(from), signature, room)
    }

    #[inline]
    fn recv(
        &self,
        from: usize,
        into: &Buffer,
        signature: Signature,
        fold: Option<Fold>,
    ) -> impl Future<Output = Result<Status>> + Send {
        let message = Incoming { fold, ..self.incoming(from, into, signature) };
        match Self::BLOCKS {
            true => Self::at_once(|| self.endpoint.recv(message)),
            false => Self::later(self.endpoint.received(message)),
        }
    }

    #[inline]
    fn finish(&self, request: RequestId) -> impl Future<Output = Result<Status>> + Send {
        match Self::BLOCKS {
            true => Self::at_once(|| self.endpoint.wait(request)),
            false => Self::later(self.endpoint.finished(request)),
        }
    }

    fn abandon(&self, request: RequestId) {
        self.endpoint.abandon(request);
    }
}
