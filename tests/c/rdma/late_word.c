/* Rank 1 has all of a long message, and waits for the next, well before rank 0 hears so. The
 * argument is a shell command that delays rank 1's packets. That must not look like a deadlock. */
#include "check.h"

int main(int argc, char **argv) {
    static char message[1 << 20];
    check_init();
    CHECK_EQ(world_size, 2);
    CHECK_EQ(argc, 2);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 1) CHECK_EQ(system(argv[1]), 0);
    for (int i = 0; i < 2; i++) {
        int bytes = i == 0 ? sizeof message : 0;
        if (world_rank == 0) MPI_Send(message, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return check_finalize();
}
