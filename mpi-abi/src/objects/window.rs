//! What stands behind an `MPI_Win`.

stored!(Win => std::convert::Infallible);
