/* Rank 2 waits for rank 3, which sends it nothing. The real root's message must end its wait. */
#include "../check.h"

int main(void) {
    int value = 0;
    check_init();
    CHECK_EQ(world_size, 4);
    MPI_Bcast(&value, 1, MPI_INT, world_rank == 2 ? 3 : 1, MPI_COMM_WORLD);
    return check_finalize();
}
