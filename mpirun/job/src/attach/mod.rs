//! A rank's view of the job that it belongs to.

mod addresses;
mod agreement;
mod connection;
mod deaths;
mod foreign;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod neighbours;
mod pmi;
mod pmix;
mod services;
mod siblings;
mod simulated;
mod watch_thread;
mod watched;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use addresses::{Member, Presence};
use connection::Connection;
use foreign::Foreign;
pub(crate) use foreign::VARIABLES as FOREIGN_VARIABLES;
pub use services::Command;
use services::OwnLauncher;
pub use simulated::SimulatedPlace;
pub use watch_thread::WatchChannel;
use watch_thread::WatchThread;

use crate::contact::{self, Contact};
use crate::protocol::{FromRank, ToRank, Welcome};
use crate::{Result, Settings, contact_file, sys};
use candor_base::error::Context;
use candor_base::topology::CpuSet;
use candor_base::trace;
use candor_watch::profile::Record;
use candor_watch::{Board, Phase, Post, Sites};

/// The memory that the job's ranks on this host share.
#[derive(Debug)]
pub struct HostMemory {
    /// The same for exactly those ranks that hold this memory.
    pub id: u64,
    /// A `memfd` that starts empty.
    pub fd: OwnedFd,
    /// This rank's place among those ranks.
    pub slot: u32,
    pub slots: u32,
}

pub(crate) const BOARD_FILE: usize = 1;

/// Makes the files that a host's ranks share: the [`HostMemory`] and the status board.
pub(crate) fn new_host_files() -> io::Result<Vec<OwnedFd>> {
    [c"candor-messages", c"candor-board"].into_iter().map(sys::memory_file).collect()
}

/// This process's membership of a job. It is `Send + Sync`.
pub struct Job {
    settings: Settings,
    /// Under another launcher, that of a rank which is alone on its host and has an id of its own.
    first_place: Place,
    /// Under another launcher, the true one.
    later_place: OnceLock<Place>,
    /// As it goes into the table.
    address: OnceLock<Vec<u8>>,
    post: Post,
    /// `Some(None)` if it could not be started.
    watch_thread: Mutex<Option<Option<WatchThread>>>,
    starter: Starter,
    /// Serves spawns and names where mpirun does not.
    own_launcher: Mutex<Option<OwnLauncher>>,
    is_finalized: AtomicBool,
    is_bereaved: AtomicBool,
    has_lost_ranks: AtomicBool,
    has_reported_stall: AtomicBool,
}

struct Place {
    welcome: Welcome,
    memory: Option<OwnedFd>,
}

/// Who started this process.
enum Starter {
    Mpirun(Connection),
    Foreign(Foreign),
    Nobody,
    Simulator { hosts: Arc<[String]> },
}

impl Starter {
    fn name(&self) -> &'static str {
        match self {
            Self::Mpirun(_) => "mpirun",
            Self::Foreign(_) => "another launcher",
            Self::Nobody | Self::Simulator { .. } => "no launcher",
        }
    }
}

/// Nothing here is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Joined = (Starter, Welcome, Vec<OwnedFd>);

fn join_mpirun(contact: &str) -> Result<Joined> {
    let Contact { rank, address } = Contact::parse(contact)?;
    let connection = Connection::new(address.connect().context(
        "cannot reach mpirun; if it still runs, a wrapper has both closed the descriptor that mpirun \
         passed and changed user or network namespace",
    )?);
    match connection.greet(&FromRank::Hello { rank, ticket: address.ticket })? {
        (ToRank::Welcome { welcome }, files) => Ok((Starter::Mpirun(connection), welcome, files)),
        _ => stand_alone(),
    }
}

fn stand_alone() -> Result<Joined> {
    let make = || {
        let place = Welcome {
            id: sys::random_id()?,
            secret: sys::random()?,
            size: 1,
            universe_size: CpuSet::allowed()?.len().max(2) as u32,
            host: sys::host_name(),
            memory_id: sys::random_id()?,
            local_size: 1,
            ..Welcome::default()
        };
        io::Result::Ok((Starter::Nobody, place, new_host_files()?))
    };
    make().context("cannot set up a job of one process")
}

/// A rank that has not got its host's files has a board to itself.
fn open_place(welcome: Welcome, mut files: Vec<OwnedFd>) -> Result<(Place, Board)> {
    let board = match files.len() > BOARD_FILE {
        true => Board::open(files.remove(BOARD_FILE), welcome.local_size),
        false => Board::private(welcome.local_size),
    };
    let place = Place { welcome, memory: files.into_iter().next() };
    Ok((place, board.context("cannot open the status board")?))
}

