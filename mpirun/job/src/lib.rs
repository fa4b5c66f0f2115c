//! Internal to Candor MPI: what ranks and their launcher share.

pub mod ranges;
pub mod settings;
pub mod spelling;
