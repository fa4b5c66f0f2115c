//! Requests that can be started again and again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use candor_pml::{RequestId, Result, error};

use super::{Operation, Request, already_active};
use crate::{Endpoint, Status};

/// Only one thread starts and completes it, while others may look or cancel. So the current request
/// needs no lock, whose instructions would cost as much as a short send.
struct Persistent<F> {
    start: F,
    /// Which ordinary request the last start gave, or `u8::MAX` while it is inactive.
    kind: AtomicU8,
    id: AtomicU64,
}

impl Request {
    /// An inactive request. Each start of it calls `start` for a send, a receive or a task.
    pub fn persistent(start: impl Fn() -> Result<Request> + Send + Sync + 'static) -> Self {
        Self::Other(Arc::new(Persistent { start, kind: u8::MAX.into(), id: 0.into() }))
    }
}

impl<F> Persistent<F> {
    #[inline(always)]
    fn current(&self) -> Option<Request> {
        let (kind, id) = (self.kind.load(Acquire), RequestId::from_bits(self.id.load(Relaxed)));
        Some(match kind {
            0 => Request::Done,
            1 => Request::FromNobody,
            2 => Request::Send(id),
            3 => Request::Receive(id),
            4 => Request::Task(id),
            _ => return None,
        })
    }

    #[inline(always)]
    fn end<R>(&self, how: impl FnOnce(Request) -> R) -> Option<R> {
        let outcome = self.current().map(how);
        self.kind.store(u8::MAX, Relaxed);
        outcome
    }
}

impl<F: Fn() -> Result<Request> + Send + Sync + 'static> Operation for Persistent<F> {
    fn is_persistent(&self) -> bool {
        true
    }

    fn is_active(&self) -> bool {
        self.kind.load(Relaxed) != u8::MAX
    }

    fn start(&self) -> Result<()> {
        if self.is_active() {
            return Err(already_active());
        }
        let request = (self.start)()?;
        let kind = match request {
            Request::Done => 0,
            Request::FromNobody => 1,
            Request::Send(_) => 2,
            Request::Receive(_) => 3,
            Request::Task(_) => 4,
            Request::Transferred(_) | Request::Other(_) => unreachable!("no start gives that"),
        };
        self.id.store(request.awaited().map_or(0, RequestId::to_bits), Relaxed);
        self.kind.store(kind, Release);
        Ok(())
    }

    fn is_done(&self, endpoint: &Endpoint) -> bool {
        self.current().is_none_or(|request| request.is_done(endpoint))
    }

    fn awaited(&self) -> Option<RequestId> {
        self.current()?.awaited()
    }

    fn peek(&self, endpoint: &Endpoint) -> Result<Status> {
        self.current().map_or(Ok(Status::EMPTY), |request| request.peek(endpoint))
    }

    fn wait(&self, endpoint: &Endpoint) -> Result<Status> {
        self.end(|request| request.wait(endpoint)).unwrap_or(Ok(Status::EMPTY))
    }

    fn wait_plainly(&self, endpoint: &Endpoint) -> Option<Status> {
        let status = self.current()?.wait_plainly(endpoint)?;
        self.kind.store(u8::MAX, Relaxed);
        Some(status)
    }

    fn cancel(&self, endpoint: &Endpoint) -> Result<()> {
        let inactive =
            || error!(Request, "the request is not active, so there is nothing to cancel");
        self.current().ok_or_else(inactive)?.cancel(endpoint)
    }

    fn release(&self, endpoint: &Endpoint) -> Result<()> {
        self.end(|request| request.release(endpoint)).unwrap_or(Ok(()))
    }
}
