//! The data path: sending, and finding the streams that have something to read.

use std::time::{Duration, Instant};

use super::events::{EventSource, FlowId};
use super::stream::{Buffers, End, SMALL_PACKET};
use super::{Connection, EAGER_LIMIT, Tcp, burst, frame, widen};
use crate::{Body, Capabilities, Deaf, Loss, Packet, Peer, Sent, Sink, Sleep, Transport};

/// Up to this many streams are read without asking epoll first, which saves a system call for
/// each message. With more, only a stream that has had the last few messages is.
const FEW_STREAMS: usize = 2;
const FAVOURITE_STREAK: u32 = 4;
/// How long direct reads may stand in for epoll, when they cover all streams and when only one.
const SCAN_INTERVAL_FEW: Duration = Duration::from_micros(100);
const SCAN_INTERVAL_MANY: Duration = Duration::from_micros(5);

impl Tcp {
    #[cold]
    fn attend_to_restless(&mut self, sink: &mut dyn Sink) -> bool {
        let mut happened = false;
        for peer in std::mem::take(&mut self.restless) {
            // A goodbye among what is left would make a repair needless.
            happened |= self.receive(peer, sink);
            self.start_repairs(peer);
        }
        // A doom is not announced, and the caller must not sleep before it has been met.
        happened
            || self
                .restless
                .clone()
                .into_iter()
                .any(|it| self.stream(it).is_some_and(|it| it.doom.is_some()))
    }

    #[inline]
    fn receive(&mut self, peer: Peer, sink: &mut dyn Sink) -> bool {
        let Connection::Open(stream) = &mut self.connections[peer.index()] else { return false };
        let outcome = stream.receive(&mut self.buffers, sink);
        self.check_on(peer);
        match outcome {
            Ok(false) => return false,
            Ok(true) => {
                self.burst.hear();
                let streak = if self.favourite.0 == peer { self.favourite.1 } else { 0 };
                self.favourite = (peer, streak.saturating_add(1));
            }
            Err(end) => {
                self.end(peer, end);
                if self.has_departed(peer) {
                    sink.departed(peer);
                }
            }
        }
        true
    }

    /// Reads the streams that are likely to have something.
    #[inline]
    fn receive_directly(&mut self, sink: &mut dyn Sink) -> bool {
        if self.open.len() > FEW_STREAMS {
            return self.receive(self.favourite.0, sink);
        }
        let mut happened = false;
        // Backwards, since a stream that ends leaves the list.
        for index in (0..self.open.len()).rev() {
            happened |= self.receive(self.open[index], sink);
        }
        happened
    }

    /// Serves whatever epoll reports.
    fn scan(&mut self, sink: &mut dyn Sink) -> bool {
        let mut happened = false;
        let mut alarm = false;
        for event in self.events.ready(0) {
            match event.source {
                EventSource::Flow(FlowId { peer, index }) => {
                    let Some(flow) = self.stream(peer).and_then(|it| it.flow(index)) else {
                        continue;
                    };
                    match flow.attend(&event) {
                        Ok(has_room) => happened |= has_room,
                        Err(error) => self.doom(peer, End::Unreachable(error.to_string())),
                    }
                    happened |= self.receive(peer, sink);
                }
                EventSource::Dial(id) => happened |= self.advance_dial(id),
                EventSource::Visitor(serial) => happened |= self.hear_visitor(serial),
                EventSource::Listener => self.accept(),
                EventSource::Alarm => alarm = true,
            }
        }
        // Last, so that what arrived while this process computed counts before any time limit.
        happened | (alarm && self.meet_deadlines())
    }
}

