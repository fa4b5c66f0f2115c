//! CUDA memory: telling it from the host's, copying it, sharing it and computing on it.
//!
//! [`Region`] finds the device that an address is on; all else goes through that device's
//! [`Accelerator`](candor_btl::accelerator::Accelerator).
//!
//! Nothing here loads the driver or makes a context for a program that has none. All work runs in
//! the context that owns the memory, on streams of our own. The driver is one for the whole
//! process, and so is this crate's state.
//!
//! This crate is internal to Candor MPI and promises no stable API.

#[macro_use]
mod driver;

mod accelerator;
mod calls;
mod context;
mod event;
mod idle;
mod ipc;
pub mod kernels;
mod pool;
mod presence;
mod region;
mod survey;

use std::sync::OnceLock;
use std::time::Duration;

use candor_base::sys::complain;
use candor_btl::accelerator::{Failure, FailureKind, Result};
use parking_lot::Mutex;

pub use context::chosen_gpu;
pub use presence::{is_available, may_be_loaded};
pub use region::{Region, is_host_memory};
pub use survey::{Survey, survey};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// For warnings.
    pub rank: u32,
    pub enabled: bool,
    pub ipc: bool,
    /// How many of the program's allocations other processes may map.
    pub ipc_cache: usize,
    pub kernels: bool,
    /// Our streams wait for what the program has queued on its default stream.
    pub follows_default_stream: bool,
    /// After such a wait for that stream, the user is told.
    pub stall_report: Option<Duration>,
}

static CONFIG: OnceLock<Config> = OnceLock::new();

/// Only the first call counts. Until then, all memory passes for the host's.
pub fn configure(config: Config) {
    if CONFIG.set(config).is_ok() && config.enabled {
        presence::watch();
    }
}

/// `None` before [`configure`].
pub fn config() -> Option<&'static Config> {
    CONFIG.get()
}

/// Prints the first warning on each topic.
fn warn(topic: &'static str, text: std::fmt::Arguments) {
    static SAID: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut said = SAID.lock();
    if !said.contains(&topic) {
        said.push(topic);
        complain(&format!("warning: rank {} {text}", config().map_or(0, |it| it.rank)));
    }
}

/// Bytes without a pattern, for self-tests. One seed always gives the same.
fn noise(seed: u64, len: usize) -> Vec<u8> {
    let byte = |index: u64| {
        let spread = seed.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 56) as u8
    };
    (0..len as u64).map(byte).collect()
}
