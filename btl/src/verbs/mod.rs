//! The InfiniBand and RoCE transport: a reliable connection for each pair, made on first use.
//!
//! It works beside [`Tcp`], whose authenticated connection carries the set-up (`meeting`), reports
//! a peer's death, and takes over if no route works. This file holds the table of peers and the
//! poll; `connection` holds the data path.

mod connection;
mod courier;
mod device;
mod explain;
mod failure;
mod ffi;
mod frame;
mod kept;
mod meeting;
mod message;
mod pairing;
mod ports;
mod queue_pair;
mod rail;
#[cfg(all(test, feature = "verbs-reference"))]
mod reference;

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use self::connection::{Connection, Shared};
use self::courier::{Courier, News};
use self::device::BATCH;
pub use self::explain::{RAISE_MEMLOCK, memlock};
pub(crate) use self::failure::{is_first_to_speak, say};
use self::ffi::Completion;
use self::frame::{Head, Tag};
use self::kept::Kept;
use self::meeting::{Experience, Meeting};
pub use self::ports::{Absence, Address, GidKind, Port, ports};
use self::queue_pair::QueuePair;
use self::rail::{RECEIVE, Rail};
use crate::tcp::Tcp;
use crate::{Access, Body, Capabilities, Packet, Peer, ProcessId, Sent, Sink, Transport};

const EAGER_LIMIT: usize = 64 << 10;
/// Loans overlap only within a packet, so packets are long.
const BULK_PACKET: usize = 16 << 20;
/// While TCP has nothing to do, it and the devices' events are looked at this often.
const TCP_INTERVAL: Duration = Duration::from_micros(250);
const EVENT_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Config {
    /// Devices (`mlx5_0`, `mlx5*`) and ports (`mlx5_0:1`) to use. Empty means all.
    pub include: Vec<String>,
    /// Those not to use.
    pub exclude: Vec<String>,
    pub gid_index: Option<u32>,
    /// How long an adapter goes on sending what is not acknowledged.
    pub timeout: Duration,
    pub traffic_class: u8,
    pub service_level: u8,
    /// From this size on, any memory is registered and not copied.
    pub zero_copy_from: usize,
    /// Fail where RDMA does not work, and do not fall back on TCP.
    pub is_demanded: bool,
    pub verbose: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            gid_index: None,
            timeout: Duration::from_secs(8),
            traffic_class: 0,
            service_level: 0,
            zero_copy_from: 1 << 20,
            is_demanded: false,
            verbose: false,
        }
    }
}

/// The addresses that this process can offer. Only an active port makes it load libibverbs.
pub fn addresses(config: &Config) -> Result<Vec<Address>, Absence> {
    let mut addresses = ports::choose(&ports(), config)?;
    let names = device::names()?;
    addresses.retain(|address| names.contains(&address.device));
    if addresses.is_empty() {
        let why = "libibverbs finds none of the active devices; install their provider, and give \
                   a container the files in /dev/infiniband";
        return Err(String::from(why).into());
    }
    Ok(addresses)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unused,
    /// The peer belongs to a job without RDMA.
    Unequipped,
    Meeting,
    Open,
    OverTcp,
    /// The peer has said goodbye.
    Departed,
    Lost,
}

struct Link {
    state: State,
    /// It is in `needy`.
    is_needy: bool,
    connection: Option<Box<Connection>>,
    id: ProcessId,
    host: String,
}

pub(crate) struct Verbs {
    /// Indexed by peer. Queue pairs come first, to be destroyed before the memory that they use.
    links: Vec<Link>,
    spent: Vec<QueuePair>,
    pub kept: Kept,
    rails: Vec<Rail>,
    me: ProcessId,
    config: Config,
    /// Empty if they must be read again.
    addresses: Vec<Address>,
    courier: Courier,
    meetings: HashMap<Peer, Meeting>,
    experience: Experience,
    /// Peers whose connections have something to post, or a fault.
    needy: Vec<Peer>,
    /// Losses that the next poll reports.
    losses: Vec<(Peer, String)>,
    completions: [Completion; BATCH],
    tcp_due: Instant,
    events_due: Instant,
}

