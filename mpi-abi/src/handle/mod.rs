//! Handles, in the one form that all ABIs are decoded to, and the tables of the objects behind them.

#![expect(unsafe_code)]

pub mod kind;
mod slot;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use candor_core::{Error, Result};

pub use kind::Kind;
pub use table::{FIRST_INDEX, Table};

/// A handle that the standard names.
pub struct Predefined {
    pub id: u64,
    pub kind: &'static str,
    /// The id of the null handle of its kind.
    pub null: u64,
    pub name: &'static str,
}

include!(concat!(env!("OUT_DIR"), "/predefined.rs"));

/// No object's id has this bit.
const UNKNOWN: u64 = 1 << 63;

/// Says what stands behind the handles of a kind. Each is implemented in `objects`.
pub trait Stored: Kind {
    type Object: 'static;

    fn table() -> &'static Table<Self>;

    /// Makes the object of a predefined handle, such as `"MPI_INT"`, on its first use.
    fn predefined(_name: &str) -> Option<Self::Object> {
        None
    }
}

/// What the user passed as a handle. It may be null, stale or garbage until `get` has accepted it.
pub struct Handle<K>(u64, PhantomData<fn() -> K>);

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Handle<K> {}

impl<K> PartialEq for Handle<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K> Eq for Handle<K> {}

impl<K> Handle<K> {
    pub const fn from_id(id: u64) -> Self {
        Self(id, PhantomData)
    }

    /// For a value that means nothing in the caller's ABI. It is kept only to be reported.
    pub const fn unknown(raw: usize) -> Self {
        Self::from_id(raw as u64 | UNKNOWN)
    }

    /// Unique among the live objects of all kinds.
    pub const fn id(self) -> u64 {
        self.0
    }
}

impl<K: Kind> Handle<K> {
    pub const fn null() -> Self {
        Self::from_id(K::NULL_ID)
    }

    pub fn is_null(self) -> bool {
        self.0 == K::NULL_ID
    }

    pub fn is_predefined(self) -> bool {
        self.0 < u64::from(FIRST_INDEX)
    }

    /// The predefined handle with this name, such as `"MPI_INT"`.
    pub fn named(name: &str) -> Option<Self> {
        let found = PREDEFINED.iter().find(|it| it.kind == K::NAME && it.name == name);
        found.map(|it| Self::from_id(it.id))
    }

    /// The name of a predefined handle.
    pub fn name(self) -> Option<&'static str> {
        predefined(self.0).filter(|it| it.kind == K::NAME).map(|it| it.name)
    }
}

impl<K: Stored> Handle<K> {
    /// The object, or an error that says what is wrong with the handle.
    ///
    /// The reference is good until the handle is freed. A body that keeps it for longer, or across
    /// a user's callback that may free the handle, must clone what it needs.
    #[inline]
    pub fn get(self) -> Result<&'static K::Object> {
        // SAFETY: the slot is filled, and MPI forbids freeing a handle during a call that uses it.
        self.locate().map(|object| unsafe { object.as_ref() })
    }

    /// Like `get`.
    ///
    /// # Safety
    ///
    /// No other reference to the object may be in use while this one is.
    #[inline]
    pub unsafe fn get_mut(self) -> Result<&'static mut K::Object> {
        // SAFETY: as in `get`, and the caller vouches for exclusive use.
        self.locate().map(|mut object| unsafe { object.as_mut() })
    }

    /// The object of a handle that `get` has accepted before, or else nothing.
    #[inline(always)]
    pub fn find(self) -> Option<&'static K::Object> {
        // SAFETY: as in `get`.
        K::table().find(self).map(|object| unsafe { object.as_ref() })
    }

    /// Like `get`, where the null handle is allowed.
    #[inline]
    pub fn get_optional(self) -> Result<Option<&'static K::Object>> {
        if self.is_null() { Ok(None) } else { self.get().map(Some) }
    }

    /// Gives an object a new handle.
    #[inline(always)]
    pub fn insert(object: K::Object) -> Result<Self> {
        K::table().insert(object)
    }

    /// Ends the handle and returns its object. Bodies use `HandleOut::free`, which does more.
    #[inline(always)]
    pub fn remove(self) -> Result<K::Object> {
        K::table().remove(self).ok_or_else(|| self.cannot_be_freed())
    }

    #[inline]
    fn locate(self) -> Result<NonNull<K::Object>> {
        K::table().find(self).map_or_else(|| self.locate_slowly(), Ok)
    }

    #[cold]
    fn locate_slowly(self) -> Result<NonNull<K::Object>> {
        if let Some(object) = self.name().and_then(K::predefined) {
            K::table().define(self, object)?;
        }
        K::table().find(self).ok_or_else(|| {
            Error::new(K::CLASS, diagnose(self.0, K::NOUN, K::NAME, K::table().once_held(self)))
        })
    }

    #[cold]
    pub(crate) fn cannot_be_freed(self) -> Error {
        let predefined = || format!("{self} is predefined and cannot be freed");
        self.get().err().unwrap_or_else(|| Error::new(K::CLASS, predefined()))
    }
}

fn predefined(id: u64) -> Option<&'static Predefined> {
    PREDEFINED.iter().find(|it| it.id == id)
}

fn diagnose(id: u64, noun: &str, kind: &str, once_held: bool) -> String {
    match (predefined(id), kind::noun_of_mark(id >> 26)) {
        (Some(it), _) if it.kind != kind => {
            format!("{} is an {}, but this argument must be an {kind}", it.name, it.kind)
        }
        (Some(it), _) if it.name.ends_with("_NULL") => format!("the {noun} is {}", it.name),
        (Some(it), _) => format!("{} is not available here; is MPI initialised?", it.name),
        (None, _) if once_held => format!("the {noun} ({id:#x}) has already been freed"),
        (None, Some(other)) if other != noun => {
            format!("{id:#x} is no {noun}; it looks like the handle of this program's {other}")
        }
        (None, _) => format!(
            "{:#x} is no {noun}; is the variable uninitialised, or from another MPI's mpi.h?",
            id & !UNKNOWN
        ),
    }
}

impl<K: Kind> fmt::Display for Handle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "{} {:#x}", K::NOUN, self.0),
        }
    }
}
