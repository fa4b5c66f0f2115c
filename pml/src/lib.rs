//! The point-to-point messaging layer: matching, protocols, datatypes, requests and progress.
//!
//! This crate is internal to Candor MPI and promises no stable API.

pub mod datatype;
mod error;

pub use error::{Class, Error, Result};
