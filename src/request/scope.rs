//! Nonblocking calls on borrowed buffers.
//!
//! The scope keeps the requests, and the program gets only their places. So it can forget nothing
//! that matters, and no borrow ends before the scope has seen every operation to its end.

#![expect(unsafe_code)]

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use candor_core::{self as raw, SendMode};
use candor_facade as facade;

use super::{Flight, Request};
use crate::address::{Destination, Source};
use crate::call::{Call, call, without_unwinding};
use crate::communicator::Communicator;
use crate::elements::{Elements, ElementsMut};
use crate::error::{Error, Result};
use crate::message::Status;
use crate::op::Operator;
use crate::plain::Plain;
use crate::point_to_point::transfer;
use crate::type_map::packed_size;

/// Starts nonblocking calls that borrow their buffers for `'env`. [`Communicator::scope`] gives one.
///
/// A buffer is a reference to any [`Buffer`](crate::Buffer), a view of `ndarray`, or what a
/// [`Layout`](crate::Layout) picks. Nothing can touch it until the scope has ended, even if the call's
/// [`Pending`] is forgotten:
///
/// ```compile_fail,E0506
/// # fn f(world: &candor_mpi::Communicator) -> candor_mpi::Result<()> {
/// let mut data = [1, 2, 3];
/// world.scope(|scope| {
///     std::mem::forget(scope.isend(&data, 1)?);
///     data[0] = 4;
///     Ok(())
/// })
/// # }
/// ```
/// ```compile_fail,E0503
/// # fn f(world: &candor_mpi::Communicator) -> candor_mpi::Result<i32> {
/// let mut data = [1, 2, 3];
/// world.scope(|scope| {
///     std::mem::forget(scope.irecv_into(&mut data, 1)?);
///     Ok(data[0])
/// })
/// # }
/// ```
///
/// A buffer must outlast the scope, and the scope cannot be taken out:
///
/// ```compile_fail,E0597
/// # fn f(world: &candor_mpi::Communicator) -> candor_mpi::Result<()> {
/// world.scope(|scope| {
///     let mut data = vec![0_u8; 8];
///     std::mem::forget(scope.irecv_into(&mut data, 1)?);
///     Ok(())
/// })
/// # }
/// ```
/// ```compile_fail
/// # fn f(world: &candor_mpi::Communicator) -> candor_mpi::Result<()> {
/// let escaped = world.scope(|scope| Ok(scope))?;
/// # Ok(()) }
/// ```
pub struct Scope<'env> {
    communicator: &'env Communicator,
    /// `None` once it has been waited for.
    requests: RefCell<Vec<Option<Request<Status>>>>,
    /// Invariant, or a shorter borrow would pass.
    borrows: PhantomData<&'env mut &'env ()>,
}

/// A call in a [`Scope`]. It may be ignored, since the scope waits for it in any case.
pub struct Pending<'scope>(&'scope RefCell<Vec<Option<Request<Status>>>>, usize);

impl Communicator {
    /// Runs `body`, and then waits for all the calls that it has started on the [`Scope`].
    ///
    /// ```
    /// # candor_mpi::run(2, |world| {
    /// let other = 1 - world.rank();
    /// let mut line = [0.0, 1.0, 2.0, 3.0];
    /// let (halo, own) = line.split_at_mut(1);
    /// let inside = world.scope(|scope| {
    ///     scope.irecv_into(halo, other)?;
    ///     scope.isend(&own[2], other)?;
    ///     Ok(own.iter().sum::<f64>()) // work while both are under way
    /// })?;
    /// assert_eq!((inside, line[0]), (6.0, 3.0));
    /// # Ok(()) });
    /// ```
    ///
    /// If `body` fails or panics, its sends may be cancelled, and the messages for its receives go to
    /// later ones. Its collectives are still waited for. For two communicators, nest two scopes.
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
        let scope =
            Scope { communicator: self, requests: RefCell::default(), borrows: PhantomData };
        let result = body(&scope).inspect_err(|error| scope.note_failure(error))?;
        let mut requests = scope.requests.take();
        // Short sends were over from the start, as were calls to nobody.
        let is_over = |flight: &mut Flight<_>| flight.operation.id().is_none();
        requests.iter_mut().flatten().for_each(|request| _ = request.flight.take_if(is_over));
        let waits = requests.into_iter().flatten().filter(|request| request.flight.is_some());
        let outcomes = waits.map(|request| end(request, Request::wait_in_call).map(drop));
        outcomes.fold(Ok(()), Result::and).map(|()| result)
    }
}