impl Verbs {
    /// Opens no device: the first connection through each does.
    pub fn new(me: ProcessId, config: Config) -> Result<Self, Absence> {
        Ok(Self {
            links: Vec::new(),
            spent: Vec::new(),
            kept: Kept::new(),
            rails: Vec::new(),
            me,
            addresses: addresses(&config)?,
            config,
            courier: Courier::default(),
            meetings: HashMap::new(),
            experience: Experience::default(),
            needy: Vec::new(),
            losses: Vec::new(),
            completions: [Completion::default(); BATCH],
            tcp_due: Instant::now(),
            events_due: Instant::now(),
        })
    }

    /// Names the next peer, which may be this process itself.
    pub fn introduce(&mut self, id: ProcessId, host: &str, has_rdma: bool) {
        let state = if has_rdma { State::Unused } else { State::Unequipped };
        self.links.push(Link { state, is_needy: false, connection: None, id, host: host.into() });
    }

    /// Whether RDMA has failed to reach the peer, so that TCP carries its packets.
    #[inline]
    pub fn has_fallen_back(&self, peer: Peer) -> bool {
        self.links[peer.index()].state == State::OverTcp
    }

    pub const CAPABILITIES: Capabilities = Capabilities {
        eager_limit: EAGER_LIMIT,
        direct_from: usize::MAX,
        bulk_packet: BULK_PACKET,
    };

    pub fn is_demanded(&self) -> bool {
        self.config.is_demanded
    }

    fn is_connecting(&self) -> bool {
        !self.meetings.is_empty()
    }

    /// Whether something is under way that no count of packets shows.
    pub fn is_working(&self) -> bool {
        let mut connections = self.links.iter().flat_map(|link| &link.connection);
        self.is_connecting() || connections.any(|it| it.has_accesses())
    }

    /// Runs `act` on the peer's connection, if it has one.
    #[inline]
    fn with<R>(
        &mut self,
        peer: Peer,
        act: impl FnOnce(&mut Connection, &mut Shared) -> R,
    ) -> Option<R> {
        let connection = self.links.get_mut(peer.index())?.connection.as_mut()?;
        let (rail, zero_copy_from) = (&mut self.rails[connection.rail], self.config.zero_copy_from);
        let result = act(connection, &mut Shared { rail, kept: &mut self.kept, zero_copy_from });
        if connection.needs_service(rail) {
            self.attend_to(peer);
        }
        Some(result)
    }

