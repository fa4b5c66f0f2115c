//! Receives and probes.

use candor_core::Status;

use super::received;
use crate::objects::message::Message;
use crate::prelude::*;
use crate::process;

#[inline(always)]
pub fn recv(
    call: &Call,
    buf: Elements,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: StatusArg,
) -> Result<()> {
    let (from, tag) = (call.abi.party(source), call.abi.tag(tag));
    received(call, comm.get()?.recv(&buf.buffer()?, from, tag)?, buf.datatype, status)
}

#[inline(always)]
pub fn irecv(
    call: &Call,
    buf: Elements,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: RequestOut,
) -> Result<()> {
    let (from, tag) = (call.abi.party(source), call.abi.tag(tag));
    let comm = comm.get()?;
    if comm.needs_patience(from) {
        return request.issue(call, comm.patient_recv(buf.buffer()?, tag, false)?);
    }
    request.issue(call, comm.start_recv(&buf.buffer()?, from, tag)?)
}

pub fn recv_init(
    call: &Call,
    buf: Elements,
    source: i32,
    tag: i32,
    comm: CommHandle,
    request: RequestOut,
) -> Result<()> {
    let (from, tag) = (call.abi.party(source), call.abi.tag(tag));
    let (comm, into) = (comm.get()?, buf.buffer()?);
    let operation = match comm.needs_patience(from) {
        true => comm.patient_recv(into, tag, true)?,
        false => comm.recv_init(into, from, tag)?,
    };
    request.issue(call, operation)
}

pub fn probe(
    call: &Call,
    source: i32,
    tag: i32,
    comm: CommHandle,
    status: StatusArg,
) -> Result<()> {
    status.fill(&comm.get()?.probe(call.abi.party(source), call.abi.tag(tag))?);
    Ok(())
}

pub fn iprobe(
    call: &Call,
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: FlagOut,
    status: StatusArg,
) -> Result<()> {
    let found = comm.get()?.try_probe(call.abi.party(source), call.abi.tag(tag))?;
    flag.set(found.inspect(|found| status.fill(found)).is_some());
    Ok(())
}

fn hand_over(
    call: &Call,
    (found, outcome): (Option<raw::Message>, Status),
    message: MessageOut,
    status: StatusArg,
) -> Result<()> {
    status.fill(&outcome);
    message.set(match found {
        Some(message) => Handle::insert(Message { message, owner: call.subject() })?,
        None => MessageHandle::NO_PROC,
    });
    Ok(())
}

pub fn mprobe(
    call: &Call,
    source: i32,
    tag: i32,
    comm: CommHandle,
    message: MessageOut,
    status: StatusArg,
) -> Result<()> {
    let found = comm.get()?.matched_probe(call.abi.party(source), call.abi.tag(tag))?;
    hand_over(call, found, message, status)
}

pub fn improbe(
    call: &Call,
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: FlagOut,
    message: MessageOut,
    status: StatusArg,
) -> Result<()> {
    let found = comm.get()?.try_matched_probe(call.abi.party(source), call.abi.tag(tag))?;
    flag.set(found.is_some());
    message.set_null();
    found.map_or(Ok(()), |found| hand_over(call, found, message, status))
}

/// The handle stays valid if another argument is refused.
fn start_matched(call: &Call, buf: Elements, message: MessageOut) -> Result<raw::Request> {
    if message.handle() == MessageHandle::NO_PROC {
        buf.buffer()?;
        message.set_null();
        return Ok(raw::Request::FromNobody);
    }
    call.blame(message.handle().get()?.owner);
    let into = buf.buffer()?;
    Ok(message.take()?.message.start_recv(process::runtime().endpoint(), &into))
}

pub fn mrecv(call: &Call, buf: Elements, message: MessageOut, status: StatusArg) -> Result<()> {
    let operation = start_matched(call, buf, message)?;
    received(call, operation.wait(process::runtime().endpoint())?, buf.datatype, status)
}

pub fn imrecv(call: &Call, buf: Elements, message: MessageOut, request: RequestOut) -> Result<()> {
    request.issue(call, start_matched(call, buf, message)?)
}
