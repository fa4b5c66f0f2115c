//! Two groups of ranks that talk to each other, and starting new processes.

use std::ops::Deref;
use std::process::Command;
use std::sync::OnceLock;

use candor_core::collective::{
    self, Allgather, Allreduce, Alltoall, Bcast, Blocks, Gather, Reduce, Scatter,
};
use candor_core::{self as raw, Program, error};
use candor_facade::{self as facade, Known};

use super::address::{Destination, narrow};
use super::buffer::{Buffer, BufferMut};
use super::call::{Call, call};
use super::collective::{NO_DATA, cuts};
use super::communicator::Communicator;
use super::error::Result;
use super::group::Group;
use super::hints::info_of;
use super::op::{Operator, reduction};

/// Joins this rank's group to another, the *remote* one.
///
/// It dereferences to a [`Communicator`] for its messages, whose ranks are those of the remote group.
/// `rank` and `size` are of this one. Its collectives are `barrier`, `ibarrier` and those below, in
/// which data goes from one group to the other. Any other is an error.
///
/// ```
/// # candor_mpi::run(3, |world| {
/// let is_ocean = world.rank() < 2;
/// let model = world.split(usize::from(is_ocean))?;
/// let coupler = model.link(world, if is_ocean { 2 } else { 0 })?;
///
/// let mut theirs = vec![0; coupler.remote_size()];
/// coupler.allgather_into(&world.rank(), &mut theirs)?;
/// assert_eq!(theirs, if is_ocean { &[2][..] } else { &[0, 1] });
/// # Ok(()) });
/// ```
#[derive(Clone, Debug)]
pub struct Intercommunicator(Communicator);

/// What a rank of an [`Intercommunicator`] says of a collective's root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank is the root.
    Here,
    /// Another rank of this group is, so this one's buffers are not used.
    Beside,
    /// This rank of the remote group is.
    Remote(usize),
}

/// It is set before the program gets its first communicator.
static PARENT: OnceLock<Option<Intercommunicator>> = OnceLock::new();

/// The last step of starting up: the parents wait until every rank has come here.
pub fn meet_parent() -> raw::Result<()> {
    if PARENT.get().is_none() {
        _ = PARENT.set(facade::parent()?.map(Intercommunicator::new));
    }
    Ok(())
}

/// # Other groups
impl Communicator {
    /// Collective over both groups: joins this one to another that has no rank in common with it.
    ///
    /// Each group's rank 0 must be in `peers`, where `remote_leader` is the other's rank 0. A tag
    /// there keeps several such calls apart.
    #[track_caller]
    pub fn link(&self, peers: &Self, remote_leader: impl Destination) -> Result<Intercommunicator> {
        call!("MPI_Intercomm_create").run(|| {
            let (party, tag) = remote_leader.resolve()?;
            facade::link(self.intra()?, peers.raw(), party, tag).map(Intercommunicator::new)
        })
    }

    /// Collective: starts `ranks` processes as a job of their own, which is the remote group.
    ///
    /// Only rank 0's arguments count. They give the program, its arguments, further variables and
    /// the working directory. The hint `host` says where to start it, and `path` where to look for it.
    ///
    /// ```
    /// # use candor_mpi::Root;
    /// # candor_mpi::run(1, |world| {
    /// if let Some(parent) = world.parent() {
    ///     parent.gather_into(&world.rank(), &mut [0_usize; 0], Root::Remote(0))?;
    /// } else {
    ///     let workers = world.spawn(&std::process::Command::new(std::env::current_exe()?), 2, &[])?;
    ///     let mut ranks = [9_usize; 2];
    ///     workers.gather_into(&[0_usize; 0], &mut ranks, Root::Here)?;
    ///     assert_eq!(ranks, [0, 1]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// Of `command`, only the program, the arguments, the directory and added variables count.
    #[track_caller]
    pub fn spawn(
        &self,
        command: &Command,
        ranks: usize,
        hints: &[(&str, &str)],
    ) -> Result<Intercommunicator> {
        call!("MPI_Comm_spawn").run(|| {
            facade::spawn_program(self.intra()?, program(command, ranks, hints))
                .map(Intercommunicator::new)
        })
    }

    /// The link to those who have [spawned](Self::spawn) this job, if any have.
    pub fn parent(&self) -> Option<Intercommunicator> {
        PARENT.get().cloned().flatten()
    }

    /// It as an intercommunicator, if [`from_raw`](Self::from_raw) was given one.
    pub fn as_inter(&self) -> Option<Intercommunicator> {
        self.size_of_remote_group().map(|_| Intercommunicator(self.clone()))
    }
}

fn program(command: &Command, ranks: usize, hints: &[(&str, &str)]) -> raw::Result<Program> {
    let mut hints = info_of(hints)?;
    if let Some(directory) = command.get_current_dir() {
        let refused = || error!(Arg, "the working directory, {directory:?}, is not UTF-8");
        hints.set("wdir", directory.to_str().ok_or_else(refused)?)?;
    }
    let mut lines = hints.get("env").map_or(String::new(), |given| format!("{given}\n"));
    for (name, value) in command.get_envs() {
        let text = name.to_str().zip(value.and_then(|value| value.to_str()));
        let line = text.map(|(name, value)| format!("{name}={value}"));
        let refused = || {
            error!(
                Arg,
                "{name:?} cannot be passed on: a variable can only be set, to one line of UTF-8"
            )
        };
        lines += &line.filter(|line| !line.contains(['\n', '\r'])).ok_or_else(refused)?;
        lines.push('\n');
    }
    hints.set("env", &lines)?;
    let count = ranks.try_into().map_err(|_| error!(Arg, "no job can have {ranks} ranks"))?;
    let arguments = command.get_args().map(Into::into).collect();
    Ok(Program { executable: command.get_program().into(), arguments, count, hints })
}

