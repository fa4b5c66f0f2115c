//! Internal to Candor MPI: multi-process tests and the simulator.

pub mod harness;
pub mod simulator;
