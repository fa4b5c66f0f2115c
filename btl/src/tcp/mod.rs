//! The TCP transport: a stream of packets for each pair of processes, made on first use.
//!
//! This file holds the table of peers, and `transport` the data path; `connect` takes a peer from one
//! state to the next. A stream runs over one or more flows (`widen`), each of which survives the loss of
//! its socket (`repair`). There is no thread here, so a connection advances only while both ends poll.

#![forbid(unsafe_code)]

mod adapter;
mod address;
mod burst;
mod connect;
mod dial;
mod events;
mod flow;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
pub(crate) mod interfaces;
mod listener;
mod repair;
mod silence;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod transport;
mod widen;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_base::codec::Wire;
use candor_base::settings::PortRange;

use self::address::Address;
use self::dial::Dial;
use self::events::{Events, FlowId, Watched};
use self::handshake::{Caller, Secret};
use self::interfaces::Interface;
use self::listener::Listener;
use self::repair::Repair;
pub use self::silence::limit_silence;
use self::stream::{Buffers, Stream};
use crate::burst::Burst;
use crate::{Loss, Peer, Postponed, ProcessId};

/// A rendezvous costs a round trip, which only this much data hides.
const EAGER_LIMIT: usize = 512 << 10;

#[derive(Clone, Debug)]
pub struct Config {
    /// Interface names (`eth0`, `ib*`), addresses and subnets to use. Empty means all.
    pub include: Vec<String>,
    /// Those not to use.
    pub exclude: Vec<String>,
    /// The job is on one host, so no port is opened to the network.
    pub loopback_only: bool,
    /// Where peers on other hosts may call.
    pub ports: PortRange,
    /// How long a peer's host, as opposed to the peer, may take to answer.
    pub connect_timeout: Duration,
    /// The same, once it has been reached.
    pub silence_limit: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            loopback_only: false,
            ports: PortRange::default(),
            connect_timeout: Duration::from_secs(30),
            silence_limit: Some(Duration::from_secs(30)),
        }
    }
}

/// This host's addresses that the lists allow, best first. Loopback counts only if it is alone.
pub fn addresses(config: &Config) -> io::Result<Vec<IpAddr>> {
    let chosen = interfaces::choose(&interfaces::list()?, config).map_err(io::Error::other)?;
    let (loopback, others): (Vec<_>, Vec<_>) = chosen.into_iter().partition(IpAddr::is_loopback);
    Ok(if others.is_empty() { loopback } else { others })
}

pub struct Tcp {
    me: ProcessId,
    config: Config,
    events: Events,
    listener: Listener,
    buffers: Buffers,
    /// Indexed by peer, as is `contacts`.
    connections: Vec<Connection>,
    contacts: Vec<Option<Contact>>,
    peers: HashMap<ProcessId, Peer>,
    open: Vec<Peer>,
    dials: HashMap<FlowId, Dial>,
    /// Of the dials that replace a socket.
    repairs: HashMap<FlowId, Repair>,
    has_warned: bool,
    /// Streams with work that no event will announce.
    restless: Vec<Peer>,
    /// The latest peers that were sent long packets.
    long_logs: VecDeque<Peer>,
    burst: Burst,
    is_armed: bool,
    /// When all open streams are next looked at.
    next_round: Option<Instant>,
    /// Callers that have proved themselves before being introduced.
    early: Vec<(Caller, Watched)>,
    /// Losses that the next poll reports.
    losses: Vec<(Peer, Loss)>,
    interfaces: Vec<Interface>,
    /// Addresses at which some peer has answered, which the others on its host try first.
    working: HashSet<IpAddr>,
    /// The last peer heard from, and how many times in a row.
    favourite: (Peer, u32),
    /// When epoll is next asked. `None` means at the next poll.
    next_scan: Option<Instant>,
}

struct Contact {
    will_call: bool,
    id: ProcessId,
    host: String,
    address: Address,
    secret: Secret,
}

enum Connection {
    Unused,
    Dialing,
    Open(Box<Stream>),
    /// The peer has said goodbye.
    Departed,
    Lost,
}

impl Tcp {
    /// Begins to listen. Callers must know `secret`.
    pub fn open(me: ProcessId, secret: [u8; 32], config: Config) -> io::Result<Self> {
        let mut tcp = Self {
            me,
            config,
            events: Events::new().map_err(connect::cannot_listen)?,
            listener: Listener::new(me, secret),
            buffers: Buffers::new(),
            connections: Vec::new(),
            contacts: Vec::new(),
            peers: HashMap::new(),
            open: Vec::new(),
            dials: HashMap::new(),
            repairs: HashMap::new(),
            has_warned: false,
            restless: Vec::new(),
            long_logs: VecDeque::new(),
            burst: Burst::default(),
            is_armed: false,
            next_round: None,
            early: Vec::new(),
            losses: Vec::new(),
            interfaces: Vec::new(),
            working: HashSet::new(),
            favourite: (Peer(0), 0),
            next_scan: None,
        };
        tcp.listen().map_err(connect::cannot_listen)?;
        Ok(tcp)
    }

