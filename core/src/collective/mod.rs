//! Collective calls on a communicator. One description serves the blocking, the nonblocking and
//! the persistent form.

mod arguments;
mod roster;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use candor_btl::accelerator::settled;
pub use candor_coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, BlockList, Blocks, Collective, Gather, Kernel,
    Label, NeighbourData, NeighbourExchange, Operator, Predefined, Reduce, ReduceScatter,
    Reduction, Root, Scan, Scatter, UserOperator, aliased, describe,
};
use candor_coll::{Blocking, Now, Polled, Purpose, Tenancy, barrier, perform};
use candor_pml::{Error, Result, error};
use candor_watch::numbering::Series;

pub(crate) use self::roster::selection;
use super::{Communicator, Request, Runtime};

/// A collective call's place in its communicator's order, taken before the call runs.
#[derive(Clone)]
pub struct Turn {
    communicator: Arc<Communicator>,
    tag: i32,
    /// It is run before the next is taken, which an arena counts on.
    is_prompt: bool,
}

impl Turn {
    /// For a task of the endpoint. A turn is for one collective.
    pub async fn run(&self, collective: &impl Collective, label: Label) -> Result<()> {
        crate::internal::leak_if_dropped(self.run_in(self.tenancy(), collective, label)).await
    }

    #[inline]
    fn tenancy(&self) -> Option<&Tenancy> {
        self.is_prompt.then(|| self.communicator.tenancy(Series::Nonblocking))
    }

    async fn run_in(
        &self,
        tenancy: Option<&Tenancy>,
        collective: &impl Collective,
        label: Label,
    ) -> Result<()> {
        let communicator = &*self.communicator;
        communicator.check_collective(self.tag)?;
        let channel = Polled::new(communicator.endpoint(), communicator, self.tag);
        let gpus = candor_coll::devices_of(collective);
        let marks = gpus.map(|gpus| communicator.endpoint().mark_default_streams(gpus));
        let after = marks.as_deref().unwrap_or_default();
        let mut work = pin!(perform(&channel, tenancy, collective, label, after));
        let outcome = poll_fn(|context| match marks {
            None => work.as_mut().poll(context),
            Some(_) => settled(|| work.as_mut().poll(context)),
        });
        let outcome = outcome.await;
        outcome.inspect_err(|error| communicator.tell_of_failure(self.tag, error))
    }
}

struct Persistent<C> {
    turn: Turn,
    collective: C,
    tenancy: Tenancy,
    /// A failed round may have left messages behind, which the next would take.
    failure: OnceLock<Error>,
}

impl<C: Collective> Persistent<C> {
    async fn run(self: Arc<Self>, label: Label) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let outcome = self.turn.run_in(Some(&self.tenancy), &self.collective, label).await;
        outcome.inspect_err(|it| _ = self.failure.set(it.clone()))
    }
}

impl<C> Drop for Persistent<C> {
    fn drop(&mut self) {
        let (endpoint, group) = (self.turn.communicator.endpoint(), self.turn.communicator.group());
        self.tenancy.end(endpoint, |rank| endpoint.is_lost(group.peer(rank as u32)));
    }
}

impl Communicator {
    /// Runs a collective to its end.
    #[inline]
    pub fn run(&self, collective: &impl Collective, label: Label) -> Result<()> {
        let is_empty = self.is_skippable(collective, label);
        let tag = if self.runtime().settings().check {
            self.runtime().refuse_aliasing(|| collective.is_aliased())?;
            if is_empty { self.next_tag() } else { self.await_all(collective, label)? }
        } else if is_empty {
            return Ok(());
        } else {
            self.next_tag()
        };
        self.check_collective(tag)?;
        let channel = Blocking::new(self.endpoint(), self, tag);
        let outcome =
            perform(&channel, Some(self.tenancy(Series::Blocking)), collective, label, &[]).now();
        outcome.inspect_err(|error| self.tell_of_failure(tag, error))
    }

    /// Takes the next call's tag. Any collective may wait for all ranks, and under `mpirun --check`
    /// it does, so that a program which relies on leaving one early deadlocks at any size.
    ///
    /// The barrier gets the call's number, so that it meets whatever other ranks do in that place.
    /// The data of those that have passed it must not, and goes under the number's complement.
    #[cold]
    #[inline(never)]
    fn await_all(&self, collective: &impl Collective, label: Label) -> Result<i32> {
        let (tag, runtime) = (self.next_tag(), self.runtime());
        // Another job may run without checks.
        if label.purpose == Purpose::Program
            && !self.is_inter()
            && !runtime.settings().outlives_ranks()
            && self.group().iter().all(|peer| runtime.is_sibling(peer))
        {
            let channel = Blocking::new(self.endpoint(), self, tag);
            let met = barrier::before_call(&channel, collective.terms(self), label).now();
            let tell = |error: &Error| [tag, !tag].map(|tag| self.tell_of_failure(tag, error));
            return met.map(|()| !tag).inspect_err(|error| _ = tell(error));
        }
        Ok(tag)
    }

