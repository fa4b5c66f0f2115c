//! The planner's result.

pub use candor_job::plan::*;

pub type Plan = candor_job::plan::Plan<crate::binding::Binding>;
