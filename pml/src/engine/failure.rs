//! What the engine does for collective calls that fail, or on which ranks disagree.
//!
//! A rank that fails in a call first ends all its transfers in that call, and then sends each
//! member a notice. The notice follows whatever else it has sent, so a member still gets the data
//! that had left. Past that, receives from the failed rank in that call fail with its error, and
//! sends to it end unmatched. Members that need nothing more from it are not disturbed.

use std::collections::HashMap;

use candor_btl::Peer;

use super::{Engine, State};
use crate::message::{Context, Envelope, Pattern, Signature};
use crate::request::{Phase, Request, Role};
use crate::wire::FAILED;
use crate::{Cause, Class, Error};

/// So many notices leave at once. The rest wait for the next MPI call, so that in a large job a
/// fatal error does not first connect every rank to every other.
const PROMPT_NOTICES: usize = 64;

/// The errors of peers, by the context and tag of the call.
#[derive(Default)]
pub struct FailedCalls(HashMap<(Peer, Context, i32), Error>);

impl FailedCalls {
    #[inline(always)]
    pub fn of(&self, peer: Peer, envelope: &Envelope) -> Option<&Error> {
        if self.0.is_empty() { None } else { self.look_up(peer, *envelope) }
    }

    #[inline]
    pub fn forget(&mut self, context: Context, is_past: impl Fn(i32) -> bool) {
        self.0.retain(|&(_, of, tag), _| of != context || !is_past(tag));
    }

    #[cold]
    fn look_up(&self, peer: Peer, envelope: Envelope) -> Option<&Error> {
        self.0.get(&(peer, envelope.context, envelope.tag))
    }
}

impl Engine {
    pub fn tell_of_failure(
        &mut self,
        members: impl Iterator<Item = (Peer, Envelope)>,
        why: &Error,
    ) {
        let notice = [&[why.class() as u8], why.sentence().as_bytes()].concat();
        for (count, (to, envelope)) in members.enumerate() {
            self.state.send_own(to, envelope, FAILED, notice.clone());
            if count < PROMPT_NOTICES {
                self.flush();
            }
        }
    }
}

impl State {
    pub(super) fn hear_of_failure(&mut self, from: Peer, call: Envelope, notice: &[u8]) {
        let (&class, sentence) = notice.split_first().unwrap_or((&u8::MAX, &[]));
        let error = Error::new(Class::numbered(class.into()), String::from_utf8_lossy(sentence));
        let error = error.caused_by(Cause::PeerFailed);
        let is_watching = |it: &Request| it.phase == Phase::Watching && it.header.envelope == call;
        let watching = self.requests.iter().find(|(_, it)| is_watching(it));
        let mut watching = watching.map(|(receive, _)| receive);
        while let Some(receive) = watching.take().or_else(|| self.take_posted(&call)) {
            self.requests.fail(receive, error.clone());
        }
        let unmatched = self.requests.iter().filter(|(_, request)| {
            let Envelope { context, tag, .. } = request.header.envelope;
            request.is_moving(Role::Send, from) && (context, tag) == (call.context, call.tag)
        });
        for send in unmatched.map(|(send, _)| send).collect::<Vec<_>>() {
            self.end_send(from, send);
        }
        self.failed_calls.0.insert((from, call.context, call.tag), error);
        self.has_had_failure = true;
        self.changes += 1;
    }

    /// Drops what failed calls with such tags have left behind, so that the tags can be used again.
    pub fn forget_calls(&mut self, context: Context, is_past: impl Fn(i32) -> bool) {
        self.failed_calls.forget(context, &is_past);
        for index in self.unexpected.find_all(&Pattern { context, source: None, tag: None }) {
            if is_past(self.unexpected.get(index).header.envelope.tag) {
                self.take_unexpected(index);
            }
        }
    }

    /// Ranks that disagree on a root or a size may each wait for a rank that sends them nothing,
    /// while a third's message goes unheard. All messages of one call have one signature, so a
    /// receive takes any message that shows otherwise, and its status tells the story.
    pub fn expose_mismatch(&mut self) {
        let call = |envelope: Envelope| (envelope.context, envelope.tag);
        let waiting = self.requests.iter().filter(|(_, request)| {
            request.is_posted() && request.header.envelope.context.is_signed()
        });
        let mut waiting: HashMap<_, _> =
            waiting.map(|(id, it)| (call(it.header.envelope), (id, it.header.signature))).collect();
        if waiting.is_empty() {
            return;
        }
        let witnesses = self.unexpected.iter().filter_map(|(index, message)| {
            let (call, theirs) = (call(message.header.envelope), message.header.signature);
            let &(receive, mine) = waiting.get(&call)?;
            let mismatch =
                !mine.agrees_with(theirs) && mine.call & theirs.call & Signature::RECURRING == 0;
            mismatch.then(|| waiting.remove(&call).map(|_| (receive, index)))?
        });
        for (receive, index) in witnesses.collect::<Vec<_>>() {
            self.posted.remove(&self.requests[receive].pattern(), receive);
            let message = self.take_unexpected(index);
            self.deliver(receive, message);
        }
    }
}
