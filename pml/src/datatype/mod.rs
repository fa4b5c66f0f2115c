//! Datatypes: which bytes of a buffer hold data, in which order, and of what types.
//!
//! A derived type keeps the [`Recipe`] that made it, and is compiled from it into three things:
//! its bounds (`geometry`), the loops that reach its bytes (`layout`), and the sequence of its
//! predefined types (`signature`). Each shares its parts with the types that it is made of, so
//! memory follows the description and not the number of elements.
//!
//! Constructors may nest to any depth, so nothing here recurses once for each of them.

mod arrays;
mod compile;
mod copy;
pub mod external32;
mod fortran;
mod geometry;
mod lattice;
mod layout;
mod lookahead;
mod nesting;
mod primitive;
mod recipe;
mod relay;
mod runs;
mod signature;
#[cfg(test)]
mod tests;
mod wire;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use arrays::{Distribution, Order, Spread, Window};
pub use fortran::NumberClass;
pub use geometry::Progression;
pub use primitive::{Family, Primitive, Scalar, Storage};
pub use recipe::{Argument, Combiner, Recipe};
pub(crate) use relay::Scattered;
pub use runs::{Run, Stride, Strides};
pub use signature::{Tally, Unit};

use crate::{Error, Result, error};
use compile::Compiled;
use geometry::Geometry;
use signature::Signature;

/// A predefined or derived datatype. Clones share one description.
#[derive(Clone)]
pub struct Datatype(Kind);

// A whole word for the tag, or copies of a buffer stall on its odd padding.
#[derive(Clone)]
#[repr(usize)]
enum Kind {
    Predefined(Primitive),
    Derived(Arc<Derived>),
}

struct Derived {
    compiled: Compiled,
    recipe: Recipe,
    large_counts: bool,
    committed: AtomicBool,
}

impl Datatype {
    pub const BYTE: Datatype = Datatype::predefined(Primitive::Byte);

    #[inline]
    pub const fn predefined(primitive: Primitive) -> Self {
        Self(Kind::Predefined(primitive))
    }

    /// A derived type, which must be committed before it carries data.
    pub fn new(recipe: Recipe) -> Result<Self> {
        Self::with_form(recipe, false)
    }

    /// Like [`new`](Self::new), and remembers whether a large-count constructor was called.
    pub fn with_form(recipe: Recipe, large_counts: bool) -> Result<Self> {
        let committed = AtomicBool::new(match &recipe {
            Recipe::Dup(old) => old.is_committed(),
            Recipe::Fortran { .. } => true,
            _ => false,
        });
        let mut derived = Derived { compiled: Compiled::EMPTY, recipe, large_counts, committed };
        derived.compiled.follow(&derived.recipe)?;
        Ok(Self(Kind::Derived(Arc::new(derived))))
    }

    /// A committed type.
    pub fn committed(recipe: Recipe) -> Result<Self> {
        Self::new(recipe).inspect(Self::commit)
    }

    pub fn commit(&self) {
        if let Some(derived) = self.derived() {
            derived.committed.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.derived().is_none_or(|derived| derived.committed.load(Ordering::Relaxed))
    }

    /// How a derived type was made.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.derived().map(|derived| &derived.recipe)
    }

    pub fn has_large_counts(&self) -> bool {
        self.derived().is_some_and(|derived| derived.large_counts)
    }

    /// The predefined type that this is, if it is one.
    #[inline]
    pub fn as_predefined(&self) -> Option<Primitive> {
        match self.0 {
            Kind::Predefined(primitive) => Some(primitive),
            Kind::Derived(_) => None,
        }
    }

    /// The one predefined type that all the data has, if there is just one.
    #[inline]
    pub fn primitive(&self) -> Option<Primitive> {
        match &self.0 {
            Kind::Predefined(primitive) => Some(*primitive),
            Kind::Derived(derived) => derived.compiled.signature.uniform(),
        }
    }

    /// Whether both are the same predefined type, or clones of one derived type.
    pub fn is(&self, other: &Datatype) -> bool {
        self.identity() == other.identity()
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.0 {
            Kind::Predefined(primitive) => primitive.size(),
            Kind::Derived(derived) => derived.compiled.geometry.layout.size(),
        }
    }

    /// The distance from one element to the next, which may be zero or negative.
    #[inline]
    pub fn extent(&self) -> isize {
        match &self.0 {
            Kind::Predefined(primitive) => primitive.extent() as isize,
            Kind::Derived(derived) => derived.compiled.geometry.extent(),
        }
    }

    pub fn lower_bound(&self) -> isize {
        self.derived().map_or(0, |derived| derived.compiled.geometry.lower_bound())
    }

