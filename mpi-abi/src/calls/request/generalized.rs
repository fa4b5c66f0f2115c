//! Requests for operations that the user carries out.

#![expect(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use candor_core::{Endpoint, Operation, RequestId, Status};

use super::endpoint;
use crate::prelude::*;
use crate::process;

const COMPLETED: u8 = 1;
/// The user has freed the request. Its handle lives on until it is completed.
const ABANDONED: u8 = 2;

pub(super) struct Generalized {
    query: Callback,
    free: Callback,
    cancel: Callback,
    extra_state: usize,
    events: AtomicU8,
}

impl Generalized {
    fn is_completed(&self) -> bool {
        self.events.load(Ordering::Acquire) & COMPLETED != 0
    }

    pub(super) fn query(&self, call: &Call, status: StatusArg) -> Result<()> {
        if status.is_ignored() {
            return StatusArg::with_scratch(call.abi, |scratch| self.query(call, scratch));
        }
        status.fill(&Status::EMPTY);
        self.invoke(call, "query", self.query, Some(Word::Address(status.pointer() as usize)))
    }

    pub(super) fn free(&self, call: &Call) -> Result<()> {
        self.invoke(call, "free", self.free, None)
    }

    pub(super) fn ask_to_cancel(&self, call: &Call) -> Result<()> {
        self.invoke(call, "cancel", self.cancel, Some(Word::Value(self.is_completed().into())))
    }

    pub(super) fn abandon(&self, call: &Call, request: RequestOut) -> Result<()> {
        let handle = request.handle();
        request.set_null();
        if self.events.fetch_or(ABANDONED, Ordering::AcqRel) == COMPLETED {
            end(call, handle)
        } else {
            Ok(())
        }
    }

    fn invoke(
        &self,
        call: &Call,
        name: &str,
        callback: Callback,
        second: Option<Word>,
    ) -> Result<()> {
        if callback.is_null() {
            return Ok(());
        }
        let arguments: Vec<_> =
            [Word::Address(self.extra_state)].into_iter().chain(second).collect();
        // SAFETY: each of the three takes the extra state and at most one more word.
        let code = unsafe { callback.call(&arguments) };
        call.check_callback(&format!("request's {name} function"), code)
    }
}

/// For a request that is both completed and abandoned.
fn end(call: &Call, request: RequestHandle) -> Result<()> {
    request.remove()?.operation.as_kind::<Generalized>().map_or(Ok(()), |user| user.free(call))
}

/// The callbacks are left to the C functions, which alone can pass on their error codes.
impl Operation for Generalized {
    fn is_done(&self, _: &Endpoint) -> bool {
        self.is_completed()
    }

    fn awaited(&self) -> Option<RequestId> {
        None
    }

    fn peek(&self, _: &Endpoint) -> Result<Status> {
        Ok(Status::EMPTY)
    }
}

pub fn grequest_start(
    call: &Call,
    query_fn: Callback,
    free_fn: Callback,
    cancel_fn: Callback,
    extra_state: usize,
    request: RequestOut,
) -> Result<()> {
    process::runtime().note_generalized_request();
    let events = AtomicU8::new(0);
    let user =
        Generalized { query: query_fn, free: free_fn, cancel: cancel_fn, extra_state, events };
    request.issue(call, raw::Request::Other(Arc::new(user)))
}

pub fn grequest_complete(call: &Call, request: RequestHandle) -> Result<()> {
    let Some(user) = request.operation(call)?.as_kind::<Generalized>() else {
        return Err(error!(Request, "the request did not come from MPI_Grequest_start"));
    };
    // From here on, a waiting thread may free the request.
    match user.events.fetch_or(COMPLETED, Ordering::AcqRel) {
        0 => {
            endpoint().notify();
            Ok(())
        }
        ABANDONED => end(call, request),
        _ => Err(error!(Request, "the request has already been completed")),
    }
}
