//! Joining a job that another launcher started, which offers no more than a way to swap bytes.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use candor_base::codec::Wire;
use candor_base::error::{Context, bail};
use candor_base::sys::{self, Poll};
use candor_base::topology::CpuSet;

use super::lock;
use super::neighbours::{GivesUp, Meeting, Neighbours};
use super::pmi::Pmi;
use super::pmix::Pmix;
use crate::protocol::Welcome;
use crate::{Result, Settings};

/// The variables that announce a PMI-1 or a PMIx server.
pub(crate) const VARIABLES: [&str; 4] = ["PMI_FD", "PMI_PORT", "PMIX_RANK", "PMIX_NAMESPACE"];

/// How long a rank that is done with MPI waits for others to start it, which they may never do.
/// Without this rank they can no longer reach each other.
const STAYS_FOR_LATECOMERS: Duration = Duration::from_secs(3);
/// The same once all have started. They need no longer, unless one has given up in that very moment.
const STAYS_FOR_EXCHANGE: Duration = Duration::from_secs(30);
/// How often a fence asks whether to give up.
pub(super) const FENCE_TURN: Duration = Duration::from_millis(100);

const VERSIONS_DIFFER: &str =
    "the ranks have different versions of Candor; install one on all hosts";
const UNREACHED: &str = "cannot reach the other ranks through the launcher";

/// Gives false if it has given up.
pub(super) fn await_input(source: BorrowedFd, gives_up: GivesUp) -> bool {
    loop {
        let mut poll = Poll::new();
        poll.readable(source, ());
        poll.until(Instant::now() + FENCE_TURN);
        if !poll.wait().is_empty() {
            return true;
        } else if gives_up() {
            return false;
        }
    }
}

pub(super) fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

/// What a foreign launcher knows of this rank.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub rank: u32,
    pub size: u32,
    pub app_number: Option<u32>,
    pub universe_size: Option<u32>,
}

/// A foreign launcher's key-value store.
pub(super) trait Server: Send {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits for all ranks, and makes what they have put visible. If it gives up, the only call
    /// that may follow is [`leave`](Self::leave).
    fn fence(&mut self, gives_up: GivesUp) -> Result<()>;

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>>;

    fn leave(&mut self);

    fn abort(&mut self, status: u8, message: &str);
}

pub(super) struct Foreign {
    identity: Identity,
    /// `None` once we have left.
    server: Mutex<Option<Box<dyn Server>>>,
    /// From joining until the addresses have been exchanged.
    neighbours: Mutex<Option<Neighbours>>,
    has_met_all: AtomicBool,
    leaving_since: OnceLock<Instant>,
}

impl Foreign {
    pub fn detect(settings: &Settings) -> Result<Option<Self>> {
        let is_set =
            |name| std::env::var_os(name).is_some_and(|it| !crate::other_mpi::is_mark(&it));
        let (identity, server): (_, Box<dyn Server>) = if is_set("PMI_FD") || is_set("PMI_PORT") {
            let (identity, pmi) =
                Pmi::connect().context("cannot join the launcher through PMI-1")?;
            (identity, Box::new(pmi))
        } else if is_set("PMIX_RANK") && is_set("PMIX_NAMESPACE") {
            let (identity, pmix) =
                Pmix::connect(settings).context("cannot join the launcher through PMIx")?;
            (identity, Box::new(pmix))
        } else {
            return Ok(None);
        };
        if identity.rank >= identity.size {
            bail!(
                Incompatible,
                "the launcher calls this process rank {} of {}",
                identity.rank,
                identity.size
            );
        }
        let (neighbours, has_met_all, leaving_since) = Default::default();
        let server = Mutex::new(Some(server));
        Ok(Some(Self { identity, server, neighbours, has_met_all, leaving_since }))
    }

    /// What this rank knows without the others.
    pub fn first_place(&self) -> io::Result<Welcome> {
        let Identity { rank, size, app_number, universe_size } = self.identity;
        Ok(Welcome {
            id: sys::random_id()?,
            rank,
            size,
            app_number: app_number.unwrap_or(0),
            universe_size: universe_size.unwrap_or(size).max(size),
            host: sys::host_name(),
            local_size: 1,
            ..Welcome::default()
        })
    }

    /// Puts a time limit on what another thread waits for here.
    pub fn ask_to_leave(&self) {
        self.leaving_since.get_or_init(Instant::now);
    }

    fn gives_up(&self) -> bool {
        let has_met_all = self.has_met_all.load(Relaxed);
        let patience = if has_met_all { STAYS_FOR_EXCHANGE } else { STAYS_FOR_LATECOMERS };
        self.leaving_since.get().is_some_and(|since| since.elapsed() > patience)
    }

    fn with_server<R>(&self, act: impl FnOnce(&mut dyn Server) -> Result<R>) -> Result<R> {
        match &mut *lock(&self.server) {
            Some(server) => act(&mut **server).context(UNREACHED),
            None => bail!(Disconnected, "this process has left its launcher"),
        }
    }

