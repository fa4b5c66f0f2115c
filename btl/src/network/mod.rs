//! All of a process's transports as one, with the choice among them for each peer.

#![cfg_attr(not(test), forbid(unsafe_code))]

mod dispatch;
mod fabric;
mod route;
#[cfg(all(test, not(loom)))]
mod tests;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use candor_base::{above_stdio, trace};
use nix::sys::eventfd::{EfdFlags, EventFd};

use self::dispatch::{Any, TcpSchedule};
use self::fabric::Fabrics;
pub use self::route::{Distance, Route};
use self::route::{Kind, Unshared};
use crate::own::Own;
use crate::sm::{self, HostMemory, Neighbours, SharedMemory};
use crate::tcp::{self, Tcp};
use crate::{Loss, LossKind, News, OutOfBand, Peer, Postponed, ProcessId, Transport, ofi, verbs};

/// An address begins with the shared-memory part, which is all zero if there is none. Then a byte
/// says which fabric the process has, if any, and the rest is TCP's.
const SHARED_PART: usize = size_of::<sm::Card>();

type RouteWatcher = Box<dyn Fn(&Network) + Send>;

pub struct NetworkSetup {
    pub me: ProcessId,
    /// The number of ranks in the job.
    pub size: u32,
    pub secret: [u8; 32],
    pub host_memory: Option<HostMemory>,
    pub allow_sm: bool,
    pub allow_tcp: bool,
    pub spans_hosts: bool,
    /// This host has more ranks than cores.
    pub crowded: bool,
    /// The size from which neighbours prefer to copy a message straight between their memories.
    /// Zero leaves it to the transport, and `None` means that the kernel is never to copy.
    pub single_copy_from: Option<usize>,
    pub tcp: tcp::Config,
    /// `None` if the user has ruled RDMA out.
    pub verbs: Option<verbs::Config>,
    /// The same for libfabric.
    pub ofi: Option<ofi::Config>,
}

pub struct Network {
    /// By kind.
    transports: [Option<Any>; Kind::Unknown as usize + 1],
    /// By peer. A simulation has none.
    routes: Vec<Route>,
    /// Something besides shared memory may have work.
    polls_unshared: bool,
    schedule: TcpSchedule,
    out_of_band: OutOfBand,
    /// A process has at most one, and only ever beside TCP.
    fabric: Option<Kind>,
    /// While no peer could have needed one.
    unopened_fabrics: Option<Fabrics>,
    route_watcher: Option<RouteWatcher>,
    /// Of peers that something was sent to, and that no transport reaches.
    losses: Vec<(Peer, Loss)>,
    /// Ends a sleep that watches descriptors.
    alarm: Option<EventFd>,
    has_sleeper: bool,
    /// Of the registration cache.
    last_serial: u64,
    me: ProcessId,
    secret: [u8; 32],
    host: String,
    allow_sm: bool,
    allow_tcp: bool,
    tcp_config: tcp::Config,
    watcher: Option<Arc<Postponed>>,
    /// Why TCP could not be opened when a peer turned out to need it.
    tcp_failure: Option<io::Error>,
    /// TCP was open when the job exchanged addresses.
    port_is_known: bool,
    ids: Vec<ProcessId>,
    strangers: HashMap<ProcessId, Peer>,
}

/// Gives a transport by its own type, for what only it can do.
macro_rules! typed {
    ($($kind:ident: $type:ty, $shared:ident, $mutable:ident;)*) => {$(
        fn $shared(&self) -> Option<&$type> {
            let Some(Any::$kind(it)) = &self.transports[Kind::$kind as usize] else { return None };
            Some(it)
        }

        #[inline(always)]
        fn $mutable(&mut self) -> Option<&mut $type> {
            let Some(Any::$kind(it)) = &mut self.transports[Kind::$kind as usize] else { return None };
            Some(it)
        }
    )*};
}

impl Network {
    typed! {
        Shared: Neighbours, neighbours, neighbours_mut;
        Tcp: Tcp, tcp, tcp_mut;
    }

    pub fn open(setup: NetworkSetup) -> io::Result<Self> {
        let mut network = Self::alone(setup.me, setup.size);
        network.join(setup).map(|()| network)
    }

