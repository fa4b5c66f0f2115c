//! Operations in flight.

mod partitioned;
mod persistent;
mod scope;
mod tasks;
mod waker;

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use candor_core::{self as raw, error};
use candor_facade as facade;

pub use self::partitioned::{Arrivals, Partition, PartitionedRecv, PartitionedSend};
pub use self::persistent::Persistent;
pub use self::scope::{Pending, Scope};
pub(super) use self::tasks::spawn;
pub use self::waker::block_on;
use super::call::{Call, call};
use super::error::Result;
use super::message::Status;

/// For so long a future asks to be polled again at once, which is sooner than a thread could wake it.
const POLL_FOR: Duration = Duration::from_micros(200);

/// A nonblocking operation that has begun. [`wait`](Self::wait) for it, or `.await` it under any
/// executor.
///
/// ```
/// # use candor_mpi::{Communicator, Result, op};
/// async fn mean(world: &Communicator, value: f64) -> Result<f64> {
///     Ok(world.iallreduce(value, op::sum)?.await? / world.size() as f64)
/// }
/// # candor_mpi::run(2, |world| {
///
/// let summing = world.iallreduce(vec![1, 2, 3], op::sum)?;
/// // Other work goes here.
/// assert_eq!(summing.wait()?, [2, 4, 6]);
/// # Ok(()) });
/// ```
///
/// It advances whenever any thread of the rank is in an MPI call, and while it is awaited. It owns
/// its buffer until it is complete, so nothing can touch data in flight, even if the request is
/// forgotten. If the operation fails, the buffer is dropped. To borrow a buffer, use a [`Scope`].
///
/// ```compile_fail,E0382
/// # fn f(world: &candor_mpi::Communicator) {
/// let mut data = vec![1, 2, 3];
/// let sending = world.isend(data, 1);
/// data[0] = 4;
/// # }
/// ```
/// ```compile_fail,E0597
/// # fn f(world: &candor_mpi::Communicator) {
/// let mut data = [0_u8; 8];
/// std::mem::forget(world.irecv_into(&mut data[..], 1));
/// # }
/// ```
///
/// # Dropping
///
/// That never blocks. A send or a collective goes on to its end. A receive is cancel-safe: if a
/// message has matched it, a later receive gets that message, in its place in the order. So it may
/// be a branch of `select!`. If the message was too long for it, the later receive gets an error.
#[must_use = "wait for it or await it; a receive that is dropped is cancelled"]
pub struct Request<T: 'static> {
    flight: Option<Flight<T>>,
    origin: Call,
    first_polled: Option<Instant>,
    is_watched: bool,
}

struct Flight<T> {
    operation: facade::Request,
    /// The packed size of what a receive counts.
    element: usize,
    /// It owns the buffers, and so must outlast the operation.
    finish: Box<dyn FnOnce(raw::Status) -> raw::Result<T> + Send>,
}

impl<T> Flight<T> {
    fn wait(self) -> raw::Result<T> {
        (self.finish)(facade::wait(self.operation)?)
    }
}

impl<T> Request<T> {
    pub(super) fn new(
        origin: Call,
        operation: facade::Request,
        element: usize,
        finish: impl FnOnce(raw::Status) -> raw::Result<T> + Send + 'static,
    ) -> Self {
        let flight = Some(Flight { operation, element, finish: Box::new(finish) });
        Self { flight, origin, first_polled: None, is_watched: false }
    }

