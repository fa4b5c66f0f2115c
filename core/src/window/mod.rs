//! One-sided communication.
//!
//! Each [`target`] is reached in one of three ways. If this process can map the target's part, it
//! loads and stores there itself. A neighbour's private memory is reached through a [`queue`].
//! Otherwise its [`client`] sends commands to the target's [`server`], or puts and gets by RDMA. All
//! ways use the locks in the part's [`control`], so they exclude each other.
//!
//! In a job that outlives its ranks, all others are reached by commands. Only a part's owner then takes
//! its locks, so none can stay with the dead. A death bans all of a window's commands, and from then on
//! each call that synchronises fails, and still ends its epoch.

mod access;
mod active;
mod client;
mod command;
mod control;
mod create;
mod device;
mod epoch;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod hints;
mod locks;
mod memory;
mod passive;
mod polling;
mod queue;
mod regions;
mod server;
mod sharing;
mod span;
mod target;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use candor_pml::{Error, Result, error};
use parking_lot::{Mutex, RwLock};

pub use self::access::{Local, Remote};
use self::active::Exposure;
use self::client::Client;
pub use self::control::LockKind;
pub use self::create::Extent;
use self::epoch::{EpochCell, GrantCell};
use self::locks::Locks;
pub use self::passive::Completion;
use self::polling::Polling;
pub(crate) use self::queue::Queues;
use self::regions::{Attached, Change, Replica};
use self::server::Server;
use self::sharing::Host;
use self::target::{Place, Target};
use super::{CachedRegistration, Communicator, Endpoint, Group, Info, Party};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Shared,
    Dynamic,
}

impl Flavor {
    fn maker(self) -> &'static str {
        match self {
            Self::Create => "MPI_Win_create",
            Self::Allocate => "MPI_Win_allocate",
            Self::Shared => "MPI_Win_allocate_shared",
            Self::Dynamic => "MPI_Win_create_dynamic",
        }
    }
}

/// A window. Call [`free`](Self::free) before dropping it.
pub struct Window {
    comm: Arc<Communicator>,
    flavor: Flavor,
    targets: Arc<[Target]>,
    /// The ranks whose parts the program may load and store, in order.
    reached: Vec<u32>,
    /// Of a window on the program's memory, if neighbours can reach it alone.
    host: Option<Host>,
    /// Of a dynamic window, by rank.
    replicas: Mutex<BTreeMap<u32, Replica>>,
    /// Dropped before the server, which has the memory.
    _registration: CachedRegistration,
    _locks: Arc<Locks>,
    server: Arc<Server>,
    epoch: EpochCell,
    /// The ranks that the open epoch has given access to, one by one.
    granted: Mutex<BTreeSet<u32>>,
    /// What `MPI_Win_lock_all` grants at a rank's first access.
    grant_on_use: GrantCell,
    /// From `MPI_Win_post` to `MPI_Win_wait`.
    exposures: Mutex<Option<Vec<Exposure>>>,
    /// A put into memory may not have left this core yet.
    has_put: AtomicBool,
    polling: Polling,
    name: Mutex<String>,
    /// Those that the program has given.
    hints: Mutex<Info>,
}

/// One rank's part of a window, as this process sees it.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

impl Window {
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    pub(crate) fn communicator(&self) -> &Communicator {
        &self.comm
    }

    /// The displacement unit of a rank's part.
    pub(crate) fn unit_of(&self, rank: u32) -> usize {
        self.targets[rank as usize].unit
    }

    pub fn own_segment(&self) -> Segment {
        self.segment(self.comm.rank())
    }

    /// Where this process can load and store a rank's part; the size is zero if it cannot.
    /// `MPI_PROC_NULL` stands for the first rank whose size is not.
    pub fn shared_segment(&self, of: Party) -> Result<Segment> {
        if self.flavor == Flavor::Dynamic {
            return Err(error!(RmaFlavor, "{self} is dynamic, and has no segments to query"));
        }
        let first = || self.targets.iter().position(|it| it.size != 0).map(|rank| rank as u32);
        Ok(self.segment(self.rank_of(of)?.or_else(first).unwrap_or(0)))
    }

    fn segment(&self, rank: u32) -> Segment {
        let target @ &Target { size, unit, .. } = &self.targets[rank as usize];
        let (base, size) = match self.reached.binary_search(&rank) {
            Ok(_) => (std::ptr::with_exposed_provenance_mut(target.base.load(Relaxed)), size),
            Err(_) => (std::ptr::null_mut(), 0),
        };
        Segment { base, size, unit }
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// The memory stays valid until it is detached, and other ranks may write to it.
    pub unsafe fn attach(&self, base: *mut u8, size: i64) -> Result<()> {
        let mut attached = self.attached()?.write();
        let start = base.expose_provenance();
        let region = start..start.saturating_add(create::checked_size(size)?);
        if self.comm.runtime().settings().check && attached.regions.overlaps(&region) {
            return Err(error!(
                RmaAttach,
                "some of the {size} bytes at {start:#x} are attached already"
            ));
        }
        // What is wrong with a GPU's memory is said when it is accessed.
        let place = Place::of(base, region.len(), self.comm.runtime()).unwrap_or(Place::Device);
        attached.change(Change::Attach { region, place }, self.server.part.control)
    }

    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.attached()?.write().change(Change::Detach(base.addr()), self.server.part.control)
    }

    fn attached(&self) -> Result<&RwLock<Attached>> {
        self.server.attached.as_ref().ok_or_else(|| {
            error!(RmaFlavor, "{self} is not dynamic; make one with MPI_Win_create_dynamic")
        })
    }

    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut self.name.lock());
        self.comm.set_name(name);
    }

    pub fn hints(&self) -> Info {
        let mut hints = hints::with_defaults(&self.hints.lock());
        self.comm.describe_memory_kinds(&mut hints).expect("the lists are short");
        hints
    }

    pub fn set_hints(&self, given: &Info) {
        hints::update(&mut self.hints.lock(), given);
        self.comm.assert_memory_kinds(given);
    }

    #[inline]
    fn endpoint(&self) -> &'static Endpoint {
        self.comm.endpoint()
    }

    #[inline]
    fn client(&self) -> &Arc<Client> {
        &self.server.client
    }

    #[inline]
    fn queues(&self) -> Option<&'static Queues> {
        self.host.as_ref().map(|host| host.queues)
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline]
    fn rank_of(&self, target: Party) -> Result<Option<u32>> {
        match target {
            Party::Rank(rank) if (rank as usize) < self.targets.len() => Ok(Some(rank as u32)),
            Party::Nobody => Ok(None),
            _ => Err(self.bad_rank(target)),
        }
    }

    #[cold]
    fn bad_rank(&self, target: Party) -> Error {
        error!(
            Rank,
            "the target cannot be {target}: {self} has ranks 0 to {}",
            self.targets.len() - 1
        )
    }
}

/// Its name, or else its origin.
impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.lock().as_str() {
            "" => write!(f, "the window from {}", self.flavor.maker()),
            name => write!(f, "the window \"{name}\""),
        }
    }
}