impl<'env> Scope<'env> {
    /// Starts a [`send`](Communicator::send).
    #[track_caller]
    pub fn isend<T: Plain>(
        &self,
        data: impl Into<Elements<'env, T>>,
        to: impl Destination,
    ) -> Result<Pending<'_>> {
        self.start_send(call!("MPI_Isend"), SendMode::Standard, data.into(), to)
    }

    /// Starts an [`ssend`](Communicator::ssend).
    #[track_caller]
    pub fn issend<T: Plain>(
        &self,
        data: impl Into<Elements<'env, T>>,
        to: impl Destination,
    ) -> Result<Pending<'_>> {
        self.start_send(call!("MPI_Issend"), SendMode::Synchronous, data.into(), to)
    }

    /// Starts a [`recv_into`](Communicator::recv_into).
    #[track_caller]
    pub fn irecv_into<T: Plain>(
        &self,
        into: impl Into<ElementsMut<'env, T>>,
        from: impl Source,
    ) -> Result<Pending<'_>> {
        let (call, span, among) = (call!("MPI_Irecv"), into.into().span, self.communicator.raw());
        // SAFETY: the elements are borrowed for `'env`, and the scope ends the receive before that.
        let half = || transfer::<T>(unsafe { span?.lend() }?, from);
        let receive = call.run(|| facade::start_recv(among, half()?))?;
        Ok(self.keep(Request::new(call, receive, packed_size::<T>(), Status::of_buffer::<T>)))
    }

    /// Starts a [`broadcast`](Communicator::broadcast).
    #[track_caller]
    pub fn ibroadcast<T: Plain>(
        &self,
        data: impl Into<ElementsMut<'env, T>>,
        root: usize,
    ) -> Result<Pending<'_>> {
        Ok(self.keep_collective(self.communicator.ibroadcast(Self::prolong(data.into()), root)?))
    }

    /// Starts an [`allreduce_in_place`](Communicator::allreduce_in_place).
    #[track_caller]
    pub fn iallreduce_in_place<T: Plain>(
        &self,
        data: impl Into<ElementsMut<'env, T>>,
        op: impl Operator<T>,
    ) -> Result<Pending<'_>> {
        Ok(self.keep_collective(self.communicator.iallreduce(Self::prolong(data.into()), op)?))
    }

    /// Starts an [`allgather_in_place`](Communicator::allgather_in_place).
    #[track_caller]
    pub fn iallgather_in_place<T: Plain>(
        &self,
        all: impl Into<ElementsMut<'env, T>>,
    ) -> Result<Pending<'_>> {
        Ok(self.keep_collective(self.communicator.start_allgather(Self::prolong(all.into()))?))
    }

    /// Starts an [`alltoall_into`](Communicator::alltoall_into).
    #[track_caller]
    pub fn ialltoall_into<T: Plain>(
        &self,
        data: impl Into<Elements<'env, T>>,
        into: impl Into<ElementsMut<'env, T>>,
    ) -> Result<Pending<'_>> {
        // SAFETY: as in `prolong`.
        let data = unsafe { Elements::new(data.into().span) };
        let started = self.communicator.start_alltoall(data, Self::prolong(into.into()))?;
        Ok(self.keep_collective(started))
    }

    /// Advances all operations, and says whether those of this scope are complete. Call it now and
    /// then during long work, so that a transfer keeps moving.
    #[track_caller]
    pub fn test(&self) -> bool {
        let pending =
            Vec::from_iter(self.requests.borrow().iter().flatten().map(Request::operation));
        call!("MPI_Test").run(|| Ok(pending.into_iter().all(facade::test))).unwrap_or(true)
    }

    fn start_send<T: Plain>(
        &self,
        call: Call,
        mode: SendMode,
        data: Elements<'env, T>,
        to: impl Destination,
    ) -> Result<Pending<'_>> {
        let among = self.communicator.raw();
        // SAFETY: the elements are borrowed for `'env`, and the scope ends the send before that.
        let half = || transfer::<T>(unsafe { data.span?.lend() }?, to);
        let send = call.run(|| facade::start_send(among, half()?, mode))?;
        Ok(self.keep(Request::new(call, send, 1, |status| Ok(Status::new(&status, 1)))))
    }

    /// For a request that the scope [keeps](Self::keep).
    fn prolong<T: Plain>(elements: ElementsMut<'env, T>) -> ElementsMut<'static, T> {
        // SAFETY: they are borrowed for `'env`, and the scope ends the request before that.
        unsafe { ElementsMut::new(elements.span) }
    }

    /// The error leaves only after the scope's collectives, in which other ranks may never join.
    #[cold]
    fn note_failure(&self, error: &Error) {
        let is_collective = |it: &Request<_>| matches!(it.operation(), facade::Request::Task(_));
        if self.requests.borrow().iter().flatten().any(is_collective) {
            let words =
                format!("had an error in a scope, which waits for its collectives: {error}");
            facade::note_panic(&words);
        }
    }

    fn keep_collective<B>(&self, request: Request<B>) -> Pending<'_> {
        self.keep(request.map(|_, status| Ok(status)))
    }

    /// A panic here would end the borrow of a call that the scope has not heard of.
    fn keep(&self, request: Request<Status>) -> Pending<'_> {
        without_unwinding(|| {
            let mut requests = self.requests.borrow_mut();
            requests.push(Some(request));
            Pending(&self.requests, requests.len() - 1)
        })
    }
}

impl Pending<'_> {
    /// Waits until it is complete. Only a receive's status says anything.
    pub fn wait(self) -> Result<Status> {
        let request = self.0.borrow_mut()[self.1].take().expect("only this takes its request");
        end(request, Request::wait_in_call)
    }
}

/// Requests are left only if the body has failed or panicked.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        for request in self.requests.take().into_iter().flatten() {
            _ = end(request, |request| match request.take()?.operation {
                facade::Request::Send(id) => {
                    facade::abandon(id);
                    Ok(())
                }
                facade::Request::Receive(id) => facade::wait(facade::withdraw(id)).map(drop),
                other => facade::wait(other).map(drop),
            });
        }
    }
}

/// Returns only when nothing touches the request's buffers. Reports give the line that has started it.
fn end<R>(
    mut request: Request<Status>,
    how: impl FnOnce(&mut Request<Status>) -> raw::Result<R>,
) -> Result<R> {
    let outcome =
        Call { caller: request.origin.caller, ..call!("MPI_Wait") }.run(|| how(&mut request));
    if request.flight.is_some() && !facade::is_child() {
        let place = request.origin.caller;
        facade::abort(
            1,
            &format!("MPI has ended while the call at {place} still borrows its buffer"),
        );
    }
    outcome
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(self.communicator).finish()
    }
}

impl fmt::Debug for Pending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The writer is the program's, and may start further calls.
        let request = format!("{:?}", self.0.borrow()[self.1]);
        write!(f, "Pending({request})")
    }
}
