//! The rendezvous, by which a long message's data moves once a receive has matched its RTS.
//!
//! The RTS names a [`Source`]: what the receiver needs to fetch the data alone. The receiver then
//! chooses one of the ways in [`Fetch`]. Whatever cannot be fetched, or fails half-way, it asks for
//! with a CTS, and gets as packets.
//!
//! ```text
//! sender                receiver        sender                receiver
//!    │──── RTS + source ───►│              │──────── RTS ────────►│
//!    │◄═══ get, or IPC ════►│              │◄─────── CTS ─────────│
//!    │◄─────── FIN ─────────│              │════ DATA, DATA ═════►│
//! ```
//!
//! A send ends when the FIN arrives or the last DATA has left, whichever is first. Between neighbours,
//! the first bytes may also [follow the RTS unasked](speculation).

mod neighbour;
mod speculation;

use candor_base::sys::memcheck;
use candor_base::trace;
use candor_btl::accelerator::settled;
use candor_btl::{Distance, Peer, Remote, Rma, Started, queue_by_size};

pub use self::neighbour::Silence;
pub use self::speculation::Guesses;
use super::device::DeviceRoute;
use super::{Engine, LONGEST_TURN, State, Work};
use crate::Result;
use crate::request::{Request, RequestId};
use crate::wire::{Control, Field, Source};

/// How a receive gets its data.
#[derive(Default)]
pub enum Fetch {
    /// It waits for packets, or for an adapter's get.
    #[default]
    Passive,
    /// It waits for packets from a neighbour, but gets the data itself while that is silent.
    Watchful(Remote),
    /// It gets pieces from a neighbour, who is offered others to put. Those before `next` are
    /// dealt out.
    Shared { from: Remote, next: usize, refusals: u32 },
    /// It copies pieces from a send of this process.
    Own,
}

impl Engine {
    /// Settles what a send's RTS says, as soon as the transport can tell.
    pub(super) fn find_source(&mut self, to: Peer, send: RequestId) {
        let (request, transport) = (&mut self.state.requests[send], self.network.to(to));
        let memory = request.buffer.span().filter(|it| it.size() > 0);
        let transfer = request.transfer();
        if transfer.source.is_some() || transport.capabilities(to).rma == Rma::None {
            return;
        }
        transfer.registration = memory.and_then(|it| settled(|| transport.register(to, it)));
        let remote = transfer.registration.as_ref().map(|it| it.remote);
        transfer.source =
            Some(remote.map(|it| Source::Registered(it).encode()).unwrap_or_default());
        if !request.buffer.is_on_device() {
            let size = request.buffer.len();
            self.state.requests[send].transfer().speculative = self.speculate(to, size, remote);
        }
    }

    /// A receive has matched an RTS.
    pub(super) fn begin_fetch(&mut self, from: Peer, receive: RequestId) {
        if self.state.awaits_mark(receive) {
            return;
        }
        let request = &mut self.state.requests[receive];
        let (into, folds) = (request.buffer.slice(0..request.wanted), request.fold.is_some());
        let source = request.transfer().source.take();
        let has_packets_coming = request.transfer().speculative > 0;
        if into.is_empty() {
            return self.state.end_receive(receive, Ok(()));
        } else if !folds && self.network.route(from).distance() == Distance::Own {
            return self.state.copy_from_own_send(from, receive);
        }
        let capabilities = self.network.capabilities(from);
        let dense = into.span().filter(|_| !folds && !has_packets_coming);
        let source = source.as_deref().and_then(Source::decode);
        let is_mapped = matches!(capabilities.rma, Rma::Cpu { .. })
            && matches!(source, Some(Source::Registered(it)) if Remote::is_mapped(it.address));
        let dense = dense.filter(|_| is_mapped || into.len() >= capabilities.direct_from);
        trace!(Pml, "{receive:?} matches an RTS from peer {}, with {source:x?}", from.0);
        match (source, capabilities.rma) {
            (Some(Source::Ipc(export)), _) => self.state.fetch_by_ipc(receive, export),
            (Some(Source::Registered(remote)), Rma::Cpu { .. }) => {
                let fetch = match dense.filter(|it| it.device().is_none()) {
                    Some(_) => Fetch::Shared { from: remote, next: 0, refusals: 0 },
                    None => {
                        self.state.ask_for_packets(receive);
                        Fetch::Watchful(remote)
                    }
                };
                self.state.attend_to(from, receive, fetch);
            }
            (Some(Source::Registered(remote)), Rma::Adapter) => {
                let get = |into| self.network.to(from).get(from, into, remote, receive.to_word());
                match settled(|| dense.map_or(Started::Refused, get)) {
                    Started::Complete => self.state.after_get(receive),
                    Started::Refused => self.state.ask_for_packets(receive),
                    Started::Pending if into.is_on_device() => {
                        self.state.devices.note_route(DeviceRoute::GpuDirect, from);
                    }
                    Started::Pending => memcheck::note_written(into.addresses().start, into.len()),
                }
            }
            _ => self.state.ask_for_packets(receive),
        }
    }