impl Job {
    /// Whether a launcher has started this process as a rank, even one that it cannot join.
    pub fn is_launched() -> bool {
        let mut variables = FOREIGN_VARIABLES.into_iter().chain([contact::VARIABLE]);
        variables.any(|name| std::env::var_os(name).is_some())
            || siblings::refuse_if_one_of_many().is_err()
            || !matches!(contact_file::recover(), Ok(None))
    }

    /// Joins the job that started this process, or makes a job of one. It waits for no other rank.
    pub fn attach() -> Result<Self> {
        let (mut settings, mut given) = Settings::from_env().context("bad setting")?;
        // mpirun hides other launchers' variables from its ranks, so if they are here they are newer.
        let (starter, place, host_files) = if let Some(foreign) = Foreign::detect(&settings)? {
            let place = foreign.first_place().context("cannot draw random numbers")?;
            (Starter::Foreign(foreign), place, Vec::new())
        } else if let Some(contact) = std::env::var_os(contact::VARIABLE) {
            join_mpirun(&contact.to_string_lossy())?
        } else if let Some(lost) = contact_file::recover()? {
            // What the wrapper has set instead is newer.
            let variables = lost.iter().cloned().chain(std::env::vars_os());
            settings.read_variables(variables, &mut given).context("bad setting")?;
            let contact = lost.iter().find(|(name, _)| name == contact::VARIABLE);
            join_mpirun(&contact.map(|(_, text)| text.to_string_lossy()).unwrap_or_default())?
        } else {
            siblings::refuse_if_one_of_many()?;
            stand_alone()?
        };
        if place.rank == 0 && !matches!(starter, Starter::Mpirun(_)) {
            given.warnings.iter().for_each(|warning| sys::complain(warning));
        }
        trace::start(settings.trace, || format!("rank {}", place.rank));
        trace!(Job, "joined a job of {} on {} through {}", place.size, place.host, starter.name());
        let (place, board) = open_place(place, host_files)?;
        let post = board.post(place.welcome.local_rank, place.welcome.rank);
        Ok(Self::new(settings, starter, place, post))
    }

    /// Whether the job's id and secret, and all that concerns this host, are known.
    pub fn knows_place(&self) -> bool {
        !matches!(self.starter, Starter::Foreign(_)) || self.later_place.get().is_some()
    }

    /// Finds those out, which under another launcher takes all ranks. Each calls it once.
    /// `is_awaited` says that the program stands still meanwhile.
    pub fn find_place(&self, is_awaited: bool) -> Result<()> {
        if let Starter::Foreign(foreign) = &self.starter {
            // Only a few speak, since none knows which of the others are there.
            let (began, has_spoken) =
                (std::time::Instant::now(), std::cell::Cell::new(self.rank().count_ones() > 1));
            let while_waiting = || {
                let mut spoken = has_spoken.get();
                if is_awaited {
                    self.note_wait_for_ranks(began.elapsed(), &mut spoken);
                }
                has_spoken.set(spoken);
            };
            let (welcome, files) = foreign.join(&while_waiting)?;
            let (place, board) = open_place(welcome, files)?;
            self.post.move_to(board, place.welcome.local_rank);
            _ = self.later_place.set(place);
        }
        Ok(())
    }

    fn place(&self) -> &Welcome {
        &self.later_place.get().unwrap_or(&self.first_place).welcome
    }

    fn new(settings: Settings, starter: Starter, first_place: Place, post: Post) -> Self {
        let (watch_thread, own_launcher, is_finalized, is_bereaved, has_lost_ranks) =
            Default::default();
        Self {
            settings,
            first_place,
            later_place: OnceLock::new(),
            address: OnceLock::new(),
            post,
            watch_thread,
            starter,
            own_launcher,
            is_finalized,
            is_bereaved,
            has_lost_ranks,
            has_reported_stall: AtomicBool::new(false),
        }
    }

    pub fn id(&self) -> u64 {
        self.place().id
    }

    pub fn rank(&self) -> u32 {
        self.first_place.welcome.rank
    }

    pub fn size(&self) -> u32 {
        self.first_place.welcome.size
    }

