//! Candor MPI.

#[doc(hidden)]
pub mod raw;
