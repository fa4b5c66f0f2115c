//! What stands behind an `MPI_Comm`.

use std::sync::Arc;

use crate::prelude::*;
use crate::process;

stored!(Comm => Arc<raw::Communicator>, |name| match name {
    _ if !process::world_is_active() => None,
    "MPI_COMM_WORLD" => Some(process::runtime().world()),
    "MPI_COMM_SELF" => Some(process::runtime().alone()),
    _ => None,
});

impl CommOut {
    /// Stores a handle to the communicator, or `MPI_COMM_NULL` if this process got none.
    pub fn create_or_null(self, communicator: Option<Arc<raw::Communicator>>) -> Result<()> {
        self.set_null();
        communicator.map_or(Ok(()), |communicator| self.create(communicator).map(drop))
    }
}
