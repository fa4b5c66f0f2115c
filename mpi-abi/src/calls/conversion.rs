//! Handles and statuses as integers.

use crate::prelude::*;

pub fn to_integer<K: Kind>(call: &Call, handle: Handle<K>) -> i32 {
    call.abi.to_integer(handle)
}

pub fn from_integer<K: Kind>(call: &Call, integer: i32) -> Handle<K> {
    call.abi.from_integer(integer)
}

/// C's status and both of Fortran's have one layout.
pub fn convert_status(_: &Call, from: StatusArg, to: StatusArg) -> Result<()> {
    if to.is_ignored() {
        return Err(error!(Arg, "the output is null or MPI_STATUS_IGNORE; pass a real status"));
    }
    to.copy_from(from);
    Ok(())
}
