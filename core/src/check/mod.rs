//! `mpirun --check`: mistakes that give wrong numbers, and no error or hang.
//!
//! An interface tells the [`Checker`] what each call is about to do. Nothing else in the library
//! knows of it. Where a check cannot be sure, it says nothing.

mod bounds;
mod buffers;
mod leaks;
mod notes;
mod types;
mod windows;

use std::cell::RefCell;

use candor_pml::{Buffer, Class, Datatype, Error, Result};
use parking_lot::Mutex;

pub use self::buffers::Hold;
pub use self::notes::Partner;
pub use self::windows::{Assertions, Effect};
use crate::diagnosis::Origin;

#[derive(Default)]
pub struct Checker {
    pending: Mutex<buffers::Pending>,
    notes: Mutex<notes::Notes>,
    /// It is locked before `pending`.
    windows: Mutex<windows::Windows>,
    bounds: Mutex<bounds::Bounds>,
    leaks: Mutex<leaks::Leaks>,
}

/// A buffer, as a call uses it.
#[derive(Clone)]
pub struct Use {
    pub buffer: Buffer,
    /// The buffer is whole elements of it.
    pub datatype: Datatype,
    pub writes: bool,
    pub origin: &'static Origin,
}

thread_local!(static FINDING: RefCell<Option<Error>> = const { RefCell::new(None) });

/// What this thread's call has found, which must be told even if the program ignores errors.
pub fn take_finding() -> Option<Error> {
    FINDING.try_with(RefCell::take).ok()?
}

/// Fails the call with a finding.
pub fn found<T>(class: Class, sentence: String) -> Result<T> {
    let error = Error::new(class, sentence);
    _ = FINDING.try_with(|finding| finding.replace(Some(error.clone())));
    Err(error)
}
