//! What happens when a packet comes in.

use std::collections::VecDeque;

use candor_base::trace;
use candor_btl::{Loss, LossKind, Peer, Sink};

use super::peers::Queued;
use super::rendezvous::Silence;
use super::{News, State, Work};
use crate::matching::{Bytes, Content, Message};
use crate::message::{Envelope, MatchHeader};
use crate::request::{Phase, RequestId, Role};
use crate::wire::{
    Control, DATA, EAGER, FAILED, Field, NOTICE, PIECE, RTS, Reader, SPECULATIVE, SYNCHRONOUS,
};
use crate::{Class, Error, error};

/// What is on its way from one peer, if it does not come in one piece.
#[derive(Default)]
pub struct Inbound {
    /// Of the packet whose body is still coming.
    target: Option<Target>,
    /// The offsets in the message of that packet's next byte and of its end.
    next: usize,
    end: usize,
    gathered: Vec<u8>,
    /// The receives that [need attention](super::Engine::go_on_fetching), each with its size.
    pub fetching: VecDeque<(RequestId, usize)>,
    pub silence: Silence,
    /// The receive that takes the [`SPECULATIVE`] packet which comes next.
    pub speculative: Option<RequestId>,
}

#[derive(Clone, Copy)]
enum Target {
    Receive(RequestId),
    Nobody,
    /// The body names this receive's next piece on a neighbour's GPU.
    Piece(RequestId),
    /// The body is gathered, and acted on once it is whole.
    Gather {
        kind: u8,
        header: MatchHeader,
        send: Option<RequestId>,
        speculative: usize,
    },
}

impl Sink for State {
    #[inline(always)]
    fn begin(&mut self, from: Peer, kind: u8, size: usize, piece: &[u8]) {
        let mut reader = Reader(piece);
        if kind == EAGER
            && size == piece.len()
            && let Some(header) = reader.match_header()
        {
            self.peers.get_mut(from).received += 1;
            return self.match_eager(from, &header, None, reader.0);
        }
        if self.other_packet(from, kind, size - piece.len(), Reader(piece)).is_none() {
            self.refuse(from, kind);
        }
    }

    fn more(&mut self, from: Peer, piece: &[u8]) {
        let inbound = self.peers.get_mut(from).inbound();
        match (inbound.target, inbound.next) {
            (None, _) => return,
            (Some(Target::Nobody), _) => {}
            (Some(Target::Gather { .. } | Target::Piece(_)), _) => {
                inbound.gathered.extend_from_slice(piece)
            }
            (Some(Target::Receive(receive)), offset) => self.store(receive, offset, piece),
        }
        self.advance(from, piece.len());
    }

    fn landing(&mut self, from: Peer) -> Option<&mut [u8]> {
        let &mut Inbound { target, next, end, .. } = self.peers.get_mut(from).inbound();
        let Target::Receive(receive) = target? else { return None };
        let request =
            self.requests.pending(receive).filter(|it| it.fold.is_none() && it.stored == next)?;
        request.buffer.bytes_mut(next..end.min(request.wanted))
    }

    fn landed(&mut self, from: Peer, bytes: usize) {
        if let Some(Target::Receive(receive)) = self.peers.get_mut(from).inbound().target {
            self.count_as_stored(receive, bytes);
        }
        self.advance(from, bytes);
    }

    #[inline]
    fn is_sated(&self) -> bool {
        self.sated
    }

    fn completed(&mut self, token: u64) {
        let id = RequestId::from_word(token);
        match self.requests[id].role {
            Role::Receive => self.after_get(id),
            _ => self.requests.finish(id, Phase::Done),
        }
    }

    #[cold]
    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.hear_of_loss(peer, loss);
    }
}

