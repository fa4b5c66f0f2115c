//! What the library says of its ABI and of Fortran's types.
//!
//! The Fortran types are fixed, at gfortran's defaults. A binding may confirm them, but not change them.

use crate::prelude::*;

const FORTRAN_SIZES: [(&str, &str); 4] =
    [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];
const OPTIONAL_TYPES: &str = "logical1 logical2 logical4 logical8 logical16 \
    integer1 integer2 integer4 integer8 integer16 real2 real4 real8 real16 \
    complex4 complex8 complex16 complex32 double_complex";

fn fortran_info() -> Result<raw::Info> {
    let mut info = raw::Info::new();
    for (name, size) in FORTRAN_SIZES {
        info.set(&format!("mpi_{name}_size"), size)?;
    }
    for name in OPTIONAL_TYPES.split_whitespace() {
        info.set(&format!("mpi_{name}_supported"), "true")?;
    }
    Ok(info)
}

/// The bytes of a `LOGICAL`, with the values that they have for true and for false.
fn logicals(size: i32, truth: Address, falsehood: Address) -> Result<[(Array<u8>, Vec<u8>); 2]> {
    if ![1, 2, 4, 8, 16].contains(&size) {
        return Err(error!(Arg, "logical_size is {size}; it must be 1, 2, 4, 8 or 16"));
    }
    let bytes = |value: u128| value.to_le_bytes()[..size as usize].to_vec();
    Ok([(truth.bytes("logical_true"), bytes(1)), (falsehood.bytes("logical_false"), bytes(0))])
}

pub fn abi_get_version(call: &Call, major: Out<i32>, minor: Out<i32>) -> Result<()> {
    major.set(call.abi.abi_version);
    minor.set(call.abi.abi_subversion);
    Ok(())
}

pub fn abi_get_info(_: &Call, info: InfoOut) -> Result<()> {
    let mut sizes = raw::Info::new();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        sizes.set(key, &size_of::<i64>().to_string())?;
    }
    info.create_from(sizes)
}

pub fn abi_get_fortran_info(_: &Call, info: InfoOut) -> Result<()> {
    info.create_from(fortran_info()?)
}

pub fn abi_set_fortran_info(_: &Call, info: InfoHandle) -> Result<()> {
    let (given, ours) = (info.get()?.lock().clone(), fortran_info()?);
    for (key, size) in ours.iter().filter(|(key, _)| key.ends_with("_size")) {
        if let Some(other) = given.get(key).filter(|other| other.trim() != size) {
            return Err(error!(Abi, "{key} cannot be {other}; in this library it is {size}"));
        }
    }
    Ok(())
}

pub fn abi_get_fortran_booleans(
    _: &Call,
    logical_size: i32,
    logical_true: Address,
    logical_false: Address,
    is_set: FlagOut,
) -> Result<()> {
    for (logical, value) in logicals(logical_size, logical_true, logical_false)? {
        logical.write(&value)?;
    }
    is_set.set(true);
    Ok(())
}

pub fn abi_set_fortran_booleans(
    _: &Call,
    logical_size: i32,
    logical_true: Address,
    logical_false: Address,
) -> Result<()> {
    for (logical, value) in logicals(logical_size, logical_true, logical_false)? {
        if logical.read(value.len())? != value {
            return Err(error!(
                Abi,
                "in this library .TRUE. is 1 and .FALSE. is 0, as in gfortran"
            ));
        }
    }
    Ok(())
}
