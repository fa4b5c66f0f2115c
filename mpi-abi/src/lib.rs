//! Internal to Candor MPI: the C interface, generic over the ABI.
