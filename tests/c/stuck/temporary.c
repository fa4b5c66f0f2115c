/* An optimiser puts the unnamed array where the status will be, which is shorter. */
#include "check.h"

int main(int argc, char **argv) {
    (void)argv;
    static double sum[8];
    check_init();
    if (argc) MPI_Allreduce((double[8]){1, 2, 3, 4, 5, 6, 7, argc}, sum, 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Status status;
    MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    CHECK_EQ(sum[0], world_size);
    return check_finalize();
}
