//! The user's functions.

use candor_mpi::raw::{Result, error};

use super::Pointer;
use crate::abi::Abi;
use crate::call::Call;
use crate::handle::{Handle, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    /// Everything is passed by reference, and handles are integers.
    Fortran,
}

/// A function's address, with all that is needed to call it later.
#[derive(Clone, Copy)]
pub struct Callback {
    pub address: usize,
    pub abi: &'static Abi,
    pub language: Language,
    /// Whether it was passed to a large-count form.
    pub large: bool,
}

impl Callback {
    /// # Safety
    ///
    /// See the module. The function must stay valid while MPI may call it.
    pub unsafe fn new(pointer: Pointer, call: &Call) -> Self {
        Self { address: pointer as usize, abi: call.abi, language: Language::C, large: call.large }
    }

    pub fn is_null(self) -> bool {
        self.address == 0
    }

    /// Refuses a null function. `name` is the parameter's.
    pub fn required(self, name: &str) -> Result<Self> {
        if self.is_null() { Err(error!(Arg, "the function `{name}` is null")) } else { Ok(self) }
    }

    /// A handle as the function expects it. A pointer to the result serves where it expects a
    /// pointer to a handle, of either size, because all supported targets are little-endian.
    pub fn handle<K: Kind>(self, handle: Handle<K>) -> usize {
        match self.language {
            Language::C => self.abi.encode(handle),
            Language::Fortran => self.abi.to_integer(handle) as u32 as usize,
        }
    }

    /// # Safety
    ///
    /// It must not be null, and `F` must be its `extern "C" fn` type.
    pub unsafe fn function<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.address) }
    }
}

const _: () = assert!(cfg!(all(target_endian = "little", target_pointer_width = "64")));