    fn attend_to(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.links[peer.index()].is_needy, true) {
            self.needy.push(peer);
        }
    }

    /// As [`Transport::send`].
    #[inline]
    pub fn send<B: Body + ?Sized>(
        &mut self,
        tcp: &mut Tcp,
        to: Peer,
        packet: &Packet<B>,
        cursor: usize,
    ) -> Sent {
        match self.links[to.index()].state {
            State::Open => {
                let sent = self.with(to, |it, shared| it.send(shared, packet, cursor));
                return sent.unwrap_or(Sent::Until(cursor));
            }
            State::OverTcp if !self.courier.has_mail_for(to) => {
                return tcp.send(to, packet, cursor);
            }
            State::Unused => {
                self.begin_meeting(to, false);
                self.courier.send(tcp);
            }
            State::Unequipped => {
                let ends = self.ends(to);
                let remedy = "the latter's job does without it; add `tcp` to the `btl` setting";
                self.lose(to, format!("{ends} cannot use RDMA, since {remedy}"));
            }
            // TCP words the loss, once the peer has said goodbye there too.
            State::Departed => tcp.want(to),
            State::Meeting | State::OverTcp | State::Lost => {}
        }
        Sent::Until(cursor)
    }

    /// As [`Transport::start_access`].
    pub fn start_access(&mut self, peer: Peer, access: Access, token: u64) -> bool {
        self.links[peer.index()].state == State::Open
            && self.with(peer, |it, shared| it.start_access(shared, access, token)) == Some(true)
    }

    pub fn forget_key(&mut self, peer: Peer, block: u64) {
        self.with(peer, |connection, _| connection.forget_key(block));
    }

    /// As [`Transport::poll`], for TCP too.
    pub fn poll(&mut self, tcp: &mut Tcp, sink: &mut impl Sink) -> bool {
        let mut happened = self.take_completions(sink);
        let now = Instant::now();
        if now >= self.tcp_due
            || self.courier.is_busy()
            || self.is_connecting()
            || tcp.is_connecting()
        {
            happened |= self.look_around(tcp, now, sink);
        }
        if !self.needy.is_empty() {
            self.serve();
        }
        if self.courier.is_busy() {
            self.courier.send(tcp);
        }
        if !self.losses.is_empty() {
            self.losses.drain(..).for_each(|(peer, why)| sink.lost(peer, why));
            happened = true;
        }
        happened
    }

    /// Everything that takes a system call.
    #[inline(never)]
    fn look_around(&mut self, tcp: &mut Tcp, now: Instant, sink: &mut impl Sink) -> bool {
        self.tcp_due = now + TCP_INTERVAL;
        if now >= self.events_due {
            self.events_due = now + EVENT_INTERVAL;
            self.read_events();
        }
        let (mut happened, news) = self.courier.receive(tcp, sink);
        if news.is_empty() && !self.is_connecting() {
            return happened;
        }
        // What the peers sent by RDMA before that news, or before a time limit, comes first.
        for _ in 0..rail::COMPLETIONS / BATCH {
            if !self.take_completions(sink) {
                break;
            }
            happened = true;
        }
        for (peer, news) in news {
            match news {
                News::Message(Some(message)) => self.hear(peer, message),
                News::Message(None) => self.lose(peer, UNREADABLE.into()),
                News::Lost(why) => self.lose(peer, why),
            }
        }
        self.expire_proofs(now);
        let departed = self.meetings.keys().copied().filter(|&peer| tcp.has_departed(peer));
        departed.collect::<Vec<_>>().into_iter().for_each(|peer| self.leave(peer, State::Departed));
        happened
    }

    fn serve(&mut self) {
        // Those that are still needy join the end of the list.
        let count = self.needy.len();
        for index in 0..count {
            let peer = self.needy[index];
            self.links[peer.index()].is_needy = false;
            let has_failed = self.with(peer, |connection, shared| {
                connection.serve(shared);
                connection.fault.is_some()
            });
            if has_failed == Some(true) {
                self.fail(peer);
            }
        }
        self.needy.drain(..count);
    }

    #[inline]
    fn take_completions(&mut self, sink: &mut impl Sink) -> bool {
        let mut happened = false;
        for rail in 0..self.rails.len() {
            match self.rails[rail].device.poll(&mut self.completions) {
                Some(0) => {}
                Some(count) => {
                    self.take_batch(rail, count, sink);
                    happened = true;
                }
                None if self.rails[rail].fault.is_some() => {}
                None => self.fail_rail(rail, "its completion queue failed; see `dmesg`".into()),
            }
        }
        happened
    }

    fn take_batch(&mut self, rail: usize, count: usize, sink: &mut impl Sink) {
        let (mut emptied, mut emptied_count) = ([0; BATCH], 0);
        for index in 0..count {
            let completion = self.completions[index];
            if completion.wr_id & RECEIVE != 0 {
                emptied[emptied_count] = completion.wr_id;
                emptied_count += 1;
            }
            self.complete(rail, &completion, sink);
        }
        if emptied_count > 0
            && let Err(error) = self.rails[rail].post_receives(&emptied[..emptied_count])
        {
            self.fail_rail(rail, format!("the adapter refused a buffer: {error}; see `dmesg`"));
        }
    }

    #[inline]
    fn complete(&mut self, rail: usize, completion: &Completion, sink: &mut impl Sink) {
        let &Completion { wr_id, status, vendor_err, byte_len, qp_num, .. } = completion;
        // One of an earlier queue pair's is ignored.
        let is_its = |it: &Connection| (it.rail, it.queue.terms.number) == (rail, qp_num);
        let frame = (wr_id & RECEIVE != 0 && status == 0).then(|| {
            let start = self.rails[rail].receive_buffer(wr_id).addr as *const u8;
            // SAFETY: the adapter has filled that much, and gets the buffer back only afterwards.
            Head::split(unsafe { std::slice::from_raw_parts(start, byte_len as usize) })
        });
        let peer = match frame {
            Some(Some((head, _))) => Some(Peer(head.sender)),
            None if wr_id & RECEIVE == 0 => Some(connection::owner(wr_id)),
            _ => self
                .links
                .iter()
                .flat_map(|it| &it.connection)
                .find(|it| is_its(it))
                .map(|it| it.peer),
        };
        let Some(peer) = peer else { return };
        let outcome = self.with(peer, |connection, shared| {
            let fault = match frame {
                _ if !is_its(connection) => None,
                _ if status != 0 => Some(explain::status(status, vendor_err)),
                Some(frame) => frame
                    .and_then(|(head, bytes)| connection.receive(shared, head, bytes, sink))
                    .is_none()
                    .then(|| UNREADABLE.into()),
                None => {
                    connection.complete(wr_id, shared.rail, sink);
                    None
                }
            };
            if let Some(fault) = fault {
                connection.fault.get_or_insert(fault);
            }
            (connection.is_proven, connection.has_departed)
        });
        let Some((is_proven, has_departed)) = outcome else { return };
        if is_proven && self.links[peer.index()].state == State::Meeting {
            self.open(peer);
            self.attend_to(peer);
        }
        if has_departed {
            self.see_off(peer);
        }
    }

    #[cold]
    fn see_off(&mut self, peer: Peer) {
        if self.with(peer, |connection, _| connection.is_mid_transfer()) == Some(true) {
            let ends = self.ends(peer);
            self.lose(peer, format!("{ends} were still exchanging data when the latter finalized"));
        } else {
            self.leave(peer, State::Departed);
        }
    }

    /// Asks for a notice of the next completion, and returns what to sleep on.
    pub fn arm(&mut self) -> impl Iterator<Item = RawFd> {
        self.wake();
        // If that fails the sleep runs to its limit, and the poll after it finds the fault.
        self.rails.iter().for_each(|rail| drop(rail.device.arm()));
        self.rails.iter().filter(|it| it.fault.is_none()).flat_map(|rail| rail.device.descriptors())
    }

    /// After a sleep, which anything may have ended.
    pub fn wake(&mut self) {
        self.rails.iter().for_each(|rail| rail.device.clear_notices());
        self.tcp_due = Instant::now();
        self.events_due = self.tcp_due;
    }

    /// Says goodbye, waits until the peers' adapters have all that was sent, and closes TCP too.
    pub fn close(&mut self, tcp: &mut Tcp) {
        let peers = (0..).map(Peer).zip(&self.links).filter(|(_, link)| link.state == State::Open);
        let mut leaving: Vec<_> = peers.map(|(peer, _)| peer).collect();
        for &peer in &leaving {
            self.with(peer, |connection, _| connection.owe(Tag::Goodbye));
        }
        for round in 0_u32.. {
            self.poll(tcp, &mut Deaf);
            leaving.retain(|&peer| {
                !tcp.has_departed(peer) && self.with(peer, |it, _| it.is_drained()) == Some(false)
            });
            if leaving.is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_micros(20 << (round / 8).min(10)));
        }
        tcp.close();
        self.links.iter_mut().for_each(|link| link.connection = None);
        self.meetings.clear();
        self.spent.clear();
        self.kept.clear();
        self.rails.clear();
    }
}

const UNREADABLE: &str = "a peer sent something about RDMA that this version cannot read";

/// Drops what arrives after the layer above has finished.
struct Deaf;

impl Sink for Deaf {
    fn begin(&mut self, _: Peer, _: u8, _: usize, _: &[u8]) {}

    fn more(&mut self, _: Peer, _: &[u8]) {}

    fn landing(&mut self, _: Peer) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: Peer, _: usize) {}

    fn lost(&mut self, _: Peer, _: String) {}
}
