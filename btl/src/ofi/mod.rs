//! The libfabric transport: one reliable datagram endpoint for all peers, opened on first use.
//!
//! It asks a provider only for untagged messages, reads and writes. `setup` opens and ends links, `poll`
//! hands out what arrives, and `link` holds the data path.

mod choice;
mod driver;
mod endpoint;
mod ffi;
mod info;
mod link;
mod poll;
mod port;
mod setup;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use candor_base::Settings;
use candor_base::sys::{complain, host_name};

use self::info::Offer;
use self::link::Link;
use self::port::{Port, Registering, Sizes};
use self::setup::Proof;
use crate::burst::Burst;
use crate::fabric::{Absence, Common, Hooks, Peers, RegistrationCache, is_first_to_speak, memlock};
use crate::{Peer, ProcessId, tcp};

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Those to try. Empty means the ones for this host's hardware.
    pub providers: Vec<String>,
    /// After those, any provider will do.
    pub takes_any: bool,
    /// The domains to use. Empty means all.
    pub include: Vec<String>,
    /// It chooses the interface for a provider that works on sockets.
    pub tcp: tcp::Config,
    /// For how long two processes that both make progress try to reach each other.
    pub timeout: Duration,
    pub job_size: usize,
    /// If the adapter may work on GPUs' memory: whether the host has their driver.
    pub wants_gpus: Option<fn() -> bool>,
    /// Fail where the fabric does not work, and do not fall back on TCP.
    pub is_demanded: bool,
    pub verbose: bool,
    pub hooks: Hooks,
}

impl Config {
    /// What the settings alone say. `None` if they rule libfabric out.
    pub fn of(settings: &Settings) -> Option<Self> {
        settings.btl.ofi.then(|| Self {
            providers: settings.btl_ofi_provider.clone(),
            takes_any: !settings.btl.verbs && !settings.btl.tcp,
            include: settings.btl_ofi_if_include.clone(),
            timeout: settings.btl_ofi_timeout,
            is_demanded: !settings.btl.tcp,
            verbose: settings.verbose,
            ..Self::default()
        })
    }
}

/// A line on each domain that a process with these settings could use.
pub fn domains(config: &Config) -> Result<Vec<String>, Absence> {
    let describe = |offer: &Offer| {
        let has = |caps, what| if offer.caps & caps != 0 { what } else { "" };
        let abilities = [has(ffi::RMA, ", remote reads"), has(ffi::HMEM, ", GPU memory")].concat();
        format!(
            "{} on {} (version {}{abilities})",
            offer.provider, offer.domain, offer.library.release
        )
    };
    Ok(choice::find(config)?.iter().map(describe).collect())
}

pub(crate) struct Ofi {
    common: Common<Self>,
    /// The first connection opens it, when the program has most likely chosen its GPU.
    port: Option<Port>,
    /// Why it cannot be opened, or is of no more use.
    failure: Option<String>,
    /// All are of one provider.
    offers: Vec<Offer>,
    sizes: Sizes,
    config: Config,
    /// By peer that is connecting.
    proofs: HashMap<Peer, Proof>,
    /// Hosts that a proof has failed to reach, so that its time limit is not waited out again.
    unreached_hosts: Vec<String>,
    burst: Burst,
    is_armed: bool,
    /// Something has been posted or has completed since the last sleep, and when that was last so.
    is_active: bool,
    last_active: Instant,
    /// Why a receive last failed, and whether the peers have yet to be asked about it.
    failed_receive: String,
    must_count: bool,
    /// Their answers: the frames that each has sent, and when those must be here.
    counts: Vec<(Peer, u32, Instant)>,
}

impl Ofi {
    pub fn new(me: ProcessId, config: Config) -> Result<Self, Absence> {
        let offers = choice::find(&config)?;
        let first = &offers[0];
        if first.caps & ffi::RMA == 0 && is_first_to_speak(me.job, "reads") {
            complain(&format!(
                "warning: the provider {} on {} has no remote reads, so long messages are copied, which is slower",
                first.provider,
                host_name()
            ));
        }
        let cache = match first.is_software() {
            true => RegistrationCache::weightless(),
            false => RegistrationCache::pinning(config.hooks, memlock::limit()),
        };
        Ok(Self {
            common: Common::new(Peers::new(me, config.is_demanded, config.verbose), cache),
            port: None,
            failure: None,
            sizes: Sizes::of(first),
            offers,
            config,
            proofs: HashMap::new(),
            unreached_hosts: Vec::new(),
            burst: Burst::default(),
            is_armed: false,
            is_active: false,
            last_active: Instant::now(),
            failed_receive: String::new(),
            must_count: false,
            counts: Vec::new(),
        })
    }

    /// Runs `act` on the peer's link, if it has one.
    #[inline]
    fn with<R>(
        &mut self,
        peer: Peer,
        act: impl FnOnce(&mut Link, &mut Registering) -> R,
    ) -> Option<R> {
        let Common { peers, cache, .. } = &mut self.common;
        let (job, link, port) = (peers.me.job, peers.link(peer)?, self.port.as_mut()?);
        let result = act(link, &mut Registering { port, cache, job });
        if link.needs_service() {
            peers.attend_to(peer);
        }
        self.is_active = true;
        Some(result)
    }
}
