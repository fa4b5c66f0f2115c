//! The few symbols of the removed C++ bindings that Open MPI 4's `mpi.h` makes every C++ program
//! import. The rest of those bindings is not here.

use candor_abi::prelude::{CommHandle, Form};
use candor_abi::{abi::vendor, entry};

use crate::ABI;

/// How the bindings lay out each of their objects.
#[repr(C)]
struct Wrapper {
    virtual_table: usize,
    handle: usize,
}

/// `MPI::Comm::Comm()`. The class is abstract, so a subclass's constructor sets the table.
#[unsafe(export_name = "_ZN3MPI4CommC2Ev")]
unsafe extern "C" fn construct_comm(this: *mut Wrapper) {
    unsafe { (*this).handle = ABI.encode(CommHandle::NULL) }
}

/// `MPI::Datatype::Free()`
#[unsafe(export_name = "_ZN3MPI8Datatype4FreeEv")]
unsafe extern "C" fn free_datatype(this: *mut Wrapper) {
    unsafe { entry::type_free(&ABI, Form::c(false), (&raw mut (*this).handle).cast()) };
}

/// `MPI::Win::Free()`
#[unsafe(export_name = "_ZN3MPI3Win4FreeEv")]
unsafe extern "C" fn free_window(this: *mut Wrapper) {
    unsafe { entry::win_free(&ABI, Form::c(false), (&raw mut (*this).handle).cast()) };
}

#[unsafe(export_name = "ompi_mpi_cxx_op_intercept")]
extern "C" fn apply_operator() {
    vendor::refuse(&ABI, "MPI::Op::Init");
}

#[unsafe(export_name = "ompi_op_set_cxx_callback")]
extern "C" fn define_operator() {
    apply_operator();
}
