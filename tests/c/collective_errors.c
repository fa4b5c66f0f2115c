/* A refused call takes no place in the order of collectives, and a mismatch harms no later call. */
// ranks: 2
#include "check.h"

#define WORLD MPI_COMM_WORLD

static int data[1 << 16], result[1 << 16];

static void refusals(void) {
    MPI_Op op = MPI_SUM;
    CHECK_ERROR(MPI_Bcast(data, 1, MPI_INT, 2, WORLD), MPI_ERR_ROOT);
    CHECK_ERROR(MPI_Bcast(data, 1, MPI_INT, MPI_ROOT, WORLD), MPI_ERR_ROOT);
    CHECK_ERROR(MPI_Bcast(data, -1, MPI_INT, 0, WORLD), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Bcast(data, 1, MPI_DATATYPE_NULL, 0, WORLD), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Allreduce(data, result, 1, MPI_BYTE, MPI_SUM, WORLD), MPI_ERR_OP);
    CHECK_ERROR(MPI_Allreduce(data, result, 1, MPI_INT, MPI_REPLACE, WORLD), MPI_ERR_OP);
    CHECK_ERROR(MPI_Allreduce(data, result, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP);
    CHECK_ERROR(MPI_Allreduce(data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Reduce(MPI_IN_PLACE, result, 1, MPI_INT, MPI_SUM, 1, WORLD), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Allgatherv(data, 1, MPI_INT, result, (int[]){1, -1}, (int[]){0, 1}, MPI_INT, WORLD), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Allgatherv(data, 1, MPI_INT, result, NULL, NULL, MPI_INT, WORLD), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Allgatherv(data, 1, MPI_INT, NULL, (int[]){1, 1}, (int[]){1, 2}, MPI_INT, WORLD), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Neighbor_allgather(data, 1, MPI_INT, result, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY);
    CHECK_ERROR(MPI_Op_free(&op), MPI_ERR_OP);
}

int main(void) {
    check_init();
    CHECK_EQ(world_size, 2);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (world_rank == 0) refusals();

    for (int count = 1; count <= 1 << 16; count *= 256)
        CHECK_ERROR(MPI_Allreduce(data, result, count, MPI_INT, world_rank ? MPI_MAX : MPI_SUM, WORLD), MPI_ERR_NOT_SAME);
    CHECK_ERROR(MPI_Bcast(data, 2 - world_rank, MPI_INT, 0, WORLD), world_rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);

    data[0] = 1 + world_rank;
    CHECK_EQ(MPI_Allreduce(data, result, 1, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    CHECK_EQ(result[0], 3);
    return check_finalize();
}
