//! What stands behind an `MPI_Info`.

use parking_lot::Mutex;

use crate::prelude::*;

stored!(Info => Mutex<raw::Info>, |name| {
    (name == "MPI_INFO_ENV").then(|| Mutex::new(crate::process::environment_info()))
});

impl InfoHandle {
    /// A copy of the hints; none for `MPI_INFO_NULL`.
    pub fn hints(self) -> Result<raw::Info> {
        Ok(self.get_optional()?.map(|info| info.lock().clone()).unwrap_or_default())
    }
}

impl InfoOut {
    /// Returns hints to the user, as a new info object.
    pub fn create_from(self, hints: raw::Info) -> Result<()> {
        self.create(Mutex::new(hints)).map(drop)
    }
}
