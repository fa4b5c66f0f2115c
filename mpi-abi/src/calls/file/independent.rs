//! Reads and writes that one process makes. The nonblocking ones do their work at once.

use raw::Request;
use raw::file::Direction::{Read, Write};
use raw::file::Place::{At, Own, Shared};

use super::{access, report};
use crate::prelude::*;

pub fn file_read(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access(access(Read, Own, buf, count, datatype)?))
}

pub fn file_iread(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    let moved = fh.get()?.access(access(Read, Own, buf, count, datatype)?)?;
    request.issue(call, Request::Transferred(moved))
}

pub fn file_read_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access(access(Read, At(offset), buf, count, datatype)?))
}

pub fn file_iread_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    let moved = fh.get()?.access(access(Read, At(offset), buf, count, datatype)?)?;
    request.issue(call, Request::Transferred(moved))
}

pub fn file_read_shared(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access(access(Read, Shared, buf, count, datatype)?))
}

pub fn file_iread_shared(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    let moved = fh.get()?.access(access(Read, Shared, buf, count, datatype)?)?;
    request.issue(call, Request::Transferred(moved))
}

pub fn file_write(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access(access(Write, Own, buf, count, datatype)?))
}

pub fn file_iwrite(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    let moved = fh.get()?.access(access(Write, Own, buf, count, datatype)?)?;
    request.issue(call, Request::Transferred(moved))
}

pub fn file_write_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access(access(Write, At(offset), buf, count, datatype)?))
}

pub fn file_iwrite_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    let moved = fh.get()?.access(access(Write, At(offset), buf, count, datatype)?)?;
    request.issue(call, Request::Transferred(moved))
}

pub fn file_write_shared(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access(access(Write, Shared, buf, count, datatype)?))
}

pub fn file_iwrite_shared(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    let moved = fh.get()?.access(access(Write, Shared, buf, count, datatype)?)?;
    request.issue(call, Request::Transferred(moved))
}
