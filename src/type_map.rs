//! Which bytes of a [`Plain`] type hold data. They travel in the order of their declaration.

use std::any::TypeId;
use std::collections::BTreeMap;

use candor_core::datatype::Recipe;
use candor_core::{self as raw, Datatype, Primitive};
use candor_pml::Stamp;
use parking_lot::RwLock;

use super::plain::Plain;

/// Each number has its place here, plus one, for a stamp. Mixtures share the stamps that are left.
const NUMBERS: [(Option<Primitive>, &str); 16] = [
    (Some(Primitive::Int8), "i8"),
    (Some(Primitive::Int16), "i16"),
    (Some(Primitive::Int32), "i32"),
    (Some(Primitive::Int64), "i64 or isize"),
    (Some(Primitive::Integer16), "i128"),
    (Some(Primitive::Uint8), "u8"),
    (Some(Primitive::Uint16), "u16"),
    (Some(Primitive::Uint32), "u32"),
    (Some(Primitive::Uint64), "u64 or usize"),
    (Some(Primitive::Float16), "f16"),
    (Some(Primitive::Bfloat16), "bf16"),
    (Some(Primitive::Float), "f32"),
    (Some(Primitive::Double), "f64"),
    (Some(Primitive::CFloatComplex), "Complex<f32>"),
    (Some(Primitive::CDoubleComplex), "Complex<f64>"),
    (None, "u128"),
];

/// A prime, so that two structs that differ in one number never have the same stamp.
const MIXTURES: usize = Stamp::MAX as usize - NUMBERS.len();

/// A hash of a type's numbers in their order, whatever their nesting: their stamps are the digits of
/// `value`, to a base whose powers take every value.
#[derive(Clone, Copy)]
struct Digest {
    value: usize,
    /// The base to the power of their count.
    weight: usize,
}

impl Digest {
    const BASE: usize = 7;
    const EMPTY: Self = Self { value: 0, weight: 1 };

    const fn then(self, later: Self) -> Self {
        let value = (self.value * later.weight + later.value) % MIXTURES;
        Self { value, weight: self.weight * later.weight % MIXTURES }
    }

    const fn times(self, count: usize) -> Self {
        if count == 0 {
            return Self::EMPTY;
        }
        let even = self.then(self).times(count / 2);
        if count % 2 == 1 { even.then(self) } else { even }
    }

    /// Dividing by `weight - 1` gives the same for any repetition, as a message of several has it.
    const fn stamp(self) -> Stamp {
        let inverse = Self { value: 0, weight: self.weight - 1 }.times(MIXTURES - 2).weight;
        let hash = if inverse == 0 { self.value } else { self.value * inverse % MIXTURES };
        (NUMBERS.len() + 1 + hash) as Stamp
    }
}

