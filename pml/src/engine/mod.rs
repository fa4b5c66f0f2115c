//! The protocols, as a value that one thread drives at a time. Nothing here blocks or calls the
//! user's code.

#![forbid(unsafe_code)]

mod arrival;
mod bans;
mod cancel;
pub mod device;
mod failure;
mod news;
mod peers;
mod receive;
mod rendezvous;
mod returned;
mod rma;
mod send;
mod store;
mod transfer;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use candor_base::trace;
use candor_btl::{Loss, Network, Peer, Sink, Sleep};

use crate::matching::{PostedQueue, UnexpectedQueue};
use crate::request::{RequestId, Requests};
use crate::spares::Spares;
use crate::wire::Control;
pub use bans::Scope;
pub use news::News;
use peers::{PeerState, Peers, Queued};
pub use receive::Shortcut;
pub use rma::Access;
use store::Requested;
pub use transfer::Transfer;

/// How many bytes may pass on the fast paths, which look at one peer only, before all are polled.
const POLL_BUDGET: usize = 1 << 20;
/// What each message counts for, on top of its bytes.
const MESSAGE_COST: usize = 1 << 10;
/// After so many bytes of long messages, arrivals, other peers and other threads get their turn.
const LONGEST_TURN: usize = 2 << 20;
/// How often a sleeper looks at a GPU that it waits for.
const GPU_NAP: Duration = Duration::from_micros(100);

pub struct Engine {
    pub network: Network,
    pub state: State,
}

/// All of an engine but its network, which borrows this while it delivers.
#[derive(Default)]
pub struct State {
    pub requests: Requests,
    pub unexpected: UnexpectedQueue,
    pub peers: Peers,
    pub devices: Box<device::Devices>,
    posted: PostedQueue,
    /// Peers with packets to send.
    backlogged: Vec<Peer>,
    work: VecDeque<Work>,
    /// Peers that were told to send an RTS for every message.
    throttled: Vec<Peer>,
    /// By the receive that was given up.
    returned: HashMap<RequestId, returned::Returned>,
    failed_calls: failure::FailedCalls,
    pub bans: bans::Bans,
    /// A peer was lost, a call has failed or a ban was made. Until then no receive looks for any.
    has_had_failure: bool,
    pub mail: news::Mail,
    eager_budget: usize,
    /// Other threads of the program may be waiting for the engine.
    pub is_threaded: bool,
    /// Bytes since the last poll, towards [`POLL_BUDGET`].
    unpolled: usize,
    /// This poll has brought work, or filled the last posted receive. What follows may be for the
    /// program's next one, and would have to be copied twice.
    sated: bool,
    requested: Requested,
    spares: Spares,
    /// Unexpected messages that were dropped with their context.
    pub dropped: u64,
    /// Counts whatever a waiter could care about, finished requests apart.
    pub changes: u64,
}

/// What needs the network, and so waits until that has finished delivering.
enum Work {
    /// This receive has matched an RTS.
    Matched(Peer, RequestId),
    /// It is here for as long as the peer's [`fetching`](arrival::Inbound::fetching) is not empty.
    Fetch(Peer),
    Put(Peer, Control),
    /// It is here for as long as a request waits for a GPU.
    Gpus,
    Disconnect(Peer, Loss),
}

impl Engine {
    pub fn new(network: Network, eager_budget: usize) -> Self {
        Self { network, state: State { eager_budget, ..State::default() } }
    }

    /// Takes in what has arrived and sends what fits. Says whether anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        (self.state.unpolled, self.state.sated) = (0, false);
        self.network.poll(&mut self.state) | self.push()
    }

    /// Prepares to sleep. The caller must then make [`progress`](Self::progress) once more, sleep
    /// only if nothing moved, and disarm the network.
    pub fn arm(&mut self) -> Sleep {
        let mut sleep = self.network.arm();
        // Nothing announces that a neighbour's silence has got too long.
        if !self.state.work.is_empty() {
            sleep.nap();
        }
        if self.state.devices.are_working() {
            sleep.nap_for(GPU_NAP);
        }
        sleep
    }

    /// Does what is waiting to be done here, without looking for arrivals.
    #[inline]
    fn push(&mut self) -> bool {
        let worked = !self.state.work.is_empty() && self.work();
        worked | (!self.state.backlogged.is_empty() && self.flush())
    }

    /// Work that this leads to is left for the next pass.
    #[inline(never)]
    fn work(&mut self) -> bool {
        let mut moved = false;
        for _ in 0..self.state.work.len() {
            let Some(work) = self.state.work.pop_front() else { break };
            moved |= !matches!(work, Work::Fetch(_) | Work::Gpus);
            match work {
                Work::Matched(_, receive) if !self.state.requests.is_pending(receive) => {}
                Work::Matched(from, receive) => self.begin_fetch(from, receive),
                Work::Fetch(from) => moved |= self.go_on_fetching(from),
                Work::Gpus => moved |= self.attend_to_gpus(),
                Work::Put(to, offer) => self.put(to, offer),
                Work::Disconnect(peer, loss) => {
                    self.network.to(peer).disconnect(peer, &loss);
                    self.state.lost(peer, loss);
                }
            }
        }
        self.state.changes += u64::from(moved);
        moved
    }

    /// Keeps a rank that is always lucky on the fast paths from ignoring its other peers.
    #[inline]
    fn spend_poll_budget(&mut self, bytes: usize) {
        self.state.unpolled += bytes + MESSAGE_COST;
        if self.state.unpolled > POLL_BUDGET {
            self.overdue_progress();
        }
    }

    #[cold]
    fn overdue_progress(&mut self) {
        self.progress();
    }
}

impl State {
    /// Differs from an earlier reading if a waiter should look again.
    #[inline]
    pub fn events(&self) -> u64 {
        self.changes + self.requests.finished()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty() || !self.work.is_empty()
    }

    /// For a peer that is about to be given something to send.
    fn backlog(&mut self, to: Peer) -> &mut PeerState {
        let peer = self.peers.get_mut(to);
        if !std::mem::replace(&mut peer.is_backlogged, true) {
            self.backlogged.push(to);
        }
        peer.clear_below = 0;
        self.changes += 1;
        peer
    }

    fn enqueue(&mut self, to: Peer, item: Queued) {
        self.backlog(to).enqueue(item);
    }

    fn tell(&mut self, to: Peer, control: Control) {
        trace!(Pml, "to peer {}: {control:?}", to.0);
        self.enqueue(to, Queued::Control(control));
    }
}
