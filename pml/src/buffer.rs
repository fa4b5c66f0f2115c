//! A stretch of the user's memory, seen as the string of its packed bytes.

use std::ops::Range;
use std::ptr;

use candor_btl::{Body, Memory};

use crate::Datatype;

/// Memory that an operation reads or writes, addressed by packed offset.
///
/// It is a view and owns no data. Without gaps it is plain numbers, and free to make and drop.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// Of the first byte if the data is dense, and otherwise the base of the first element.
    address: usize,
    len: usize,
    offset: usize,
    scattered: Option<Datatype>,
    memory: Memory,
}

impl Buffer {
    pub const EMPTY: Buffer = Buffer::dense(0, 0);

    #[inline]
    const fn dense(address: usize, len: usize) -> Self {
        Self { address, len, offset: 0, scattered: None, memory: Memory::Host }
    }

    /// `count` elements at `base`, which is null for `MPI_BOTTOM`.
    ///
    /// # Safety
    /// The bytes that the datatype selects must be valid for whatever is done through this buffer,
    /// its clones and its slices, and [`Datatype::packed_size`] must accept `count`.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        Self::dense(base.expose_provenance(), count * datatype.size())
    }

    /// # Safety
    /// As for [`new`](Self::new).
    #[inline]
    pub unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self::dense(base.expose_provenance(), len)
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

    #[inline]
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Part of the packed bytes. The range may cut through elements.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Buffer {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { address: self.address + range.start + self.offset, len: range.len(), ..self.clone() }
    }

    /// The first byte, if the data has no gaps. It may be null if the buffer is empty.
    #[inline]
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.scattered.is_none().then(|| ptr::with_exposed_provenance_mut(self.address))
    }

    /// Fills `into` with the packed bytes from `offset` on.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the slice outlives the buffer.
        unsafe { Self::bytes(into.as_mut_ptr(), into.len()) }.copy_from(&self.slice(offset..offset + into.len()));
    }

    /// Stores `from` as the packed bytes from `offset` on.
    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: the slice outlives the buffer, which is only read.
        self.slice(offset..self.len).copy_from(&unsafe { Self::bytes(from.as_ptr().cast_mut(), from.len()) });
    }

    /// Copies all of `source` to the start of this buffer, which must be at least as long.
    #[inline]
    pub fn copy_from(&self, source: &Buffer) {
        assert!(source.len <= self.len);
        // SAFETY: both are valid, by the constructors' contract.
        unsafe { ptr::copy(source.address as *const u8, self.address as *mut u8, source.len) }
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
        // SAFETY: the bytes are valid, by the constructors' contract.
        Some(if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, self.len) } })
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) {
        Buffer::read(self, offset, into);
    }
}