impl Intercommunicator {
    fn new(raw: facade::Comm) -> Self {
        Self(Communicator::new(raw))
    }

    /// The number of ranks in the remote group.
    pub fn remote_size(&self) -> usize {
        self.size_of_remote_group().expect("it has two groups")
    }

    /// Those ranks.
    pub fn remote_group(&self) -> Group {
        Group(facade::targets(self.raw()))
    }

    /// Collective: the same groups, with a new space for messages.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        self.0.duplicate().map(Self)
    }

    /// Collective: one communicator for both groups. The one that passes `true` comes second.
    #[track_caller]
    pub fn merge(&self, is_high: bool) -> Result<Communicator> {
        call!("MPI_Intercomm_merge")
            .run(|| facade::merge(self.raw(), is_high).map(Communicator::new))
    }

    /// Collective: waits until neither group needs the other for what it has begun here.
    #[track_caller]
    pub fn disconnect(self) -> Result<()> {
        call!("MPI_Comm_disconnect").run(|| facade::disconnect(self.raw()))
    }

    /// Overwrites `data` in the group that the root is not in with the root's.
    #[track_caller]
    pub fn broadcast<B: BufferMut + ?Sized>(&self, data: &mut B, root: Root) -> Result<()> {
        self.across(call!("MPI_Bcast"), (NO_DATA, data), |_, data| {
            Ok(Bcast { data, root: self.resolve(root)? })
        })
    }

    /// Fills an equal part of the root's `into` from the `data` of each rank of the other group.
    #[track_caller]
    pub fn gather_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        root: Root,
    ) -> Result<()> {
        self.across(call!("MPI_Gather"), (data, into), |own, all| {
            let recv = self.parts_at::<S>(root, all)?;
            Ok(Gather {
                send: matches!(root, Root::Remote(_)).then_some(own),
                recv,
                root: self.resolve(root)?,
            })
        })
    }

    /// Fills `into` on each rank of the other group from an equal part of the root's `data`.
    #[track_caller]
    pub fn scatter_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        root: Root,
    ) -> Result<()> {
        self.across(call!("MPI_Scatter"), (data, into), |all, own| {
            let send = self.parts_at::<S>(root, all)?;
            Ok(Scatter {
                send,
                recv: matches!(root, Root::Remote(_)).then_some(own),
                root: self.resolve(root)?,
            })
        })
    }

    /// Combines the `data` of the other group into the root's `into`.
    #[track_caller]
    pub fn reduce_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        op: impl Operator<S::Element>,
        root: Root,
    ) -> Result<()> {
        self.across(call!("MPI_Reduce"), (data, into), |send, recv| {
            let (send, recv) = match root {
                Root::Here => (None, recv),
                Root::Beside => (None, raw::Buffer::EMPTY),
                Root::Remote(_) => (Some(send), raw::Buffer::EMPTY),
            };
            Ok(Reduce { send, recv, reduction: reduction(op)?, root: self.resolve(root)? })
        })
    }

    /// Fills an equal part of `into` from the `data` of each remote rank.
    #[track_caller]
    pub fn allgather_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
    ) -> Result<()> {
        self.across(call!("MPI_Allgather"), (data, into), |own, all| {
            Ok(Allgather { send: Some(own), recv: self.parts::<S>(all)? })
        })
    }

    /// Sends an equal part of `data` to each remote rank, and fills an equal part of `into` from each.
    #[track_caller]
    pub fn alltoall_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
    ) -> Result<()> {
        self.across(call!("MPI_Alltoall"), (data, into), |send, recv| {
            Ok(Alltoall { send: Some(self.parts::<S>(send)?), recv: self.parts::<S>(recv)? })
        })
    }

    /// Combines the remote group's `data` into a buffer of the same length.
    #[track_caller]
    pub fn allreduce_into<S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized>(
        &self,
        data: &S,
        into: &mut R,
        op: impl Operator<S::Element>,
    ) -> Result<()> {
        self.across(call!("MPI_Allreduce"), (data, into), |send, recv| {
            cuts::check_same::<S::Element>(&send, &recv)?;
            Ok(Allreduce { send: Some(send), recv, reduction: reduction(op)? })
        })
    }

    fn across<S: Buffer + ?Sized, R: BufferMut + ?Sized, C: Known>(
        &self,
        call: Call,
        buffers: (&S, &mut R),
        describe: impl FnOnce(raw::Buffer, raw::Buffer) -> raw::Result<C>,
    ) -> Result<()> {
        call.run(|| self.0.run(buffers, describe))
    }

    fn resolve(&self, root: Root) -> raw::Result<collective::Root> {
        match root {
            Root::Here => Ok(collective::Root::Here),
            Root::Beside => Ok(collective::Root::Aside),
            Root::Remote(rank) => facade::root_at(self.raw(), narrow(rank)?),
        }
    }

    /// One for each remote rank.
    fn parts<B: Buffer + ?Sized>(&self, whole: raw::Buffer) -> raw::Result<Blocks> {
        cuts::equal::<B::Element>(whole, self.remote_size())
    }

    fn parts_at<B: Buffer + ?Sized>(&self, root: Root, whole: raw::Buffer) -> raw::Result<Blocks> {
        if root == Root::Here { self.parts::<B>(whole) } else { Ok(Blocks::NONE) }
    }
}

impl Deref for Intercommunicator {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.0
    }
}
