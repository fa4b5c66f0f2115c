//! The channel from a process to itself.

use std::collections::VecDeque;

use crate::{Body, Capabilities, Packet, Peer, Sent, Sink};

/// Sends stall while this much is queued, so that a long message is never held twice.
const CAPACITY: usize = 1 << 20;

#[derive(Default)]
pub struct Own {
    packets: VecDeque<(u8, Vec<u8>)>,
    bytes: usize,
    /// The last packet's storage, for the next one.
    spare: Vec<u8>,
}

impl Own {
    pub const CAPABILITIES: Capabilities =
        Capabilities { eager_limit: 64 << 10, direct_from: 0, bulk_packet: 1 << 20 };

    #[inline(never)]
    pub fn send<B: Body + ?Sized>(&mut self, packet: &Packet<B>) -> Sent {
        if self.bytes >= CAPACITY {
            return Sent::Until(0);
        }
        let mut bytes = std::mem::take(&mut self.spare);
        bytes.resize(packet.size(), 0);
        let (header, body) = bytes.split_at_mut(packet.header.len());
        header.copy_from_slice(packet.header);
        packet.body.read(0, body);
        self.bytes += bytes.len();
        self.packets.push_back((packet.kind, bytes));
        Sent::Whole
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    #[inline(never)]
    pub fn deliver(&mut self, me: Peer, sink: &mut impl Sink) {
        for (kind, bytes) in self.packets.drain(..) {
            sink.begin(me, kind, bytes.len(), &bytes);
            self.spare = bytes;
        }
        self.bytes = 0;
    }
}
