//! What stands behind an `MPI_Message`.

stored!(Message => std::convert::Infallible);