    /// Waits until it is complete.
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        call!("MPI_Wait").run(|| self.wait_in_call())
    }

    pub(super) fn wait_in_call(&mut self) -> raw::Result<T> {
        self.take()?.wait()
    }

    /// Advances all operations, and says whether [`wait`](Self::wait) would return at once. Call
    /// it now and then during long work, so that a transfer keeps moving.
    #[track_caller]
    pub fn test(&mut self) -> bool {
        let test = || Ok(self.flight.as_ref().is_none_or(|it| facade::test(it.operation)));
        call!("MPI_Test").run(test).unwrap_or(true)
    }

    /// Withdraws a receive that no message has matched, and gives `None`. Otherwise, and for any
    /// other operation, it waits as [`wait`](Self::wait) does.
    ///
    /// ```
    /// # candor_mpi::run(1, |world| {
    /// let unanswered = world.irecv::<u32>(candor_mpi::Any)?;
    /// assert_eq!(unanswered.cancel()?, None);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn cancel(mut self) -> Result<Option<T>> {
        call!("MPI_Wait").run(|| {
            let flight = self.take()?;
            if let facade::Request::Receive(id) = flight.operation {
                facade::cancel(id);
            }
            let status = facade::wait(flight.operation)?;
            (!status.cancelled).then(|| (flight.finish)(status)).transpose()
        })
    }

    /// Makes a receive give its [`Status`] too. Other operations have an empty one.
    ///
    /// ```
    /// # candor_mpi::run(1, |world| {
    /// let receiving = world.irecv_vec::<u8>(candor_mpi::Any)?.with_status();
    /// world.send("hello", (0, 3))?;
    /// let (text, status) = receiving.wait()?;
    /// assert_eq!((text.len(), status.source, status.tag), (5, Some(0), 3));
    /// # Ok(()) });
    /// ```
    pub fn with_status(self) -> Request<(T, Status)> {
        self.map(|result, status| Ok((result, status)))
    }

    pub(super) fn map<U>(
        mut self,
        convert: impl FnOnce(T, Status) -> raw::Result<U> + Send + 'static,
    ) -> Request<U> {
        let flight = self.flight.take().map(|Flight { operation, element, finish }| {
            let finish = move |status| convert(finish(status)?, Status::new(&status, element));
            Flight { operation, element, finish: Box::new(finish) }
        });
        let Self { origin, first_polled, is_watched, .. } = self;
        Request { flight, origin, first_polled, is_watched }
    }

    fn operation(&self) -> facade::Request {
        self.flight.as_ref().map_or(facade::Request::Done, |flight| flight.operation)
    }

    /// For the body of a call, which must see the operation to its end.
    fn take(&mut self) -> raw::Result<Flight<T>> {
        let used_up = || error!(Request, "the request has already given its result");
        let flight = self.flight.take().ok_or_else(used_up)?;
        flight.operation.id().filter(|_| self.is_watched).into_iter().for_each(waker::forget);
        Ok(flight)
    }

    fn poll_in_call(&mut self, context: &Context) -> raw::Result<Poll<T>> {
        let pending = self.flight.as_ref().filter(|it| !facade::test(it.operation));
        let Some(id) = pending.and_then(|it| it.operation.id()) else {
            return self.take()?.wait().map(Poll::Ready);
        };
        if self.first_polled.get_or_insert_with(Instant::now).elapsed() < POLL_FOR {
            context.waker().wake_by_ref();
        } else {
            self.is_watched = true;
            waker::watch(id, context.waker().clone(), self.origin)?;
        }
        Ok(Poll::Pending)
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let call = Call { caller: self.origin.caller, ..call!("MPI_Test") };
        match call.run(|| self.get_mut().poll_in_call(context)) {
            Ok(poll) => poll.map(Ok),
            Err(error) => Poll::Ready(Err(error)),
        }
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        if self.flight.is_none() {
            return;
        }
        let _ = Call { caller: self.origin.caller, ..call!("MPI_Request_free") }.run(|| {
            let Flight { operation, finish: buffers, .. } = self.take()?;
            let last_use = match operation {
                facade::Request::Done | facade::Request::FromNobody => return Ok(()),
                facade::Request::Receive(id) => facade::withdraw(id),
                other => other,
            };
            facade::release(facade::spawn(async move {
                _ = last_use.finished().await;
                drop(buffers);
                Ok(())
            }));
            Ok(())
        });
        // After the end of MPI nothing can tell when the buffers are free.
        mem::forget(self.flight.take());
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request(from {})", self.origin.caller)
    }
}

/// Waits until one of the requests is complete, removes it, and gives its index and its result.
/// Later ones move up. Gives `None` if there are none.
///
/// ```
/// # candor_mpi::run(3, |world| {
/// if world.rank() == 0 {
///     let mut answers = vec![world.irecv::<usize>(1)?, world.irecv(2)?];
///     let mut total = 0;
///     while let Some((_, answer)) = candor_mpi::wait_any(&mut answers)? {
///         total += answer;
///     }
///     assert_eq!(total, 3);
/// } else {
///     world.send(&world.rank(), 0)?;
/// }
/// # Ok(()) });
/// ```
#[track_caller]
pub fn wait_any<T>(requests: &mut Vec<Request<T>>) -> Result<Option<(usize, T)>> {
    if requests.is_empty() {
        return Ok(None);
    }
    call!("MPI_Waitany").run(|| {
        let index = facade::wait_any(requests.len(), &|index| requests[index].operation())?;
        Ok(Some((index, requests.remove(index).take()?.wait()?)))
    })
}

/// Waits for all the requests, and gives their results in order. At the first error, the rest are
/// dropped.
///
/// ```
/// # use std::sync::Arc;
/// # candor_mpi::run(3, |world| {
/// let news = Arc::new(vec![world.rank(); 100]);
/// let sends = (0..3).map(|to| world.isend(news.clone(), to)).collect::<Result<Vec<_>, _>>()?;
/// for from in 0..3 {
///     assert_eq!(world.recv_vec::<usize>(from)?, [from; 100]);
/// }
/// candor_mpi::wait_all(sends)?;
/// # Ok(()) });
/// ```
#[track_caller]
pub fn wait_all<T: 'static>(requests: impl IntoIterator<Item = Request<T>>) -> Result<Vec<T>> {
    // All must have begun before the first is waited for.
    let (call, requests) = (call!("MPI_Wait"), Vec::from_iter(requests));
    requests.into_iter().map(|mut request| call.run(|| request.take()?.wait())).collect()
}

/// For the end of MPI.
pub(super) fn wind_up() {
    tasks::finish_all();
    waker::stop();
}
