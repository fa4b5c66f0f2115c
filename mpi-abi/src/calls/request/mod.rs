//! Starting, completing, cancelling and freeing single requests.

pub mod generalized;
mod idle;
pub mod several;
pub mod status;

use candor_core::{Endpoint, Status};

use self::generalized::Generalized;
use crate::prelude::*;
use crate::process::GUARD;
use crate::{check, process, profile};

#[inline]
fn endpoint() -> &'static Endpoint {
    process::runtime().endpoint()
}

/// The operation, unless the request is null or not started.
#[inline]
fn active(request: RequestHandle) -> Result<Option<&'static raw::Request>> {
    Ok(request.get_optional()?.map(|it| &it.operation).filter(|operation| operation.is_active()))
}

fn report(call: &Call, outcome: Result<Status>, status: StatusArg) -> Result<()> {
    let outcome = outcome?;
    status.fill(&outcome);
    profile::ended(call, &outcome, false);
    outcome.verify(|| None)
}

#[inline(always)]
pub fn wait(call: &Call, request: RequestOut, status: StatusArg) -> Result<()> {
    if wait_plainly(request, status) {
        return Ok(());
    }
    wait_fully(call, request.by_fields(), status)
}

/// Completes a request that simply succeeds, and says whether it has. Any other stays as it is.
#[inline(always)]
fn wait_plainly(request: RequestOut, status: StatusArg) -> bool {
    let handle = request.handle();
    if handle.is_null() {
        status.set_empty();
        return true;
    }
    match handle.find().map(|it| &it.operation).filter(|_| !check::is_on() && !GUARD.is_profiled())
    {
        None => false,
        Some(raw::Request::Other(operation)) => {
            operation.wait_plainly(endpoint()).map(|it| status.fill(&it)).is_some()
        }
        Some(operation) => {
            operation.wait_plainly(endpoint()).map(|it| status.fill(&it)).is_some()
                && request.take().is_ok()
        }
    }
}

#[inline(never)]
fn wait_fully(call: &Call, request: RequestOut, status: StatusArg) -> Result<()> {
    let operation = request.handle().operation(call)?;
    // A generalized request has no buffers, and its callbacks need the call itself.
    if check::is_on() && operation.as_kind::<Generalized>().is_none() {
        return check::requests::complete(call.clone(), request, status);
    }
    complete(call, request, operation, status)
}

pub(crate) fn complete(
    call: &Call,
    request: RequestOut,
    operation: &raw::Request,
    status: StatusArg,
) -> Result<()> {
    if !operation.is_active() {
        status.set_empty();
        return Ok(());
    }
    let outcome = operation.wait(endpoint());
    let is_pending = outcome.as_ref().is_err_and(|it| it.class() == Class::ProcFailedPending);
    if operation.is_persistent() || is_pending {
        return report(call, outcome, status);
    }
    match request.take()?.operation.as_kind::<Generalized>() {
        Some(user) => user.query(call, status).and(user.free(call)),
        None => report(call, outcome, status),
    }
}

/// Like `wait` for a request that is done, but leaves it as it is.
fn look(call: &Call, request: RequestHandle, status: StatusArg) -> Result<()> {
    if active(request)?.is_none() {
        status.set_empty();
        return Ok(());
    }
    let operation = request.operation(call)?;
    if check::is_on() {
        check::requests::release(request)?;
    }
    match operation.as_kind::<Generalized>() {
        Some(user) => user.query(call, status),
        None => operation.peek(endpoint()).inspect(|it| status.fill(it))?.verify(|| None),
    }
}

#[inline]
fn is_done(request: RequestHandle, flag: FlagOut) -> Result<bool> {
    let done = request.get_optional()?.is_none_or(|it| it.operation.test(endpoint()));
    flag.set(done);
    Ok(done)
}

/// A receive that a death has only put in doubt is not complete.
#[cold]
fn retract(flag: FlagOut, error: &Error) {
    if error.class() == Class::ProcFailedPending {
        flag.set(false);
    }
}

pub fn test(call: &Call, request: RequestOut, flag: FlagOut, status: StatusArg) -> Result<()> {
    if !is_done(request.handle(), flag)? {
        return Ok(());
    }
    wait(call, request, status).inspect_err(|error| retract(flag, error))
}

pub fn request_get_status(
    call: &Call,
    request: RequestHandle,
    flag: FlagOut,
    status: StatusArg,
) -> Result<()> {
    if !is_done(request, flag)? {
        return Ok(());
    }
    look(call, request, status).inspect_err(|error| retract(flag, error))
}

#[inline(always)]
pub fn start(call: &Call, request: RequestOut) -> Result<()> {
    profile::started(request.handle());
    let operation = request.handle().operation(call)?;
    let started = match check::is_on() {
        true => check::requests::start(request.handle(), operation),
        false => operation.start(),
    };
    // The request may be done at once, which is news for whoever tests it.
    started.map(|()| endpoint().notify())
}

pub fn cancel(call: &Call, request: RequestOut) -> Result<()> {
    let operation = request.handle().operation(call)?;
    match operation.as_kind::<Generalized>() {
        Some(user) => user.ask_to_cancel(call),
        None => operation.cancel(endpoint()),
    }
}

pub fn request_free(call: &Call, request: RequestOut) -> Result<()> {
    profile::freed(request.handle());
    if check::is_on() {
        check::requests::forget(request.handle());
    }
    endpoint().notify();
    match request.handle().operation(call)?.as_kind::<Generalized>() {
        Some(user) => user.abandon(call, request),
        None => request.take()?.operation.release(endpoint()),
    }
}
