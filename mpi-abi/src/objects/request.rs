//! What stands behind an `MPI_Request`.

stored!(Request => std::convert::Infallible);