    /// Reaches only this process, until it [joins](Self::join) its job of `size` ranks.
    pub fn alone(me: ProcessId, size: u32) -> Self {
        let route = |rank| Route::by(if rank == me.rank { Kind::Own } else { Kind::Unknown });
        let mut network = Self {
            transports: Default::default(),
            routes: (0..size).map(route).collect(),
            polls_unshared: false,
            schedule: TcpSchedule::new(),
            out_of_band: OutOfBand::default(),
            fabric: None,
            unopened_fabrics: None,
            route_watcher: None,
            losses: Vec::new(),
            alarm: None,
            has_sleeper: false,
            last_serial: 0,
            me,
            secret: [0; 32],
            host: String::new(),
            allow_sm: false,
            allow_tcp: false,
            tcp_config: tcp::Config::default(),
            watcher: None,
            tcp_failure: None,
            port_is_known: false,
            ids: Vec::new(),
            strangers: HashMap::new(),
        };
        network.add(Kind::Own, Any::Own(Own::new(Peer(me.rank))));
        network
    }

    /// Reaches every peer, and this process too, through the simulator's transport.
    pub fn simulated(me: ProcessId, transport: Box<dyn Transport>) -> Self {
        let mut network = Self::alone(me, 0);
        network.add(Kind::Simulated, Any::Simulated(transport));
        network
    }

    fn add(&mut self, kind: Kind, transport: Any) {
        (self.transports[kind as usize], self.polls_unshared) = (Some(transport), true);
    }

    fn has(&self, kind: Kind) -> bool {
        self.transports[kind as usize].is_some()
    }

    /// Opens the transports. Only now need the job's id be the true one.
    pub fn join(&mut self, setup: NetworkSetup) -> io::Result<()> {
        let memory = setup.host_memory.filter(|memory| setup.allow_sm && memory.slots > 1);
        let all_share = memory.as_ref().map_or(1, |memory| memory.slots) == setup.size;
        let needs_network = setup.spans_hosts || !all_share;
        let has_only_fabrics = !setup.allow_sm && !setup.allow_tcp;
        self.me = setup.me;
        self.unopened_fabrics = Some(Fabrics { verbs: setup.verbs, ofi: setup.ofi });
        if needs_network || has_only_fabrics {
            self.open_fabric()?;
        }
        if let Some(memory) = memory {
            let opened = SharedMemory::open(memory, setup.single_copy_from, setup.crowded);
            let memory = opened.map_err(|why| {
                let remedy = "raise `ulimit -v` and `ulimit -f`, or run with `--mca btl tcp,self`";
                io::Error::new(why.kind(), format!("cannot map shared memory ({why}); {remedy}"))
            })?;
            self.add(Kind::Shared, Any::Shared(Neighbours::new(memory, setup.crowded)));
        }
        (self.secret, self.tcp_config) = (setup.secret, setup.tcp);
        (self.allow_sm, self.allow_tcp) = (setup.allow_sm, setup.allow_tcp);
        self.port_is_known = self.fabric.is_some() || (setup.allow_tcp && needs_network);
        self.ids = (0..setup.size).map(|rank| ProcessId { rank, ..setup.me }).collect();
        if self.port_is_known {
            self.open_tcp()?;
        }
        Ok(())
    }

