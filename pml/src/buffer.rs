//! A stretch of the user's memory, seen as the string of its packed bytes.

mod device;
mod locate;
mod reduce;

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use candor_btl::accelerator::Device;
use candor_btl::{Body, Span, copy_past_caches};

pub use self::device::Temporary;
use crate::datatype::Scattered;
use crate::{Datatype, Result};

/// A copy this long is gone from the caches before the program reads it.
const BEYOND_CACHES: usize = 6 << 20;

/// Memory that an operation reads or writes, addressed by packed offset.
///
/// It is a view and owns no data. Without gaps it is plain numbers, and free to make and drop.
///
/// A copy fails only if a GPU does.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The address of the first byte. With a `shape`, the packed bytes that come before it.
    first: usize,
    len: usize,
    shape: Option<Arc<Shape>>,
}

/// Where the bytes lie if they have gaps or are on a device. It is kept apart because every call
/// makes, cuts and moves buffers, and three words stay in registers.
///
/// On a device dense data counts as scattered bytes. So code for the host needs no test of its own to
/// keep away from a GPU's memory.
#[derive(Clone, Debug)]
struct Shape {
    /// Of the first element.
    base: usize,
    datatype: Datatype,
    device: Option<Device>,
}

impl Buffer {
    pub const EMPTY: Buffer = Buffer::dense(0, 0);

    #[inline]
    const fn dense(address: usize, len: usize) -> Self {
        Self { first: address, len, shape: None }
    }

    fn shaped(shape: Shape, packed: Range<usize>) -> Self {
        Self { first: packed.start, len: packed.len(), shape: Some(shape.into()) }
    }

