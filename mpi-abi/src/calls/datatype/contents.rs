//! Decoding a datatype into the call that made it.

use raw::Datatype;
use raw::datatype::{Argument, Combiner, Recipe};

use super::construct::{distribution_code, order_code};
use crate::prelude::*;

/// A constructor's arguments, sorted into the arrays of `MPI_Type_get_contents`.
#[derive(Default)]
struct Contents {
    integers: Vec<i32>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    types: &'static [Datatype],
}

impl Contents {
    fn of(abi: &Abi, datatype: &'static Datatype) -> Self {
        let Some(recipe) = datatype.recipe() else { return Self::default() };
        let mut contents = Self { types: recipe.types(), ..Self::default() };
        for argument in recipe.arguments() {
            // Whatever is narrowed here came in as an `int`.
            let or = |number: Option<i64>, absent| number.map_or(absent, |it| it as i32);
            match argument {
                Argument::Count(number) | Argument::Address(number)
                    if datatype.has_large_counts() =>
                {
                    contents.large_counts.push(number);
                }
                Argument::Address(number) => contents.addresses.push(number),
                Argument::Int(it) | Argument::Count(it) => contents.integers.push(it as i32),
                Argument::Order(it) => contents.integers.push(order_code(abi, it)),
                Argument::Distribution(it) => contents.integers.push(distribution_code(abi, it)),
                Argument::Block(it) => contents.integers.push(or(it, abi.distribute_dflt_darg)),
                Argument::Digits(it) => contents.integers.push(or(it, abi.undefined)),
            }
        }
        contents
    }
}

fn combiner_code(abi: &Abi, datatype: &Datatype) -> i32 {
    match datatype.recipe().map(Recipe::combiner) {
        None => abi.combiner_named,
        Some(Combiner::Dup) => abi.combiner_dup,
        Some(Combiner::Contiguous) => abi.combiner_contiguous,
        Some(Combiner::Vector) => abi.combiner_vector,
        Some(Combiner::Hvector) => abi.combiner_hvector,
        Some(Combiner::Indexed) => abi.combiner_indexed,
        Some(Combiner::Hindexed) => abi.combiner_hindexed,
        Some(Combiner::IndexedBlock) => abi.combiner_indexed_block,
        Some(Combiner::HindexedBlock) => abi.combiner_hindexed_block,
        Some(Combiner::Struct) => abi.combiner_struct,
        Some(Combiner::Subarray) => abi.combiner_subarray,
        Some(Combiner::Darray) => abi.combiner_darray,
        Some(Combiner::Resized) => abi.combiner_resized,
        Some(Combiner::F90Integer) => abi.combiner_f90_integer,
        Some(Combiner::F90Real) => abi.combiner_f90_real,
        Some(Combiner::F90Complex) => abi.combiner_f90_complex,
    }
}

fn refuse_large_counts(call: &Call, datatype: DatatypeHandle) -> Result<()> {
    if datatype.get()?.has_large_counts() {
        return Err(error!(Type, "a large-count constructor made the datatype; call {call}_c"));
    }
    Ok(())
}

pub fn type_get_envelope(
    call: &Call,
    datatype: DatatypeHandle,
    integers: Out<i32>,
    addresses: Out<i32>,
    datatypes: Out<i32>,
    combiner: Out<i32>,
) -> Result<()> {
    refuse_large_counts(call, datatype)?;
    let [integers, addresses, datatypes] = [integers, addresses, datatypes].map(CountOut::Narrow);
    envelope(call.abi, datatype.get()?, [integers, addresses, datatypes], combiner).map(drop)
}

pub fn type_get_envelope_c(
    call: &Call,
    datatype: DatatypeHandle,
    integers: CountOut,
    addresses: CountOut,
    large_counts: CountOut,
    datatypes: CountOut,
    combiner: Out<i32>,
) -> Result<()> {
    let contents = envelope(call.abi, datatype.get()?, [integers, addresses, datatypes], combiner)?;
    large_counts.set(contents.large_counts.len())
}

fn envelope(
    abi: &Abi,
    datatype: &'static Datatype,
    [integers, addresses, datatypes]: [CountOut; 3],
    combiner: Out<i32>,
) -> Result<Contents> {
    let contents = Contents::of(abi, datatype);
    combiner.set(combiner_code(abi, datatype));
    integers.set(contents.integers.len())?;
    addresses.set(contents.addresses.len())?;
    datatypes.set(contents.types.len())?;
    Ok(contents)
}

pub fn type_get_contents(
    call: &Call,
    datatype: DatatypeHandle,
    max_integers: i32,
    max_addresses: i32,
    max_datatypes: i32,
    integers: Array<i32>,
    addresses: Counts,
    datatypes: DatatypeArray,
) -> Result<()> {
    refuse_large_counts(call, datatype)?;
    let rooms = [max_integers, max_addresses, 0, max_datatypes].map(i64::from);
    contents(call.abi, datatype.get()?, rooms, integers, addresses, datatypes).map(drop)
}

pub fn type_get_contents_c(
    call: &Call,
    datatype: DatatypeHandle,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_datatypes: i64,
    integers: Array<i32>,
    addresses: Counts,
    large_counts: Counts,
    datatypes: DatatypeArray,
) -> Result<()> {
    let rooms = [max_integers, max_addresses, max_large_counts, max_datatypes];
    let contents = contents(call.abi, datatype.get()?, rooms, integers, addresses, datatypes)?;
    large_counts.write(&contents.large_counts)
}

/// Checks the room in all four arrays, and fills those that both forms of the call have.
fn contents(
    abi: &Abi,
    datatype: &'static Datatype,
    rooms: [i64; 4],
    integers: Array<i32>,
    addresses: Counts,
    datatypes: DatatypeArray,
) -> Result<Contents> {
    if datatype.recipe().is_none() {
        return Err(error!(Type, "{datatype} is predefined, so no constructor made it"));
    }
    let contents = Contents::of(abi, datatype);
    let needs = [
        (contents.integers.len(), "integers"),
        (contents.addresses.len(), "addresses"),
        (contents.large_counts.len(), "large counts"),
        (contents.types.len(), "datatypes"),
    ];
    for ((need, what), room) in needs.into_iter().zip(rooms) {
        if room < need as i64 {
            return Err(error!(
                Arg,
                "there is room for {room} {what}, but the datatype has {need}; \
                 MPI_Type_get_envelope tells how many"
            ));
        }
    }
    integers.write(&contents.integers)?;
    addresses.write(&contents.addresses)?;
    for (out, part) in datatypes.slice(contents.types.len())?.iter().zip(contents.types) {
        out.set(DatatypeHandle::of(part)?);
    }
    Ok(contents)
}
