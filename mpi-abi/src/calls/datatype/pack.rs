//! Packing and unpacking.

use raw::{Buffer, Datatype, Packing};

use crate::prelude::*;

/// [`Packing::pack`] or [`Packing::unpack`].
type Direction = fn(Packing, &Buffer, &Datatype, &Buffer, i64) -> Result<usize>;

/// Programs pack their values one by one, so each caller gets a copy without the other cases.
#[inline(always)]
fn transfer(
    copy: Direction,
    packing: Packing,
    Elements { address: data, count, datatype }: Elements,
    (packed, size, position): (Address, i64, CountOut),
) -> Result<()> {
    let datatype = datatype.get()?;
    let data = data.buffer_of(count, datatype)?;
    checked_count("the size of the packed buffer", size)?;
    let packed = packed.buffer_of(size, &Datatype::BYTE)?;
    position.set(copy(packing, &data, datatype, &packed, position.get())?)
}

/// The type need not be committed yet.
fn room(packing: Packing, count: i64, datatype: DatatypeHandle) -> Result<Option<usize>> {
    let datatype = datatype.get()?;
    let bytes = checked_count("count", count)?.checked_mul(datatype.size());
    Ok(bytes.map(|bytes| packing.size(datatype, bytes)))
}

pub fn pack(
    _: &Call,
    inbuf: Elements,
    outbuf: Address,
    outsize: i64,
    position: CountOut,
    comm: CommHandle,
) -> Result<()> {
    comm.get()?;
    transfer(Packing::pack, Packing::Native, inbuf, (outbuf, outsize, position))
}

pub fn unpack(
    _: &Call,
    inbuf: Address,
    insize: i64,
    position: CountOut,
    outbuf: Elements,
    comm: CommHandle,
) -> Result<()> {
    comm.get()?;
    let packed = (inbuf, insize, position);
    transfer(Packing::unpack, Packing::Native, outbuf, packed)
}

pub fn pack_size(
    call: &Call,
    incount: i64,
    datatype: DatatypeHandle,
    comm: CommHandle,
    size: CountOut,
) -> Result<()> {
    comm.get()?;
    size.set_or_undefined(room(Packing::Native, incount, datatype)?, call.abi);
    Ok(())
}

pub fn pack_external(
    _: &Call,
    datarep: Text,
    inbuf: Elements,
    outbuf: Address,
    outsize: i64,
    position: CountOut,
) -> Result<()> {
    let packing = Packing::named(&datarep.read()?)?;
    transfer(Packing::pack, packing, inbuf, (outbuf, outsize, position))
}

pub fn unpack_external(
    _: &Call,
    datarep: Text,
    inbuf: Address,
    insize: i64,
    position: CountOut,
    outbuf: Elements,
) -> Result<()> {
    let packing = Packing::named(&datarep.read()?)?;
    transfer(Packing::unpack, packing, outbuf, (inbuf, insize, position))
}

pub fn pack_external_size(
    call: &Call,
    datarep: Text,
    incount: i64,
    datatype: DatatypeHandle,
    size: CountOut,
) -> Result<()> {
    size.set_or_undefined(room(Packing::named(&datarep.read()?)?, incount, datatype)?, call.abi);
    Ok(())
}
