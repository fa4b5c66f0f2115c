//! Operations in flight, and their completion.

mod persistent;
mod reporting;
mod several;
mod staged;

use std::any::Any;
use std::sync::Arc;

use candor_pml::{Awaited, Error, RequestId, Result, error};

pub use several::{Several, loss_of, test_all, wait_for_all_or_loss};
pub use staged::Staging;

use super::{Endpoint, Status};

/// An operation that has been started, or a persistent one that can be.
///
/// The methods take `&self`, because one thread may cancel a request that another waits for.
/// Unless it is persistent, a request is used up by
/// [`wait`](Self::wait) and must then be dropped.
#[must_use]
pub enum Request {
    /// Complete from the start, with nothing to report.
    Done,
    /// Complete from the start, having moved this many bytes.
    Transferred(usize),
    /// A receive from `MPI_PROC_NULL`.
    FromNobody,
    Send(RequestId),
    Receive(RequestId),
    /// A task with nothing to report, such as a collective.
    Task(RequestId),
    Other(Arc<dyn Operation>),
}

/// A kind of request with state of its own. The methods mean what [`Request`]'s do.
pub trait Operation: Any + Send + Sync {
    fn is_persistent(&self) -> bool {
        false
    }

    fn is_active(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        Err(not_persistent())
    }

    fn is_done(&self, endpoint: &Endpoint) -> bool;

    /// What it waits for at the moment, for a report on a deadlock.
    fn awaited(&self) -> Option<RequestId>;

    fn peek(&self, endpoint: &Endpoint) -> Result<Status>;

    /// Takes the outcome once the operation is done.
    fn finish(&self, endpoint: &Endpoint) -> Result<Status> {
        self.peek(endpoint)
    }

    fn wait(&self, endpoint: &Endpoint) -> Result<Status> {
        while !self.is_done(endpoint) {
            let id = self.awaited();
            endpoint.wait_until(Awaited::Any(id.as_slice()), || {
                (self.is_done(endpoint) || self.awaited() != id).then_some(())
            });
        }
        self.finish(endpoint)
    }

    /// Only a persistent one can do this, since the caller keeps it.
    fn wait_plainly(&self, _: &Endpoint) -> Option<Status> {
        None
    }

    /// By default the attempt is legal, and always comes too late.
    fn cancel(&self, _: &Endpoint) -> Result<()> {
        Ok(())
    }

    fn release(&self, _: &Endpoint) -> Result<()> {
        Ok(())
    }
}

impl Request {
    #[inline]
    pub fn is_persistent(&self) -> bool {
        matches!(self, Self::Other(operation) if operation.is_persistent())
    }

    /// False only for a persistent request that is not started. Such a one counts as done.
    #[inline]
    pub fn is_active(&self) -> bool {
        !matches!(self, Self::Other(operation) if !operation.is_active())
    }

