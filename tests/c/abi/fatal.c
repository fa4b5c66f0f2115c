/* Makes the mistake that its argument names, under the default error handler. */
#include "check.h"

int main(int argc, char **argv) {
    int size;
    CHECK_EQ(argc, 2);
    if (strcmp(argv[1], "early") == 0) MPI_Comm_size(MPI_COMM_WORLD, &size);
    check_init();
    CHECK_EQ(world_size, 2);
    if (strcmp(argv[1], "rank") == 0 && world_rank == 1) MPI_Send(NULL, 0, MPI_INT, 77, 0, MPI_COMM_WORLD);
    if (strcmp(argv[1], "abort") == 0 && world_rank == 1) MPI_Abort(MPI_COMM_WORLD, 42);
    MPI_Finalize();
    if (strcmp(argv[1], "late") == 0) MPI_Barrier(MPI_COMM_WORLD);
    return 0;
}
