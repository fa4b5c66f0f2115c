//! What stands behind an `MPI_Session`.

stored!(Session => std::convert::Infallible);
