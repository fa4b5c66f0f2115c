//! What each request does to buffers, from its start to its completion.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use raw::check::{Hold, Use};
use raw::{Communicator, Party, Status, Tag};

use super::{checker, inspect};
use crate::calls::request;
use crate::prelude::*;

/// The buffers of an operation, and its messages if it has any.
#[derive(Clone, Default)]
pub(super) struct Plan {
    pub uses: Vec<Use>,
    pub send: Option<Half>,
    pub receive: Option<Half>,
    pub is_ready: bool,
    /// A probe has taken its message already.
    pub is_matched: bool,
}

#[derive(Clone)]
pub(super) struct Half {
    pub comm: Arc<Communicator>,
    pub data: Use,
    pub party: Party,
    pub tag: Tag,
}

/// The holds are those of a request that is active.
type Entry = (Arc<Plan>, Vec<Hold>);

/// By the ids of requests.
static PLANS: Mutex<BTreeMap<u64, Entry>> = Mutex::new(BTreeMap::new());

impl Plan {
    /// Comes before the operation starts.
    pub(super) fn begin(&self) -> Result<()> {
        inspect(&self.uses)?;
        if let Some(Half { comm, party, tag, .. }) =
            self.receive.as_ref().filter(|_| !self.is_matched)
        {
            checker().expect(comm, *party, *tag)?;
        }
        if let Some(Half { comm, data, party, tag }) = &self.send {
            checker().announce(comm, data, *party, *tag, self.is_ready);
        }
        Ok(())
    }

    /// Has `finish` end the operation, and looks at its status also if the program does not.
    pub(super) fn end(
        &self,
        call: &Call,
        status: StatusArg,
        finish: impl FnOnce(StatusArg) -> Result<()>,
    ) -> Result<()> {
        let Some(Half { comm, data, .. }) = &self.receive else { return finish(status) };
        StatusArg::with_scratch(call.abi, |scratch| {
            let status = if status.is_ignored() { scratch } else { status };
            finish(status)?;
            let (source, tag) =
                (call.abi.party(status.source().get()), call.abi.tag(status.tag().get()));
            checker().received(
                comm,
                data,
                &Status { source, tag, ..Status::of_bytes(status.bytes()) },
            )
        })
    }

    /// Has `make` return the request, which is persistent or else has started.
    pub(super) fn issue(
        self,
        request: RequestOut,
        is_persistent: bool,
        make: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !is_persistent {
            self.begin()?;
        }
        make()?;
        let holds = if is_persistent { Vec::new() } else { self.hold() };
        PLANS.lock().insert(request.handle().id(), (Arc::new(self), holds));
        Ok(())
    }

    fn hold(&self) -> Vec<Hold> {
        self.uses.iter().map(|data| checker().hold(data.clone())).collect()
    }
}

pub(super) fn holds_of(request: RequestHandle) -> Vec<Hold> {
    PLANS.lock().get(&request.id()).map(|(_, holds)| holds.clone()).unwrap_or_default()
}

/// Its buffers are the program's again.
#[cold]
pub(crate) fn release(request: RequestHandle) -> Result<()> {
    let holds = PLANS.lock().get_mut(&request.id()).map(|(_, holds)| std::mem::take(holds));
    holds.into_iter().flatten().map(|hold| checker().release(hold)).fold(Ok(()), Result::and)
}

/// Stands in for [`request::complete`], where every kind of wait and test ends.
#[cold]
pub(crate) fn complete(call: Call, request: RequestOut, status: StatusArg) -> Result<()> {
    let handle = request.handle();
    // Before the wait, after which a copy of Fortran's array section is gone.
    let released = release(handle);
    let operation = &handle.get()?.operation;
    let plan = match operation.is_persistent() {
        true => PLANS.lock().get(&handle.id()).map(|(plan, _)| plan.clone()),
        false => PLANS.lock().remove(&handle.id()).map(|(plan, _)| plan),
    };
    let finish = |status| request::complete(&call, request, operation, status);
    released.and(plan.unwrap_or_default().end(&call, status, finish))
}

/// Stands in for starting the operation.
#[cold]
pub(crate) fn start(request: RequestHandle, operation: &raw::Request) -> Result<()> {
    let plan = PLANS.lock().get(&request.id()).map(|(plan, _)| plan.clone());
    let Some(plan) = plan.filter(|_| !operation.is_active()) else { return operation.start() };
    plan.begin()?;
    operation.start()?;
    let holds = plan.hold();
    PLANS.lock().insert(request.id(), (plan, holds));
    Ok(())
}

#[cold]
pub(crate) fn forget(request: RequestHandle) {
    let entry = PLANS.lock().remove(&request.id());
    entry.into_iter().flat_map(|(_, holds)| holds).for_each(|hold| checker().forget(hold));
}
