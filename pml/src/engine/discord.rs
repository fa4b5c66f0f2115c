//! What the engine does for collectives on which ranks disagree.

use std::collections::HashMap;

use super::State;
use crate::Buffer;
use crate::message::{Envelope, Signature};
use crate::request::{RequestId, Role};

impl State {
    /// Ranks that disagree on a root or a size may each wait for a rank that sends them nothing,
    /// while a third's message goes unheard. All messages of one call have one signature, so a
    /// receive takes any message that shows otherwise, and its status tells the story.
    pub fn expose_discord(&mut self) {
        let call = |envelope: Envelope| (envelope.context, envelope.tag);
        let waiting = self.requests.iter().filter(|(_, request)| {
            request.is_posted() && request.label.envelope.context.is_signed()
        });
        let mut waiting: HashMap<_, _> =
            waiting.map(|(id, it)| (call(it.label.envelope), (id, it.label.signature))).collect();
        if waiting.is_empty() {
            return;
        }
        let witnesses = self.parked.iter().filter_map(|(index, message)| {
            let (call, theirs) = (call(message.label.envelope), message.label.signature);
            let &(receive, mine) = waiting.get(&call)?;
            let discord = mine != theirs && mine.call & theirs.call & Signature::RECURRING == 0;
            discord.then(|| waiting.remove(&call).map(|_| (receive, index)))?
        });
        for (receive, index) in witnesses.collect::<Vec<_>>() {
            self.posted.remove(&self.requests[receive].pattern(), receive);
            let message = self.unpark(index);
            self.deliver(receive, message);
        }
    }

    /// Lets a send go on from a copy of its data, or cancels a receive. Gives false for a receive
    /// that is matched already, since its sender may be writing to its buffer.
    pub fn abandon(&mut self, id: RequestId) -> bool {
        let requests = &mut self.requests;
        self.orphans.retain(|&(send, _)| requests.take(send).is_none());
        let request = &mut requests[id];
        if request.is_posted() {
            self.cancel_receive(id);
        } else if request.role == Role::Send && !request.is_over() {
            let mut copy = vec![0; request.buffer.len()];
            request.buffer.read(0, &mut copy);
            // SAFETY: the copy is kept until the send is over.
            request.buffer = unsafe { Buffer::bytes(copy.as_mut_ptr(), copy.len()) };
            self.orphans.push((id, copy));
            return true;
        }
        self.requests.take(id).is_some()
    }
}