impl Transport for Tcp {
    fn send(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        let Some(Connection::Open(stream)) = self.connections.get_mut(to.index()) else {
            self.want(to);
            return Sent::Until(cursor);
        };
        let is_short = cursor == 0 && packet.size() <= SMALL_PACKET;
        if is_short && self.burst.takes(to) && stream.first().unwritten() < burst::MOST_BYTES {
            stream.defer(packet, &mut self.buffers);
            self.hold_back(to);
            self.burst.note();
            return Sent::Whole;
        }
        let sent = stream.send(packet, cursor, &mut self.buffers);
        self.check_on(to);
        match sent {
            _ if is_short => self.burst.note(),
            _ if packet.size() < widen::LONG_PACKET => {}
            Sent::Whole => self.note_long_send(to, frame::PREFIX + packet.size() - cursor),
            Sent::Until(reached) => self.note_long_send(to, reached - cursor),
        }
        sent
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.end_burst();
        let mut happened = self.buffers.holder().is_some_and(|peer| self.receive(peer, sink));
        let now = Instant::now();
        if self.next_scan.is_some_and(|time| now < time) {
            happened = happened || self.receive_directly(sink);
        } else {
            happened |= self.scan(sink);
            self.next_scan = if self.is_working() {
                None
            } else if self.open.len() <= FEW_STREAMS {
                Some(now + SCAN_INTERVAL_FEW)
            } else {
                (self.favourite.1 >= FAVOURITE_STREAK).then(|| now + SCAN_INTERVAL_MANY)
            };
        }
        happened |= !self.restless.is_empty() && self.attend_to_restless(sink);
        if !self.losses.is_empty() {
            self.losses.drain(..).for_each(|(peer, why)| sink.lost(peer, why));
            happened = true;
        }
        happened
    }

    fn take_next(&mut self, from: Peer, take: &mut dyn FnMut(u8, &[u8]) -> bool) -> Option<bool> {
        self.end_burst();
        let Some(Connection::Open(stream)) = self.connections.get_mut(from.index()) else {
            return Some(false);
        };
        let taken = stream.take_next(&mut self.buffers, take);
        taken.inspect(|_| self.burst.hear());
        self.check_on(from);
        taken
    }

    fn capabilities(&self, _peer: Peer) -> Capabilities {
        Capabilities { eager_limit: EAGER_LIMIT, fragment: EAGER_LIMIT, ..Capabilities::default() }
    }

    fn is_working(&self) -> bool {
        !self.dials.is_empty() || self.listener.is_connecting()
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        (self.next_scan, self.is_armed) = (None, true);
        sleep.watch(Some(&self.descriptor()));
    }

    fn disarm(&mut self) {
        (self.next_scan, self.is_armed) = (None, false);
    }

    fn disconnect(&mut self, peer: Peer, why: &Loss) {
        self.buffers.forget(peer);
        self.lose(peer, why.clone());
    }

    /// Waits until the peers' hosts have everything that was sent. A closed socket answers input with
    /// a reset, which discards what it has still to send. Until then flows are repaired as ever.
    fn close(&mut self) -> bool {
        self.end_burst();
        self.early.clear();
        for peer in (0..self.connections.len() as u32).map(Peer) {
            match self.stream(peer) {
                Some(stream) => stream.say_goodbye(),
                None => self.connections[peer.index()] = Connection::Lost,
            }
            self.check_on(peer);
        }
        self.dials.retain(|id, _| self.repairs.contains_key(id));
        // No event announces an acknowledgement, hence the time limit.
        for round in 0_u32.. {
            for peer in std::mem::take(&mut self.open) {
                match self.stream(peer).is_some_and(|it| it.flows().all(|flow| flow.is_delivered()))
                {
                    true => self.connections[peer.index()] = Connection::Lost,
                    false => self.open.push(peer),
                }
            }
            if self.open.is_empty() {
                break;
            }
            self.next_scan = None;
            if !self.poll(&mut Deaf) {
                self.events.ready(1 << (round / 8).min(7)).for_each(drop);
            }
        }
        self.listener.close();
        self.dials.clear();
        self.repairs.clear();
        self.connections.fill_with(|| Connection::Lost);
        self.events.silence_alarm();
        self.buffers = Buffers::new();
        true
    }
}
