//! Collective calls.
//!
//! A call into the caller's buffers is one description for the engine. One that allocates its
//! result is an `async fn` of [`Steps`], which serves its blocking and its nonblocking form.

#![expect(unsafe_code)]

pub mod cuts;
mod everyone;
mod neighbors;
mod reduction;
mod rooted;

use candor_core as raw;
use candor_core::collective::{Barrier, Blocks, Label, Root, Turn};
use candor_facade::{self as facade, Handle, Known};

use super::address::narrow;
use super::buffer::{Buffer, BufferMut};
use super::call::{Call, call};
use super::communicator::Communicator;
use super::elements::{lend, lend_mut};
use super::error::Result;
use super::plain::{Plain, zeros};
use super::ragged::Ragged;
use super::request::{self, Request};

/// The engine's collectives within one call: the data, and before it perhaps the counts.
///
/// A buffer may answer differently each time that it is asked, so work that needs its length takes
/// its [`elements`](Buffer::elements) once.
struct Steps<const BLOCKS: bool> {
    communicator: Communicator,
    reserved: Option<Handle<Turn>>,
}

impl<const BLOCKS: bool> Steps<BLOCKS> {
    fn size(&self) -> usize {
        self.communicator.size()
    }

    fn rank(&self) -> usize {
        self.communicator.rank()
    }

    /// Runs the collective that `describe` makes of the two buffers. If a step `follows`, it takes
    /// that one's turn too, before a later call can.
    async fn run<S: Buffer + ?Sized, R: BufferMut + ?Sized, C: Known>(
        &mut self,
        follows: Follows,
        (data, into): (&S, &mut R),
        describe: impl FnOnce(raw::Buffer, raw::Buffer) -> raw::Result<C>,
    ) -> raw::Result<()> {
        // SAFETY: a collective only reads its send buffer. It is over when this future is, which
        // runs to its end: at once, or as a task that nothing cancels.
        let collective = unsafe { describe(lend(data)?, lend_mut(into)?) }?;
        let (among, label) = (self.communicator.raw(), label::<R::Element>());
        if BLOCKS {
            return facade::run(among, collective, label);
        }
        let turn = self.reserved.take().unwrap_or_else(|| facade::reserve(among, true));
        self.reserved = matches!(follows, Follows::Data).then(|| facade::reserve(among, false));
        facade::run_in_turn(turn, collective, label).await
    }

    /// The step in which this rank learns a count from each of `parts`, and makes room for them.
    async fn room<T: Plain, C: Known>(
        &mut self,
        (ours, parts): (&[usize], usize),
        describe: impl FnOnce(raw::Buffer, Blocks) -> raw::Result<C>,
    ) -> raw::Result<Ragged<T>> {
        let (mut counts, each) = (zeros(parts)?, size_of::<usize>());
        let describe = |ours, whole| describe(ours, Blocks::Even { whole, each });
        self.run(Follows::Data, (ours, &mut counts), describe).await?;
        Ragged::zeros(counts)
    }

    /// The last step, into parts of the lengths that `all` has.
    async fn fill<B: Buffer + ?Sized, C: Known>(
        &mut self,
        (data, mut all): (&B, Ragged<B::Element>),
        describe: impl FnOnce(raw::Buffer, Blocks) -> raw::Result<C>,
    ) -> raw::Result<Ragged<B::Element>> {
        let Ragged { elements, counts } = &mut all;
        let cut = |whole| cuts::listed::<B::Element>(&whole, counts.len(), counts);
        self.run(Follows::Nothing, (data, elements), |data, all| describe(data, cut(all)?)).await?;
        Ok(all)
    }

    /// The last step, into a new vector of `parts` times `each` elements.
    async fn collect<B: Buffer + ?Sized, C: Known>(
        &mut self,
        (data, parts, each): (&B, usize, usize),
        describe: impl FnOnce(raw::Buffer, raw::Buffer) -> raw::Result<C>,
    ) -> raw::Result<Vec<B::Element>> {
        let mut all = zeros(parts.saturating_mul(each))?;
        self.run(Follows::Nothing, (data, &mut all), describe).await.map(|()| all)
    }
}

