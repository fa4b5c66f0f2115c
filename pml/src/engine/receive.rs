//! Starting receives, probing, and the messages that came too early.

use std::mem;

use candor_btl::Peer;

use super::store::store_whole;
use super::{Engine, State, Work};
use crate::Error;
use crate::matching::{Bytes, Content, Message};
use crate::message::{Context, Incoming, Lane, Pattern, Status};
use crate::request::{Phase, Request, RequestId};
use crate::wire::{Control, EAGER, Reader};

/// A longer message hardly ever lies in its channel in one piece.
const LONGEST_WHOLE: usize = 8 << 10;

/// How an attempt to receive without a request ended.
pub enum Shortcut {
    Received(Status),
    NotYet,
    /// Something else needs attention, so the receive must be posted.
    Closed,
}

/// The bytes that are kept from unexpected messages, for the next ones.
const MOST_SPARE: usize = 2 << 20;

impl Engine {
    /// Receives straight from the sender's channel, while the engine has nothing else to do.
    #[inline(always)]
    pub fn receive_next(&mut self, from: Peer, incoming: &Incoming) -> Shortcut {
        if self.state.requests.unfinished() > 0 || self.state.has_backlog() {
            return Shortcut::Closed;
        }
        // A long message needs a request, which had better be made before it comes.
        if incoming.into.len() > LONGEST_WHOLE
            && mem::take(&mut self.state.peers.get_mut(from).sends_long)
        {
            return Shortcut::Closed;
        }
        self.take_next(from, incoming)
    }

    /// One look at the sender's channel, by a caller that will not wait there.
    #[inline(always)]
    pub fn receive_if_next(&mut self, incoming: &Incoming) -> Option<Status> {
        let (_, from) = incoming.pattern.source.filter(|_| self.state.posted.is_empty())?;
        match self.take_next(from, incoming) {
            Shortcut::Received(status) => Some(status),
            Shortcut::NotYet | Shortcut::Closed => None,
        }
    }

    /// No posted receive may have a claim on the message.
    #[inline(always)]
    fn take_next(&mut self, from: Peer, incoming: &Incoming) -> Shortcut {
        if incoming.into.is_on_device() {
            return Shortcut::Closed;
        } else if let Some(index) = self.state.unexpected.find(&incoming.pattern) {
            let status = self.take_waiting(index, &{ *incoming });
            return status.map_or(Shortcut::Closed, Shortcut::Received);
        }
        // The closure gets copies, since it leaves this function if the peer is no neighbour.
        let Incoming { pattern, into, signature, fold } = *incoming;
        let taken = self.network.take_next(
            from,
            #[inline(always)]
            move |kind, bytes| {
                let mut reader = Reader(bytes);
                let header = reader
                    .match_header()
                    .filter(|it| kind == EAGER && pattern.accepts(&it.envelope))?;
                let wanted = header.wanted(into.len(), &signature);
                store_whole(into, fold.as_ref(), &reader.0[..wanted]).ok()?;
                Some(header.status(wanted))
            },
        );
        match taken {
            None => Shortcut::NotYet,
            Some(None) => Shortcut::Closed,
            Some(Some(status)) => {
                self.state.peers.get_mut(from).received += 1;
                self.spend_poll_budget(status.sent);
                Shortcut::Received(status)
            }
        }
    }

    /// Receives an unexpected message, if all its data is here and its sender awaits no answer.
    #[inline(never)]
    fn take_waiting(&mut self, index: u32, incoming: &Incoming) -> Option<Status> {
        let Message { header, send: None, content: Content::Eager(bytes), .. } =
            self.state.unexpected.get(index)
        else {
            return None;
        };
        let wanted = header.wanted(incoming.into.len(), &incoming.signature);
        store_whole(incoming.into, incoming.fold.as_ref(), bytes.first(wanted)).ok()?;
        let status = header.status(wanted);
        if let Content::Eager(Bytes::Long(block)) = self.state.take_unexpected(index).content {
            self.state.spares.keep(block, MOST_SPARE);
        }
        self.push();
        Some(status)
    }

    #[inline(always)]
    pub fn start_receive(&mut self, incoming: &Incoming, is_patient: bool) -> RequestId {
        let state = &mut self.state;
        let receive =
            state.requests.insert_with(|| Request { is_patient, ..Request::receive(incoming) });
        if let Some(index) = state.unexpected.find(&incoming.pattern) {
            self.receive_unexpected(receive, index);
        } else if let Some(error) = state.refusal(receive) {
            state.requests.fail(receive, error);
        } else {
            state.posted.insert(&incoming.pattern, receive);
        }
        receive
    }

    pub fn start_watch(&mut self, incoming: &Incoming) -> RequestId {
        let state = &mut self.state;
        let watch = || Request { phase: Phase::Watching, ..Request::receive(incoming) };
        let watch = state.requests.insert_with(watch);
        if let Some(error) = state.refusal(watch) {
            state.requests.fail(watch, error);
        }
        watch
    }

