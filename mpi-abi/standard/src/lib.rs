//! The symbols of the MPI 5.0 standard ABI.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each passes on its C caller's promises")]

use candor_abi::abi::standard::ABI;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