enum Follows {
    Data,
    Nothing,
}

pub const NO_DATA: &[u8] = &[];

#[inline(always)]
pub fn label<T: Plain>() -> Label {
    Label { stamp: T::TYPE_MAP.stamp, ..Label::program(T::TYPE_MAP.primitive()) }
}

#[inline(always)]
pub fn root_of(communicator: &Communicator, root: usize) -> raw::Result<Root> {
    if root < communicator.size() {
        return Ok(Root::Rank(root));
    }
    facade::root_at(communicator.raw(), narrow(root)?)
}

/// # Collectives
impl Communicator {
    /// Waits until all ranks have called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        call!("MPI_Barrier").run(|| facade::run(self.raw(), Barrier, label::<u8>()))
    }

    /// Starts a [`barrier`](Self::barrier).
    #[track_caller]
    pub fn ibarrier(&self) -> Result<Request<()>> {
        let call = call!("MPI_Ibarrier");
        call.run(|| {
            let turn = facade::reserve(self.raw(), true);
            request::spawn(call, facade::run_in_turn(turn, Barrier, label::<u8>()))
        })
    }

    /// Runs the collective that `describe` makes of the two buffers.
    #[inline(always)]
    fn between<S: Buffer + ?Sized, R: BufferMut + ?Sized, C: Known>(
        &self,
        call: Call,
        (data, into): (&S, &mut R),
        describe: impl FnOnce(raw::Buffer, raw::Buffer) -> raw::Result<C>,
    ) -> Result<()> {
        call.run(|| self.intra().and_then(|_| self.run((data, into), describe)))
    }

    /// The same within a call, and for an intercommunicator too.
    #[inline(always)]
    pub(super) fn run<S: Buffer + ?Sized, R: BufferMut + ?Sized, C: Known>(
        &self,
        (data, into): (&S, &mut R),
        describe: impl FnOnce(raw::Buffer, raw::Buffer) -> raw::Result<C>,
    ) -> raw::Result<()> {
        // SAFETY: a collective only reads its send buffer, and is over when `run` returns.
        let collective = unsafe { describe(lend(data)?, lend_mut(into)?) }?;
        facade::run(self.raw(), collective, label::<R::Element>())
    }

    #[inline(always)]
    fn in_place<B: BufferMut + ?Sized, C: Known>(
        &self,
        call: Call,
        data: &mut B,
        describe: impl FnOnce(raw::Buffer) -> raw::Result<C>,
    ) -> Result<()> {
        self.between(call, (NO_DATA, data), |_, data| describe(data))
    }

    fn in_steps<T, F: Future<Output = raw::Result<T>>>(
        &self,
        call: Call,
        work: impl FnOnce(Steps<true>) -> F,
    ) -> Result<T> {
        call.run(|| candor_coll::Now::now(work(self.steps()?)))
    }

    /// The task is pinned, so the buffers that it owns stay in their places.
    fn in_background<T: Send, F: Future<Output = raw::Result<T>> + Send + 'static>(
        &self,
        call: Call,
        work: impl FnOnce(Steps<false>) -> F,
    ) -> Result<Request<T>> {
        call.run(|| request::spawn(call, work(self.steps()?)))
    }

    /// [`in_place`](Self::in_place), as a request that gives the buffer back.
    fn start_in_place<B: BufferMut + 'static, C: Known>(
        &self,
        call: Call,
        mut data: B,
        describe: impl FnOnce(&Communicator, raw::Buffer) -> raw::Result<C> + Send + 'static,
    ) -> Result<Request<B>> {
        self.in_background(call, |mut steps| async move {
            let among = steps.communicator.clone();
            let describe = move |_, data| describe(&among, data);
            steps.run(Follows::Nothing, (NO_DATA, &mut data), describe).await.map(|()| data)
        })
    }

    fn steps<const BLOCKS: bool>(&self) -> raw::Result<Steps<BLOCKS>> {
        self.intra().map(|_| Steps { communicator: self.clone(), reserved: None })
    }
}
