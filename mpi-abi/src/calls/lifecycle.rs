//! Starting and ending the world model.

use std::sync::OnceLock;

use candor_base::sys;
use nix::sys::pthread::{Pthread, pthread_self};
use raw::ThreadLevel;

use crate::attributes;
use crate::handle::PREDEFINED;
use crate::prelude::*;
use crate::process::{self, GUARD, World};

/// The variables by which MPICH's and Open MPI's users choose the level of a plain `MPI_Init`.
const LEVEL_VARIABLES: [&str; 2] = ["MPIR_CVAR_DEFAULT_THREAD_LEVEL", "OMPI_MPI_THREAD_LEVEL"];

/// The level that was asked for, and the thread that asked.
static MAIN: OnceLock<(ThreadLevel, Pthread)> = OnceLock::new();

/// Each level with its name and its number in an ABI, lowest first.
pub(crate) fn thread_levels(abi: &Abi) -> [(ThreadLevel, &'static str, i32); 4] {
    [
        (ThreadLevel::Single, "MPI_THREAD_SINGLE", abi.thread_single),
        (ThreadLevel::Funneled, "MPI_THREAD_FUNNELED", abi.thread_funneled),
        (ThreadLevel::Serialized, "MPI_THREAD_SERIALIZED", abi.thread_serialized),
        (ThreadLevel::Multiple, "MPI_THREAD_MULTIPLE", abi.thread_multiple),
    ]
}

fn describe(abi: &Abi, level: ThreadLevel) -> (&'static str, i32) {
    let (_, name, number) = thread_levels(abi)[level as usize];
    (name, number)
}

fn default_level(abi: &Abi) -> Result<ThreadLevel> {
    let given =
        |variable| Some((variable, std::env::var(variable).ok().filter(|it| !it.is_empty())?));
    let Some((variable, value)) = LEVEL_VARIABLES.into_iter().find_map(given) else {
        return Ok(ThreadLevel::Single);
    };
    let word = value.trim().to_ascii_uppercase();
    let matches = |&(level, name, _): &(ThreadLevel, &str, i32)| {
        word == name
            || name.strip_prefix("MPI_THREAD_") == Some(&word)
            || word.parse() == Ok(level as u8)
    };
    let found = thread_levels(abi).into_iter().find(matches).map(|(level, ..)| level);
    found.ok_or_else(|| {
        error!(Arg, "{variable} is {value:?}; give a level such as MPI_THREAD_MULTIPLE")
    })
}

pub(crate) fn begin(call: &Call, level: ThreadLevel) -> Result<()> {
    match process::world() {
        World::Unborn => {}
        World::Active => {
            return Err(error!(Other, "MPI is already initialised; ask MPI_Initialized first"));
        }
        World::Finalized => {
            return Err(error!(Other, "MPI cannot be initialised again after MPI_Finalize"));
        }
    }
    process::acquire_for_world(level)?;
    _ = MAIN.set((level, pthread_self()));
    process::set_world(World::Active);
    // Made now, so that no two threads race to make them.
    CommHandle::WORLD.get()?;
    CommHandle::SELF.get()?;
    let mut environment = InfoHandle::ENV.get()?.lock();
    environment.set("maxprocs", &process::runtime().job().size().to_string())?;
    environment.set("thread_level", describe(call.abi, level).0)
}

fn require_world() -> Result<(ThreadLevel, Pthread)> {
    match (process::world(), MAIN.get()) {
        (World::Active, Some(&main)) => Ok(main),
        (World::Finalized, _) => Err(error!(Other, "MPI_Finalize has already been called")),
        _ => Err(error!(Other, "called before MPI_Init; call that first")),
    }
}

/// Whether the level that the program has asked for allows no calls from this thread.
pub(crate) fn is_thread_barred() -> bool {
    use ThreadLevel::{Funneled, Single};
    matches!(MAIN.get(), Some(&(Single | Funneled, main)) if main != pthread_self())
        && !process::is_threaded()
}

pub fn init(call: &Call) -> Result<()> {
    begin(call, default_level(call.abi)?)
}

pub fn init_thread(call: &Call, required: i32, provided: Out<i32>) -> Result<()> {
    let found = thread_levels(call.abi).into_iter().find(|&(.., number)| number == required);
    let unknown =
        || error!(Arg, "{required} is no thread level; pass one such as MPI_THREAD_MULTIPLE");
    begin(call, found.ok_or_else(unknown)?.0)?;
    provided.set(required);
    Ok(())
}

pub fn finalize(call: &Call) -> Result<()> {
    if GUARD.is_child() {
        process::set_world(World::Finalized);
        return Ok(());
    }
    require_world()?;
    GUARD.enter_again(call.name);
    // Libraries clean up in these callbacks, and may still communicate there.
    attributes::delete_all(call, CommHandle::SELF)?;
    attributes::delete_all(call, CommHandle::WORLD)?;
    for datatype in PREDEFINED.iter().filter(|it| it.kind == kind::Datatype::NAME) {
        attributes::delete_all(call, DatatypeHandle::from_id(datatype.id))?;
    }
    let outcome = process::release_world();
    process::set_world(World::Finalized);
    outcome
}

pub fn abort(call: &Call, comm: CommHandle, errorcode: i32) -> Result<()> {
    // Programs that use ULFM end one process in this way.
    if comm == CommHandle::SELF
        && process::started().is_some_and(|it| it.settings().fault_tolerance)
    {
        sys::flush_c_streams();
        sys::exit_now(sys::exit_status(errorcode));
    }
    process::fail(errorcode, &format!("{call} was called with the error code {errorcode}"))
}

pub fn initialized(_: &Call, flag: FlagOut) -> Result<()> {
    flag.set(process::world() != World::Unborn);
    Ok(())
}

pub fn finalized(_: &Call, flag: FlagOut) -> Result<()> {
    flag.set(process::world() == World::Finalized);
    Ok(())
}

pub fn query_thread(call: &Call, provided: Out<i32>) -> Result<()> {
    let of_sessions =
        if process::is_threaded() { ThreadLevel::Multiple } else { ThreadLevel::Single };
    provided.set(describe(call.abi, MAIN.get().map_or(of_sessions, |main| main.0)).1);
    Ok(())
}

pub fn is_thread_main(_: &Call, flag: FlagOut) -> Result<()> {
    flag.set(require_world()?.1 == pthread_self());
    Ok(())
}
