//! Collectives within one group.

use raw::Communicator;
use raw::check::{Partner, Use};
use raw::diagnosis::Origin;

use super::blocks::Blocks::{self, Even, One, Typed, Varying};
use super::blocks::uses;
use super::checker;
use super::requests::Plan;
use crate::calls::collective::{exchange, reduction, rooted};
use crate::prelude::*;

/// A collective as this rank takes part in it.
#[derive(Default)]
pub(super) struct Part {
    pub sent: Vec<Elements>,
    pub received: Vec<Elements>,
    /// As [`Blocks::are_one_array`], for both.
    pub are_arrays: bool,
    /// The block that this rank sends itself, and where that goes.
    pub own: Option<(Elements, Elements)>,
    /// The block whose types the partner is told, and the one that others' must agree with. A
    /// reduction compares its own.
    pub compared: Option<([Option<Elements>; 2], Partner)>,
}

/// `part` is told the communicator's size and this rank.
pub(super) fn checked(
    call: &Call,
    (comm, launch): (CommHandle, Launch),
    part: impl FnOnce(usize, usize) -> Part,
    run: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let comm: &Communicator = comm.get()?;
    if comm.is_inter() {
        return run();
    }
    let (Part { sent, received, are_arrays, own, compared }, origin) =
        (part(comm.size() as usize, comm.rank() as usize), Origin::here(call.name));
    let nothing =
        || Use { buffer: raw::Buffer::EMPTY, datatype: raw::Datatype::BYTE, writes: false, origin };
    let read = |block: Option<Elements>| {
        block.and_then(|it| it.used(origin, false)).unwrap_or_else(nothing)
    };
    if let Some((from, into)) = own {
        checker().compare_own(&read(Some(from)), &read(Some(into)))?;
    }
    let of = |blocks, writes| uses(blocks, are_arrays, origin, writes);
    let uses = of(sent, false).chain(of(received, true)).collect();
    let plan = Plan { uses, ..Plan::default() };
    match launch {
        Launch::Blocking => plan.begin().and_then(|()| run()),
        Launch::Nonblocking(request) => plan.issue(request, false, run),
        Launch::Persistent(_, request) => plan.issue(request, true, run),
    }?;
    compared.map_or(Ok(()), |(blocks, partner)| checker().compare(comm, &blocks.map(read), partner))
}

impl Part {
    /// `own` is each rank's block, and `all` the root's blocks.
    fn gather(own: Elements, all: Blocks, root: i32) -> impl FnOnce(usize, usize) -> Self {
        move |size, rank| {
            let (sent, is_root) = (One(own).list(1), rank as i32 == root);
            let received = if is_root { all.list(size) } else { Vec::new() };
            // The blocks have one datatype, so each of them is a beginning of the longest.
            let longest = received.iter().copied().max_by_key(|block| block.count);
            let compared = Some(([Some(own), longest], Partner::Root(root as u32)));
            let own = sent.first().copied().zip(received.get(rank).copied());
            Self { sent, received, are_arrays: all.are_one_array(), own, compared }
        }
    }

    fn scatter(all: Blocks, own: Elements, root: i32) -> impl FnOnce(usize, usize) -> Self {
        move |size, rank| {
            let gather = Self::gather(own, all, root)(size, rank);
            let own = gather.own.map(|(from, into)| (into, from));
            Self { sent: gather.received, received: gather.sent, own, ..gather }
        }
    }

    fn exchange(sent: Blocks, received: Blocks) -> impl FnOnce(usize, usize) -> Self {
        move |size, rank| {
            let is_allgather = matches!(sent, One(_));
            let are_arrays = sent.are_one_array() && received.are_one_array();
            let (sent, received) = (sent.list(size), received.list(size));
            let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
            let in_place = received.get(if is_allgather { rank } else { next });
            let blocks = [sent.get(next).or(in_place).copied(), received.get(previous).copied()];
            let own = sent.get(rank).copied().zip(received.get(rank).copied());
            Self { sent, received, are_arrays, own, compared: Some((blocks, Partner::Neighbour)) }
        }
    }

    /// Of `count` elements, of which this rank gets those of `recvbuf`.
    fn reduction(sendbuf: Address, count: i64, recvbuf: Elements, receives: bool) -> Self {
        let sent = vec![Elements { address: sendbuf, count, ..recvbuf }];
        Self { sent, received: Vec::from_iter(receives.then_some(recvbuf)), ..Self::default() }
    }
}

pub fn bcast(
    call: &Call,
    buffer: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |_, rank| {
        let part =
            Part { compared: Some(([Some(buffer); 2], Partner::Neighbour)), ..Part::default() };
        match rank as i32 == root {
            true => Part { sent: vec![buffer], ..part },
            false => Part { received: vec![buffer], ..part },
        }
    };
    checked(call, (comm, launch), part, || rooted::bcast(call, buffer, root, comm, launch))
}

pub fn gather(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::gather(sendbuf, Even(recvbuf), root);
    checked(call, (comm, launch), part, || {
        rooted::gather(call, sendbuf, recvbuf, root, comm, launch)
    })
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
    let part = Part::gather(sendbuf, Varying(recvbuf, [recvcounts, displs], recvtype), root);
    checked(call, (comm, launch), part, || {
        rooted::gatherv(call, sendbuf, recvbuf, recvcounts, displs, recvtype, root, comm, launch)
    })
}