    /// `count` elements at `base`, which is null for `MPI_BOTTOM`.
    ///
    /// # Safety
    /// The bytes that the datatype selects must be valid for whatever is done through this buffer,
    /// its clones and its slices, and [`Datatype::packed_size`] must accept `count`.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        let (address, len) = (base.expose_provenance(), count * datatype.size());
        if !datatype.is_dense(count) {
            Self::shaped(Shape { base: address, datatype: datatype.clone(), device: None }, 0..len)
        } else if datatype.as_predefined().is_some() {
            Self::dense(address, len)
        } else {
            Self::dense(address.wrapping_add_signed(datatype.true_lower_bound()), len)
        }
    }

    /// # Safety
    /// As for [`new`](Self::new).
    #[inline]
    pub unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self::dense(base.expose_provenance(), len)
    }

    /// Its address, its place among the packed bytes from there on, and the datatype if it has gaps.
    #[inline]
    pub fn parts(&self) -> (usize, Range<usize>, Option<&Datatype>) {
        match self.shape.as_deref() {
            Some(Shape { base, datatype, .. }) => (*base, self.packed(), Some(datatype)),
            None => (self.first, 0..self.len, None),
        }
    }

    /// Only with a shape.
    #[inline]
    fn packed(&self) -> Range<usize> {
        self.first..self.first + self.len
    }

    /// # Safety
    /// These are the [`parts`](Self::parts) of a buffer that is still valid.
    #[inline]
    pub unsafe fn from_parts(address: usize, at: Range<usize>, gaps: Option<Datatype>) -> Self {
        match gaps {
            Some(datatype) => Self::shaped(Shape { base: address, datatype, device: None }, at),
            None => Self::dense(address, at.len()),
        }
    }

    /// The same buffer. A rare path that ends with this leaves the usual one's result in registers,
    /// where a copy through the stack would stall.
    #[inline(always)]
    pub fn by_fields(self) -> Self {
        let Self { first, len, shape } = self;
        Self { first, len, shape }
    }

    /// The packed size.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Part of the packed bytes. The range may cut through elements.
    #[inline(always)]
    pub fn slice(&self, range: Range<usize>) -> Buffer {
        assert!(range.start <= range.end && range.end <= self.len);
        let first = self.first.wrapping_add(range.start);
        Self { first, len: range.end - range.start, shape: self.shape.clone() }
    }

    /// The first byte, if the data is on the host and has no gaps. It may be null if the buffer is empty.
    #[inline]
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.shape.is_none().then(|| self.start())
    }

    /// The addresses between which the data lies, counting whole any element that a slice cuts.
    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        match &self.shape {
            Some(shape) => shape.addresses(self.packed()),
            None => self.first..self.first.wrapping_add(self.len),
        }
    }

    /// Fills `into` with the packed bytes from `offset` on.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the slice may be written.
        unsafe { self.copy::<true>(offset, into.as_mut_ptr(), into.len()) }
    }

    /// Stores `from` as the packed bytes from `offset` on.
    #[inline(always)]
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the slice is only read.
        unsafe { self.copy::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// Like [`write`](Self::write), as part of a copy of `total` bytes. `from` lies apart.
    #[inline(always)]
    pub fn write_part(&self, offset: usize, from: &[u8], total: usize) -> Result<()> {
        if total < BEYOND_CACHES {
            return self.write(offset, from);
        }
        match self.clone().bytes_mut(offset..offset + from.len()) {
            Some(into) => copy_past_caches(into, from),
            None => return self.write(offset, from),
        }
        Ok(())
    }

    /// Some of the bytes, if they are on the host and have no gaps.
    #[inline]
    pub fn bytes_mut(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        let start = self.slice(range.clone()).contiguous().filter(|_| !range.is_empty())?;
        // SAFETY: the range lies in this buffer, which is valid by the constructors' contract.
        Some(unsafe { std::slice::from_raw_parts_mut(start, range.len()) })
    }

    /// Appends the packed bytes to `out`, without first clearing the room for them.
    pub fn append_to(&self, out: &mut Vec<u8>) -> Result<()> {
        out.reserve(self.len);
        // SAFETY: the room is reserved, and the copy fills it.
        unsafe {
            self.copy::<true>(0, out.spare_capacity_mut().as_mut_ptr().cast(), self.len)?;
            out.set_len(out.len() + self.len);
        }
        Ok(())
    }

    /// Copies all of `source` to the start of this buffer, which must be at least as long.
    #[inline(always)]
    pub fn copy_from(&self, source: &Buffer) -> Result<()> {
        assert!(source.len <= self.len);
        match (&self.shape, source.contiguous()) {
            // SAFETY: the source's bytes are valid, by the constructors' contract.
            (None, Some(from)) => unsafe { self.copy::<false>(0, from, source.len) },
            _ => self.clone().copy_shaped_from(source.clone()),
        }
    }

    /// It takes copies, so that the usual call can keep its buffers in registers.
    #[inline(never)]
    fn copy_shaped_from(self, source: Buffer) -> Result<()> {
        // SAFETY: both are valid, by the constructors' contract, and this one is long enough.
        unsafe {
            match (self.as_scattered(), source.as_scattered()) {
                (None, _) => source.copy::<true>(0, self.start(), source.len),
                (_, None) => self.copy::<false>(0, source.start(), source.len),
                _ if self.is_on_device() || source.is_on_device() => self.copy_with_device(&source),
                (Some(to), Some(from)) => {
                    to.copy_from(from, source.len);
                    Ok(())
                }
            }
        }
    }

    /// Only without a shape.
    #[inline(always)]
    fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.first)
    }

    fn as_scattered(&self) -> Option<Scattered<'_>> {
        let Shape { base, datatype, .. } = self.shape.as_deref()?;
        let base = ptr::with_exposed_provenance_mut(*base);
        Some(Scattered { datatype, base, offset: self.first })
    }

    /// Copies `len` packed bytes, from `offset` on, to `packed`; or from there if `PACK` is false.
    ///
    /// # Safety
    /// `len` bytes at `packed` must be valid for that.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(
        &self,
        offset: usize,
        packed: *mut u8,
        len: usize,
    ) -> Result<()> {
        assert!(offset <= self.len && len <= self.len - offset);
        let first = self.first.wrapping_add(offset);
        let dense = ptr::with_exposed_provenance_mut(first);
        // SAFETY: the range lies in this buffer, which is valid by the constructors' contract.
        unsafe {
            match self.shape.as_deref() {
                None if PACK => ptr::copy(dense, packed, len),
                None => ptr::copy(packed, dense, len),
                Some(Shape { device: Some(_), .. }) => {
                    let packed = Span::new(packed.expose_provenance(), len, None);
                    return self.exchange(PACK, offset, packed);
                }
                Some(Shape { base, datatype, .. }) => {
                    let base = ptr::with_exposed_provenance_mut(*base);
                    datatype.copy::<PACK>(base, first, packed, len)
                }
            }
        }
        Ok(())
    }
}

impl Shape {
    #[inline(never)]
    fn addresses(&self, packed: Range<usize>) -> Range<usize> {
        let Self { base, datatype, .. } = self;
        if packed.is_empty() {
            return *base..*base;
        }
        let first = packed.start / datatype.size();
        let span = datatype.span(packed.end.div_ceil(datatype.size()) - first);
        let base = base.wrapping_add_signed(datatype.extent().wrapping_mul(first as isize));
        base.wrapping_add_signed(span.start)..base.wrapping_add_signed(span.end)
    }
}

impl Body for Buffer {
    #[inline]
    fn size(&self) -> usize {
        self.len
    }

    #[inline]
    fn as_slice(&self) -> Option<&[u8]> {
        let start = self.contiguous()?;
        if self.len == 0 {
            return Some(&[]);
        }
        // SAFETY: the bytes are valid, by the constructors' contract.
        Some(unsafe { std::slice::from_raw_parts(start, self.len) })
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) {
        Buffer::read(self, offset, into)
            .expect("a GPU's data is staged before a transport sees it");
    }
}
