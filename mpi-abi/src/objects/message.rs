//! What stands behind an `MPI_Message`.

use crate::errors::Subject;
use crate::prelude::*;

pub struct Message {
    pub message: raw::Message,
    /// The communicator on which it was probed.
    pub owner: Subject,
}

stored!(Message => Message);
