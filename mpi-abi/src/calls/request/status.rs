//! Reading and writing the fields of a status.

use crate::prelude::*;

pub fn status_get_source(_: &Call, status: StatusArg, source: Out<i32>) -> Result<()> {
    source.set(status.source().get());
    Ok(())
}

pub fn status_set_source(_: &Call, status: StatusArg, source: i32) -> Result<()> {
    status.source().set(source);
    Ok(())
}

pub fn status_get_tag(_: &Call, status: StatusArg, tag: Out<i32>) -> Result<()> {
    tag.set(status.tag().get());
    Ok(())
}

pub fn status_set_tag(_: &Call, status: StatusArg, tag: i32) -> Result<()> {
    status.tag().set(tag);
    Ok(())
}

pub fn status_get_error(_: &Call, status: StatusArg, error: Out<i32>) -> Result<()> {
    error.set(status.error().get());
    Ok(())
}

pub fn status_set_error(_: &Call, status: StatusArg, error: i32) -> Result<()> {
    status.error().set(error);
    Ok(())
}

pub fn test_cancelled(_: &Call, status: StatusArg, flag: FlagOut) -> Result<()> {
    flag.set(status.is_cancelled());
    Ok(())
}

pub fn status_set_cancelled(_: &Call, status: StatusArg, flag: bool) -> Result<()> {
    status.set_cancelled(flag);
    Ok(())
}
