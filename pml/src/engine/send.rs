//! Starting sends, and handing queued packets to the transport.

use candor_base::trace;
use candor_btl::{Body, Packet, Peer, Remote, Rma, Sent};

use super::peers::{Leaving, Queued};
use super::{Engine, LONGEST_TURN, State};
use crate::message::{Envelope, Mode, Outgoing, Signature};
use crate::request::{Phase, Request, RequestId};
use crate::wire::{
    Control, DATA, EAGER, FAILED, Field, Header, NOTICE, PIECE, RTS, SIGNED, SPECULATIVE,
    SYNCHRONOUS, UNSIGNED,
};
use crate::{Buffer, Result};

/// From this size on, a second copy takes longer than an RTS and a FIN.
const MAPPED_FROM: usize = 16 << 10;

impl Engine {
    /// Returns no request if the message has already left.
    #[inline(always)]
    pub fn start_send(&mut self, outgoing: &Outgoing) -> Result<Option<RequestId>> {
        let peer = self.state.peers.get_mut(outgoing.to);
        if let Some(body) = outgoing.data.as_slice()
            && body.len() < peer.clear_below
            && outgoing.mode == Mode::Standard
            && (body.len() < MAPPED_FROM || !outgoing.envelope.context.is_signed())
        {
            peer.sent += 1;
            // The same call twice, so that each has a header of a length known when compiling.
            let sent = match outgoing.envelope.context.is_signed() {
                true => self.send_eager::<SIGNED>(outgoing, Some(&outgoing.signature), body),
                false => self.send_eager::<UNSIGNED>(outgoing, None, body),
            };
            return Ok(match sent {
                Sent::Whole => {
                    self.spend_poll_budget(body.len());
                    None
                }
                Sent::Until(cursor) => Some(self.state.continue_later(&{ *outgoing }, cursor)),
            });
        }
        // Slow paths get copies, which lets the fast one keep the original in registers.
        self.queue_send(&{ *outgoing })
    }

    #[inline(always)]
    fn send_eager<const N: usize>(
        &mut self,
        outgoing: &Outgoing,
        signature: Option<&Signature>,
        body: &[u8],
    ) -> Sent {
        let header = Header::<N>::of(&outgoing.envelope, signature);
        self.network
            .send_short(outgoing.to, &Packet { kind: EAGER, header: header.as_bytes(), body })
    }

    #[inline(never)]
    fn queue_send(&mut self, outgoing: &Outgoing) -> Result<Option<RequestId>> {
        let (to, size) = (outgoing.to, outgoing.data.len());
        let peer = self.state.peers.get_mut(to);
        if let Some(error) = &peer.lost {
            return Err(error.clone());
        }
        let is_throttled = peer.is_throttled;
        let kind = match outgoing.mode {
            _ if is_throttled || size > self.network.capabilities(to).eager_limit => RTS,
            _ if self.is_better_fetched(outgoing) => RTS,
            Mode::Standard => EAGER,
            Mode::Synchronous => SYNCHRONOUS,
        };
        let send = self.state.requests.insert_with(|| Request::send(outgoing));
        if kind == RTS {
            trace!(Pml, "RTS to peer {}: {send:?}, {size} bytes, {:?}", to.0, outgoing.envelope);
        }
        match outgoing.data.is_on_device().then(|| self.prepare_on_device(to, send)) {
            Some(Err(error)) => self.state.requests.fail(send, error),
            _ => self.state.enqueue(to, Queued::Message { send, kind }),
        }
        self.flush();
        self.spend_poll_budget(if kind == RTS { 0 } else { size });
        match self.state.requests.take(send) {
            Some(outcome) => outcome.map(|_| None),
            None => Ok(Some(send)),
        }
    }

    /// Programs rely on it that their own sends are buffered, but collectives do not.
    fn is_better_fetched(&mut self, Outgoing { to, data, envelope, .. }: &Outgoing) -> bool {
        let memory = data.span().filter(|_| data.len() >= MAPPED_FROM);
        let memory = memory.filter(|_| envelope.context.is_signed());
        memory.is_some_and(|it| Remote::is_mapped(self.network.to(*to).address_for(*to, it)))
    }

