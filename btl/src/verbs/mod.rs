//! The InfiniBand and RoCE transport: a reliable connection for each pair, made on first use.
//!
//! The `connection_manager` opens links, `poll` hands out what arrives, and `link` and `connection` hold
//! the data path. They reach an adapter only through the traits in `device`.

mod adapter;
mod connection;
mod connection_manager;
mod device;
mod driver;
mod explain;
mod failure;
mod ffi;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gpudirect;
mod link;
mod loopback;
mod message;
mod offer;
mod on_demand;
mod pairing;
mod poll;
mod ports;
mod queue_pair;
mod rail;
#[cfg(all(test, feature = "verbs-reference"))]
mod reference;
#[cfg(all(test, not(loom)))]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use self::adapter::System;
use self::connection_manager::{Experience, Setup};
use self::device::{BATCH, Host, QueuePair};
use self::ffi::Completion;
use self::link::{Link, Shared};
pub use self::ports::{GidEntry, GidKind, Port, ports};
use self::rail::Rail;
use crate::fabric::{Absence, Common, Hooks, Peers, RegistrationCache};
use crate::{Peer, ProcessId};

/// The size of every buffer. 8 KiB fit with any header.
const FRAME: usize = (8 << 10) + 128;

#[derive(Clone, Debug)]
pub struct Config {
    /// Devices (`mlx5_0`, `mlx5*`) and ports (`mlx5_0:1`) to use. Empty means all.
    pub include: Vec<String>,
    /// Those not to use.
    pub exclude: Vec<String>,
    pub gid_index: Option<u32>,
    /// How long an adapter goes on sending what is not acknowledged.
    pub timeout: Duration,
    /// `None` takes the port's own.
    pub traffic_class: Option<u8>,
    pub service_level: u8,
    /// The most ports that a pair stripes over.
    pub most_ports: usize,
    /// From this size on, any memory is registered and not copied.
    pub zero_copy_from: usize,
    /// Register all memory at once, where the adapter can page it in by itself.
    pub on_demand_paging: bool,
    /// Let adapters work on GPUs' memory.
    pub gpudirect: bool,
    /// Fail where RDMA does not work, and do not fall back on TCP.
    pub is_demanded: bool,
    pub verbose: bool,
    pub hooks: Hooks,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            gid_index: None,
            timeout: Duration::from_secs(8),
            traffic_class: None,
            service_level: 0,
            most_ports: 2,
            zero_copy_from: 1 << 20,
            on_demand_paging: false,
            gpudirect: true,
            is_demanded: false,
            verbose: false,
            hooks: Hooks::default(),
        }
    }
}

/// The addresses that this process can offer. Only an active port makes it load libibverbs.
pub fn addresses(config: &Config) -> Result<Vec<GidEntry>, Absence> {
    System.addresses(config)
}

pub(crate) struct Verbs {
    /// Queue pairs come first, to be destroyed before the memory that they use. These are no longer
    /// used, each with the time since when.
    spent: VecDeque<(QueuePair, Instant)>,
    common: Common<Self>,
    rails: Vec<Rail>,
    host: Box<dyn Host>,
    config: Config,
    /// Empty if they must be read again.
    addresses: Vec<GidEntry>,
    setups: HashMap<Peer, Setup>,
    experience: Experience,
    completions: [Completion; BATCH],
}

impl Verbs {
    /// Opens no device: the first connection through each does.
    pub fn new(me: ProcessId, config: Config) -> Result<Self, Absence> {
        Self::on(Box::new(System), me, config)
    }

    fn on(host: Box<dyn Host>, me: ProcessId, config: Config) -> Result<Self, Absence> {
        let addresses = host.addresses(&config)?;
        let peers = Peers::new(me, config.is_demanded, config.verbose);
        Ok(Self {
            spent: VecDeque::new(),
            common: Common::new(peers, RegistrationCache::pinning(config.hooks, host.memlock())),
            rails: Vec::new(),
            host,
            config,
            addresses,
            setups: HashMap::new(),
            experience: Experience::default(),
            completions: [Completion::default(); BATCH],
        })
    }

    /// Runs `act` on the peer's link, if it has one.
    #[inline]
    fn with<R>(&mut self, peer: Peer, act: impl FnOnce(&mut Link, &mut Shared) -> R) -> Option<R> {
        let (Common { peers, cache, .. }, rails) = (&mut self.common, &mut self.rails);
        let (job, link) = (peers.me.job, peers.link(peer)?);
        let result = act(link, &mut Shared { rails, cache, config: &self.config, job });
        if link.needs_service(rails) {
            peers.attend_to(peer);
        }
        Some(result)
    }
}
