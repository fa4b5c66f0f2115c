//! The ABI of MPICH, Intel MPI, MVAPICH and Cray MPI. Handles are 32-bit integers, as in Fortran.

use super::{Abi, Family, StatusLayout, Translation, constants};
use crate::handle::{Handle, Kind};

pub static ABI: Abi = Abi {
    family: Family::Mpich,
    title: "as libmpi.so.12",
    status: StatusLayout { size: 20, source: 8, tag: 12, error: 16, private: 0 },
    constants: constants::MPICH,
};

static PREDEFINED: Translation = Translation::of_integers(constants::MPICH_INTEGERS);

/// Set in every handle that is not predefined, and in the pair datatypes.
const MADE: usize = 1 << 31;
const PAIR_DATATYPES: usize = 0x8c;

#[inline]
pub(super) fn decode<K: Kind>(raw: usize) -> Handle<K> {
    let handle = Handle::from_id((raw ^ MADE) as u64);
    if raw >> 31 == 1 && raw >> 24 != PAIR_DATATYPES && !handle.is_predefined() {
        return handle;
    }
    PREDEFINED.handle(raw)
}

#[inline]
pub(super) fn encode<K: Kind>(handle: Handle<K>) -> usize {
    match handle.id() {
        id if handle.is_predefined() => PREDEFINED.value(id),
        id if id < MADE as u64 => id as usize | MADE,
        unknown => unknown as u32 as usize,
    }
}
