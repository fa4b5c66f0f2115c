//! Collectives that move data from one rank, or to one.

use candor_core as raw;
use candor_core::collective::{Bcast, Blocks, Gather, Scatter};

use super::{Follows, Steps, cuts, root_of};
use crate::buffer::{Buffer, BufferMut};
use crate::call::call;
use crate::plain::{Plain, zeros};
use crate::{communicator::Communicator, error::Result, ragged::Ragged, request::Request};

/// # From one rank, and to one
///
/// A buffer that only the root reads or fills may be empty elsewhere. That of a broadcast is not one.
impl Communicator {
    /// Overwrites `data` with the root's. All must have the same length.
    ///
    /// ```
    /// # candor_mpi::run(3, |world| {
    /// let mut seed = if world.rank() == 0 { 1234_u64 } else { 0 };
    /// world.broadcast(&mut seed, 0)?;
    /// assert_eq!(seed, 1234);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn broadcast<B: BufferMut + ?Sized>(&self, data: &mut B, root: usize) -> Result<()> {
        self.in_place(call!("MPI_Bcast"), data, |data| bcast(self, data, root))
    }

    /// Replaces `data` with the root's, whatever its length.
    #[track_caller]
    pub fn broadcast_vec<T: Plain>(&self, data: &mut Vec<T>, root: usize) -> Result<()> {
        let mut count = data.len();
        self.broadcast(&mut count, root)?;
        if count != data.len() {
            *data = crate::Error::local(zeros(count))?;
        }
        self.broadcast(data, root)
    }

    /// Gives the root every rank's `data`, end to end. All must have the same length.
    ///
    /// ```
    /// # candor_mpi::run(3, |world| {
    /// if let Some(all) = world.gather(&world.rank(), 0)? {
    ///     assert_eq!(all, [0, 1, 2]);
    /// }
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn gather<B: Buffer + ?Sized>(
        &self,
        data: &B,
        root: usize,
    ) -> Result<Option<Vec<B::Element>>> {
        self.in_steps(call!("MPI_Gather"), |steps| steps.gather(data, root))
    }

    /// [`gather`](Self::gather) into the root's buffer, of exactly the right length.
    #[track_caller]
    pub fn gather_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        root: usize,
    ) -> Result<()> {
        self.between(call!("MPI_Gather"), (data, into), |own, all| {
            let recv = self.equal_at::<S::Element>(root, all, &own)?;
            Ok(Gather { send: Some(own), recv, root: root_of(self, root)? })
        })
    }

    /// Gives the root every rank's `data`, whatever their lengths.
    #[track_caller]
    pub fn gatherv<B: Buffer + ?Sized>(
        &self,
        data: &B,
        root: usize,
    ) -> Result<Option<Ragged<B::Element>>> {
        self.in_steps(call!("MPI_Gatherv"), |steps| steps.gatherv(data, root))
    }

    /// [`gatherv`](Self::gatherv), where the root knows the lengths.
    #[track_caller]
    pub fn gatherv_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        counts: &[usize],
        root: usize,
    ) -> Result<()> {
        self.between(call!("MPI_Gatherv"), (data, into), |own, all| {
            let recv = self.listed_at::<S::Element>(root, &all, counts, &own)?;
            Ok(Gather { send: Some(own), recv, root: root_of(self, root)? })
        })
    }

    /// Gives each rank an equal part of the root's `data`.
    ///
    /// ```
    /// # candor_mpi::run(2, |world| {
    /// let all = if world.rank() == 0 { vec![1, 2, 3, 4] } else { Vec::new() };
    /// assert_eq!(world.scatter(&all, 0)?, [[1, 2], [3, 4]][world.rank()]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn scatter<B: Buffer + ?Sized>(&self, data: &B, root: usize) -> Result<Vec<B::Element>> {
        self.in_steps(call!("MPI_Scatter"), |steps| steps.scatter(data, None, root))
    }

    /// [`scatter`](Self::scatter) into a buffer of exactly the right length.
    #[track_caller]
    pub fn scatter_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        root: usize,
    ) -> Result<()> {
        self.between(call!("MPI_Scatter"), (data, into), |all, own| {
            let send = self.equal_at::<S::Element>(root, all, &own)?;
            Ok(Scatter { send, recv: Some(own), root: root_of(self, root)? })
        })
    }

    /// Gives each rank the next `counts[rank]` elements of the root's `data`.
    ///
    /// ```
    /// # candor_mpi::run(2, |world| {
    /// let mine = world.scatterv(&[7, 8, 9], &[1, 2], 0)?;
    /// assert_eq!(mine, [&[7][..], &[8, 9]][world.rank()]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn scatterv<B: Buffer + ?Sized>(
        &self,
        data: &B,
        counts: &[usize],
        root: usize,
    ) -> Result<Vec<B::Element>> {
        self.in_steps(call!("MPI_Scatterv"), |steps| steps.scatter(data, Some(counts), root))
    }

    /// [`scatterv`](Self::scatterv) into a buffer of exactly the right length.
    #[track_caller]
    pub fn scatterv_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        counts: &[usize],
        into: &mut R,
        root: usize,
    ) -> Result<()> {
        self.between(call!("MPI_Scatterv"), (data, into), |all, own| {
            let send = self.listed_at::<S::Element>(root, &all, counts, &own)?;
            Ok(Scatter { send, recv: Some(own), root: root_of(self, root)? })
        })
    }

    /// Starts a [`broadcast`](Self::broadcast). The request gives `data` back.
    #[track_caller]
    pub fn ibroadcast<B: BufferMut + 'static>(&self, data: B, root: usize) -> Result<Request<B>> {
        self.start_in_place(call!("MPI_Ibcast"), data, move |among, data| bcast(among, data, root))
    }

    /// Starts a [`gather`](Self::gather).
    #[track_caller]
    pub fn igather<B: Buffer + 'static>(
        &self,
        data: B,
        root: usize,
    ) -> Result<Request<Option<Vec<B::Element>>>> {
        self.in_background(
            call!("MPI_Igather"),
            |steps| async move { steps.gather(&data, root).await },
        )
    }

    /// Starts a [`gatherv`](Self::gatherv).
    #[track_caller]
    pub fn igatherv<B: Buffer + 'static>(
        &self,
        data: B,
        root: usize,
    ) -> Result<Request<Option<Ragged<B::Element>>>> {
        self.in_background(call!("MPI_Igatherv"), |steps| async move {
            steps.gatherv(&data, root).await
        })
    }

    /// Starts a [`scatter`](Self::scatter).
    #[track_caller]
    pub fn iscatter<B: Buffer + 'static>(
        &self,
        data: B,
        root: usize,
    ) -> Result<Request<Vec<B::Element>>> {
        self.in_background(call!("MPI_Iscatter"), |steps| async move {
            steps.scatter(&data, None, root).await
        })
    }

    /// Starts a [`scatterv`](Self::scatterv).
    #[track_caller]
    pub fn iscatterv<B: Buffer + 'static>(
        &self,
        data: B,
        counts: &[usize],
        root: usize,
    ) -> Result<Request<Vec<B::Element>>> {
        let counts = counts.to_vec();
        self.in_background(call!("MPI_Iscatterv"), |steps| async move {
            steps.scatter(&data, Some(&counts), root).await
        })
    }

    /// The root's parts, each as long as its `own`.
    fn equal_at<T: Plain>(
        &self,
        root: usize,
        all: raw::Buffer,
        own: &raw::Buffer,
    ) -> raw::Result<Blocks> {
        if self.rank() != root {
            return Ok(Blocks::NONE);
        }
        cuts::exact::<T>(all, self.size(), own.len())
    }

    fn listed_at<T: Plain>(
        &self,
        root: usize,
        all: &raw::Buffer,
        counts: &[usize],
        own: &raw::Buffer,
    ) -> raw::Result<Blocks> {
        if self.rank() != root {
            return Ok(cuts::none_listed());
        }
        let parts = cuts::listed::<T>(all, self.size(), counts)?;
        cuts::check_own::<T>(own, counts, root).map(|()| parts)
    }
}

