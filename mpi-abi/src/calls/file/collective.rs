//! Collective reads and writes: blocking, nonblocking and split.

use raw::file::Direction::{Read, Write};
use raw::file::Place::{At, Own, Shared};

use super::{access, report};
use crate::prelude::*;

pub fn file_read_all(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access_all(access(Read, Own, buf, count, datatype)?))
}

pub fn file_iread_all(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    request.issue(call, fh.get()?.start_access_all(access(Read, Own, buf, count, datatype)?)?)
}

pub fn file_read_all_begin(
    _: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<()> {
    fh.get()?.begin(access(Read, Own, buf, count, datatype)?)
}

pub fn file_read_at_all(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access_all(access(Read, At(offset), buf, count, datatype)?))
}

pub fn file_iread_at_all(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    request
        .issue(call, fh.get()?.start_access_all(access(Read, At(offset), buf, count, datatype)?)?)
}

pub fn file_read_at_all_begin(
    _: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<()> {
    fh.get()?.begin(access(Read, At(offset), buf, count, datatype)?)
}

pub fn file_read_ordered(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access_all(access(Read, Shared, buf, count, datatype)?))
}

pub fn file_read_ordered_begin(
    _: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<()> {
    fh.get()?.begin(access(Read, Shared, buf, count, datatype)?)
}

pub fn file_read_all_end(call: &Call, fh: FileHandle, _: Address, status: StatusArg) -> Result<()> {
    report(call, status, fh.get()?.end(Read))
}

pub fn file_write_all(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access_all(access(Write, Own, buf, count, datatype)?))
}

pub fn file_iwrite_all(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    request.issue(call, fh.get()?.start_access_all(access(Write, Own, buf, count, datatype)?)?)
}

pub fn file_write_all_begin(
    _: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<()> {
    fh.get()?.begin(access(Write, Own, buf, count, datatype)?)
}

pub fn file_write_at_all(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access_all(access(Write, At(offset), buf, count, datatype)?))
}

pub fn file_iwrite_at_all(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    request: RequestOut,
) -> Result<()> {
    request
        .issue(call, fh.get()?.start_access_all(access(Write, At(offset), buf, count, datatype)?)?)
}

pub fn file_write_at_all_begin(
    _: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<()> {
    fh.get()?.begin(access(Write, At(offset), buf, count, datatype)?)
}

pub fn file_write_ordered(
    call: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.access_all(access(Write, Shared, buf, count, datatype)?))
}

pub fn file_write_ordered_begin(
    _: &Call,
    fh: FileHandle,
    buf: Address,
    count: i64,
    datatype: DatatypeHandle,
) -> Result<()> {
    fh.get()?.begin(access(Write, Shared, buf, count, datatype)?)
}

pub fn file_write_all_end(
    call: &Call,
    fh: FileHandle,
    _: Address,
    status: StatusArg,
) -> Result<()> {
    report(call, status, fh.get()?.end(Write))
}
