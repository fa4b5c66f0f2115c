//! What stands behind an `MPI_Datatype`.

stored!(Datatype => std::convert::Infallible);
