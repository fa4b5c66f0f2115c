//! Handles in the user's memory.

#![expect(unsafe_code)]

use std::marker::PhantomData;

use candor_core::Result;

use super::{Language, Out, Pointer, checked_length};
use crate::abi::{Abi, Family};
use crate::call::Call;
use crate::handle::{Handle, Kind, Stored};
use crate::{attributes, errors, process};

/// A handle variable: an `out` or `inout` parameter, or an element of an array.
pub struct HandleOut<K> {
    pointer: Pointer,
    abi: &'static Abi,
    language: Language,
    kind: PhantomData<K>,
}

impl<K> Clone for HandleOut<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for HandleOut<K> {}

impl<K: Kind> HandleOut<K> {
    /// # Safety
    ///
    /// See the module.
    #[inline]
    pub unsafe fn new(pointer: Pointer, abi: &'static Abi, language: Language) -> Self {
        Self { pointer, abi, language, kind: PhantomData }
    }

    /// The same variable, for a rare path. Given this one, that would keep it in memory on the usual
    /// path too, where the ABI would then no longer fold.
    #[inline(always)]
    pub fn by_fields(self) -> Self {
        self.offset(0)
    }

    #[inline(always)]
    fn offset(self, variables: usize) -> Self {
        Self { pointer: self.pointer.wrapping_byte_add(variables * self.size()), ..self }
    }

    /// Whether a tool passed a null pointer, to say that it does not want this output.
    pub fn is_unwanted(self) -> bool {
        self.pointer.is_null()
    }

    /// What the variable holds.
    #[inline(always)]
    pub fn handle(self) -> Handle<K> {
        match (self.language, self.size()) {
            (Language::Fortran, _) => self.abi.from_integer(Out(self.pointer.cast()).get()),
            (_, 4) => self.abi.decode(Out::<u32>(self.pointer.cast()).get() as usize),
            _ => self.abi.decode(Out(self.pointer.cast()).get()),
        }
    }

    #[inline]
    pub fn set(self, handle: Handle<K>) {
        match (self.language, self.size()) {
            (Language::Fortran, _) => Out(self.pointer.cast()).set(self.abi.to_integer(handle)),
            (_, 4) => Out(self.pointer.cast()).set(self.abi.encode(handle) as u32),
            _ => Out(self.pointer.cast()).set(self.abi.encode(handle)),
        }
    }

    #[inline]
    fn size(self) -> usize {
        match self.language {
            Language::C => self.abi.handle_size::<K>(),
            Language::Fortran => size_of::<i32>(),
        }
    }

    #[inline]
    pub fn set_null(self) {
        self.set(Handle::null());
    }
}

impl<K: Stored> HandleOut<K> {
    /// Gives an object a new handle, and stores that.
    #[inline(always)]
    pub fn create(self, object: K::Object) -> Result<Handle<K>> {
        Handle::insert(object).inspect(|&handle| self.set(handle))
    }

    /// Like `create`, for the duplicate of a communicator or datatype: copies the attributes too.
    pub fn create_duplicate(
        self,
        call: &Call,
        original: Handle<K>,
        object: K::Object,
    ) -> Result<Handle<K>> {
        let duplicate = self.create(object)?;
        attributes::copy(call, original, duplicate).inspect_err(|_| {
            attributes::discard(duplicate);
            drop(self.take());
        })?;
        Ok(duplicate)
    }

    /// Deletes the object's attributes, ends its handle and nulls the variable.
    ///
    /// If the object needs work that may fail, or that callbacks must precede, call
    /// `attributes::delete_all`, do the work, and then call this.
    pub fn free(self, call: &Call) -> Result<K::Object> {
        let handle = self.handle();
        if handle.is_predefined() {
            return Err(handle.cannot_be_freed());
        }
        attributes::delete_all(call, handle)?;
        let object = handle.remove()?;
        errors::handlers::forget(handle.id());
        self.set_null();
        Ok(object)
    }

    /// The short form of `free`, for kinds that have neither attributes nor error handlers.
    #[inline(always)]
    pub fn take(self) -> Result<K::Object> {
        self.handle().remove().inspect(|_| self.set_null())
    }
}

/// An array of handles, whose length the body works out.
pub struct HandleArray<K> {
    first: HandleOut<K>,
    name: &'static str,
}

impl<K> Clone for HandleArray<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for HandleArray<K> {}

impl<K: Kind> HandleArray<K> {
    /// # Safety
    ///
    /// See the module.
    #[inline]
    pub unsafe fn new(
        pointer: Pointer,
        name: &'static str,
        abi: &'static Abi,
        language: Language,
    ) -> Self {
        Self { first: HandleOut { pointer, abi, language, kind: PhantomData }, name }
    }

    #[inline]
    pub fn slice(self, length: impl TryInto<usize>) -> Result<HandleSlice<K>> {
        let length = checked_length(self.first.pointer, self.name, length)?;
        Ok(HandleSlice { first: self.first, length })
    }
}

impl<K: Stored> HandleArray<K> {
    /// Lets `reader` use the first `length` handles.
    ///
    /// MPICH's handles are `int`s, so sources that were written for it pass arrays of `int`, which
    /// C only warns of. Ours survive that, and no array of whole handles looks like such a one. So
    /// where `reader` would fail, it gets another try, except under `mpirun --check`.
    #[inline]
    pub fn read<T>(
        self,
        length: impl TryInto<usize>,
        reader: impl Fn(&HandleSlice<K>) -> Result<T>,
    ) -> Result<T> {
        let handles = self.slice(length)?;
        reader(&handles).or_else(|error| handles.as_integers().map_or(Err(error), |it| reader(&it)))
    }
}

pub struct HandleSlice<K> {
    first: HandleOut<K>,
    length: usize,
}

impl<K: Kind> HandleSlice<K> {
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> HandleOut<K> {
        assert!(index < self.length);
        self.first.offset(index)
    }

    /// As [`HandleOut::by_fields`].
    #[inline(always)]
    pub fn by_fields(&self) -> Self {
        Self { first: self.first.by_fields(), length: self.length }
    }

    /// The variables' memory, which must not be set while this is in use.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        if self.is_empty() {
            return &[];
        }
        // SAFETY: the array has so many variables, as the module says.
        unsafe {
            std::slice::from_raw_parts(self.first.pointer.cast(), self.length * self.first.size())
        }
    }

    /// The variables.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = HandleOut<K>> + Clone {
        (0..self.length).map(|index| self.at(index))
    }

    /// What the variables hold.
    #[inline]
    pub fn handles(&self) -> impl ExactSizeIterator<Item = Handle<K>> + Clone {
        self.iter().map(HandleOut::handle)
    }
}

impl<K: Stored> HandleSlice<K> {
    /// The same memory as an array of `int`, if each of those is a handle.
    #[cold]
    fn as_integers(&self) -> Option<Self> {
        let is_strict = process::started().is_some_and(|runtime| runtime.settings().check);
        let integers =
            Self { first: HandleOut { language: Language::Fortran, ..self.first }, ..*self };
        (matches!(self.first.abi.family, Family::Standard)
            && !is_strict
            && integers.handles().all(|handle| handle.get_optional().is_ok()))
        .then_some(integers)
    }
}
