//! Candor MPI.
