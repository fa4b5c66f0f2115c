//! Internal to Candor MPI: the launcher and the compiler wrappers.
