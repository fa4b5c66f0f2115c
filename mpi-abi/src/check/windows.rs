//! One-sided accesses, and the calls that order them.

use raw::Party;
use raw::check::{Assertions, Effect, Use};
use raw::diagnosis::Origin;

use super::requests::{Plan, holds_of};
use super::{checker, inspect};
use crate::calls::window::access::{self, Place, remote};
use crate::calls::window::{self, synchronise};
use crate::prelude::*;

struct Access {
    win: WinHandle,
    place: Place,
    effect: Effect,
    data: Option<Elements>,
    result: Option<Elements>,
    request: Option<RequestOut>,
}

impl Access {
    fn put(win: WinHandle, place: Place, data: Elements) -> Self {
        Self { win, place, effect: Effect::Put, data: Some(data), result: None, request: None }
    }

    fn get(win: WinHandle, place: Place, result: Elements) -> Self {
        Self { win, place, effect: Effect::Get, data: None, result: Some(result), request: None }
    }

    fn atomic(
        win: WinHandle,
        place: Place,
        op: OpHandle,
        data: Elements,
        result: Option<Elements>,
    ) -> Self {
        let data = (op != OpHandle::NO_OP).then_some(data);
        let effect = if data.is_some() { Effect::Accumulate } else { Effect::AtomicGet };
        Self { win, place, effect, data, result, request: None }
    }

    fn with(self, request: RequestOut) -> Self {
        Self { request: Some(request), ..self }
    }

    fn run(self, call: &Call, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let (at, origin) = (remote(call, self.place)?, Origin::here(call.name));
        if at.rank == Party::Nobody {
            return start();
        }
        let used = |buffer: Option<Elements>, writes| buffer?.used(origin, writes);
        let uses: Vec<_> =
            used(self.data, false).into_iter().chain(used(self.result, true)).collect();
        // The target's bytes are not ours to touch, so only this buffer's length is of use.
        let at_target = |data: &Use| Use { datatype: at.datatype.clone(), ..data.clone() };
        for data in &uses {
            let target = at_target(data);
            let [from, into] = if data.writes { [&target, data] } else { [data, &target] };
            checker().compare_own(from, into)?;
        }
        let holds = match self.request {
            Some(request) => {
                Plan { uses, ..Plan::default() }.issue(request, false, start)?;
                holds_of(request.handle())
            }
            None => {
                inspect(&uses).and_then(|()| start())?;
                uses.into_iter().map(|data| checker().hold(data)).collect()
            }
        };
        // One that fetches is over with its request, which is not followed here.
        let effect = (self.request.is_none() || self.result.is_none()).then_some(self.effect);
        checker().accessed(self.win.get()?, (&at, effect), origin, holds);
        Ok(())
    }
}

pub fn put(
    call: &Call,
    origin: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    win: WinHandle,
) -> Result<()> {
    Access::put(win, (rank, displacement, count, datatype), origin)
        .run(call, || access::put(call, origin, rank, displacement, count, datatype, win))
}

pub fn rput(
    call: &Call,
    origin: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    win: WinHandle,
    request: RequestOut,
) -> Result<()> {
    Access::put(win, (rank, displacement, count, datatype), origin)
        .with(request)
        .run(call, || access::rput(call, origin, rank, displacement, count, datatype, win, request))
}

pub fn get(
    call: &Call,
    origin: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    win: WinHandle,
) -> Result<()> {
    Access::get(win, (rank, displacement, count, datatype), origin)
        .run(call, || access::get(call, origin, rank, displacement, count, datatype, win))
}

pub fn rget(
    call: &Call,
    origin: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    win: WinHandle,
    request: RequestOut,
) -> Result<()> {
    Access::get(win, (rank, displacement, count, datatype), origin)
        .with(request)
        .run(call, || access::rget(call, origin, rank, displacement, count, datatype, win, request))
}

pub fn accumulate(
    call: &Call,
    origin: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
) -> Result<()> {
    Access::atomic(win, (rank, displacement, count, datatype), op, origin, None).run(call, || {
        access::accumulate(call, origin, rank, displacement, count, datatype, op, win)
    })
}

pub fn raccumulate(
    call: &Call,
    origin: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: RequestOut,
) -> Result<()> {
    Access::atomic(win, (rank, displacement, count, datatype), op, origin, None)
        .with(request)
        .run(call, || {
            access::raccumulate(call, origin, rank, displacement, count, datatype, op, win, request)
        })
}

pub fn get_accumulate(
    call: &Call,
    origin: Elements,
    result: Elements,
    rank: i32,
    displacement: i64,
    count: i64,
    datatype: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
) -> Result<()> {
    Access::atomic(win, (rank, displacement, count, datatype), op, origin, Some(result)).run(
        call,
        || {
            access::get_accumulate(
                call,
                origin,
                result,
                rank,
                displacement,
                count,
                datatype,
                op,
                win,
            )
        },
    )
}

