//! The point-to-point messaging layer: matching, protocols, datatypes, requests and progress.
//!
//! This crate is internal to Candor MPI and promises no stable API.

mod buffer;
pub mod datatype;
mod endpoint;
mod engine;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod matching;
mod message;
mod request;
mod spares;
mod wire;

pub use buffer::{Buffer, Temporary};
pub use candor_btl::LossKind;
pub use candor_btl::accelerator::{Number, Rule};
pub use datatype::{Datatype, Primitive};
pub use endpoint::{
    Awaited, Claimed, Config, Direction, Endpoint, Inspection, Observer, Operation, Traffic,
    Unexpected, WaitRecorder, Zeal,
};
pub use engine::device::DeviceRoute;
pub use engine::{Access, News, Scope};
pub use error::{Cause, Class, Error, Result};
pub use message::{
    Context, Envelope, Fold, Incoming, Lane, Mode, Outgoing, Pattern, Room, Signature, Stamp,
    Status,
};
pub use request::RequestId;
pub use spares::Spares;