    /// Takes the next step of the first of the receives from this peer that need attention, and
    /// says whether anything moved. A step is short, so that other messages get their turn.
    pub(super) fn go_on_fetching(&mut self, from: Peer) -> bool {
        let moved = loop {
            let fetching = &mut self.state.peers.get_mut(from).inbound().fetching;
            let Some(&(receive, _)) = fetching.front() else { return false };
            let Some(request) = self.state.requests.pending(receive) else {
                fetching.pop_front();
                continue;
            };
            match &mut request.transfer().fetch {
                Fetch::Passive => _ = fetching.pop_front(),
                &mut Fetch::Watchful(remote) => break self.watch(from, receive, remote),
                &mut Fetch::Shared { from: remote, next, refusals } => {
                    self.share(from, receive, (remote, next, refusals));
                    break true;
                }
                Fetch::Own => {
                    self.state.copy_from_own_send(from, receive);
                    break true;
                }
            }
        };
        self.state.work.push_back(Work::Fetch(from));
        moved
    }
}

impl State {
    /// Has [`Engine::go_on_fetching`] called for the receive.
    pub(super) fn attend_to(&mut self, from: Peer, receive: RequestId, fetch: Fetch) {
        let (request, inbound) = (&mut self.requests[receive], self.peers.get_mut(from).inbound());
        request.transfer().fetch = fetch;
        if inbound.fetching.is_empty() {
            inbound.silence = Default::default();
            self.work.push_back(Work::Fetch(from));
        }
        queue_by_size(&mut inbound.fetching, (receive, request.wanted), |&(_, size)| size);
    }

    /// For a receive that has matched a send of this process. Among threads it copies only a piece.
    fn copy_from_own_send(&mut self, me: Peer, receive: RequestId) {
        let request = &mut self.requests[receive];
        let (start, send) = (request.stored, request.transfer().send);
        let (into, wanted) = (request.buffer.clone(), request.wanted);
        let sent = send.and_then(|send| self.requests.pending(send));
        let is_readable =
            |it: &&mut Request| it.transfer.as_ref().is_none_or(|it| !it.on_device.has_failed());
        let Some(sent) = sent.filter(is_readable) else { return self.ask_for_packets(receive) };
        let is_whole = !self.is_threaded || into.is_on_device() || sent.buffer.is_on_device();
        let piece = start..if is_whole { wanted } else { wanted.min(start + LONGEST_TURN) };
        let copy = || into.slice(piece.clone()).copy_from(&sent.buffer.slice(piece.clone()));
        if let failure @ Err(_) = settled(copy) {
            return self.end_receive(receive, failure);
        }
        if start == 0 && piece.end < wanted {
            self.attend_to(me, receive, Fetch::Own);
        }
        self.count_as_stored(receive, piece.len());
    }

    /// Sends the CTS, for all that the receive has not stored and that is not on its way.
    pub(super) fn ask_for_packets(&mut self, receive: RequestId) {
        let request = &mut self.requests[receive];
        let (from, stored, end) = (request.partner(), request.stored, request.wanted);
        let transfer = request.transfer();
        (transfer.fetch, transfer.needs_no_fin) = (Fetch::Passive, true);
        transfer.requested = end - stored;
        self.requested.add(end - stored);
        let start = stored.max(transfer.speculative).min(end);
        let send = transfer.send.expect("an RTS names its send");
        self.tell(from, Control::Cts { send, receive, start, end });
    }

    /// Ends a matched receive whose data did not come in one piece. Any that still comes is dropped.
    pub(super) fn end_receive(&mut self, receive: RequestId, outcome: Result<()>) {
        let request = &mut self.requests[receive];
        let (from, is_whole) = (request.partner(), outcome.is_ok());
        request.error = outcome.err();
        // A mapping of the sender's memory is closed before the sender may free that.
        let fin = request.transfer.take().and_then(|transfer| {
            self.requested.remove(transfer.requested);
            transfer.send.filter(|_| !(transfer.needs_no_fin && is_whole))
        });
        self.finish_receive(receive, from, fin);
    }

    /// On the sender, after a FIN.
    pub(super) fn hear_fin(&mut self, to: Peer, send: RequestId) {
        let request = &self.requests[send];
        let is_registered = request.transfer.as_ref().is_some_and(|it| it.registration.is_some());
        if is_registered && request.buffer.is_on_device() {
            self.devices.note_route(DeviceRoute::GpuDirect, to);
        }
        self.end_send(to, send);
        // The peer's next message may be for a receive that this send's caller is about to post.
        self.sated |= self.posted.is_empty();
    }
}
