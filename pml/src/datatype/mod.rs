//! Datatypes.

mod primitive;

pub use primitive::{Family, Primitive, Scalar, Storage};

use crate::Result;

/// A predefined or derived datatype. Clones share one description.
#[derive(Clone, Debug)]
pub struct Datatype(Primitive, Option<std::sync::Arc<()>>);

impl Datatype {
    pub const BYTE: Datatype = Datatype::predefined(Primitive::Byte);

    #[inline]
    pub const fn predefined(primitive: Primitive) -> Self {
        Self(primitive, None)
    }

    /// The predefined type that this is, if it is one.
    #[inline]
    pub fn as_predefined(&self) -> Option<Primitive> {
        self.1.is_none().then_some(self.0)
    }

    /// The one predefined type that all the data has, if there is just one.
    #[inline]
    pub fn primitive(&self) -> Option<Primitive> {
        Some(self.0)
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent() as isize
    }

    pub fn lower_bound(&self) -> isize {
        0
    }

    pub fn true_lower_bound(&self) -> isize {
        0
    }

    pub fn true_extent(&self) -> isize {
        self.extent()
    }

    /// The offsets, from a buffer's base, between which the data of `count` elements lies.
    pub fn span(&self, count: usize) -> std::ops::Range<isize> {
        0..self.extent() * count as isize
    }

    /// Whether the data of `count` elements is one run of bytes, from the true lower bound on.
    #[inline]
    pub fn is_dense(&self, count: usize) -> bool {
        count == 0 || self.0.size() == self.0.extent()
    }

    /// The packed size of `count` elements, or the reason why they cannot be communicated.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        count.checked_mul(self.size()).ok_or_else(|| crate::error!(Count, "{count} is too many"))
    }
}

impl From<Primitive> for Datatype {
    #[inline]
    fn from(primitive: Primitive) -> Self {
        Self::predefined(primitive)
    }
}

impl std::fmt::Display for Datatype {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.name())
    }
}
