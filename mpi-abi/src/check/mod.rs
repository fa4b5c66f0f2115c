//! `mpirun --check`: tells the checker what each call does.
//!
//! A `pub fn` here that has the name of a body takes its place in a job that is checked, and calls
//! it. Calls that make handles also note where they did. Without `--check`, either is one test.

#![allow(clippy::too_many_arguments, reason = "they are MPI's")]

mod blocks;
pub mod collectives;
pub mod messages;
pub mod neighbours;
pub(crate) mod requests;
pub mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use raw::check::{Checker, Use};
use raw::diagnosis::Origin;

use crate::prelude::*;
use crate::process::{self, GUARD};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// By the ids of handles, which in time are used again.
static MAKERS: Mutex<BTreeMap<u64, &Origin>> = Mutex::new(BTreeMap::new());

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(crate) fn turn(on: bool) {
    IS_ON.store(on, Relaxed);
}

fn checker() -> &'static Checker {
    process::runtime().checker()
}

/// A call is returning an error. What it has found must not be lost on a program that ignores error codes.
pub(crate) fn tell_finding(call: &Call) {
    /// A mistake in a loop is told once.
    static TOLD: Mutex<BTreeSet<&Origin>> = Mutex::new(BTreeSet::new());
    if let Some(finding) = raw::check::take_finding()
        && let origin = Origin::here(call.name)
        && TOLD.lock().insert(origin)
    {
        let rank = process::runtime().job().rank();
        candor_base::sys::complain(&format!("rank {rank}: {origin}: {finding}"));
    }
}

pub(crate) fn made<K: Stored>(call: &Call, handle: Handle<K>) {
    if !handle.is_predefined() {
        let origin = Origin::here(call.name);
        MAKERS.lock().insert(handle.id(), origin);
    }
}

/// MPI is ending.
pub(crate) fn note_leaks() {
    fn of<K: Stored>(counts: impl Fn(Handle<K>) -> bool) {
        let makers = MAKERS.lock();
        let origins =
            K::table().live().filter(|&it| counts(it)).filter_map(|it| makers.get(&it.id()));
        origins.for_each(|origin| checker().leaked(origin, K::NOUN));
    }
    if is_on() && !GUARD.is_child() && process::runtime().settings().finalize_warnings {
        let parent = crate::calls::dynamic::parent();
        of::<kind::Comm>(|comm| comm != parent);
        of::<kind::Datatype>(|datatype| datatype.is_derived().unwrap_or(false));
        of::<kind::Group>(|_| true);
        of::<kind::Op>(|_| true);
        of::<kind::Win>(|_| true);
        of::<kind::File>(|_| true);
        of::<kind::Request>(|_| true);
    }
}

impl Elements {
    /// An argument that is no good is left to the body, which knows whether it matters.
    fn used(self, origin: &'static Origin, writes: bool) -> Option<Use> {
        let datatype = self.datatype.get().map_or(raw::Datatype::BYTE, Clone::clone);
        let buffer = (!self.address.is_in_place()).then(|| self.buffer().ok())??;
        Some(Use { buffer, datatype, writes, origin })
    }
}

/// A call that moves data is about to start.
fn inspect(uses: &[Use]) -> Result<()> {
    if crate::calls::lifecycle::is_thread_barred() {
        let sentence = "it is called by another thread than the one that started MPI. Ask \
                        MPI_Init_thread for MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE";
        return raw::check::found(Class::Other, sentence.into());
    }
    checker().inspect(uses)
}