    /// Lifts [`Config::loopback_only`], for processes that join from elsewhere. The address changes,
    /// and the old one stays valid.
    pub fn listen_to_network(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.config.loopback_only) {
            let listening = self.listen().map_err(connect::cannot_listen);
            self.config.loopback_only = listening.is_err();
            listening?;
        }
        Ok(())
    }

    /// What a peer needs to reach this process.
    pub fn address(&self) -> Vec<u8> {
        self.listener.address().encode()
    }

    /// Records how to reach a peer, or updates the record. `secret` is that of the peer's job.
    /// A peer with an empty address can call but not be called.
    pub fn introduce(
        &mut self,
        peer: Peer,
        id: ProcessId,
        host: &str,
        address: &[u8],
        secret: &Secret,
    ) {
        if self.connections.len() <= peer.index() {
            self.connections.resize_with(peer.index() + 1, || Connection::Unused);
            self.contacts.resize_with(peer.index() + 1, || None);
        }
        let contact = &mut self.contacts[peer.index()];
        let address =
            Address::decode(address).or(contact.take().map(|old| old.address)).unwrap_or_default();
        *contact =
            Some(Contact { id, host: host.into(), address, secret: *secret, will_call: false });
        self.peers.insert(id, peer);
        while let Some(index) = self.early.iter().position(|(caller, _)| caller.id == id) {
            let (caller, socket) = self.early.remove(index);
            self.admit(caller, socket);
        }
    }

    /// Makes sends to a peer that cannot be called wait for its call.
    pub fn expect_call(&mut self, peer: Peer) {
        self.contacts[peer.index()].iter_mut().for_each(|contact| contact.will_call = true);
    }

    /// Lets bursts of short packets be held back for as long as there is a watcher.
    pub fn set_watcher(&mut self, watcher: Option<Arc<Postponed>>) {
        self.end_burst();
        self.burst.watcher = watcher;
    }

    /// Readable when [`poll`](Transport::poll) has work, or an unfinished send has room.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.events.descriptor()
    }

    /// The state of the connection to a peer, in a few words.
    pub fn describe(&self, peer: Peer) -> String {
        match self.connections.get(peer.index()).unwrap_or(&Connection::Unused) {
            Connection::Unused => "not connected yet".into(),
            Connection::Dialing => {
                let dial = self.dials.get(&FlowId { peer, index: 0 });
                format!("connecting to {}", dial.map_or("it".into(), Dial::describe))
            }
            Connection::Open(stream) => {
                let to = stream.first().remote.map(|it| format!(" to {it}")).unwrap_or_default();
                let is_broken = self.repairs.keys().any(|id| id.peer == peer);
                format!("connected{to}{}", if is_broken { ", and being repaired" } else { "" })
            }
            Connection::Departed => "closed by the peer".into(),
            Connection::Lost => "lost".into(),
        }
    }

    pub fn is_connected(&self, peer: Peer) -> bool {
        matches!(self.connections.get(peer.index()), Some(Connection::Open(_)))
    }

    /// Whether the peer has said goodbye.
    pub fn has_departed(&self, peer: Peer) -> bool {
        matches!(self.connections.get(peer.index()), Some(Connection::Departed))
    }

    /// Takes [`close`](Transport::close) back. The job's other ranks are reached once they have too.
    pub fn reopen(&mut self) -> io::Result<()> {
        self.listener.reopen(&self.events).map_err(connect::cannot_listen)?;
        self.connections.fill_with(|| Connection::Unused);
        for contact in self.contacts.iter_mut().flatten().filter(|it| it.id.job == self.me.job) {
            contact.address.port = contact.address.later_port;
        }
        // For an address to give to other jobs.
        self.listen().map_err(connect::cannot_listen)
    }

    /// As [`reopen`](Self::reopen), where only these peers have closed.
    pub fn expect_return(&mut self, peers: &[Peer]) -> io::Result<()> {
        self.listener.reopen(&self.events).map_err(connect::cannot_listen)?;
        for &peer in peers {
            if let Some(Some(contact)) = self.contacts.get_mut(peer.index()) {
                contact.address.port = contact.address.later_port;
                self.set_connection(peer, Connection::Unused);
            }
        }
        Ok(())
    }

    #[inline]
    fn stream(&mut self, peer: Peer) -> Option<&mut Stream> {
        let Connection::Open(stream) = self.connections.get_mut(peer.index())? else { return None };
        Some(stream)
    }

    /// Follows each use of a stream.
    #[inline]
    fn check_on(&mut self, peer: Peer) {
        if self.stream(peer).is_some_and(Stream::needs_attention) {
            self.attend_later(peer);
        }
    }

    #[cold]
    fn attend_later(&mut self, peer: Peer) {
        if !self.restless.contains(&peer) {
            self.restless.push(peer);
            // Another thread may be asleep, and the one that has found this may never poll.
            self.events.wake_by(self.is_armed.then(Instant::now));
        }
    }
}
