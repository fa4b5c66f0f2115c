//! What stands behind an `MPI_Comm`.

stored!(Comm => std::convert::Infallible);
