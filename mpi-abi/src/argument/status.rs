//! `MPI_Status`, in any ABI's layout.

#![expect(unsafe_code)]

use std::ptr;

use candor_core::{Result, error};

use super::{Out, Pointer, checked_length, require};
use crate::abi::Abi;

/// The private field holds the number of bytes, and this bit.
const CANCELLED: u64 = 1 << 63;

/// A status. If it is `MPI_STATUS_IGNORE`, writes are dropped and reads give zero.
#[derive(Clone, Copy)]
pub struct StatusArg {
    /// Null when ignored.
    pointer: Pointer,
    abi: &'static Abi,
}

impl StatusArg {
    /// # Safety
    ///
    /// See the module.
    #[inline]
    pub unsafe fn optional(pointer: Pointer, name: &str, abi: &'static Abi) -> Result<Self> {
        if pointer as isize == abi.status_ignore {
            return Ok(Self::ignored(abi));
        }
        require(pointer, name).map(|()| Self { pointer, abi })
    }

    /// # Safety
    ///
    /// See the module.
    pub unsafe fn required(pointer: Pointer, name: &str, abi: &'static Abi) -> Result<Self> {
        if pointer.is_null() || pointer as isize == abi.status_ignore {
            return Err(error!(Arg, "`{name}` is null or MPI_STATUS_IGNORE; pass a real status"));
        }
        Ok(Self { pointer, abi })
    }

    #[inline]
    pub fn ignored(abi: &'static Abi) -> Self {
        Self { pointer: ptr::null_mut(), abi }
    }

    /// Lends `user` a blank status of the library's own, such as to pass to a callback.
    pub fn with_scratch<R>(abi: &'static Abi, user: impl FnOnce(Self) -> R) -> R {
        let mut memory = [0_u64; 4];
        assert!(abi.status.size <= size_of_val(&memory));
        user(Self { pointer: memory.as_mut_ptr().cast(), abi })
    }

    #[inline]
    pub fn is_ignored(self) -> bool {
        self.pointer.is_null()
    }

    #[inline(always)]
    pub fn abi(self) -> &'static Abi {
        self.abi
    }

    pub fn pointer(self) -> Pointer {
        self.pointer
    }

    /// Sets all but the error, which only calls that complete several requests may touch.
    #[inline]
    pub fn set(self, source: i32, tag: i32, bytes: usize, cancelled: bool) {
        if !self.is_ignored() {
            self.source().set(source);
            self.tag().set(tag);
            self.set_private(bytes, cancelled);
        }
    }

    /// The status of a null or inactive request.
    #[inline]
    pub fn set_empty(self) {
        self.set(self.abi.any_source, self.abi.any_tag, 0, false);
        self.error().set(0);
    }

    /// Copies every field.
    pub fn copy_from(self, other: Self) {
        self.set(other.source().get(), other.tag().get(), other.bytes(), other.is_cancelled());
        self.error().set(other.error().get());
    }

    #[inline]
    pub fn source(self) -> Out<i32> {
        self.field(self.abi.status.source)
    }

    #[inline]
    pub fn tag(self) -> Out<i32> {
        self.field(self.abi.status.tag)
    }

    #[inline]
    pub fn error(self) -> Out<i32> {
        self.field(self.abi.status.error)
    }

    pub fn bytes(self) -> usize {
        (self.private().get() & !CANCELLED) as usize
    }

    pub fn set_bytes(self, bytes: usize) {
        self.set_private(bytes, self.is_cancelled());
    }

    pub fn is_cancelled(self) -> bool {
        self.private().get() & CANCELLED != 0
    }

    pub fn set_cancelled(self, cancelled: bool) {
        self.set_private(self.bytes(), cancelled);
    }

    #[inline]
    fn set_private(self, bytes: usize, cancelled: bool) {
        self.private().set(bytes as u64 | if cancelled { CANCELLED } else { 0 });
    }

    #[inline]
    fn private(self) -> Out<u64> {
        self.field(self.abi.status.private)
    }

    #[inline]
    fn field<T: Copy>(self, offset: usize) -> Out<T> {
        let offset = if self.is_ignored() { 0 } else { offset };
        Out(self.pointer.wrapping_byte_add(offset).cast())
    }
}

/// An array of statuses, or `MPI_STATUSES_IGNORE`.
#[derive(Clone, Copy)]
pub struct Statuses {
    pointer: Pointer,
    name: &'static str,
    abi: &'static Abi,
}

impl Statuses {
    /// # Safety
    ///
    /// See the module.
    #[inline]
    pub unsafe fn new(pointer: Pointer, name: &'static str, abi: &'static Abi) -> Self {
        Self { pointer, name, abi }
    }

    #[inline]
    pub fn is_ignored(self) -> bool {
        self.pointer as isize == self.abi.statuses_ignore
    }

    /// Refuses a null pointer that does not mean "ignore", unless no status is needed.
    #[inline]
    pub fn check(self, length: usize) -> Result<()> {
        if self.is_ignored() {
            Ok(())
        } else {
            checked_length(self.pointer, self.name, length).map(drop)
        }
    }

    /// Those from `index` on.
    #[inline(always)]
    pub fn skip(self, index: usize) -> Self {
        let first = self.at(index);
        Self { pointer: if first.is_ignored() { self.pointer } else { first.pointer }, ..self }
    }

    #[inline]
    pub fn at(self, index: usize) -> StatusArg {
        if self.is_ignored() || self.pointer.is_null() {
            return StatusArg::ignored(self.abi);
        }
        let pointer = self.pointer.wrapping_byte_add(index * self.abi.status.size);
        StatusArg { pointer, abi: self.abi }
    }
}