    /// The operation behind the request, if it is of this kind.
    pub fn as_kind<T: Operation>(&self) -> Option<&T> {
        match self {
            Self::Other(operation) => (operation.as_ref() as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    pub fn start(&self) -> Result<()> {
        match self {
            Self::Other(operation) => operation.start(),
            _ => Err(not_persistent()),
        }
    }

    /// Looks, but makes no progress.
    #[inline]
    pub fn is_done(&self, endpoint: &Endpoint) -> bool {
        match self {
            Self::Done | Self::Transferred(_) | Self::FromNobody => true,
            Self::Send(id) | Self::Receive(id) | Self::Task(id) => endpoint.is_done(*id),
            Self::Other(operation) => operation.is_done(endpoint),
        }
    }

    /// Whether the request is done, after some progress if it was not.
    #[inline]
    pub fn test(&self, endpoint: &Endpoint) -> bool {
        attempt(endpoint, || self.is_done(endpoint).then_some(())).is_some()
    }

    #[inline(always)]
    pub fn wait(&self, endpoint: &Endpoint) -> Result<Status> {
        match self {
            Self::Done => Ok(Status::EMPTY),
            Self::Transferred(bytes) => Ok(Status::of_bytes(*bytes)),
            Self::FromNobody => Ok(Status::FROM_NOBODY),
            Self::Send(id) | Self::Task(id) => endpoint.wait(*id).map(Status::of_send),
            Self::Receive(id) => endpoint.wait(*id).map(Status::of_receive),
            Self::Other(operation) => operation.wait(endpoint),
        }
    }

    /// [`wait`](Self::wait) for the usual case of a plain success. `None` leaves the request as it
    /// is, or at most done.
    #[inline(always)]
    pub fn wait_plainly(&self, endpoint: &Endpoint) -> Option<Status> {
        match *self {
            Self::Done => Some(Status::EMPTY),
            Self::Send(id) | Self::Task(id) => endpoint.wait_plainly(id).map(|_| Status::EMPTY),
            Self::Receive(id) => endpoint.wait_plainly(id).map(Status::of_probe),
            Self::Transferred(_) | Self::FromNobody | Self::Other(_) => None,
        }
    }

    /// The outcome of a request that is done, which is left as it is.
    pub fn peek(&self, endpoint: &Endpoint) -> Result<Status> {
        let outcome = |id| endpoint.peek(id).expect("the request is done");
        match self {
            Self::Done | Self::Transferred(_) | Self::FromNobody => self.wait(endpoint),
            Self::Send(id) | Self::Task(id) => outcome(*id).map(Status::of_send),
            Self::Receive(id) => outcome(*id).map(Status::of_receive),
            Self::Other(operation) => operation.peek(endpoint),
        }
    }

    /// A request that is cancelled must still be completed, and its status says if it was in time.
    pub fn cancel(&self, endpoint: &Endpoint) -> Result<()> {
        match self {
            Self::Done | Self::Transferred(_) | Self::FromNobody => {}
            Self::Send(id) | Self::Receive(id) => endpoint.cancel(*id),
            Self::Task(_) => {
                return Err(error!(Request, "only a send or a receive can be cancelled"));
            }
            Self::Other(operation) => operation.cancel(endpoint)?,
        }
        Ok(())
    }

    /// Lets the operation complete unobserved.
    pub fn release(self, endpoint: &Endpoint) -> Result<()> {
        match self {
            Self::Done | Self::Transferred(_) | Self::FromNobody => {}
            Self::Send(id) | Self::Receive(id) | Self::Task(id) => endpoint.release(id),
            Self::Other(operation) => operation.release(endpoint)?,
        }
        Ok(())
    }

    /// The engine's request that it waits for at the moment.
    #[inline]
    pub fn awaited(&self) -> Option<RequestId> {
        match self {
            Self::Done | Self::Transferred(_) | Self::FromNobody => None,
            Self::Send(id) | Self::Receive(id) | Self::Task(id) => Some(*id),
            Self::Other(operation) => operation.awaited(),
        }
    }
}

/// Enough for any exchange of a process with itself. A stream of messages cannot hold it up.
const MOST_PASSES: usize = 4;

/// The body of every call that tests: looks, and looks again for as long as progress is made.
#[inline(always)]
pub(super) fn attempt<R>(endpoint: &Endpoint, mut look: impl FnMut() -> Option<R>) -> Option<R> {
    let mut found = look();
    for _ in 0..MOST_PASSES {
        if found.is_some() {
            break;
        } else if !endpoint.progress() {
            endpoint.found_nothing();
            break;
        }
        found = look();
    }
    found
}

fn not_persistent() -> Error {
    error!(
        Request,
        "the request is not persistent; only one from an MPI_*_init call can be started"
    )
}

pub(super) fn already_active() -> Error {
    error!(
        Request,
        "the request is still active; complete it with MPI_Wait before it is started again"
    )
}
