//! The byte transfer layer: ordered packets between processes, and reads and writes of their memory.
//!
//! [`Transport`] is what each way of doing that implements, and [`Network`] chooses one for each
//! peer. [`Accelerator`](accelerator::Accelerator) is the same for a GPU's driver. This crate is
//! internal to Candor MPI and promises no stable API.

pub mod accelerator;
mod burst;
pub mod fabric;
mod loss;
mod memory;
mod network;
pub mod ofi;
mod out_of_band;
mod own;
mod packet;
mod peer;
mod postponed;
mod sleep;
mod sm;
pub mod tcp;
mod transport;
pub mod verbs;

pub use loss::{Loss, LossKind};
pub use memory::{Direction, Registration, Remote, RemoteAccess, Span, queue_by_size};
pub use network::{Distance, Network, NetworkSetup, Route};
pub use out_of_band::{News, OutOfBand};
pub use packet::{Body, Deaf, FIRST_PIECE, Packet, Sent, Sink};
pub use peer::{Peer, ProcessId};
pub use postponed::Postponed;
pub use sleep::Sleep;
pub use sm::{
    Commons, Heap, HostMemory, Region, SETTLING, Snapshot, Zeroed, copy_past_caches, prefetch,
};
pub use transport::{Capabilities, Command, Rma, Started, Transport};
