//! The ABI of MPI 5.0. Its handles are the library's own ids.

use super::{Abi, Family, StatusLayout, constants};

pub static ABI: Abi = Abi {
    family: Family::Standard,
    title: "as libmpi_abi.so.1",
    status: StatusLayout { size: 32, source: 0, tag: 4, error: 8, private: 12 },
    constants: constants::STANDARD,
};
