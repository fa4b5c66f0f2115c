//! The ABI of Open MPI 4 and 5.
//!
//! A predefined handle is the address of an exported object. Any other is an odd number, which no
//! such address can be.

use super::{Abi, Family, StatusLayout, Translation, constants};
use crate::handle::{Handle, Kind, PREDEFINED};

static INTEGERS: Translation = Translation::of_integers(constants::OPENMPI_INTEGERS);

pub const fn abi(objects: &'static Translation) -> Abi {
    Abi {
        family: Family::OpenMpi(objects),
        title: "as libmpi.so.40",
        status: StatusLayout { size: 24, source: 0, tag: 4, error: 8, private: 16 },
        constants: constants::OPENMPI,
    }
}

#[inline]
pub(super) fn decode<K: Kind>(objects: &Translation, raw: usize) -> Handle<K> {
    let handle = Handle::from_id(raw as u64 >> 1);
    if raw & 1 == 1 && !handle.is_predefined() { handle } else { objects.handle(raw) }
}

#[inline]
pub(super) fn encode<K: Kind>(objects: &Translation, handle: Handle<K>) -> usize {
    if handle.is_predefined() {
        objects.value(handle.id())
    } else {
        (handle.id() as usize) << 1 | 1
    }
}

#[inline]
pub(super) fn predefined_to_integer<K: Kind>(handle: Handle<K>) -> i32 {
    INTEGERS.value(handle.id()) as i32
}

/// Fortran's integers start from zero for each kind, so each kind has its own table.
#[inline]
pub(super) fn predefined_from_integer<K: Kind>(integer: i32) -> Handle<K> {
    let id = const { &ids_by_integer(K::NULL_ID) }.get(integer as usize).copied().unwrap_or(0);
    if id == 0 { Handle::unknown(integer as usize) } else { Handle::from_id(id.into()) }
}

const fn ids_by_integer(null: u64) -> [u16; 128] {
    let (mut ids, mut index) = ([0; 128], 0);
    while index < PREDEFINED.len() {
        let (id, integer) = constants::OPENMPI_INTEGERS[index];
        if PREDEFINED[index].null == null {
            ids[integer as usize] = id as u16;
        }
        index += 1;
    }
    ids
}
