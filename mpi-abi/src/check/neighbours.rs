//! Neighbourhood collectives. Their buffers are checked, and not their types.

use super::blocks::Blocks::{self, Even, One, Typed, Varying};
use super::collectives::{Part, checked};
use crate::calls::collective::neighbours;
use crate::prelude::*;

fn part(
    comm: CommHandle,
    sent: Blocks,
    received: Blocks,
) -> Result<impl FnOnce(usize, usize) -> Part> {
    // The block of `MPI_PROC_NULL` may be anywhere.
    let along = |edges: &[Option<u32>], blocks: Blocks| {
        let blocks = blocks.list(edges.len()).into_iter().zip(edges);
        blocks.filter_map(|(block, edge)| edge.and(Some(block))).collect()
    };
    let are_arrays = sent.are_one_array() && received.are_one_array();
    let edges = comm.get()?.neighbourhood()?;
    let (sent, received) = (along(&edges.destinations, sent), along(&edges.sources, received));
    Ok(move |_, _| Part { sent, received, are_arrays, ..Part::default() })
}

pub fn neighbor_allgather(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = part(comm, One(sendbuf), Even(recvbuf))?;
    checked(call, (comm, launch), part, || {
        neighbours::neighbor_allgather(call, sendbuf, recvbuf, comm, launch)
    })
}

pub fn neighbor_allgatherv(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Address,
    recvcounts: Counts,
    displs: Counts,
    recvtype: DatatypeHandle,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = part(comm, One(sendbuf), Varying(recvbuf, [recvcounts, displs], recvtype))?;
    checked(call, (comm, launch), part, || {
        neighbours::neighbor_allgatherv(
            call, sendbuf, recvbuf, recvcounts, displs, recvtype, comm, launch,
        )
    })
}

pub fn neighbor_alltoall(
    call: &Call,
    sendbuf: Elements,
    recvbuf: Elements,
    comm: CommHandle,
    launch: Launch,
) -> Result<()> {
    let part = part(comm, Even(sendbuf), Even(recvbuf))?;
    checked(call, (comm, launch), part, || {
        neighbours::neighbor_alltoall(call, sendbuf, recvbuf, comm, launch)
    })
}

pub fn neighbor_alltoallv(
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
    let part = part(
        comm,
        Varying(sendbuf, [sendcounts, sdispls], sendtype),
        Varying(recvbuf, [recvcounts, rdispls], recvtype),
    )?;
    checked(call, (comm, launch), part, || {
        neighbours::neighbor_alltoallv(
            call, sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype,
            comm, launch,
        )
    })
}

pub fn neighbor_alltoallw(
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
    let part = part(
        comm,
        Typed(sendbuf, [sendcounts, sdispls], sendtypes),
        Typed(recvbuf, [recvcounts, rdispls], recvtypes),
    )?;
    checked(call, (comm, launch), part, || {
        neighbours::neighbor_alltoallw(
            call, sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts, rdispls, recvtypes,
            comm, launch,
        )
    })
}
