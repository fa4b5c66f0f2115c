//! The procedures that only Fortran has. The shared libraries export each under several names.
//!
//! # Safety
//!
//! Each must get the arguments that the standard gives it.

#![allow(clippy::missing_safety_doc, reason = "the module says it once")]

use super::choice::Descriptor;
use super::read;
use crate::prelude::*;

/// # Safety
///
/// It must be an `INTEGER` or a `LOGICAL`, or null if that is optional.
#[inline]
pub unsafe fn store(pointer: Pointer, value: i32) {
    // SAFETY: the caller vouches for the pointer.
    unsafe { Out::new(pointer) }.set(value);
}

/// `==` or `/=` on two handles.
pub unsafe fn compare(equal: bool, left: Pointer, right: Pointer) -> i32 {
    // SAFETY: see the module.
    unsafe { i32::from((read(left, false) == read(right, false)) == equal) }
}

/// `MPI_COMM_DUP_FN`, and with `wide` false MPI-1's `MPI_DUP_FN`.
pub unsafe fn duplicate(wide: bool, value: Pointer, copy: Pointer, flag: Pointer, ierror: Pointer) {
    // SAFETY: see the module.
    unsafe {
        store(flag, 1);
        store(ierror, CountOut::new(copy, wide).set(read(value, wide)).is_err().into());
    }
}

/// `MPI_COMM_NULL_COPY_FN`.
pub unsafe fn do_not_copy(flag: Pointer, ierror: Pointer) {
    // SAFETY: see the module.
    unsafe {
        store(flag, 0);
        store(ierror, 0);
    }
}

/// `MPI_SIZEOF`, where the name of the specific procedure gives the answer.
pub unsafe fn size_is(bytes: i32, size: Pointer, ierror: Pointer) {
    // SAFETY: see the module.
    unsafe {
        store(size, bytes);
        store(ierror, 0);
    }
}

/// `MPI_SIZEOF`, where an array descriptor gives the answer.
pub unsafe fn size_of_element(descriptor: Pointer, size: Pointer, ierror: Pointer) {
    // SAFETY: see the module.
    unsafe { size_is((*descriptor.cast::<Descriptor>()).element_size as i32, size, ierror) }
}
