//! Internal to Candor MPI: what ranks and their launcher share.

pub mod plan;
pub mod ranges;
mod attach;
mod error;
pub mod settings;
pub mod spelling;

pub use attach::{HostMemory, Job, Member};
pub use error::{Error, Result};
pub use settings::Settings;
