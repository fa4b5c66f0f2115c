//! What stands behind an `MPI_Session`.

use crate::prelude::*;

stored!(Session => std::sync::Arc<raw::Session>);