    pub fn nudge(&mut self, peer: Peer, receive: RequestId) {
        self.state.tell(peer, Control::Nudge { receive });
        self.flush();
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, receive: RequestId, index: u32) {
        let message = self.state.take_unexpected(index);
        self.receive_message(receive, message);
    }

    pub fn receive_message(&mut self, receive: RequestId, message: Message) {
        self.state.deliver(receive, message);
        self.push();
    }
}

impl State {
    /// Why nothing more can come for this receive.
    #[inline(always)]
    fn refusal(&mut self, receive: RequestId) -> Option<Error> {
        if self.has_had_failure { self.find_refusal(receive) } else { None }
    }

    #[cold]
    fn find_refusal(&mut self, receive: RequestId) -> Option<Error> {
        if let ban @ Some(_) = self.ban_on(receive) {
            return ban;
        }
        let request = &self.requests[receive];
        let (peer, envelope) = (request.peer?, &request.header.envelope);
        let lost = self.peers.get_mut(peer).lost.as_ref();
        lost.or_else(|| self.failed_calls.of(peer, envelope)).cloned()
    }

    /// Gives a whole message to the receive that matched it.
    pub(super) fn deliver(&mut self, receive: RequestId, message: Message) {
        let Message { from, header, arrival, send, content } = message;
        let request = &mut self.requests[receive];
        request.accept(from, &header, arrival);
        match content {
            Content::Eager(bytes) => {
                self.deliver_whole(receive, (from, send), bytes.first(header.size));
                if let Bytes::Long(block) = bytes {
                    self.spares.keep(block, MOST_SPARE);
                }
            }
            Content::Rts(source) => {
                let transfer = request.transfer();
                (transfer.send, transfer.source) = (send, Some(source));
                match &self.peers.get_mut(from).lost {
                    Some(error) => self.requests.fail(receive, error.clone()),
                    None => self.work.push_back(Work::Matched(from, receive)),
                }
            }
            Content::Returned(holder) => self.inherit(holder, receive),
            Content::Refused(error) => self.requests.fail(receive, error),
        }
    }

    /// Ends a receive that has accepted a message, all of whose data is at hand.
    #[inline(always)]
    pub(super) fn deliver_whole(
        &mut self,
        receive: RequestId,
        (from, send): (Peer, Option<RequestId>),
        data: &[u8],
    ) {
        let request = &mut self.requests[receive];
        if request.buffer.contiguous().is_none() && request.buffer.is_on_device() {
            let data = &data[..request.wanted];
            request.transfer().send = send;
            return self.store_on_device(receive, data);
        }
        if let Err(error) =
            store_whole(&request.buffer, request.fold.as_ref(), &data[..request.wanted])
        {
            request.error = Some(error);
        }
        self.finish_receive(receive, from, send);
    }

    /// The receive holds no [`Transfer`](super::Transfer). `fin` is a send that waits for it.
    #[inline]
    pub(super) fn finish_receive(
        &mut self,
        receive: RequestId,
        from: Peer,
        fin: Option<RequestId>,
    ) {
        self.requests.finish_bare(receive, Phase::Done);
        self.sated = self.posted.is_empty();
        if let Some(send) = fin {
            self.tell(from, Control::Fin { send });
        }
    }

    /// Keeps a message that no receive wants yet.
    pub(super) fn keep_unexpected(&mut self, mut message: Message) {
        let from = message.from;
        self.refuse_if_banned(&mut message);
        self.unexpected.insert(message);
        self.changes += 1;
        // The rest is for what is on its way until the sender has heard.
        if self.unexpected.cost() > self.eager_budget - self.eager_budget / 4
            && !mem::replace(&mut self.peers.get_mut(from).is_throttling, true)
        {
            self.throttled.push(from);
            self.tell(from, Control::Throttle {});
        }
    }

    #[inline]
    pub fn take_unexpected(&mut self, index: u32) -> Message {
        let message = self.unexpected.remove(index);
        if !self.throttled.is_empty() && self.unexpected.cost() <= self.eager_budget / 2 {
            for peer in mem::take(&mut self.throttled) {
                self.peers.get_mut(peer).is_throttling = false;
                self.tell(peer, Control::Resume {});
            }
        }
        message
    }

    /// Drops the context's unexpected messages. Those whose sender still waits are kept, so that
    /// it can cancel them and a deadlock report can show them.
    #[inline]
    pub fn retire(&mut self, context: Context) {
        self.failed_calls.forget(context.with_lane(Lane::Collective), |_| true);
        if !self.unexpected.is_empty() {
            self.drop_unexpected(context);
        }
    }

    pub(super) fn drop_unexpected(&mut self, context: Context) {
        for index in self.unexpected.find_all(&Pattern { context, source: None, tag: None }) {
            if self.unexpected.get(index).send.is_none() {
                if let Content::Returned(holder) = self.take_unexpected(index).content {
                    self.returned.remove(&holder);
                }
                self.dropped += 1;
            }
        }
    }
}
