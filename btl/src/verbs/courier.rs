//! Carries [`Message`]s over TCP, beside the packets of the peers that RDMA does not reach.

use std::collections::{HashMap, VecDeque};

use super::message::Message;
use crate::tcp::Tcp;
use crate::{Packet, Peer, RESERVED_KIND, Sent, Sink, Transport};

#[derive(Default)]
pub struct Courier {
    /// For each peer with unsent messages: those, and the cursor in the first.
    outgoing: HashMap<Peer, (VecDeque<Vec<u8>>, usize)>,
    /// Messages that are partly here, with their sizes.
    incoming: HashMap<Peer, (Vec<u8>, usize)>,
    /// Other packets have come over TCP too.
    has_seen_data: bool,
}

pub enum News {
    /// `None` if it cannot be read.
    Message(Option<Message>),
    Lost(String),
}

impl Courier {
    pub fn post(&mut self, to: Peer, message: &Message) {
        self.outgoing.entry(to).or_default().0.push_back(message.encode());
    }

    pub fn has_mail_for(&self, peer: Peer) -> bool {
        !self.outgoing.is_empty() && self.outgoing.contains_key(&peer)
    }

    /// Whether TCP deserves every poll.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_seen_data || !self.outgoing.is_empty()
    }

    pub fn send(&mut self, tcp: &mut Tcp) {
        self.outgoing.retain(|&peer, (messages, cursor)| {
            while let Some(message) = messages.front() {
                let packet = Packet { kind: RESERVED_KIND, header: &[], body: &message[..] };
                if let Sent::Until(reached) = tcp.send(peer, &packet, std::mem::take(cursor)) {
                    *cursor = reached;
                    return true;
                }
                messages.pop_front();
            }
            false
        });
    }

    /// Polls TCP. What is not news for RDMA goes to the sink.
    pub fn receive(&mut self, tcp: &mut Tcp, sink: &mut impl Sink) -> (bool, Vec<(Peer, News)>) {
        let mut sorter = Sorter { courier: self, sink, news: Vec::new() };
        (tcp.poll(&mut sorter), sorter.news)
    }
}

struct Sorter<'a, S> {
    courier: &'a mut Courier,
    sink: &'a mut S,
    news: Vec<(Peer, News)>,
}

impl<S: Sink> Sink for Sorter<'_, S> {
    fn begin(&mut self, from: Peer, kind: u8, size: usize, piece: &[u8]) {
        if kind != RESERVED_KIND {
            self.courier.has_seen_data = true;
            return self.sink.begin(from, kind, size, piece);
        }
        self.courier.incoming.insert(from, (Vec::new(), size));
        self.more(from, piece);
    }

    fn more(&mut self, from: Peer, piece: &[u8]) {
        let Some((bytes, size)) = self.courier.incoming.get_mut(&from) else {
            return self.sink.more(from, piece);
        };
        bytes.extend_from_slice(piece);
        if bytes.len() == *size {
            self.news.push((from, News::Message(Message::decode(bytes))));
            self.courier.incoming.remove(&from);
        }
    }

    fn landing(&mut self, from: Peer) -> Option<&mut [u8]> {
        if self.courier.incoming.contains_key(&from) { None } else { self.sink.landing(from) }
    }

    fn landed(&mut self, from: Peer, bytes: usize) {
        self.sink.landed(from, bytes);
    }

    fn lost(&mut self, peer: Peer, why: String) {
        self.courier.outgoing.remove(&peer);
        self.news.push((peer, News::Lost(why)));
    }
}