/// Internal: what the derive macro says of a type.
#[derive(Clone, Copy)]
pub struct TypeMap {
    /// Without padding.
    pub(super) size: usize,
    extent: usize,
    /// Whether the value in memory is the value in a message.
    pub(super) is_dense: bool,
    /// Tells a receiver what a message holds.
    pub(super) stamp: Stamp,
    digest: Digest,
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    Number(Option<Primitive>),
    Array(&'static TypeMap, usize),
    /// Each field with its offset.
    Struct(&'static [(usize, TypeMap)]),
}

impl TypeMap {
    pub(super) const fn of_number<T>(primitive: Option<Primitive>) -> Self {
        let (size, mut at) = (size_of::<T>(), 0);
        while let (Some(listed), _) = NUMBERS[at]
            && !matches!(primitive, Some(own) if own as u8 == listed as u8)
        {
            at += 1;
        }
        let (stamp, shape) = (at as Stamp + 1, Shape::Number(primitive));
        let digest = Digest { value: at + 1, weight: Digest::BASE };
        Self { size, extent: size, is_dense: true, stamp, digest, shape }
    }

    pub(super) const fn of_array(element: &'static TypeMap, count: usize) -> Self {
        let (size, extent) = (element.size * count, element.extent * count);
        let digest = element.digest.times(count);
        Self { size, extent, digest, shape: Shape::Array(element, count), ..*element }
    }

    /// Takes each field's offset and map. If all fields have one stamp, so has the struct.
    pub const fn of_struct<T>(fields: &'static [(usize, TypeMap)]) -> Self {
        let (mut size, mut is_dense, mut rest) = (0, true, fields);
        let (mut stamp, mut is_mixed, mut digest) = (0, false, Digest::EMPTY);
        while let [(offset, field), later @ ..] = rest {
            if field.size > 0 {
                is_dense &= field.is_dense && *offset == size;
                is_mixed |= size > 0 && field.stamp != stamp;
                (stamp, digest) = (field.stamp, digest.then(field.digest));
            }
            (size, rest) = (size + field.size, later);
        }
        let stamp = if is_mixed { digest.stamp() } else { stamp };
        let (extent, shape) = (size_of::<T>(), Shape::Struct(fields));
        Self { size, extent, is_dense: is_dense && size == extent, stamp, digest, shape }
    }

    /// The type that the predefined operators know this one as.
    #[inline]
    pub(super) const fn primitive(&self) -> Option<Primitive> {
        if let Shape::Number(primitive) = self.shape { primitive } else { None }
    }

    /// A datatype that is made of bytes alone.
    fn describe(&self) -> raw::Result<Datatype> {
        let recipe = match self.shape {
            Shape::Array(element, count) if !self.is_dense => {
                Recipe::Contiguous { count: count as i64, old: element.describe()? }
            }
            Shape::Struct(fields) if !self.is_dense => {
                let old = Datatype::new(Recipe::Struct {
                    lengths: vec![1; fields.len()],
                    displacements: fields.iter().map(|&(offset, _)| offset as i64).collect(),
                    types: fields.iter().map(|it| it.1.describe()).collect::<Result<_, _>>()?,
                })?;
                Recipe::Resized { lower_bound: 0, extent: self.extent as i64, old }
            }
            _ => return bytes(self.size),
        };
        Datatype::committed(recipe)
    }
}

/// The bytes that a value takes in a message.
#[inline(always)]
pub const fn packed_size<T: Plain>() -> usize {
    const { assert!(T::TYPE_MAP.size > 0, "a buffer's elements must not be empty") };
    T::TYPE_MAP.size
}

pub fn bytes(count: usize) -> raw::Result<Datatype> {
    Datatype::committed(Recipe::Contiguous { count: count as i64, old: Datatype::BYTE })
}

#[inline]
pub fn datatype<T: Plain>() -> raw::Result<Datatype> {
    match T::TYPE_MAP.primitive() {
        Some(primitive) => Ok(primitive.into()),
        None => cached(TypeId::of::<T>(), &T::TYPE_MAP),
    }
}

fn cached(id: TypeId, map: &TypeMap) -> raw::Result<Datatype> {
    static KNOWN: RwLock<BTreeMap<TypeId, Datatype>> = RwLock::new(BTreeMap::new());
    if let Some(known) = KNOWN.read().get(&id) {
        return Ok(known.clone());
    }
    map.describe().inspect(|datatype| _ = KNOWN.write().insert(id, datatype.clone()))
}

/// For an error: the type of a message's elements.
pub fn name_of(stamp: Stamp) -> &'static str {
    let number = NUMBERS.get(usize::from(stamp).wrapping_sub(1));
    number.map_or("a struct or tuple of several types", |&(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_go_by_the_numbers_in_a_type() {
        let alike = [<[(f64, f64); 3]>::TYPE_MAP, <(f64, [f64; 2], [u8; 0])>::TYPE_MAP];
        assert_eq!(alike.map(|it| name_of(it.stamp)), ["f64"; 2]);
        assert_eq!(name_of(usize::TYPE_MAP.stamp), "u64 or usize");
        let mixed = [<(f32, u32)>::TYPE_MAP, <(u32, f32)>::TYPE_MAP, <(f32, i32)>::TYPE_MAP];
        let [a, b, c] = mixed.map(|it| it.stamp);
        assert!(a != b && b != c && c != a && usize::from(a.min(b).min(c)) > NUMBERS.len());
        assert_ne!(<([f32; 2], u32)>::TYPE_MAP.stamp, <(f32, [u32; 2])>::TYPE_MAP.stamp);
        assert_eq!(<([f64; 2], u8)>::TYPE_MAP.stamp, <(f64, (f64, u8))>::TYPE_MAP.stamp);
        assert_eq!(<(f32, u32, f32, u32)>::TYPE_MAP.stamp, a);
    }
}