    pub fn secret(&self) -> [u8; 32] {
        self.place().secret
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn app_number(&self) -> u32 {
        self.place().app_number
    }

    pub fn universe_size(&self) -> u32 {
        self.place().universe_size
    }

    /// This rank's [`Member::host`]: as the user named it, which may not be what it calls itself.
    pub fn host_name(&self) -> &str {
        &self.place().host
    }

    pub fn spans_hosts(&self) -> bool {
        self.place().local_size < self.place().size
    }

    /// Whether this host's ranks outnumber the CPUs that they may use.
    pub fn crowded(&self) -> bool {
        self.place().crowded
    }

    /// What the spawner passed to [`Job::spawn`], if this job was spawned.
    pub fn parent(&self) -> Option<&str> {
        self.place().parent.as_deref()
    }

    pub fn host_memory(&self) -> Option<HostMemory> {
        let Place { welcome, memory } = self.later_place.get().unwrap_or(&self.first_place);
        let Welcome { memory_id: id, local_rank: slot, local_size: slots, .. } = *welcome;
        Some(HostMemory { id, fd: memory.as_ref()?.try_clone().ok()?, slot, slots })
    }

    /// Tells the launcher that this process may now exit. Without mpirun, it first waits for the
    /// ranks that this process has spawned.
    pub fn finalized(&self) {
        self.stop_watching();
        self.stop_own_launcher(None);
        self.is_finalized.store(true, Ordering::Relaxed);
        match &self.starter {
            Starter::Mpirun(connection) => {
                _ = connection.send(&FromRank::Finalized { finalized: true })
            }
            Starter::Foreign(foreign) => foreign.leave(),
            Starter::Nobody | Starter::Simulator { .. } => {}
        }
    }

    pub fn is_finalized(&self) -> bool {
        self.is_finalized.load(Ordering::Relaxed)
    }

    /// Has mpirun print this after the ranks' own output. Without mpirun it is printed at once.
    pub fn say_at_end(&self, text: String) {
        match &self.starter {
            Starter::Mpirun(connection) => _ = connection.send(&FromRank::Epilogue { text }),
            _ => sys::complain(&text),
        }
    }

    /// Leaves mpirun the profile to print if the job fails, or takes it back.
    pub fn leave_profile(&self, record: Option<Record>) {
        if let Starter::Mpirun(connection) = &self.starter {
            _ = connection.send(&FromRank::Profile { record: record.map(Box::new) });
        }
    }

    /// Has mpirun remove this file at the job's end, however that comes about, or no longer.
    pub fn note_temporary_file(&self, path: &Path, may_exist: bool) {
        if let Starter::Mpirun(connection) = &self.starter {
            _ = connection.send(&FromRank::TemporaryFile { path: path.into(), may_exist });
        }
    }

    /// Takes [`Job::finalized`] back, when a new session starts.
    pub fn resumed(&self) {
        self.post.set_phase(Phase::Running);
        if let (true, Starter::Mpirun(connection)) =
            (self.is_finalized.swap(false, Ordering::Relaxed), &self.starter)
        {
            let _ = connection.send(&FromRank::Finalized { finalized: false });
        }
    }

    /// From now on an abort counts as a consequence, and mpirun looks for the rank that went away.
    pub fn note_lost_peer(&self) {
        self.is_bereaved.store(true, Ordering::Relaxed);
    }

    /// The same, but only within `handle`, since the job may recover from the loss.
    pub fn handle_loss(&self, handle: impl FnOnce()) {
        let was_bereaved = self.is_bereaved.swap(true, Ordering::Relaxed);
        handle();
        self.is_bereaved.store(was_bereaved, Ordering::Relaxed);
    }

    /// Ends the whole job with `code`. `message` says why, as in "MPI_Abort was called with code 7".
    pub fn abort(&self, code: i32, message: &str) -> ! {
        let bereaved = self.is_bereaved.load(Ordering::Relaxed);
        if bereaved && matches!(self.starter, Starter::Foreign(_)) {
            self.end_if_bereft(usize::MAX);
        }
        self.post.set_phase(Phase::Aborted);
        sys::flush_c_streams();
        let status = sys::exit_status(code);
        let callers = if bereaved { Vec::new() } else { candor_watch::callers() };
        let abort =
            FromRank::Abort { status, message: message.into(), bereaved, callers: callers.clone() };
        if let Starter::Mpirun(connection) = &self.starter
            && connection.send(&abort).is_ok()
        {
            connection.await_close();
        } else {
            let (rank, host, site) = (self.rank(), self.host_name(), Sites::postscript(&callers));
            sys::complain(&format!("rank {rank} on {host}: {message}{site}"));
            self.stop_own_launcher(Some(&abort));
            if let Starter::Foreign(foreign) = &self.starter {
                foreign.abort(status, message);
            }
        }
        sys::exit_now(status)
    }
}
