/* A profiler sees the program's calls, and none that the library makes itself. */
#include "check.h"

static int barriers;

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int main(void) {
    check_init();
    MPI_Pcontrol(1, "ignored");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    CHECK_EQ(barriers, 1);
    return check_passed();
}
