//! What stands behind an `MPI_Group`.

stored!(Group => std::convert::Infallible);