#[inline(always)]
fn bcast(among: &Communicator, data: raw::Buffer, root: usize) -> raw::Result<Bcast> {
    Ok(Bcast { data, root: root_of(among, root)? })
}

impl<const BLOCKS: bool> Steps<BLOCKS> {
    /// How many parts this rank has: one for each rank if it is the root, and otherwise none.
    fn parts_at(&self, root: usize) -> usize {
        if self.rank() == root { self.size() } else { 0 }
    }

    async fn gather<B: Buffer + ?Sized>(
        mut self,
        data: &B,
        root: usize,
    ) -> raw::Result<Option<Vec<B::Element>>> {
        let data = &data.elements();
        let (parts, root) = (self.parts_at(root), root_of(&self.communicator, root)?);
        let each = data.count()?;
        let describe = |own: raw::Buffer, whole| {
            Ok(Gather { recv: Blocks::Even { whole, each: own.len() }, send: Some(own), root })
        };
        let all = self.collect((data, parts, each), describe).await?;
        Ok((parts > 0).then_some(all))
    }

    async fn gatherv<B: Buffer + ?Sized>(
        mut self,
        data: &B,
        root: usize,
    ) -> raw::Result<Option<Ragged<B::Element>>> {
        let data = &data.elements();
        let (parts, root) = (self.parts_at(root), root_of(&self.communicator, root)?);
        let describe = |own, recv| Ok(Gather { send: Some(own), recv, root });
        let count = data.count()?;
        let all = self.room((&[count], parts), describe).await?;
        let all = self.fill((data, all), describe).await?;
        Ok((parts > 0).then_some(all))
    }

    async fn scatter<B: Buffer + ?Sized>(
        mut self,
        data: &B,
        counts: Option<&[usize]>,
        root: usize,
    ) -> raw::Result<Vec<B::Element>> {
        let data = &data.elements();
        let (parts, root) = (self.parts_at(root), root_of(&self.communicator, root)?);
        let lengths = match (parts, counts) {
            (0, _) => Vec::new(),
            (_, None) => vec![cuts::share(data.count()?, parts)?; parts],
            (_, Some(counts)) => {
                cuts::check_listed(data.count()?, parts, counts).map(|()| counts.to_vec())?
            }
        };
        let tell = |all, own| {
            Ok(Scatter { send: cuts::equal::<usize>(all, parts)?, recv: Some(own), root })
        };
        let mut count = 0_usize;
        self.run(Follows::Data, (&lengths, &mut count), tell).await?;
        let cut = |all| match (parts, counts) {
            (0, None) => Ok(Blocks::NONE),
            (0, Some(_)) => Ok(cuts::none_listed()),
            (_, None) => cuts::equal::<B::Element>(all, parts),
            (_, Some(counts)) => cuts::listed::<B::Element>(&all, parts, counts),
        };
        let describe = |all, own| Ok(Scatter { send: cut(all)?, recv: Some(own), root });
        self.collect((data, 1, count), describe).await
    }
}