    /// Gives rank 0's `value` to every rank. Each use has its own `key`.
    pub fn broadcast(&self, key: &str, value: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>> {
        self.broadcast_until(key, value, &|| self.gives_up())
    }

    fn broadcast_until(
        &self,
        key: &str,
        value: impl FnOnce() -> Vec<u8>,
        gives_up: GivesUp,
    ) -> Result<Vec<u8>> {
        self.with_server(|server| {
            if self.identity.rank == 0 {
                server.put(key, &value())?;
            }
            server.fence(gives_up)?;
            self.has_met_all.store(true, Relaxed);
            server.get(0, key)
        })
    }

    /// Gives every rank's address to every rank. It follows [`join`](Self::join), once.
    pub fn exchange_addresses(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        let Some(neighbours) = lock(&self.neighbours).take() else {
            bail!(Disconnected, "this process has left its launcher")
        };
        self.allgather(&neighbours, "address", ours, &|| self.gives_up())
    }

    /// A host's values are stored as one record, by its lowest rank, and one rank of each host reads
    /// the records. It needs no list of hosts: the first rank that no record so far has covered is
    /// the lowest of another.
    fn allgather(
        &self,
        neighbours: &Neighbours,
        key: &str,
        value: &[u8],
        gives_up: GivesUp,
    ) -> Result<Vec<Vec<u8>>> {
        let Identity { rank, size, .. } = self.identity;
        let locals = neighbours.allgather((rank, value.to_vec()), gives_up).context(UNREACHED)?;
        self.with_server(|server| {
            if locals[0].0 == rank {
                server.put(key, &write_record(&locals))?;
            }
            server.fence(gives_up)?;
            neighbours.share(gives_up, || {
                let mut table = vec![None; size as usize];
                for lowest in 0..size {
                    if table[lowest as usize].is_none()
                        && read_record(&server.get(lowest, key)?, &mut table).is_none()
                    {
                        bail!(Incompatible, "{VERSIONS_DIFFER}");
                    }
                }
                Ok(table.into_iter().map(Option::unwrap_or_default).collect())
            })
        })
    }

    /// Finds out who shares this host, and gets the host's files.
    pub fn join(&self, while_waiting: &dyn Fn()) -> Result<(Welcome, Vec<OwnedFd>)> {
        let gives_up = &|| {
            while_waiting();
            self.gives_up()
        };
        let first = self.first_place().context("cannot draw random numbers")?;
        let drawn: [u8; 32] = sys::random().context("cannot draw random numbers")?;
        let job = self.broadcast_until("job", || (first.id, drawn).encode(), gives_up)?;
        let Some((id, secret)) = Wire::decode(&job) else {
            bail!(Incompatible, "{VERSIONS_DIFFER}")
        };

        let meeting = Meeting::attend(&secret);
        self.with_server(|server| {
            server.fence(&|| {
                meeting.admit();
                gives_up()
            })
        })?;
        let (neighbours, memory_id, files) =
            meeting.close(gives_up).context("cannot create shared memory")?;

        let (rank, our_cpus) = (first.rank, CpuSet::allowed().context("cannot read the CPU mask")?);
        let ours = (first.host.clone(), our_cpus.to_string());
        let locals = neighbours.allgather((rank, ours), gives_up).context(UNREACHED)?;
        let (lowest, (name, _)) = &locals[0];
        // Containers on different hosts may have one name, and so may namespaces on one.
        let spoken = if rank == *lowest { name.as_bytes() } else { &[] };
        let names = self.allgather(&neighbours, "host", spoken, gives_up)?;
        let is_unique = names.iter().filter(|it| *it == name.as_bytes()).count() == 1;
        *lock(&self.neighbours) = Some(neighbours);

        if files.is_empty() {
            let host = format!("{}#{rank}", first.host);
            return Ok((Welcome { id, secret, memory_id, host, ..first }, files));
        }
        let cpus = locals.iter().map(|(_, (_, cpus))| cpus.parse().unwrap_or_default());
        let cpus = CpuSet::union(&Vec::<CpuSet>::from_iter(cpus));
        // The count falls below our own CPUs only where a quota applies.
        let quota = Some(sys::cpu_count()).filter(|&count| count < our_cpus.len());
        let place = Welcome {
            id,
            secret,
            host: if is_unique { name.clone() } else { format!("{name}#{lowest}") },
            memory_id,
            local_rank: locals.partition_point(|&(other, _)| other < rank) as u32,
            local_size: locals.len() as u32,
            crowded: locals.len() > quota.unwrap_or(cpus.len()),
            ..first
        };
        Ok((place, files))
    }

    pub fn leave(&self) {
        lock(&self.neighbours).take();
        lock(&self.server).take().into_iter().for_each(|mut server| server.leave());
    }

    pub fn abort(&self, status: u8, message: &str) {
        // Another thread may be stuck in the store; the launcher will then go by our exit.
        if let Ok(Some(server)) = self.server.try_lock().as_deref_mut() {
            server.abort(status, message);
        }
    }
}

/// The values of a host's ranks begin alike, with the release, the settings and the host's name. A
/// record has each without the front that it shares with the one before, since PMI-1 takes a round
/// trip for every few hundred bytes.
fn write_record(values: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut last = &[][..];
    let entries = values.iter().map(|(rank, value)| {
        let shared = value.iter().zip(last).take_while(|(one, other)| one == other).count();
        last = value;
        (*rank, (shared as u32, value[shared..].to_vec()))
    });
    Vec::from_iter(entries).encode()
}

fn read_record(record: &[u8], table: &mut [Option<Vec<u8>>]) -> Option<()> {
    let mut value = Vec::new();
    for (rank, (shared, rest)) in Vec::<(u32, (u32, Vec<u8>))>::decode(record)? {
        value.truncate(shared as usize);
        value.extend(rest);
        *table.get_mut(rank as usize)? = Some(value.clone());
    }
    Some(())
}
