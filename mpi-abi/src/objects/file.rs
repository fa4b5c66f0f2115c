//! What stands behind an `MPI_File`.

stored!(File => std::convert::Infallible);
