//! Bans, which end all waiting in some part of a communicator's traffic.
//!
//! A ban fails the receives that nothing has matched, now and later, and turns away the senders that
//! wait for a match. It leaves alone what has been matched, which the two sides then finish, and so
//! no buffer is ever pulled from under a copy. Senders need nothing of their own, provided that the
//! layer above brings each ban to every living member.
//!
//! No message vanishes. Those of a collective call are told apart by their order alone, so a receive
//! would take the next one for it, and might pass wrong data on before its call fails.

use std::collections::HashMap;

use candor_btl::Peer;

use super::State;
use crate::matching::{Content, Message};
use crate::message::{Context, Envelope, Lane, Pattern};
use crate::request::{Phase, RequestId};
use crate::wire::Control;
use crate::{Class, Error};

/// What a ban covers.
pub enum Scope {
    /// The program's receives and probes from any source, unless they are patient.
    AnySource,
    /// The messages in whose lane and with whose tag this holds.
    Where(Box<dyn Fn(Lane, i32) -> bool + Send>),
}

/// By the communicator's id.
#[derive(Default)]
pub struct Bans(HashMap<u128, Vec<(Scope, Error)>>);

impl Bans {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The latest ban that covers a message, or a receive from any source.
    #[inline(always)]
    pub fn of(&self, envelope: &Envelope, is_from_anyone: bool) -> Option<&Error> {
        if self.is_empty() { None } else { self.look_up(*envelope, is_from_anyone) }
    }

    #[cold]
    fn look_up(&self, envelope: Envelope, is_from_anyone: bool) -> Option<&Error> {
        let (bans, lane) = (self.0.get(&envelope.context.id())?, envelope.context.lane());
        let covers = |(scope, _): &&(Scope, Error)| match scope {
            Scope::AnySource => is_from_anyone && lane == Lane::PointToPoint,
            Scope::Where(covers) => covers(lane, envelope.tag),
        };
        // Once a communicator is revoked, that is all that the program needs to know.
        let covering = bans.iter().filter(covers).map(|(_, error)| error);
        covering.max_by_key(|error| error.class() == Class::Revoked)
    }
}

impl State {
    pub fn ban(&mut self, id: u128, scope: Scope, why: Error) {
        self.bans.0.entry(id).or_default().push((scope, why));
        self.has_had_failure = true;
        self.changes += 1;
        let waiting = self.requests.iter().filter(|(_, request)| {
            request.header.envelope.context.id() == id
                && (request.is_posted() || request.phase == Phase::Watching)
        });
        for receive in waiting.map(|(receive, _)| receive).collect::<Vec<_>>() {
            if let Some(error) = self.ban_on(receive) {
                self.fail_unmatched(receive, error);
            }
        }
        let awaited = self.unexpected.iter().filter(|(_, message)| {
            message.send.is_some() && self.bans.of(&message.header.envelope, false).is_some()
        });
        for index in awaited.map(|(index, _)| index).collect::<Vec<_>>() {
            let message = self.unexpected.remove(index);
            self.keep_unexpected(message);
        }
    }

    pub(super) fn ban_on(&self, receive: RequestId) -> Option<Error> {
        let request = &self.requests[receive];
        let is_from_anyone = request.peer.is_none() && !request.is_patient;
        self.bans.of(&request.header.envelope, is_from_anyone).cloned()
    }

    /// Why no message will come for this pattern any more.
    #[inline(always)]
    pub fn hindrance(&mut self, pattern: &Pattern) -> Option<Error> {
        if self.has_had_failure { self.find_hindrance(pattern) } else { None }
    }

    #[cold]
    fn find_hindrance(&mut self, pattern: &Pattern) -> Option<Error> {
        let Pattern { context, source, tag } = *pattern;
        let envelope = Envelope { context, source: 0, tag: tag.unwrap_or(0) };
        let ban = self.bans.of(&envelope, source.is_none()).cloned();
        ban.or_else(|| self.peers.get_mut(source?.1).lost.clone())
    }

    /// Answers a sender that waits for a match which a ban rules out.
    #[inline(always)]
    pub(super) fn refuse_if_banned(&mut self, message: &mut Message) {
        if let Some(send) = message.send
            && let Some(error) = self.bans.of(&message.header.envelope, false).cloned()
        {
            self.tell(message.from, Control::Refused { send, class: error.class() as usize });
            (message.send, message.content) = (None, Content::Refused(error));
        }
    }

    /// On the sender, which may not have heard of the ban yet.
    pub(super) fn hear_refusal(&mut self, to: Peer, send: RequestId, class: Class) {
        let own = self.bans.of(&self.requests[send].header.envelope, false).cloned();
        self.requests[send].error = own.or_else(|| Some(Error::new(class, class.meaning())));
        self.end_send(to, send);
    }

    pub fn allow_any_source(&mut self, id: u128) {
        if let Some(bans) = self.bans.0.get_mut(&id) {
            bans.retain(|(scope, _)| !matches!(scope, Scope::AnySource));
        }
    }

    /// Drops the messages of a communicator that is gone, and its bans too unless more may come.
    pub fn clear(&mut self, id: u128, keeps_bans: bool) {
        Lane::ALL.into_iter().for_each(|lane| self.drop_unexpected(Context::new(id, lane)));
        if !keeps_bans {
            self.bans.0.remove(&id);
        }
    }
}
