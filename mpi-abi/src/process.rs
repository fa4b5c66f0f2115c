//! The state of MPI in this process.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::prelude::*;

static RUNNING: AtomicBool = AtomicBool::new(false);
static THREADED: AtomicBool = AtomicBool::new(false);

/// Whether the world model or a session is active.
#[inline]
pub fn is_running() -> bool {
    RUNNING.load(Acquire)
}

/// Whether several threads may be in MPI at once.
#[inline]
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

#[cold]
pub(crate) fn not_running() -> Error {
    error!(Other, "MPI is not initialised; call MPI_Init first")
}

/// Ends the job with a message.
pub fn fail(code: i32, message: &str) -> ! {
    _ = writeln!(std::io::stderr(), "{message}");
    std::process::exit(code)
}

/// The contents of `MPI_INFO_ENV`.
pub fn environment_info() -> raw::Info {
    raw::Info::new()
}