pub fn rget_accumulate(
    call: &Call,
    origin: Elements,
    result: Elements,
    rank: i32,
    offset: i64,
    count: i64,
    of: DatatypeHandle,
    op: OpHandle,
    win: WinHandle,
    request: RequestOut,
) -> Result<()> {
    let access = Access::atomic(win, (rank, offset, count, of), op, origin, Some(result));
    access.with(request).run(call, || {
        access::rget_accumulate(call, origin, result, rank, offset, count, of, op, win, request)
    })
}

pub fn fetch_and_op(
    call: &Call,
    origin: Address,
    result: Address,
    datatype: DatatypeHandle,
    rank: i32,
    displacement: i64,
    op: OpHandle,
    win: WinHandle,
) -> Result<()> {
    let one = |address| Elements { address, count: 1, datatype };
    Access::atomic(win, (rank, displacement, 1, datatype), op, one(origin), Some(one(result)))
        .run(call, || {
            access::fetch_and_op(call, origin, result, datatype, rank, displacement, op, win)
        })
}

pub fn compare_and_swap(
    call: &Call,
    origin: Address,
    compare: Address,
    result: Address,
    datatype: DatatypeHandle,
    rank: i32,
    displacement: i64,
    win: WinHandle,
) -> Result<()> {
    let one = |address| Elements { address, count: 1, datatype };
    Access::atomic(
        win,
        (rank, displacement, 1, datatype),
        OpHandle::REPLACE,
        one(origin),
        Some(one(result)),
    )
    .run(call, || {
        access::compare_and_swap(call, origin, compare, result, datatype, rank, displacement, win)
    })
}

/// A finding comes last, so that the other ranks are not left waiting.
pub fn win_create(
    call: &Call,
    base: Address,
    size: i64,
    disp_unit: i64,
    info: InfoHandle,
    comm: CommHandle,
    win: WinOut,
) -> Result<()> {
    window::win_create(call, base, size, disp_unit, info, comm, win)?;
    let memory = Elements { address: base, count: size, datatype: DatatypeHandle::BYTE };
    let memory = memory.used(Origin::here(call.name), true).filter(|_| size > 0);
    memory.map_or(Ok(()), |memory| checker().inspect_bounds(&memory))
}

pub fn win_fence(call: &Call, assert: i32, win: WinHandle) -> Result<()> {
    let (abi, has) = (call.abi, |mode| assert & mode != 0);
    let asserted = Assertions {
        no_precede: has(abi.mode_noprecede),
        no_succeed: has(abi.mode_nosucceed),
        no_put: has(abi.mode_noput),
    };
    let fence = || synchronise::win_fence(call, assert, win);
    checker().fence(win.get()?, (asserted, Origin::here(call.name)), fence)
}

pub fn win_post(call: &Call, group: GroupHandle, assert: i32, win: WinHandle) -> Result<()> {
    synchronise::win_post(call, group, assert, win)?;
    let promise = (assert & call.abi.mode_noput != 0).then(|| Origin::here(call.name));
    checker().posted(win.get()?, group.get()?, promise);
    Ok(())
}

pub fn win_start(call: &Call, group: GroupHandle, assert: i32, win: WinHandle) -> Result<()> {
    synchronise::win_start(call, group, assert, win)?;
    checker().started(win.get()?, group.get()?);
    Ok(())
}

pub fn win_complete(call: &Call, win: WinHandle) -> Result<()> {
    checker().completing(win.get()?).and(synchronise::win_complete(call, win))
}

pub fn win_wait(call: &Call, win: WinHandle) -> Result<()> {
    synchronise::win_wait(call, win)?;
    checker().exposed(win.get()?)
}

pub fn win_test(call: &Call, win: WinHandle, flag: FlagOut) -> Result<()> {
    synchronise::win_test(call, win, flag)?;
    if flag.get() { checker().exposed(win.get()?) } else { Ok(()) }
}

/// `rank` is absent for all targets.
fn flushing(win: WinHandle, rank: Option<i32>, at_targets: bool) -> Result<()> {
    checker().flushing(win.get()?, rank.map(|rank| rank as u32), at_targets)
}

pub fn win_unlock(call: &Call, rank: i32, win: WinHandle) -> Result<()> {
    flushing(win, Some(rank), true).and(synchronise::win_unlock(call, rank, win))
}

pub fn win_unlock_all(call: &Call, win: WinHandle) -> Result<()> {
    flushing(win, None, true).and(synchronise::win_unlock_all(call, win))
}

pub fn win_flush(call: &Call, rank: i32, win: WinHandle) -> Result<()> {
    flushing(win, Some(rank), true).and(synchronise::win_flush(call, rank, win))
}

pub fn win_flush_all(call: &Call, win: WinHandle) -> Result<()> {
    flushing(win, None, true).and(synchronise::win_flush_all(call, win))
}

pub fn win_flush_local(call: &Call, rank: i32, win: WinHandle) -> Result<()> {
    flushing(win, Some(rank), false).and(synchronise::win_flush_local(call, rank, win))
}

pub fn win_flush_local_all(call: &Call, win: WinHandle) -> Result<()> {
    flushing(win, None, false).and(synchronise::win_flush_local_all(call, win))
}

pub fn win_free(call: &Call, win: WinOut) -> Result<()> {
    checker().freeing(win.handle().get()?);
    window::win_free(call, win)
}
