//! Internal to Candor MPI: what ranks and their launcher share.