    fn alarm(&mut self) -> io::Result<&EventFd> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let alarm =
            self.alarm.take().map_or_else(|| above_stdio(|| EventFd::from_flags(flags)), Ok);
        Ok(self.alarm.insert(alarm?))
    }

    fn open_tcp(&mut self) -> io::Result<&mut Tcp> {
        if !self.has(Kind::Tcp) {
            if !self.allow_tcp && self.fabric.is_none() {
                return Err(io::Error::other("the `btl` setting rules out `tcp`; add it"));
            }
            self.alarm()?;
            let mut tcp = Tcp::open(self.me, self.secret, self.tcp_config.clone())?;
            tcp.introduce(Peer(self.me.rank), self.me, &self.host, &[], &self.secret);
            tcp.set_watcher(self.watcher.clone());
            self.add(Kind::Tcp, Any::Tcp(Box::new(tcp)));
        }
        Ok(self.tcp_mut().expect("it is open"))
    }

    /// Lets transports hold short packets back, for as long as a thread sees to it that they leave.
    pub fn set_watcher(&mut self, watcher: Option<Arc<Postponed>>) {
        self.tcp_mut().into_iter().for_each(|tcp| tcp.set_watcher(watcher.clone()));
        self.fabric_mut().into_iter().for_each(|it| it.set_watcher(watcher.clone()));
        self.watcher = watcher;
    }

    pub fn send_postponed(&mut self) {
        self.tcp_mut().into_iter().for_each(Tcp::end_burst);
        self.fabric_mut().into_iter().for_each(|it| it.end_burst());
    }

    /// What another process needs to reach this one.
    pub fn address(&self) -> Vec<u8> {
        let shared = self.neighbours().map(|it| it.memory.card()).unwrap_or_default();
        let mut address: Vec<u8> = shared.iter().flat_map(|word| word.to_le_bytes()).collect();
        address.push(self.fabric.map_or(0, |kind| kind as u8));
        address.extend(self.tcp().into_iter().flat_map(Tcp::address));
        address
    }

    /// Lets processes of other jobs connect, and returns the address for them.
    pub fn listen(&mut self, beyond_loopback: bool) -> io::Result<Vec<u8>> {
        self.open_fabric()?;
        let tcp = self.open_tcp()?;
        if beyond_loopback {
            tcp.listen_to_network()?;
        }
        Ok(self.address())
    }

    /// Records how to reach a process, whose job has this secret. What it has sent before
    /// then waits. A process may be introduced again, and keeps its number and transport.
    pub fn introduce(
        &mut self,
        id: ProcessId,
        host: &str,
        address: &[u8],
        secret: &[u8; 32],
    ) -> Peer {
        let (shared_part, rest) = address.split_at(SHARED_PART.min(address.len()));
        let has_ours = self.fabric.is_some_and(|kind| rest.first() == Some(&(kind as u8)));
        let tcp_part = rest.get(1..).unwrap_or_default();
        let (next, is_colleague) = (Peer(self.ids.len() as u32), id.job == self.me.job);
        let peer =
            if is_colleague { Peer(id.rank) } else { *self.strangers.entry(id).or_insert(next) };
        if peer == next {
            self.ids.push(id);
            self.routes.push(Route::by(Kind::Unknown));
        }
        if matches!(self.route(peer).kind, Kind::Unknown | Kind::Own) {
            self.routes[peer.index()] = self.choose(peer, id, shared_part, has_ours);
            trace!(Btl, "peer {} is {id} on {host}: {}", peer.0, self.route(peer));
            self.fabric_mut().into_iter().for_each(|it| it.introduce(peer, id, host, has_ours));
        }
        let kind = self.route(peer).kind;
        self.schedule.has_data |= kind == Kind::Tcp;
        if kind == Kind::Own {
            self.host = host.into();
            self.tcp_mut().into_iter().for_each(|tcp| tcp.introduce(peer, id, host, &[], secret));
        } else if kind != Kind::Shared {
            // A rank that found no shared memory surprises those that did, whose addresses then
            // name no port. They call it.
            let must_call = is_colleague && !self.port_is_known;
            match self.open_tcp() {
                Ok(tcp) => {
                    tcp.introduce(peer, id, host, tcp_part, secret);
                    if must_call {
                        tcp.want(peer);
                    } else if is_colleague && tcp_part.is_empty() {
                        tcp.expect_call(peer);
                    }
                }
                Err(why) => self.tcp_failure = Some(why),
            }
        }
        peer
    }

    fn choose(&mut self, peer: Peer, id: ProcessId, shared_part: &[u8], has_ours: bool) -> Route {
        let mut card = sm::Card::default();
        for (word, bytes) in card.iter_mut().zip(shared_part.as_chunks().0) {
            *word = u64::from_le_bytes(*bytes);
        }
        if id == self.me {
            Route::by(Kind::Own)
        } else if self.neighbours_mut().is_some_and(|it| it.introduce(peer, card)) {
            Route::by(Kind::Shared)
        } else if let Some(kind) = self.fabric
            && self.fabric_mut().is_some_and(|it| has_ours || it.is_demanded())
        {
            Route::by(kind)
        } else if id.job != self.me.job {
            Route::tcp(Unshared::OtherJob)
        } else {
            Route::tcp(if self.allow_sm { Unshared::OtherMemory } else { Unshared::RuledOut })
        }
    }

    fn unreachable(&self, peer: Peer) -> Loss {
        let route = self.route(peer);
        let why = match &self.tcp_failure {
            Some(failure) if route.kind == Kind::Tcp => {
                format!("{}, and {failure}", route.unshared)
            }
            _ => "the one or the other is not running MPI".into(),
        };
        let id =
            self.ids.get(peer.index()).copied().unwrap_or(ProcessId { rank: peer.0, ..self.me });
        LossKind::LinkFailed.because(format!("no transport reaches {id}: {why}"))
    }

    pub fn id_of(&self, peer: Peer) -> ProcessId {
        self.ids[peer.index()]
    }

    pub fn route(&self, peer: Peer) -> Route {
        self.routes.get(peer.index()).copied().unwrap_or(Route::by(Kind::Simulated))
    }

    /// Has `tell` called whenever a peer's [`route`](Self::route) has changed.
    pub fn watch_routes(&mut self, tell: impl Fn(&Self) + Send + 'static) {
        self.route_watcher = Some(Box::new(tell));
    }

    fn reroute(&mut self, peer: Peer, route: Route) {
        (self.routes[peer.index()], self.schedule.has_data) = (route, true);
        self.route_watcher.iter().for_each(|tell| tell(self));
    }

    pub fn commons(&self) -> Option<&'static sm::Commons> {
        self.neighbours()?.memory.commons
    }

    /// The peer's slot, if it has this process's [`commons`](Self::commons).
    pub fn slot_in_commons(&self, peer: Peer) -> Option<usize> {
        let (neighbours, own) = (self.neighbours()?, self.commons()?.slot);
        let theirs = || neighbours.slot_of(peer).filter(|&it| neighbours.memory.has_commons(it));
        if self.route(peer).kind == Kind::Own { Some(own) } else { theirs() }
    }

    /// A neighbour's slot and process id, if the kernel lets this process copy its memory.
    pub fn process_of(&mut self, peer: Peer) -> Option<(usize, u64)> {
        let slot = self.slot_in_commons(peer)?;
        Some((slot, self.neighbours_mut()?.memory.process_of(slot)?))
    }

    /// Ends the sleep of a neighbour, for which there is work that no packet announces.
    pub fn wake(&mut self, slot: usize) {
        self.neighbours_mut().into_iter().for_each(|it| it.memory.wake(slot));
    }

    /// Whether there is a connection that the peer has yet to [close](Self::close).
    pub fn is_connected(&self, peer: Peer) -> bool {
        self.tcp().is_some_and(|tcp| tcp.is_connected(peer))
    }

    /// Whether the peer has [closed](Self::close) its connection to this process.
    pub fn has_departed(&self, peer: Peer) -> bool {
        self.tcp().is_some_and(|tcp| tcp.has_departed(peer))
    }

    /// Takes [`close`](Self::close) back. TCP then does what the fabric did.
    pub fn reopen(&mut self) -> io::Result<()> {
        if !self.allow_tcp
            && self.routes.iter().any(|it| matches!(it.kind, Kind::Verbs | Kind::Ofi))
        {
            return Err(io::Error::other(
                "a fabric is not set up twice; add `tcp` to the `btl` setting",
            ));
        }
        let Some(tcp) = self.tcp_mut() else { return Ok(()) };
        tcp.reopen()?;
        self.use_new_connections((0..self.routes.len() as u32).map(Peer));
        Ok(())
    }

    /// For a process that stays open, when these ranks of its job have closed: lets it reach them
    /// once they [reopen](Self::reopen).
    pub fn expect_return(&mut self, ranks: &[Peer]) -> io::Result<()> {
        let Some(tcp) = self.tcp_mut().filter(|_| !ranks.is_empty()) else { return Ok(()) };
        tcp.expect_return(ranks)?;
        ranks.iter().for_each(|&rank| self.to(rank).hear(rank, News::Departed));
        self.use_new_connections(ranks.iter().copied());
        Ok(())
    }

    fn use_new_connections(&mut self, peers: impl Iterator<Item = Peer>) {
        self.schedule.has_data = true;
        for peer in peers {
            // As at the first introduction, the peer knows no port to call.
            let must_call = self.id_of(peer).job == self.me.job && !self.port_is_known;
            match self.route(peer).kind {
                Kind::Verbs | Kind::Ofi => {
                    self.routes[peer.index()] = Route::tcp(Unshared::RdmaClosed)
                }
                Kind::Tcp if must_call => self.tcp_mut().into_iter().for_each(|tcp| tcp.want(peer)),
                _ => {}
            }
        }
        self.route_watcher.iter().for_each(|tell| tell(self));
    }
}
