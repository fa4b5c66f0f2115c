//! Calls on arrays of requests.

use super::{active, endpoint, idle, look, retract, start, wait, wait_plainly};
use crate::errors::Subject;
use crate::prelude::*;
use crate::process;

pub(super) type Requests = HandleSlice<kind::Request>;

/// What a call does with a request that is done: completes it, or only looks.
trait Collect: Fn(&Call, RequestOut, StatusArg) -> Result<()> {}

impl<F: Fn(&Call, RequestOut, StatusArg) -> Result<()>> Collect for F {}

fn look_at(call: &Call, request: RequestOut, status: StatusArg) -> Result<()> {
    look(call, request.handle(), status)
}

#[inline]
fn requests(count: i32, array: RequestArray) -> Result<Requests> {
    array.slice(checked_count("the number of requests", count)?)
}

/// Gives `nothing` if there are active requests and none is done, which only a test does.
#[inline(always)]
fn search<T: PartialEq>(
    requests: &Requests,
    (waits, nothing): (bool, Option<T>),
    how: impl FnOnce(raw::Several) -> Result<Option<T>>,
) -> Result<Option<T>> {
    if !waits && idle::is_still_idle(requests) {
        return Ok(nothing);
    }
    let events = endpoint().events();
    let found = how(raw::Several::new(endpoint(), requests.len(), &|index| {
        active(requests.at(index).handle())
    }))?;
    if found == nothing {
        idle::remember(requests, events);
    }
    Ok(found)
}

/// Collects the requests with these indices into consecutive statuses.
#[inline(never)]
fn collect_each(
    call: &Call,
    requests: &Requests,
    indices: impl ExactSizeIterator<Item = usize>,
    statuses: Statuses,
    collect: impl Collect,
) -> Result<()> {
    statuses.check(indices.len())?;
    let mut failure = None;
    for (place, index) in indices.enumerate() {
        let status = statuses.at(place);
        // The standard promises the error fields only after a failure, but programs read them.
        status.error().set(match collect(call, requests.at(index), status) {
            Ok(()) => 0,
            Err(error) => note(call, error, index, &mut failure)?,
        });
    }
    failure.map_or(Ok(()), |(owner, error)| {
        call.blame(owner);
        Err(error)
    })
}

/// Keeps the first failure for the whole call, and returns this one's code for its status.
#[cold]
fn note(
    call: &Call,
    error: Error,
    index: usize,
    first: &mut Option<(Subject, Error)>,
) -> Result<i32> {
    if error.class() == Class::Request {
        return Err(error);
    }
    let class = error.class().name();
    if error.class() != Class::Pending {
        first.get_or_insert_with(|| {
            (call.subject(), error!(InStatus, "request {index} failed with {class}: {error}"))
        });
    }
    Ok(call.code_of(&error))
}

fn all_if_done(
    call: &Call,
    requests: Requests,
    flag: FlagOut,
    statuses: Statuses,
    collect: impl Collect,
) -> Result<()> {
    requests.handles().try_for_each(|request| request.get_optional().map(drop))?;
    let pending = || requests.handles().filter_map(|it| active(it).ok()?);
    let done = raw::test_all(endpoint(), pending());
    flag.set(done);
    if process::runtime().settings().outlives_ranks() {
        let losses = Vec::from_iter(pending().filter_map(|it| raw::loss_of(endpoint(), it)));
        if !losses.is_empty() {
            flag.set(done && !losses.contains(&Class::ProcFailedPending));
            return collect_after_loss(call, &requests, statuses, collect);
        }
    }
    if done { collect_each(call, &requests, 0..requests.len(), statuses, collect) } else { Ok(()) }
}

/// Waits if there is no `flag`.
#[inline(always)]
fn any(
    call: &Call,
    requests: Requests,
    index: Out<i32>,
    flag: Option<FlagOut>,
    status: StatusArg,
    collect: impl Collect,
) -> Result<()> {
    let found = search(&requests, (flag.is_none(), Some(None)), |it| it.any(flag.is_none()))?;
    let (idle, found) = (found.is_none(), found.flatten());
    flag.inspect(|flag| flag.set(idle || found.is_some()));
    index.set(found.map_or(call.abi.undefined, |found| found as i32));
    if idle {
        status.set_empty();
    }
    let collected = found.map_or(Ok(()), |found| collect(call, requests.at(found), status));
    collected.inspect_err(|error| flag.into_iter().for_each(|flag| retract(flag, error)))
}

fn some(
    call: &Call,
    requests: Requests,
    waits: bool,
    (outcount, indices, statuses): (Out<i32>, Array<i32>, Statuses),
    collect: impl Collect,
) -> Result<()> {
    indices.check(requests.len())?;
    let Some(done) = search(&requests, (waits, Some(Vec::new())), |it| it.some(waits))? else {
        outcount.set(call.abi.undefined);
        return Ok(());
    };
    indices.write(&done.iter().map(|&index| index as i32).collect::<Vec<_>>())?;
    outcount.set(done.len() as i32);
    collect_each(call, &requests, done.into_iter(), statuses, collect)
}

