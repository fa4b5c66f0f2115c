//! The point-to-point messaging layer: matching, protocols, datatypes, requests and progress.
//!
//! This crate is internal to Candor MPI and promises no stable API.

mod buffer;
pub mod datatype;
mod error;

pub use buffer::Buffer;
pub use datatype::{Datatype, Primitive};
pub use error::{Class, Error, Result};
