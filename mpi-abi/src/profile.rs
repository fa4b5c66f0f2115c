//! Tells the profile of each call and its buffers. Without `--profile`, each hook is one test.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::errors::Subject;
use crate::prelude::*;
use crate::process::GUARD;

/// What each persistent request moves whenever it is started, by its id.
static PERSISTENT: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

#[inline(always)]
pub fn buffer(count: i64, datatype: &raw::Datatype) {
    // An absurd count is about to be refused.
    let bytes = move || usize::try_from(count).ok()?.checked_mul(datatype.size());
    GUARD.if_profiled(move |profile| profile.note_bytes(bytes().unwrap_or(0)));
}

/// The call's bytes belong to the starts of the request that it has made.
pub fn made_persistent(request: RequestHandle) {
    GUARD.if_profiled(|profile| {
        _ = PERSISTENT.lock().insert(request.id(), profile.withdraw_bytes())
    });
}

#[inline]
pub fn started(request: RequestHandle) {
    GUARD.if_profiled(move |profile| {
        profile.add_bytes(*PERSISTENT.lock().get(&request.id()).unwrap_or(&0))
    });
}

#[inline]
pub fn freed(request: RequestHandle) {
    GUARD.if_profiled(move |_| _ = PERSISTENT.lock().remove(&request.id()));
}

/// An operation of the call's subject has ended. A blocking receive has used only so many bytes.
#[inline(always)]
pub fn ended(
    call: &Call,
    &raw::Status { source, tag, bytes, .. }: &raw::Status,
    is_blocking: bool,
) {
    if GUARD.is_profiled() {
        note_end(call.subject(), source, tag, is_blocking.then_some(bytes));
    }
}

/// It takes plain values, so that its caller need not put a status together in memory.
#[cold]
fn note_end(subject: Subject, source: raw::Party, tag: raw::Tag, bytes: Option<usize>) {
    GUARD.if_profiled(move |profile| {
        bytes.inspect(|&bytes| profile.correct_bytes(bytes));
        if let Some(comm) = subject.communicator().and_then(Handle::find) {
            profile.note_outcome(comm, &raw::Status { source, tag, ..raw::Status::EMPTY });
        }
    });
}
