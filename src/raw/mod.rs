//! MPI's objects and calls, free of C types, handles and ABI constants.
//!
//! The C library and the safe Rust API both stand on this module. It promises no stable API.

pub mod context;
mod group;
mod info;
mod pack;

pub use candor_btl::{Peer, ProcessId};
pub use candor_pml::{Buffer, Class, Datatype, Error, Primitive, Result, datatype, error};

pub use group::{Comparison, Group, RankRange};
pub use info::Info;
pub use pack::Packing;

/// Property tests draw the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