pub fn scatter(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::scatter(Even(sendbuf), recvbuf, root);
    checked(call, (comm, launch), part, || {
        rooted::scatter(call, sendbuf, recvbuf, root, comm, launch)
    })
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
    let part = Part::scatter(Varying(sendbuf, [sendcounts, displs], sendtype), recvbuf, root);
    checked(call, (comm, launch), part, || {
        rooted::scatterv(call, sendbuf, sendcounts, displs, sendtype, recvbuf, root, comm, launch)
    })
}

pub fn allgather(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::exchange(One(sendbuf), Even(recvbuf));
    checked(call, (comm, launch), part, || {
        exchange::allgather(call, sendbuf, recvbuf, comm, launch)
    })
}

pub fn allgatherv(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Address,
    recvcounts: Counts,
    displs: Counts,
    recvtype: DatatypeHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::exchange(One(sendbuf), Varying(recvbuf, [recvcounts, displs], recvtype));
    checked(call, (comm, launch), part, || {
        exchange::allgatherv(call, sendbuf, recvbuf, recvcounts, displs, recvtype, comm, launch)
    })
}

pub fn alltoall(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::exchange(Even(sendbuf), Even(recvbuf));
    checked(call, (comm, launch), part, || exchange::alltoall(call, sendbuf, recvbuf, comm, launch))
}

pub fn alltoallv(
    call: &Call,
    sendbuf: Address,
    sendcounts: Counts,
    sdispls: Counts,
    sendtype: DatatypeHandle,
    recvbuf: Address,
    recvcounts: Counts,
    rdispls: Counts,
    recvtype: DatatypeHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::exchange(
        Varying(sendbuf, [sendcounts, sdispls], sendtype),
        Varying(recvbuf, [recvcounts, rdispls], recvtype),
    );
    checked(call, (comm, launch), part, || {
        exchange::alltoallv(
            call, sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype,
            comm, launch,
        )
    })
}

pub fn alltoallw(
    call: &Call,
    sendbuf: Address,
    sendcounts: Counts,
    sdispls: Counts,
    sendtypes: DatatypeArray,
    recvbuf: Address,
    recvcounts: Counts,
    rdispls: Counts,
    recvtypes: DatatypeArray,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = Part::exchange(
        Typed(sendbuf, [sendcounts, sdispls], sendtypes),
        Typed(recvbuf, [recvcounts, rdispls], recvtypes),
    );
    checked(call, (comm, launch), part, || {
        exchange::alltoallw(
            call, sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts, rdispls, recvtypes,
            comm, launch,
        )
    })
}

pub fn allreduce(
    call: &Call,
    sendbuf: Address,
    recvbuf: Elements,
    op: OpHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |_, _| Part::reduction(sendbuf, recvbuf.count, recvbuf, true);
    checked(call, (comm, launch), part, || {
        reduction::allreduce(call, sendbuf, recvbuf, op, comm, launch)
    })
}

pub fn reduce(
    call: &Call,
    sendbuf: Address,
    recvbuf: Elements,
    op: OpHandle,
    root: i32,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |_, rank| Part::reduction(sendbuf, recvbuf.count, recvbuf, rank as i32 == root);
    checked(call, (comm, launch), part, || {
        reduction::reduce(call, sendbuf, recvbuf, op, root, comm, launch)
    })
}

pub fn reduce_scatter(
    call: &Call,
    sendbuf: Address,
    recvbuf: Address,
    recvcounts: Counts,
    datatype: DatatypeHandle,
    op: OpHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |size, rank: usize| {
        let Ok(counts) = recvcounts.read(size) else { return Part::default() };
        let total = counts.iter().copied().fold(0, i64::saturating_add);
        let count = if sendbuf.is_in_place() { total } else { counts[rank] };
        Part::reduction(sendbuf, total, Elements { address: recvbuf, count, datatype }, true)
    };
    checked(call, (comm, launch), part, || {
        reduction::reduce_scatter(call, sendbuf, recvbuf, recvcounts, datatype, op, comm, launch)
    })
}

pub fn reduce_scatter_block(
    call: &Call,
    sendbuf: Address,
    recvbuf: Elements,
    op: OpHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |size, _| {
        let total = recvbuf.count.saturating_mul(size as i64);
        let count = if sendbuf.is_in_place() { total } else { recvbuf.count };
        Part::reduction(sendbuf, total, Elements { count, ..recvbuf }, true)
    };
    checked(call, (comm, launch), part, || {
        reduction::reduce_scatter_block(call, sendbuf, recvbuf, op, comm, launch)
    })
}

pub fn scan(
    call: &Call,
    sendbuf: Address,
    recvbuf: Elements,
    op: OpHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |_, _| Part::reduction(sendbuf, recvbuf.count, recvbuf, true);
    checked(call, (comm, launch), part, || {
        reduction::scan(call, sendbuf, recvbuf, op, comm, launch)
    })
}

pub fn exscan(
    call: &Call,
    sendbuf: Address,
    recvbuf: Elements,
    op: OpHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = |_, rank| Part::reduction(sendbuf, recvbuf.count, recvbuf, rank > 0);
    checked(call, (comm, launch), part, || {
        reduction::exscan(call, sendbuf, recvbuf, op, comm, launch)
    })
}
