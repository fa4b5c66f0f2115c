/* Overlapping buffers work, unless the argument "refused" says that mpirun has --check. */
#include "../check.h"

int main(int argc, char **argv) {
    check_init();
    int expected = argc > 1 && !strcmp(argv[1], "refused") ? MPI_ERR_BUFFER : MPI_SUCCESS;
    int data[2 * world_size], before = world_rank + 1;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);

    data[0] = before;
    CHECK_ERROR(MPI_Allreduce(data, data, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD), expected);
    CHECK_EQ(data[0], expected ? before : world_size);
    data[0] = before;
    CHECK_ERROR(MPI_Allgather(data, 1, MPI_INT, data, 1, MPI_INT, MPI_COMM_WORLD), expected);
    for (int r = 0; !expected && r < world_size; r++) CHECK_EQ(data[r], r + 1);
    CHECK_ERROR(MPI_Exscan(data, data, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD), expected);

    /* Interleaved buffers share no byte, so they are legal. */
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Type_commit(&every_other);
    for (int r = 0; r < world_size; r++) data[2 * r] = 10 * world_rank + r;
    CHECK_EQ(MPI_Alltoall(data, 1, every_other, data + 1, 1, every_other, MPI_COMM_WORLD), MPI_SUCCESS);
    for (int r = 0; r < world_size; r++) CHECK_EQ(data[2 * r + 1], 10 * r + world_rank);
    MPI_Type_free(&every_other);
    return check_finalize();
}
