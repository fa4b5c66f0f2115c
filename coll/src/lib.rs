//! Internal to Candor MPI: collective algorithms and reduction operators.