    /// Sends what there is room for, to every peer. Says whether anything left.
    #[inline(never)]
    pub(super) fn flush(&mut self) -> bool {
        let mut moved = false;
        let mut peers = std::mem::take(&mut self.state.backlogged);
        peers.retain(|&peer| !self.flush_to(peer, &mut moved));
        self.state.backlogged = peers;
        moved
    }

    /// Says whether nothing is left for this peer.
    fn flush_to(&mut self, to: Peer, moved: &mut bool) -> bool {
        if let Some(mut packet) = self.state.peers.get_mut(to).leaving.take()
            && !self.offer(to, &mut packet, moved)
        {
            self.state.peers.get_mut(to).leaving = Some(packet);
            return false;
        }
        let (capabilities, finished) =
            (self.network.capabilities(to), self.state.requests.finished());
        let mut fragments = 0;
        while let Some(mut packet) = self.state.next_packet(to, capabilities.fragment) {
            if !self.offer(to, &mut packet, moved) {
                self.state.peers.get_mut(to).leaving = Some(Box::new(packet));
                return false;
            }
            // A receiver that keeps up would otherwise get a message of any length in this call.
            fragments += if packet.kind == DATA { packet.range.len() } else { 0 };
            if fragments >= LONGEST_TURN && !self.state.peers.get_mut(to).bulk.is_empty() {
                return false;
            }
        }
        *moved |= self.state.requests.finished() != finished;
        let peer = self.state.peers.get_mut(to);
        if !peer.urgent.is_empty() {
            return false;
        }
        peer.is_backlogged = false;
        if !peer.is_throttled && peer.lost.is_none() {
            peer.clear_below = capabilities.eager_limit.saturating_add(1);
        }
        self.state.changes += 1;
        true
    }

    /// Says whether the transport is done with the packet.
    fn offer(&mut self, to: Peer, packet: &mut Leaving, moved: &mut bool) -> bool {
        let Leaving { kind, send, cursor, is_unwanted, .. } = *packet;
        match send {
            // The rest would block the channel until the receiver's next call, if there is one.
            Some(send)
                if is_unwanted && matches!(self.network.capabilities(to).rma, Rma::Cpu { .. }) =>
            {
                self.state.peers.get_mut(to).sent -= 1;
                self.state.requests.finish(send, Phase::Done);
                *moved = true;
                return true;
            }
            Some(send) if kind == RTS && cursor == 0 => {
                self.find_source(to, send);
                let speculative = self.state.requests[send].transfer().speculative;
                packet.header.replace_last(speculative.to_word());
            }
            _ => {}
        }
        let request = send.map(|send| &self.state.requests[send]);
        let (transfer, range) =
            (request.and_then(|it| it.transfer.as_deref()), packet.range.clone());
        let body: &dyn Body = match (request, transfer.and_then(|it| it.on_device.staged.front())) {
            (Some(_), Some(staged)) => &staged.part(range),
            (Some(request), None) if !matches!(kind, RTS | PIECE) => &request.buffer.slice(range),
            _ => &transfer.and_then(|it| it.source.as_deref()).unwrap_or_default(),
        };
        let header = packet.header.as_bytes();
        if let Sent::Until(reached) = self.network.send(to, &Packet { kind, header, body }, cursor)
        {
            (*moved, packet.cursor) = (*moved || reached != cursor, reached);
            return false;
        }
        *moved = true;
        send.inspect(|&send| self.state.after_packet(to, send, packet));
        true
    }
}

impl State {
    /// Queues a packet of the engine's own, for which nobody waits.
    pub(super) fn send_own(&mut self, to: Peer, envelope: Envelope, kind: u8, body: Vec<u8>) {
        if self.peers.get_mut(to).lost.is_none() {
            let request = || Request::send(&Outgoing::new(to, envelope, &Buffer::EMPTY));
            let send = self.requests.insert_with(request);
            self.requests.release_with(send, body);
            self.enqueue(to, Queued::Message { send, kind });
        }
    }

    /// Makes a request of a message that the transport did not take whole.
    #[inline(never)]
    fn continue_later(&mut self, outgoing: &Outgoing, cursor: usize) -> RequestId {
        let send = self.requests.insert_with(|| Request::send(outgoing));
        let packet = Leaving { cursor, ..self.first_packet(send, EAGER) };
        self.backlog(outgoing.to).leaving = Some(Box::new(packet));
        send
    }

