//! Internal to Candor MPI: never hang silently.
//!
//! ```text
//! rank ── marks, testimony ──► Board ──► Watcher ── Word ──► Judge ──► report
//!      ◄────── question ──────       ◄──         ◄─ question ─
//! ```
//!
//! Each host has a [`Board`] in shared memory and a [`Watcher`] that reads it. The job has one
//! [`Judge`]. Neither does any waiting or knows how its words travel, so the same two serve in
//! `mpirun` and, under another launcher, on a thread of a rank.

#![deny(unsafe_code)]

mod board;
mod callers;
pub mod crash;
mod judge;
mod lull;
mod marks;
pub mod numbering;
mod own_threads;
mod page;
pub mod profile;
mod reader;
pub mod report;
mod sites;
mod snapshot;
mod stacks;
mod standstill;
pub mod status_socket;
mod sync;
#[cfg(test)]
mod tests;
pub mod threads;
mod variables;
mod verdict;
mod watcher;

use std::time::Duration;

pub use board::{Board, Phase, Post};
pub use callers::callers;
pub use judge::{Action, Judge};
pub use lull::{Fate, Lull, are_deadlocked};
pub use marks::{CallId, Marks};
pub use own_threads::OwnThread;
pub use sites::{Caller, Site, Sites, is_own_script};
pub use snapshot::*;
pub use stacks::{Look, Stack, StackFrame, Stacks};
pub use variables::Variable;
pub use watcher::{QUICK_TURN, Question, Watcher, Word};

/// The exit status of a job that was proven to be deadlocked.
pub const DEADLOCK_STATUS: u8 = 86;
/// The exit status of a job that a time limit ended, as `timeout` has it.
pub const STALL_STATUS: u8 = 124;

/// How often watchers and the judge look, while nothing is amiss.
const TURN: Duration = Duration::from_millis(200);
