//! Broadcast, gather and scatter.

use raw::collective::{Bcast, Blocks, Gather, Root, Scatter};
use raw::{Buffer, Communicator};

use super::{checked_root, own_buffer};
use crate::prelude::*;

#[inline]
pub fn bcast(
    call: &Call,
    buffer: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let comm = comm.get()?;
    let root = checked_root(call, comm, root)?;
    let data = if root == Root::Aside { Buffer::EMPTY } else { buffer.buffer()? };
    launch.submit(call, comm, [buffer.datatype; 2], Bcast { data, root })
}

/// The arguments of a gather or scatter, in which only the root has `all` blocks.
struct Rooted {
    own: Option<Buffer>,
    all: Blocks,
    root: Root,
    own_type: DatatypeHandle,
    all_type: DatatypeHandle,
}

/// How the root's blocks lie.
enum Spacing {
    Even(i64),
    Varying(Counts, Counts),
}

impl Rooted {
    #[inline(always)]
    fn new(
        call: &Call,
        comm: &Communicator,
        root: i32,
        own: Elements,
        (all, spacing, all_type): (Address, Spacing, DatatypeHandle),
    ) -> Result<Self> {
        let root = checked_root(call, comm, root)?;
        let (own_type, own) = (own.datatype, own_buffer(own, comm, Some(root))?);
        let (is_root, blocks) = (comm.is_root(root), comm.targets().size() as usize);
        let all = match spacing {
            Spacing::Even(count) if is_root => {
                Elements { address: all, count, datatype: all_type }.even(blocks)?
            }
            Spacing::Varying(counts, at) if is_root => all.varying(counts, at, all_type, blocks)?,
            Spacing::Even(_) => Blocks::NONE,
            Spacing::Varying(..) => Blocks::from_iter([]),
        };
        Ok(Self { own, all, root, own_type, all_type })
    }

    #[inline(always)]
    fn gather(self, call: &Call, comm: CommHandle, launch: Launch) -> Result<()> {
        let Self { own: send, all: recv, root, own_type, all_type } = self;
        launch.submit(call, comm.get()?, [own_type, all_type], Gather { send, recv, root })
    }

    #[inline(always)]
    fn scatter(self, call: &Call, comm: CommHandle, launch: Launch) -> Result<()> {
        let Self { own: recv, all: send, root, own_type, all_type } = self;
        launch.submit(call, comm.get()?, [all_type, own_type], Scatter { send, recv, root })
    }
}

pub fn gather(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let (own, all) = (sendbuf, (recvbuf.address, Spacing::Even(recvbuf.count), recvbuf.datatype));
    Rooted::new(call, comm.get()?, root, own, all)?.gather(call, comm, launch)
}

pub fn gatherv(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Address,
    recvcounts: Counts,
    displs: Counts,
    recvtype: DatatypeHandle,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let all = (recvbuf, Spacing::Varying(recvcounts, displs), recvtype);
    Rooted::new(call, comm.get()?, root, sendbuf, all)?.gather(call, comm, launch)
}

pub fn scatter(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let (own, all) = (recvbuf, (sendbuf.address, Spacing::Even(sendbuf.count), sendbuf.datatype));
    Rooted::new(call, comm.get()?, root, own, all)?.scatter(call, comm, launch)
}

pub fn scatterv(
    call: &Call,
    sendbuf: Address,
    sendcounts: Counts,
    displs: Counts,
    sendtype: DatatypeHandle,
    recvbuf: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let all = (sendbuf, Spacing::Varying(sendcounts, displs), sendtype);
    Rooted::new(call, comm.get()?, root, recvbuf, all)?.scatter(call, comm, launch)
}
