//! What stands behind an `MPI_Op`.

stored!(Op => std::convert::Infallible);
