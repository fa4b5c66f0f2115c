//! Messages that wait for a receive.

use candor_btl::Peer;

use super::Form;
use super::queues::Queues;
use crate::message::{Label, Pattern};
use crate::request::RequestId;
use crate::slab::Slab;

const SHORT: usize = 16;
/// Tables that grew past this many messages are given back once they are empty.
const FLOOD: usize = 1 << 16;

/// A message's data. Its length is in the label.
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
    Here(Bytes),
    /// Still with the sender, at this address if it can be read directly.
    Announced {
        address: u64,
    },
}

#[derive(Debug)]
pub struct Message {
    pub from: Peer,
    pub label: Label,
    /// The send that waits to hear of the match.
    pub send: Option<RequestId>,
    pub content: Content,
}

impl Message {
    fn cost(&self) -> usize {
        let long = matches!(self.content, Content::Here(Bytes::Long(_)));
        size_of::<Self>() + if long { self.label.size } else { 0 }
    }
}

#[derive(Default)]
pub struct Parked {
    /// Each with its number in order of arrival.
    messages: Slab<(u64, Message)>,
    exact: Queues,
    /// Built when a pattern of that form first asks, so that other programs never pay for it.
    wild: [Option<Queues>; 3],
    arrivals: u64,
    cost: usize,
}

impl Parked {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.exact.is_empty()
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// The memory that the messages take.
    pub fn cost(&self) -> usize {
        self.cost
    }

    pub fn insert(&mut self, message: Message) {
        let envelope = message.label.envelope;
        self.cost += message.cost();
        self.arrivals += 1;
        let index = self.messages.insert((self.arrivals, message));
        self.exact.push(&envelope, index);
        for (form, queues) in Form::WILD.into_iter().zip(&mut self.wild) {
            if let Some(queues) = queues {
                queues.push(&form.key(&envelope), index);
            }
        }
    }

    /// The oldest message that the pattern accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.is_empty() { None } else { self.look_up(&{ *pattern }) }
    }

    #[inline(never)]
    fn look_up(&mut self, pattern: &Pattern) -> Option<u32> {
        let (form, key) = Form::of(pattern);
        self.queues(form).first(&key)
    }

    pub fn find_all(&mut self, pattern: &Pattern) -> Vec<u32> {
        let Some(first) = self.find(pattern) else { return Vec::new() };
        let queues = self.queues(Form::of(pattern).0);
        std::iter::successors(Some(first), |&index| queues.after(index)).collect()
    }

    fn queues(&mut self, form: Form) -> &mut Queues {
        if form == Form::EXACT {
            return &mut self.exact;
        }
        self.wild[form.0 - 1].get_or_insert_with(|| {
            let mut messages: Vec<_> = self.messages.iter().collect();
            messages.sort_unstable_by_key(|(_, (arrival, _))| arrival);
            let mut queues = Queues::default();
            for (index, (_, message)) in messages {
                queues.push(&form.key(&message.label.envelope), index);
            }
            queues
        })
    }

    pub fn get(&self, index: u32) -> &Message {
        &self.messages[index].1
    }

    pub fn remove(&mut self, index: u32) -> Message {
        let (_, message) = self.messages.remove(index);
        let envelope = &message.label.envelope;
        self.cost -= message.cost();
        self.exact.remove(envelope, index);
        for (form, queues) in Form::WILD.into_iter().zip(&mut self.wild) {
            if let Some(queues) = queues {
                queues.remove(&form.key(envelope), index);
            }
        }
        if self.is_empty() && self.messages.capacity() > FLOOD {
            *self = Self::default();
        }
        message
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Message)> {
        self.messages.iter().map(|(index, (_, message))| (index, message))
    }
}
