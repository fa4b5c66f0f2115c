/* Rank 0 exchanges messages with each other rank in turn. The argument, if any, is a shell command
 * that it runs once it is connected to rank 1. */
#include "check.h"

static void talk_to(int other) {
    static int message[5000];
    for (int round = 0; round < 4; round++) {
        message[4999] = 100 * round + world_rank;
        MPI_Sendrecv_replace(message, 5000, MPI_INT, other, 0, other, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        CHECK_EQ(message[4999], 100 * round + other);
    }
}

int main(int argc, char **argv) {
    check_init();
    if (world_rank < 2) talk_to(1 - world_rank);
    if (world_rank == 0 && argc > 1) CHECK_EQ(system(argv[1]), 0);
    if (world_rank != 0) talk_to(0);
    for (int other = 1; other < world_size && world_rank == 0; other++) talk_to(other);
    /* So that no rank ends while others are still connecting. */
    for (int i = 0; i < 2; i++) MPI_Barrier(MPI_COMM_WORLD);
    return check_finalize();
}
