//! Starting and ending a job.

use std::error::Error;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::{Command, exit};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use candor_base::Settings;
use candor_base::sys;
use candor_core::{self as raw, Runtime};
use candor_facade as facade;
use candor_job::{Job, OwnRanks};

use super::call::{self, GUARD, call};
use super::communicator::Communicator;
use super::panics::{self, PANICKED};
use super::{c_library, inter, lines, request};

/// Set in a job of one that has restarted to get our library for C, so that it does so only once.
const REDIRECTED: &str = "_CANDOR_REDIRECTED";

pub type Outcome<T> = Result<T, Box<dyn Error>>;

/// Runs `body` on every rank of a job, and gives each rank its own result.
///
/// ```
/// let total = candor_mpi::run(4, |world| Ok(world.allreduce(world.rank(), candor_mpi::op::sum)?));
/// assert_eq!(total, 6);
/// ```
///
/// Under `mpirun` or `srun` the process joins their job, whatever its size. Otherwise it starts
/// itself `ranks` times, or `CANDOR_RANKS` times if that is set, with the same arguments. It then
/// passes on their output, and exits with their status. So code before `run` runs once more than
/// there are ranks; call it first, or use [`main`](macro@crate::main). One rank needs no other
/// process, which suits a debugger. In a test, use [`test`](macro@crate::test).
///
/// When `body` is over, the rank waits for the others and MPI ends. If it fails, the job ends at
/// once with status 1, and the error is printed. If the program has loaded Candor's library for C,
/// `run` starts and ends MPI there too, unless the program has started it itself.
///
/// In a child that a rank has forked, calls fail. It may leave `body` in any way, which ends neither
/// MPI nor the job for its parent.
///
/// # Panics
///
/// A panic that leaves `body`, or any code that an MPI call runs, such as an operator, ends the job with status 101, and names the rank and
/// the line. One that is caught does not, and nor does one that only ends another thread. If the
/// job then deadlocks or stalls, the report names the panic.
///
/// `run` itself panics if the process has called it before, or if a test asks it for several ranks.
#[track_caller]
pub fn run<T>(ranks: usize, body: impl FnOnce(&Communicator) -> Result<T, Box<dyn Error>>) -> T {
    if !Job::is_launched() {
        let settings = settings();
        let count = settings.ranks.map_or(ranks, |count| count as usize);
        let environment = c_library::redirection();
        if count != 1 {
            // Exiting would pass over all other tests.
            assert!(
                !is_in_a_test(),
                "in a test, use #[candor_mpi::test(ranks = {ranks})] and not `run`"
            );
            exit(OwnRanks { count, environment, timeout: None, settings }.launch().into());
        }
        if !environment.is_empty() && env::var_os(REDIRECTED).is_none() && !is_in_a_test() {
            let mut again = Command::new(env::current_exe().unwrap_or_else(|why| give_up(&why)));
            give_up(
                &again.args(env::args_os().skip(1)).envs(environment).env(REDIRECTED, "1").exec(),
            );
        }
    }
    as_rank(body)
}

/// Cargo keeps tests in `deps`, and runs each on a thread of its own.
fn is_in_a_test() -> bool {
    let is_in_deps = |path: PathBuf| path.parent().is_some_and(|folder| folder.ends_with("deps"));
    thread::current().name() != Some("main") && env::current_exe().is_ok_and(is_in_deps)
}

pub fn settings() -> Settings {
    Settings::from_env().unwrap_or_else(|why| give_up(&why)).0
}

fn give_up(why: &dyn Error) -> ! {
    eprintln!("candor: cannot start: {why}");
    exit(1)
}

#[track_caller]
pub fn as_rank<T>(body: impl FnOnce(&Communicator) -> Outcome<T>) -> T {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    assert!(!HAS_BEGUN.swap(true, Relaxed), "a process can call candor_mpi::run only once");
    let (world, must_end) = begin().unwrap_or_else(|why| give_up(&why));
    panics::watch();
    match panic::catch_unwind(AssertUnwindSafe(|| body(&world))) {
        Ok(Ok(result)) if facade::is_child() || !must_end => result,
        Ok(Ok(result)) => {
            end();
            result
        }
        Ok(Err(error)) => fail(&*error),
        Err(_) if facade::is_child() => exit(PANICKED),
        Err(payload) => panics::abort_after(&*payload),
    }
}

/// Gives the world, and says whether MPI was started here.
fn begin() -> raw::Result<(Communicator, bool)> {
    match c_library::find() {
        Ok(library) => facade::use_library(library),
        Err(_) => facade::use_own_engine(&GUARD),
    };
    let is_new = match facade::library() {
        Some(_) => facade::init().inspect(|_| c_library::end_with_library())?,
        None => Runtime::start().map(call::open).map(|()| true)?,
    };
    inter::meet_parent()?;
    Ok((Communicator::new(facade::world()?), is_new))
}

#[track_caller]
fn end() {
    let _ = std::io::stdout().flush();
    let finalize = || {
        request::wind_up();
        GUARD.set_running(false, false);
        GUARD.runtime().finalize()
    };
    let ended = match facade::library() {
        Some(_) => crate::Error::local(facade::finalize()),
        None => call!("MPI_Finalize").run(finalize),
    };
    ended.unwrap_or_else(|error| fail(&error));
}

fn fail(error: &dyn Error) -> ! {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let reason = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let reason = lines::with_line(reason);
    if facade::is_child() {
        sys::complain(&format!("a process that a rank has forked has failed: {reason}"));
        exit(1);
    }
    abort(1, &reason)
}

pub fn abort(status: i32, reason: &str) -> ! {
    flush_briefly();
    facade::abort(status, reason)
}

/// Another thread may hold the output's lock for ever, and must not keep the job from ending.
fn flush_briefly() {
    let (done, flushed) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || done.send(std::io::stdout().flush()));
    let _ = flushed.recv_timeout(Duration::from_secs(1));
}

/// Internal: what the function under an attribute may return.
#[diagnostic::on_unimplemented(message = "the function must return `()` or `Result<(), E>`")]
pub trait Ending {
    /// As [`run`] takes it.
    fn outcome(self) -> Outcome<()>;
}

impl Ending for () {
    fn outcome(self) -> Outcome<()> {
        Ok(())
    }
}

impl<E: Into<Box<dyn Error>>> Ending for Result<(), E> {
    fn outcome(self) -> Outcome<()> {
        self.map_err(Into::into)
    }
}

/// Internal: how many ranks a program starts if it names no number.
pub fn cpu_count() -> usize {
    sys::cpu_count()
}