    /// The offset of the lowest byte of data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.true_bounds().start
    }

    #[inline]
    pub fn true_extent(&self) -> isize {
        self.true_bounds().end - self.true_bounds().start
    }

    /// The offsets, from a buffer's base, between which the data of `count` elements lies.
    /// Offsets that cannot be stored saturate.
    #[inline]
    pub fn span(&self, count: usize) -> Range<isize> {
        if count == 0 || self.size() == 0 {
            return 0..0;
        }
        let first = self.true_bounds();
        let last = self.extent().saturating_mul((count - 1).try_into().unwrap_or(isize::MAX));
        first.start.saturating_add(last.min(0))..first.end.saturating_add(last.max(0))
    }

    /// Whether the data of `count` elements is one run of bytes, from the true lower bound on.
    #[inline]
    pub fn is_dense(&self, count: usize) -> bool {
        match &self.0 {
            Kind::Predefined(primitive) => primitive.size() == primitive.extent() || count == 0,
            Kind::Derived(derived) => derived.compiled.geometry.is_dense(count),
        }
    }

    /// The order of the data within one element.
    pub fn progression(&self) -> Progression {
        self.derived()
            .map_or(Progression::Ascending, |derived| derived.compiled.geometry.progression())
    }

    /// The packed size of `count` elements, or the reason why they cannot be communicated.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        match count.checked_mul(self.size()) {
            Some(bytes) if bytes <= isize::MAX as usize && self.is_committed() => Ok(bytes),
            _ => Err(self.refusal(count)),
        }
    }

    #[cold]
    fn refusal(&self, count: usize) -> Error {
        if self.is_committed() {
            error!(Count, "{count} elements of {self} are more bytes than an address can count")
        } else {
            error!(Type, "the datatype, {self}, is not committed; call MPI_Type_commit on it first")
        }
    }

    /// The type as it would be if every predefined type took the given number of bytes and needed
    /// no alignment. A file in another data representation is laid out by this.
    pub fn with_sizes(&self, size: &mut dyn FnMut(Primitive) -> Result<usize>) -> Result<Self> {
        self.fold(|datatype, parts| {
            Self::committed(match (datatype.recipe(), datatype.primitive()) {
                (None, Some(Primitive::Lb | Primitive::Ub)) => return Ok(datatype.clone()),
                (None | Some(Recipe::Fortran { .. }), Some(primitive)) => {
                    let bytes = match primitive.storage() {
                        Storage::ValueIndex(value, index) => {
                            size(value)?.saturating_add(size(index)?)
                        }
                        _ => size(primitive)?,
                    };
                    let count = bytes.try_into().unwrap_or(i64::MAX);
                    Recipe::Contiguous { count, old: Self::BYTE }
                }
                (recipe, _) => {
                    let mut recipe = recipe.expect("a type is predefined or has a recipe").clone();
                    recipe.types_mut().clone_from_slice(parts);
                    recipe
                }
            })
        })
    }

    #[inline]
    fn derived(&self) -> Option<&Derived> {
        match &self.0 {
            Kind::Predefined(_) => None,
            Kind::Derived(derived) => Some(derived),
        }
    }

    /// A number that no other living type has. A predefined type's is its index.
    fn identity(&self) -> usize {
        match &self.0 {
            Kind::Predefined(primitive) => *primitive as usize,
            Kind::Derived(derived) => Arc::as_ptr(derived).addr(),
        }
    }

    #[inline]
    fn true_bounds(&self) -> Range<isize> {
        match &self.0 {
            Kind::Predefined(primitive) => 0..primitive.true_extent() as isize,
            Kind::Derived(derived) => derived.compiled.geometry.true_bounds(),
        }
    }

    #[inline]
    fn compiled(&self) -> &Compiled {
        match &self.0 {
            Kind::Predefined(primitive) => Compiled::of(*primitive),
            Kind::Derived(derived) => &derived.compiled,
        }
    }

    #[inline]
    fn geometry(&self) -> &Geometry {
        &self.compiled().geometry
    }

    #[inline]
    fn signature(&self) -> &Signature {
        &self.compiled().signature
    }
}

impl From<Primitive> for Datatype {
    #[inline]
    fn from(primitive: Primitive) -> Self {
        Self::predefined(primitive)
    }
}

/// `MPI_INT`, or `a vector type of 96 bytes of MPI_DOUBLE`.
impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let derived = match &self.0 {
            Kind::Predefined(primitive) => return f.write_str(primitive.name()),
            Kind::Derived(derived) => derived,
        };
        write!(f, "{} type of {} bytes", derived.recipe.combiner().adjective(), self.size())?;
        self.primitive().map_or(Ok(()), |primitive| write!(f, " of {}", primitive.name()))
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