impl State {
    /// Fails all that is under way with the peer, and all that will be.
    pub(super) fn give_up_on(&mut self, peer: Peer, why: Error) {
        let error = self.peers.get_mut(peer).lose(why);
        self.has_had_failure = true;
        self.work.retain(|work| !matches!(*work, Work::Fetch(from) if from == peer));
        self.requested = Default::default();
        self.changes += 1;
        let stranded = self.requests.iter().filter(|(_, r)| r.peer == Some(peer) && !r.is_over());
        for id in stranded.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_unmatched(id, error.clone());
        }
        self.devices.mappings.forget(peer, None);
    }

    /// Fails a request, which may be a receive that is still posted.
    pub(super) fn fail_unmatched(&mut self, id: RequestId, error: Error) {
        if self.requests[id].is_posted() {
            self.posted.remove(&self.requests[id].pattern(), id);
        }
        self.requests.fail(id, error);
    }

    /// An eager message has come in one piece.
    #[inline(always)]
    fn match_eager(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        send: Option<RequestId>,
        data: &[u8],
    ) {
        let arrival = self.unexpected.number_arrival();
        let Some(receive) = self.take_posted(&header.envelope) else {
            let content = Content::Eager(Bytes::copy_of(data));
            return self.keep_unexpected(Message { from, header: *header, arrival, send, content });
        };
        self.requests[receive].accept(from, header, arrival);
        self.deliver_whole(receive, (from, send), data);
    }

    #[inline(always)]
    pub(super) fn take_posted(&mut self, envelope: &Envelope) -> Option<RequestId> {
        self.posted.take(envelope).map(|index| self.requests.at(index))
    }

    /// Gives the receive that was posted for it, if any.
    pub(super) fn match_message(&mut self, message: Message) -> Option<RequestId> {
        let receive = self.take_posted(&message.header.envelope);
        match receive {
            Some(receive) => self.deliver(receive, message),
            None => self.keep_unexpected(message),
        }
        receive
    }

    /// Any packet but a whole eager one. `later` bytes of it are still to come. `None` means that it
    /// makes no sense.
    #[inline(never)]
    fn other_packet(
        &mut self,
        from: Peer,
        kind: u8,
        later: usize,
        mut reader: Reader,
    ) -> Option<()> {
        if self.peers.get_mut(from).lost.is_some() {
            return Some(());
        }
        let (target, start) = match kind {
            DATA => {
                let (receive, start) = (reader.field()?, reader.field()?);
                let expected = self.requests.pending(receive);
                expected
                    .is_none_or(|it| it.is_moving(Role::Receive, from) && start <= it.stored)
                    .then_some(())?;
                (Target::Receive(receive), start)
            }
            PIECE => (Target::Piece(reader.field()?), 0),
            SPECULATIVE => {
                let receive = self.peers.get_mut(from).inbound().speculative.take();
                (receive.map_or(Target::Nobody, Target::Receive), 0)
            }
            EAGER | SYNCHRONOUS | RTS | FAILED | NOTICE => {
                let header = reader.match_header()?;
                let send =
                    if matches!(kind, SYNCHRONOUS | RTS) { Some(reader.field()?) } else { None };
                let (size, speculative) = match kind {
                    RTS => (reader.field()?, reader.field()?),
                    _ => (reader.0.len() + later, 0),
                };
                let header = MatchHeader { size, ..header };
                if kind == SYNCHRONOUS && later == 0 {
                    self.peers.get_mut(from).received += 1;
                    self.match_eager(from, &header, send, reader.0);
                    return Some(());
                }
                self.peers.get_mut(from).sends_long = later > 0 || kind == RTS;
                let is_data = matches!(kind, EAGER | SYNCHRONOUS);
                match is_data.then(|| self.take_posted(&header.envelope)).flatten() {
                    None => (Target::Gather { kind, header, send, speculative }, 0),
                    Some(receive) => {
                        let request = &mut self.requests[receive];
                        request.accept(from, &header, self.unexpected.number_arrival());
                        send.inspect(|_| request.transfer().send = send);
                        (Target::Receive(receive), 0)
                    }
                }
            }
            _ => {
                self.peers.get_mut(from).received += 1;
                self.obey(from, Control::decode(kind, reader.0)?);
                return Some(());
            }
        };
        let (inbound, len) = (self.peers.get_mut(from).inbound(), reader.0.len() + later);
        if let Target::Gather { .. } = target {
            inbound.gathered = self.spares.take(len);
            inbound.gathered.reserve_exact(len);
        }
        (inbound.target, inbound.next, inbound.end) = (Some(target), start, start + len);
        self.more(from, reader.0);
        Some(())
    }

    /// So many more bytes of the unfinished packet have been dealt with.
    fn advance(&mut self, from: Peer, bytes: usize) {
        let peer = self.peers.get_mut(from);
        let inbound = peer.inbound();
        (inbound.next, inbound.silence) = (inbound.next + bytes, Silence::None);
        self.changes += 1;
        if inbound.next < inbound.end {
            return;
        }
        let (target, body) = (inbound.target.take(), std::mem::take(&mut inbound.gathered));
        peer.received += 1;
        if let Some(Target::Piece(receive)) = target {
            return self
                .hear_of_piece(from, receive, &body)
                .unwrap_or_else(|| self.refuse(from, PIECE));
        }
        let Some(Target::Gather { kind, header, send, speculative }) = target else { return };
        let content = match kind {
            FAILED => return self.hear_of_failure(from, header.envelope, &body),
            NOTICE => return self.hear(News::Notice(from, body)),
            RTS => Content::Rts(body.into()),
            _ => Content::Eager(Bytes::Long(body.into())),
        };
        let arrival = self.unexpected.number_arrival();
        let receive = self.match_message(Message { from, header, arrival, send, content });
        self.await_speculative(from, receive, speculative);
    }

    /// The peer's requests fail only once its transport has let go of their buffers.
    #[cold]
    fn refuse(&mut self, from: Peer, kind: u8) {
        let why =
            format!("peer {} sent a packet of kind {kind} that this version cannot read", from.0);
        self.work.push_back(Work::Disconnect(from, LossKind::BadPacket.because(why)));
    }

    pub(super) fn obey(&mut self, from: Peer, control: Control) {
        trace!(Pml, "from peer {}: {control:?}", from.0);
        if let Some((id, role)) = control.subject() {
            // An operation may end while packets about it are on their way.
            let Some(request) = self.requests.pending(id) else { return };
            let is_in_range = match control {
                Control::Cts { start, end, .. } => start <= end && end <= request.buffer.len(),
                Control::Put { start, end, .. } | Control::NextPiece { start, end, .. } => {
                    start < end && end <= request.buffer.len()
                }
                Control::PutDone { bytes, .. } => bytes <= request.wanted,
                _ => true,
            };
            if (request.role, request.peer, is_in_range) != (role, Some(from), true) {
                return self.refuse(from, control.encode().0);
            }
        }
        match control {
            Control::Cts { send, receive, start, end } => {
                self.judge_guess(from, send, start);
                self.enqueue(from, Queued::Data { send, receive, start, end });
                self.sated = true;
            }
            // The receiver is copying its piece right now, and will not wait for long.
            Control::Put { .. } => self.work.push_front(Work::Put(from, control)),
            Control::PutDone { receive, bytes } => self.after_copy(receive, bytes),
            Control::Fin { send } => self.hear_fin(from, send),
            Control::Cancel { send } => self.drop_cancelled(from, send),
            Control::Cancelled { send } => self.requests.finish(send, Phase::Cancelled),
            Control::Refused { send, class } => {
                self.hear_refusal(from, send, Class::numbered(class))
            }
            // A neighbour reads whom we watch and the watch's id from two words, so it may have got
            // the id of a later watch on someone else. The one on itself is then over.
            Control::Nudge { receive } => {
                let watch = self.requests.pending(receive);
                if watch.is_some_and(|it| (it.phase, it.peer) == (Phase::Watching, Some(from))) {
                    self.requests.finish(receive, Phase::Done);
                }
            }
            Control::Throttle {} => {
                let peer = self.peers.get_mut(from);
                (peer.is_throttled, peer.clear_below) = (true, 0);
            }
            Control::Resume {} => self.peers.get_mut(from).is_throttled = false,
            Control::NextPiece { send, receive, start, end } => {
                self.refill(send, receive, start..end)
            }
            Control::Unmap { id } => self.devices.mappings.forget(from, Some(id)),
            Control::Unreadable { receive } => {
                let source = self.requests[receive].header.envelope.source;
                let why = error!(
                    Other,
                    "rank {source} could not read the message from its GPU; its own error says why"
                );
                self.end_receive(receive, Err(why));
            }
        }
    }
}