    fn first_packet(&self, send: RequestId, kind: u8) -> Leaving {
        let Request { header: matched, buffer, .. } = &self.requests[send];
        let signature = matched.envelope.context.is_signed().then_some(&matched.signature);
        let mut header = Header::of(&matched.envelope, signature);
        if matches!(kind, SYNCHRONOUS | RTS) {
            header.push(send.to_word());
        }
        if kind == RTS {
            header.push(matched.size.to_word());
            header.push(0);
        }
        let range = 0..if kind == RTS { 0 } else { buffer.len() };
        let is_last = matches!(kind, EAGER | FAILED | NOTICE);
        Leaving { send: Some(send), range, is_last, ..Leaving::new(kind, header) }
    }

    /// Data waits behind everything else, so a long message delays a short one by one fragment.
    fn next_packet(&mut self, to: Peer, fragment: usize) -> Option<Leaving> {
        let packet = loop {
            let (place, peer) = (self.next_urgent(to), self.peers.get_mut(to));
            match place
                .and_then(|place| peer.urgent.remove(place))
                .or_else(|| peer.bulk.pop_front())?
            {
                // A send that has ended stays in the queue, so that nobody searches for it.
                Queued::Message { send, .. }
                | Queued::Speculative { send }
                | Queued::Data { send, .. }
                | Queued::Piece { send, .. }
                    if !self.requests.is_pending(send) => {}
                // Even a short one, if its GPU has failed.
                Queued::Message { send, .. } if self.requests[send].buffer.is_on_device() => {
                    break self.first_packet(send, RTS);
                }
                Queued::Piece { send, receive } => {
                    let mut header = Header::new();
                    header.push(receive.to_word());
                    break Leaving { kind: PIECE, header, ..self.first_packet(send, RTS) };
                }
                Queued::Message { send, kind } => break self.first_packet(send, kind),
                Queued::Control(control) => break control.into(),
                Queued::Speculative { send } => {
                    let range = 0..self.requests[send].transfer().speculative;
                    let packet = Leaving::new(SPECULATIVE, Header::new());
                    break Leaving { send: Some(send), range, ..packet };
                }
                // The receiver wants no more than has left unasked.
                Queued::Data { send, start, end, .. } if start == end => {
                    self.requests.finish(send, Phase::Done);
                }
                Queued::Data { send, receive, start, end } => {
                    let is_on_device = self.requests[send].buffer.is_on_device();
                    let staged = is_on_device.then(|| self.stage_out((send, receive), start..end));
                    let next = match staged.unwrap_or(Ok(end - start)) {
                        Ok(0) => continue,
                        Ok(ready) => start + ready.min(fragment),
                        Err(error) => {
                            self.requests.fail(send, error);
                            break Control::Unreadable { receive }.into();
                        }
                    };
                    if next < end {
                        self.peers.get_mut(to).bulk.push_front(Queued::Data {
                            send,
                            receive,
                            start: next,
                            end,
                        });
                    }
                    let (mut header, is_last) = (Header::new(), next == end);
                    header.push(receive.to_word());
                    header.push(start.to_word());
                    let packet = Leaving::new(DATA, header);
                    break Leaving { send: Some(send), range: start..next, is_last, ..packet };
                }
            }
        };
        self.peers.get_mut(to).sent += 1;
        Some(packet)
    }

    /// Ends a send whose receiver wants no more of it, as soon as the transport allows.
    pub(super) fn end_send(&mut self, to: Peer, send: RequestId) {
        match self.peers.get_mut(to).leaving.as_mut().filter(|it| it.send == Some(send)) {
            Some(packet) => packet.is_unwanted = true,
            None => self.requests.finish(send, Phase::Done),
        }
        self.changes += 1;
    }

    fn after_packet(&mut self, to: Peer, send: RequestId, packet: &Leaving) {
        let request = &mut self.requests[send];
        request.phase = Phase::Moving;
        if packet.is_last
            || packet.is_unwanted
            || self.failed_calls.of(to, &request.header.envelope).is_some()
        {
            self.requests.finish(send, Phase::Done);
        } else if packet.kind == RTS && request.transfer().speculative > 0 {
            self.peers.get_mut(to).urgent.push_front(Queued::Speculative { send });
        }
    }
}
