//! The byte transfer layer: ordered packets between processes.
//!
//! [`Transport`] is the whole contract. This crate is internal to Candor MPI and promises no
//! stable API.

mod contract;
mod peer;
pub mod tcp;

pub use contract::{
    Body, Capabilities, DirectAccess, FIRST_PIECE, Memory, Packet, Sent, Sink, Sleeper, Transport,
};
pub use peer::{Peer, ProcessId};
