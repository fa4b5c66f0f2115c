//! The datatype chapter. Here: a type's life, measures and name; addresses; counts in a status.

pub mod construct;
pub mod contents;
pub mod pack;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use raw::datatype::Unit;

use crate::prelude::*;

/// The names that users have given, by handle. Few types have one.
static NAMES: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

pub fn type_commit(_: &Call, datatype: DatatypeOut) -> Result<()> {
    datatype.handle().get().map(raw::Datatype::commit)
}

pub fn type_free(call: &Call, datatype: DatatypeOut) -> Result<()> {
    let handle = datatype.handle();
    if !handle.is_derived()? {
        return Err(error!(Type, "{} is predefined and cannot be freed", handle.get()?));
    }
    datatype.free(call)?;
    NAMES.lock().remove(&handle.id());
    Ok(())
}

pub fn type_size(call: &Call, datatype: DatatypeHandle, size: CountOut) -> Result<()> {
    size.set_or_undefined(Some(datatype.get()?.size()), call.abi);
    Ok(())
}

pub fn type_get_extent(
    call: &Call,
    datatype: DatatypeHandle,
    lb: CountOut,
    extent: CountOut,
) -> Result<()> {
    type_lb(call, datatype, lb)?;
    type_extent(call, datatype, extent)
}

pub fn type_get_true_extent(
    _: &Call,
    datatype: DatatypeHandle,
    true_lb: CountOut,
    true_extent: CountOut,
) -> Result<()> {
    let datatype = datatype.get()?;
    true_lb.set(datatype.true_lower_bound())?;
    true_extent.set(datatype.true_extent())
}

pub fn type_extent(_: &Call, datatype: DatatypeHandle, extent: CountOut) -> Result<()> {
    extent.set(datatype.get()?.extent())
}

pub fn type_lb(_: &Call, datatype: DatatypeHandle, displacement: CountOut) -> Result<()> {
    displacement.set(datatype.get()?.lower_bound())
}

pub fn type_ub(_: &Call, datatype: DatatypeHandle, displacement: CountOut) -> Result<()> {
    let datatype = datatype.get()?;
    displacement.set(datatype.lower_bound() + datatype.extent())
}

pub fn type_set_name(_: &Call, datatype: DatatypeHandle, type_name: Text) -> Result<()> {
    datatype.get()?;
    let name = type_name.read()?.trim_end_matches(' ').to_owned();
    NAMES.lock().insert(datatype.id(), name);
    Ok(())
}

pub fn type_get_name(
    _: &Call,
    datatype: DatatypeHandle,
    type_name: TextOut,
    resultlen: Out<i32>,
) -> Result<()> {
    datatype.get_optional()?;
    let names = NAMES.lock();
    let name = names.get(&datatype.id()).map(String::as_str).or(datatype.name());
    resultlen.set(type_name.set(name.unwrap_or_default()));
    Ok(())
}

pub fn get_address(_: &Call, location: Address, address: CountOut) -> Result<()> {
    address.set(location.pointer().expose_provenance() as i64)
}

/// Fortran's MPI-1 addresses have 32 bits, which still leaves their differences right.
pub fn address(call: &Call, location: Address, address: CountOut) -> Result<()> {
    match address {
        CountOut::Narrow(_) => address.set(location.pointer().expose_provenance() as i32),
        CountOut::Wide(_) => get_address(call, location, address),
    }
}

pub fn aint_add(_: &Call, base: i64, disp: i64) -> i64 {
    base.wrapping_add(disp)
}

pub fn aint_diff(_: &Call, addr1: i64, addr2: i64) -> i64 {
    addr1.wrapping_sub(addr2)
}

pub fn get_count(
    call: &Call,
    status: StatusArg,
    datatype: DatatypeHandle,
    count: CountOut,
) -> Result<()> {
    count.set_or_undefined(datatype.get()?.count_in(status.bytes()), call.abi);
    Ok(())
}

pub fn get_elements(
    call: &Call,
    status: StatusArg,
    datatype: DatatypeHandle,
    count: CountOut,
) -> Result<()> {
    count.set_or_undefined(datatype.get()?.values_in(status.bytes()), call.abi);
    Ok(())
}

pub fn status_set_elements(
    _: &Call,
    status: StatusArg,
    datatype: DatatypeHandle,
    count: i64,
) -> Result<()> {
    let datatype = datatype.get()?;
    let bytes = datatype.tally(Unit::Values, checked_count("count", count)?)[Unit::Bytes];
    if isize::try_from(bytes).is_err() {
        return Err(error!(Count, "{count} values of {datatype} are more than a status can count"));
    }
    status.set_bytes(bytes);
    Ok(())
}