    #[inline]
    pub fn start(
        self: &Arc<Self>,
        collective: impl Collective + 'static,
        label: Label,
    ) -> Result<Request> {
        self.runtime().refuse_aliasing(|| collective.is_aliased())?;
        if self.may_skip(&collective, label) {
            return Ok(Request::Done);
        }
        let turn = self.reserve_nonblocking(true);
        let run = || async move { turn.run_in(turn.tenancy(), &collective, label).await };
        Ok(Request::Task(self.endpoint().spawn_with(run)))
    }

    /// Makes a persistent request.
    pub fn prepare(
        self: &Arc<Self>,
        collective: impl Collective + 'static,
        label: Label,
    ) -> Result<Request> {
        self.starter(collective, label).map(Request::persistent)
    }

    /// Each call of the result starts the collective. Ranks may start several in different orders,
    /// so it takes its place now, and keeps a tag that later calls cannot reach when their numbers wrap.
    pub fn starter<C: Collective + 'static>(
        self: &Arc<Self>,
        collective: C,
        label: Label,
    ) -> Result<impl Fn() -> Result<Request> + Send + Sync + use<C>> {
        self.runtime().refuse_aliasing(|| collective.is_aliased())?;
        let call = (!self.may_skip(&collective, label)).then(|| {
            let turn = self.reserve();
            let turn = Turn { tag: !turn.tag, ..turn };
            let (tenancy, failure) = Default::default();
            Arc::new(Persistent { turn, collective, tenancy, failure })
        });
        let endpoint = self.endpoint();
        Ok(move || {
            let Some(call) = &call else { return Ok(Request::Done) };
            Ok(Request::Task(endpoint.spawn_with(|| Arc::clone(call).run(label))))
        })
    }

    /// A place among the blocking calls, for a step of the library's own.
    #[inline]
    pub(crate) fn reserve(self: &Arc<Self>) -> Turn {
        Turn { communicator: Arc::clone(self), tag: self.next_tag(), is_prompt: false }
    }

    /// A place among the program's nonblocking calls. One that `is_prompt` must be polled at once.
    #[inline]
    pub fn reserve_nonblocking(self: &Arc<Self>, is_prompt: bool) -> Turn {
        // The standard demands one order of both forms, and so does `mpirun --check`.
        let is_strict = self.runtime().settings().check;
        let series = if is_strict { Series::Blocking } else { Series::Nonblocking };
        Turn { communicator: Arc::clone(self), tag: self.take_number(series) as i32, is_prompt }
    }

    /// A call that moves nothing takes no place in the order, since the established libraries
    /// return from it at once, and so programs have come to make it on some ranks only. In Rust,
    /// whose calls have a stamp, an empty buffer is far more often one that should have been longer.
    #[inline(always)]
    fn is_skippable(&self, collective: &impl Collective, label: Label) -> bool {
        collective.moves_nothing(self)
            && (label.purpose, label.stamp) == (Purpose::Program, 0)
            && !self.is_inter()
    }

    #[inline(always)]
    fn may_skip(&self, collective: &impl Collective, label: Label) -> bool {
        self.is_skippable(collective, label) && !self.runtime().settings().check
    }

    /// Ends the next blocking call at the members who make it, since this one will not.
    pub(crate) fn skip_collective(&self, loss: &Error) {
        self.spread_failure(self.next_tag(), loss);
    }

    #[cold]
    fn tell_of_failure(&self, tag: i32, error: &Error) {
        if !self.spread_failure(tag, error) && self.has_unique_id() {
            Blocking::new(self.endpoint(), self, tag).tell_of_failure(error);
        }
    }

    #[inline]
    fn next_tag(&self) -> i32 {
        self.take_number(Series::Blocking) as i32
    }
}

impl Runtime {
    /// Overlapping buffers work, but `mpirun --check` holds programs to the standard.
    #[inline]
    pub fn refuse_aliasing(&self, is_aliased: impl FnOnce() -> bool) -> Result<()> {
        if self.settings().check && is_aliased() {
            return Err(aliasing());
        }
        Ok(())
    }
}

#[cold]
pub(crate) fn aliasing() -> Error {
    error!(
        Buffer,
        "the send and receive buffers overlap, which the standard forbids; \
         use MPI_IN_PLACE or separate buffers"
    )
}
