/* Rank 0 says whether a small standard send completes before its receive is posted. */
#include "check.h"

int main(void) {
    int value = 1, done = 0;
    MPI_Request request;
    check_init();
    if (world_rank == 0) MPI_Isend(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    else MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) MPI_Test(&request, &done, MPI_STATUS_IGNORE), puts(done ? "buffered" : "synchronous");
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    else MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return check_finalize();
}
