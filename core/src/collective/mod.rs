//! Collective calls on a communicator. One description serves the blocking, the nonblocking and
//! the persistent form.

mod arguments;
mod roster;

use std::pin::pin;
use std::sync::{Arc, OnceLock};

pub use candor_coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, BlockList, Blocks, Collective, Gather, Kernel,
    Label, NeighbourData, NeighbourExchange, Operator, Predefined, Reduce, ReduceScatter,
    Reduction, Root, Scan, Scatter, UserOperator, aliased, describe,
};
use candor_coll::{Blocking, Now, Polled, Purpose, Tenancy, Terms, barrier, perform};
use candor_pml::{Error, Result, error};
use candor_watch::numbering::Series;

pub(crate) use self::roster::selection;
use super::{Communicator, Request, Runtime};

/// A collective call's place in its communicator's order, taken before the call runs.
#[derive(Clone)]
pub struct Turn {
    communicator: Arc<Communicator>,
    tag: i32,
}

impl Turn {
    /// For a task of the endpoint. A turn is for one collective.
    pub async fn run(&self, collective: &impl Collective, label: Label) -> Result<()> {
        crate::internal::leak_if_dropped(self.run_in(None, collective, label)).await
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
        let work = pin!(perform(&channel, tenancy, collective, label));
        let outcome = match candor_coll::devices_of(collective) {
            None => work.await,
            Some(gpus) => Box::pin(communicator.endpoint().after_default_streams(gpus, work)).await,
        };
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
        let tag = if self.runtime().settings().check {
            self.runtime().refuse_aliasing(|| collective.is_aliased())?;
            // No library waits in a call without data.
            match collective.moves_nothing(self) {
                true => self.next_tag(),
                false => self.await_all(collective.terms(self), label)?,
            }
        } else if self.may_skip(collective, label) {
            return Ok(());
        } else {
            self.next_tag()
        };
        self.check_collective(tag)?;
        let channel = Blocking::new(self.endpoint(), self, tag);
        let outcome =
            perform(&channel, Some(self.tenancy(Series::Blocking)), collective, label).now();
        outcome.inspect_err(|error| self.tell_of_failure(tag, error))
    }

    /// Takes the next call's tag. Any collective may wait for all ranks, and under `mpirun --check`
    /// it does, so that a program which relies on leaving one early deadlocks at any size.
    #[cold]
    #[inline(never)]
    fn await_all(&self, terms: Terms, label: Label) -> Result<i32> {
        let (tag, runtime) = (self.next_tag(), self.runtime());
        // Another job may run without checks.
        if label.purpose == Purpose::Program
            && !self.is_inter()
            && !runtime.settings().outlives_ranks()
            && self.group().iter().all(|peer| runtime.is_sibling(peer))
        {
            // Under the call's own tag, a nonblocking call would take these messages for its data.
            let met =
                barrier::under_terms(&Blocking::new(self.endpoint(), self, !tag), terms, label)
                    .now();
            met.inspect_err(|error| self.tell_of_failure(!tag, error))?;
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
        // The standard demands one order of both forms, and so does `mpirun --check`.
        let is_strict = self.runtime().settings().check;
        let series = if is_strict { Series::Blocking } else { Series::Nonblocking };
        let turn = Turn { communicator: Arc::clone(self), tag: self.take_number(series) as i32 };
        Ok(Request::Task(self.endpoint().spawn_with(|| async move {
            let tenancy = turn.communicator.tenancy(Series::Nonblocking);
            turn.run_in(Some(tenancy), &collective, label).await
        })))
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
            let turn = Turn { communicator: Arc::clone(self), tag: !self.next_tag() };
            let (tenancy, failure) = Default::default();
            Arc::new(Persistent { turn, collective, tenancy, failure })
        });
        let endpoint = self.endpoint();
        Ok(move || {
            let Some(call) = &call else { return Ok(Request::Done) };
            Ok(Request::Task(endpoint.spawn_with(|| Arc::clone(call).run(label))))
        })
    }

    #[inline]
    pub fn reserve(self: &Arc<Self>) -> Turn {
        Turn { communicator: Arc::clone(self), tag: self.next_tag() }
    }

    /// A call that moves nothing takes no place in the order, since the established libraries
    /// return from it at once, and so programs have come to make it on some ranks only.
    #[inline(always)]
    fn may_skip(&self, collective: &impl Collective, label: Label) -> bool {
        collective.moves_nothing(self)
            && label.purpose == Purpose::Program
            && !self.is_inter()
            && !self.runtime().settings().check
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
            return Err(error!(
                Buffer,
                "the send and receive buffers overlap, which the standard forbids; \
                 use MPI_IN_PLACE or separate buffers"
            ));
        }
        Ok(())
    }
}