pub fn startall(call: &Call, count: i32, array_of_requests: RequestArray) -> Result<()> {
    requests(count, array_of_requests)?.iter().try_for_each(|request| start(call, request))
}

/// Any wait advances every operation, so waiting for each in turn loses nothing.
#[inline]
pub fn waitall(
    call: &Call,
    count: i32,
    array_of_requests: RequestArray,
    array_of_statuses: Statuses,
) -> Result<()> {
    let requests = requests(count, array_of_requests)?;
    if process::runtime().settings().outlives_ranks() {
        return wait_until_loss(call, requests.by_fields(), array_of_statuses.skip(0));
    }
    array_of_statuses.check(requests.len())?;
    for index in 0..requests.len() {
        let status = array_of_statuses.at(index);
        if !wait_plainly(requests.at(index), status) {
            let (rest, statuses) = (index..requests.len(), array_of_statuses.skip(index));
            return collect_each(call, &requests.by_fields(), rest, statuses, wait);
        }
        status.error().set(0);
    }
    Ok(())
}

/// What is left may never complete until this rank has revoked the communicator, so the call returns
/// as soon as one request has met a loss. The others stay, and their statuses say so.
#[cold]
fn wait_until_loss(call: &Call, requests: Requests, statuses: Statuses) -> Result<()> {
    let pending: Vec<_> =
        requests.handles().filter_map(|it| active(it).transpose()).collect::<Result<_>>()?;
    match raw::wait_for_all_or_loss(process::runtime(), &pending) {
        true => collect_after_loss(call, &requests, statuses, wait),
        false => collect_each(call, &requests, 0..requests.len(), statuses, wait),
    }
}

#[cold]
fn collect_after_loss(
    call: &Call,
    requests: &Requests,
    statuses: Statuses,
    collect: impl Collect,
) -> Result<()> {
    let collect = |call: &Call, request: RequestOut, status| match active(request.handle())? {
        Some(it) if !it.is_done(endpoint()) => {
            Err(error!(Pending, "another request has failed, and this one is not complete"))
        }
        _ => collect(call, request, status),
    };
    collect_each(call, requests, 0..requests.len(), statuses, collect)
}

pub fn testall(
    call: &Call,
    count: i32,
    array_of_requests: RequestArray,
    flag: FlagOut,
    array_of_statuses: Statuses,
) -> Result<()> {
    all_if_done(call, requests(count, array_of_requests)?, flag, array_of_statuses, wait)
}

pub fn request_get_status_all(
    call: &Call,
    count: i32,
    array_of_requests: RequestArray,
    flag: FlagOut,
    array_of_statuses: Statuses,
) -> Result<()> {
    all_if_done(call, requests(count, array_of_requests)?, flag, array_of_statuses, look_at)
}

pub fn waitany(
    call: &Call,
    count: i32,
    array_of_requests: RequestArray,
    index: Out<i32>,
    status: StatusArg,
) -> Result<()> {
    any(call, requests(count, array_of_requests)?, index, None, status, wait)
}

pub fn testany(
    call: &Call,
    count: i32,
    array_of_requests: RequestArray,
    index: Out<i32>,
    flag: FlagOut,
    status: StatusArg,
) -> Result<()> {
    any(call, requests(count, array_of_requests)?, index, Some(flag), status, wait)
}

pub fn request_get_status_any(
    call: &Call,
    count: i32,
    array_of_requests: RequestArray,
    index: Out<i32>,
    flag: FlagOut,
    status: StatusArg,
) -> Result<()> {
    any(call, requests(count, array_of_requests)?, index, Some(flag), status, look_at)
}

pub fn waitsome(
    call: &Call,
    incount: i32,
    array_of_requests: RequestArray,
    outcount: Out<i32>,
    array_of_indices: Array<i32>,
    array_of_statuses: Statuses,
) -> Result<()> {
    some(
        call,
        requests(incount, array_of_requests)?,
        true,
        (outcount, array_of_indices, array_of_statuses),
        wait,
    )
}

pub fn testsome(
    call: &Call,
    incount: i32,
    array_of_requests: RequestArray,
    outcount: Out<i32>,
    array_of_indices: Array<i32>,
    array_of_statuses: Statuses,
) -> Result<()> {
    some(
        call,
        requests(incount, array_of_requests)?,
        false,
        (outcount, array_of_indices, array_of_statuses),
        wait,
    )
}

pub fn request_get_status_some(
    call: &Call,
    incount: i32,
    array_of_requests: RequestArray,
    outcount: Out<i32>,
    array_of_indices: Array<i32>,
    array_of_statuses: Statuses,
) -> Result<()> {
    some(
        call,
        requests(incount, array_of_requests)?,
        false,
        (outcount, array_of_indices, array_of_statuses),
        look_at,
    )
}
