//! Messages that wait for a receive.

use std::collections::HashMap;

use candor_btl::Peer;
use slab::Slab;

use super::Form;
use super::queues::Queues;
use crate::Error;
use crate::message::{Envelope, MatchHeader, Pattern};
use crate::request::RequestId;

const SHORT: usize = 16;
/// The most that `malloc` adds to a small block.
const MALLOC: usize = 24;
/// Tables that grew past this many messages are given back once they are empty.
const FLOOD: usize = 1 << 16;

/// A message's data. Its length is in the header.
#[derive(Debug)]
pub enum Bytes {
    Short([u8; SHORT]),
    Long(Box<[u8]>),
}

impl Bytes {
    #[inline]
    pub fn copy_of(data: &[u8]) -> Self {
        if data.len() > SHORT {
            return Self::Long(data.into());
        }
        let mut short = [0; SHORT];
        short[..data.len()].copy_from_slice(data);
        Self::Short(short)
    }

    #[inline]
    pub fn first(&self, len: usize) -> &[u8] {
        match self {
            Self::Short(bytes) => &bytes[..len],
            Self::Long(bytes) => &bytes[..len],
        }
    }
}

#[derive(Debug)]
pub enum Content {
    Eager(Bytes),
    /// Still with the sender. This is the body of its RTS.
    Rts(Box<[u8]>),
    /// With this receive, which had matched it and was then given up.
    Returned(RequestId),
    /// Its sender has been turned away. It keeps its place, so that no receive takes the next for it.
    Refused(Error),
}

#[derive(Debug)]
pub struct Message {
    pub from: Peer,
    pub header: MatchHeader,
    /// From [`UnexpectedQueue::number_arrival`].
    pub arrival: u64,
    /// The send that waits to hear of the match.
    pub send: Option<RequestId>,
    pub content: Content,
}

impl Message {
    fn cost(&self) -> usize {
        let held = match &self.content {
            Content::Eager(Bytes::Long(bytes)) | Content::Rts(bytes) => bytes.len() + MALLOC,
            _ => 0,
        };
        size_of::<Self>() + held
    }
}

#[derive(Default)]
pub struct UnexpectedQueue {
    messages: Slab<Message>,
    /// The only message, which is then in no table. Mostly it is received before another comes.
    lone: Option<u32>,
    exact: Queues,
    /// Built when a pattern of that form first asks, so that other programs never pay for it.
    wild: [Option<Queues>; 3],
    /// Likewise, built when a send is first cancelled.
    by_send: Option<HashMap<(Peer, RequestId), u32>>,
    arrivals: u64,
    cost: usize,
}

impl UnexpectedQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// The memory that the messages take, with the tables by which they are found.
    #[inline]
    pub fn cost(&self) -> usize {
        if self.lone.is_some() {
            return self.cost;
        }
        let tables = std::iter::once(&self.exact).chain(self.wild.iter().flatten());
        self.cost + tables.map(|queues| queues.cost(self.len())).sum::<usize>()
    }

    /// Messages are numbered as they come, whether or not they are unexpected.
    #[inline(always)]
    pub fn number_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    #[inline]
    pub fn insert(&mut self, message: Message) {
        self.cost += message.cost();
        let send = message.send.map(|send| (message.from, send));
        let index =
            u32::try_from(self.messages.insert(message)).expect("there are fewer than 2^32");
        if let (Some(by_send), Some(send)) = (&mut self.by_send, send) {
            by_send.insert(send, index);
        }
        if self.len() == 1 {
            self.lone = Some(index);
        } else {
            self.lone.take().into_iter().chain([index]).for_each(|index| self.enter(index));
        }
    }

    /// Puts a message into the tables.
    #[inline(never)]
    fn enter(&mut self, index: u32) {
        let &Message { header: MatchHeader { envelope, .. }, arrival, .. } = self.get(index);
        let wild = Form::WILD.into_iter().zip(&mut self.wild);
        let wild = wild.filter_map(|(form, queues)| Some((form, queues.as_mut()?)));
        for (form, queues) in std::iter::once((Form::EXACT, &mut self.exact)).chain(wild) {
            let key = form.key(&envelope);
            // Only a message that a receive has returned is older than others.
            let first = (arrival < self.arrivals).then(|| queues.first(&key)).flatten();
            let later = std::iter::successors(first, |&other| queues.after(other))
                .find(|&other| self.messages[other as usize].arrival > arrival);
            match later {
                Some(later) => queues.insert_before(&key, index, later),
                None => queues.push(&key, index),
            }
        }
    }

    /// The message for which this send of a peer's waits.
    pub fn find_send(&mut self, from: Peer, send: RequestId) -> Option<u32> {
        let entry = |(index, it): (usize, &Message)| Some(((it.from, it.send?), index as u32));
        let all = || self.messages.iter().filter_map(entry).collect();
        self.by_send.get_or_insert_with(all).get(&(from, send)).copied()
    }

    /// The oldest message that the pattern accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.is_empty() { None } else { self.look_up(&{ *pattern }) }
    }

    #[inline(never)]
    fn look_up(&mut self, pattern: &Pattern) -> Option<u32> {
        if let Some(lone) = self.lone {
            return pattern.accepts(&self.get(lone).header.envelope).then_some(lone);
        }
        let (form, key) = Form::of(pattern);
        self.queues(form).first(&key)
    }

    /// The next message with the same envelope.
    pub fn next_alike(&self, index: u32) -> Option<u32> {
        self.lone.is_none().then(|| self.exact.after(index))?
    }

    pub fn find_all(&mut self, pattern: &Pattern) -> Vec<u32> {
        let first = self.find(pattern);
        if first.is_none() || self.lone.is_some() {
            return Vec::from_iter(first);
        }
        let queues = self.queues(Form::of(pattern).0);
        std::iter::successors(first, |&index| queues.after(index)).collect()
    }

    fn queues(&mut self, form: Form) -> &mut Queues {
        if form == Form::EXACT {
            return &mut self.exact;
        }
        self.wild[form.0 - 1].get_or_insert_with(|| {
            let mut messages: Vec<_> = self.messages.iter().collect();
            messages.sort_unstable_by_key(|(_, message)| message.arrival);
            let mut queues = Queues::default();
            for (index, message) in messages {
                queues.push(&form.key(&message.header.envelope), index as u32);
            }
            queues
        })
    }

    pub fn get(&self, index: u32) -> &Message {
        &self.messages[index as usize]
    }

    #[inline]
    pub fn remove(&mut self, index: u32) -> Message {
        let message = self.messages.remove(index as usize);
        if let (Some(by_send), Some(send)) = (&mut self.by_send, message.send) {
            by_send.remove(&(message.from, send));
        }
        self.cost -= message.cost();
        if self.lone.take().is_none() {
            self.strike(index, message.header.envelope);
        }
        message
    }

    /// Takes a message out of the tables.
    #[inline(never)]
    fn strike(&mut self, index: u32, envelope: Envelope) {
        self.exact.remove(&envelope, index);
        for (form, queues) in Form::WILD.into_iter().zip(&mut self.wild) {
            if let Some(queues) = queues {
                queues.remove(&form.key(&envelope), index);
            }
        }
        if self.is_empty() && self.messages.capacity() > FLOOD {
            *self = Self { arrivals: self.arrivals, ..Self::default() };
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Message)> {
        self.messages.iter().map(|(index, message)| (index as u32, message))
    }
}
