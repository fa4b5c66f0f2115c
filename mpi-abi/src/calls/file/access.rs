//! Every read and write. The declarations say which direction, pointer and company each one has.

pub use raw::file::Direction::{Read, Write};
pub use raw::file::Place::{Own, Shared};
use raw::file::{Access, Direction, Items, Place};
use raw::{Request, Status};

pub use self::Company::{Alone, Together};
use crate::prelude::*;

/// Whether a call is collective.
pub enum Company {
    Alone,
    Together,
}

fn items(buf: Elements) -> Result<Items> {
    let (buffer, base) = (buf.buffer()?, buf.address.pointer().expose_provenance());
    Ok(Items { buffer, datatype: buf.datatype.get()?.clone(), base })
}

/// An access that failed counts as having moved nothing.
fn report(status: StatusArg, moved: Result<usize>) -> Result<()> {
    status.fill(&Status::of_bytes(*moved.as_ref().unwrap_or(&0)));
    moved.map(drop)
}

pub fn file_access(
    _: &Call,
    fh: FileHandle,
    buf: Elements,
    status: StatusArg,
    direction: Direction,
    place: Place,
    company: Company,
) -> Result<()> {
    let (file, access) = (fh.get()?, Access { direction, place, items: items(buf)? });
    let moved = match company {
        Alone => file.access(access),
        Together => file.access_all(access),
    };
    report(status, moved)
}

pub fn file_access_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Elements,
    status: StatusArg,
    direction: Direction,
    company: Company,
) -> Result<()> {
    file_access(call, fh, buf, status, direction, Place::At(offset), company)
}

/// An independent access is complete on return.
pub fn file_start(
    call: &Call,
    fh: FileHandle,
    buf: Elements,
    request: RequestOut,
    direction: Direction,
    place: Place,
    company: Company,
) -> Result<()> {
    let (file, access) = (fh.get()?, Access { direction, place, items: items(buf)? });
    let operation = match company {
        Alone => Request::Transferred(file.access(access)?),
        Together => file.start_access_all(access)?,
    };
    request.issue(call, operation)
}

pub fn file_start_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Elements,
    request: RequestOut,
    direction: Direction,
    company: Company,
) -> Result<()> {
    file_start(call, fh, buf, request, direction, Place::At(offset), company)
}

pub fn file_begin(
    _: &Call,
    fh: FileHandle,
    buf: Elements,
    direction: Direction,
    place: Place,
) -> Result<()> {
    fh.get()?.begin(Access { direction, place, items: items(buf)? })
}

pub fn file_begin_at(
    call: &Call,
    fh: FileHandle,
    offset: i64,
    buf: Elements,
    direction: Direction,
) -> Result<()> {
    file_begin(call, fh, buf, direction, Place::At(offset))
}

pub fn file_end(
    _: &Call,
    fh: FileHandle,
    _: Address,
    status: StatusArg,
    direction: Direction,
) -> Result<()> {
    report(status, fh.get()?.end(direction))
}
