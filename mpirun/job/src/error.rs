//! Why a job could not be started or joined.

use std::fmt;

/// A sentence that says what happened and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] with a formatted sentence.
macro_rules! bail {
    ($($sentence:tt)+) => {
        return Err($crate::Error(format!($($sentence)+)))
    };
}
pub(crate) use bail;

/// Puts what was being attempted in front of a lower layer's error.
pub(crate) trait Context<T> {
    fn context(self, attempt: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn context(self, attempt: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error(format!("{attempt}: {cause}")))
    }
}
