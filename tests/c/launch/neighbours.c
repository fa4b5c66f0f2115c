/* Every rank talks to every other, and as many share its host's memory as the argument says. */
#include "check.h"

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    check_init();

    int out[world_size], in[world_size];
    for (int peer = 0; peer < world_size; peer++) out[peer] = 1000 * world_rank + peer;
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; peer < world_size; peer++) CHECK_EQ(in[peer], 1000 * peer + world_rank);

    /* Large enough to be copied straight between processes, where that is allowed. */
    enum { LARGE = 1 << 20 };
    static int large[LARGE];
    if (world_rank == 0) large[0] = large[LARGE - 1] = 42;
    MPI_Bcast(large, LARGE, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK_EQ(large[0] + large[LARGE - 1], 84);

    MPI_Comm host;
    int neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    CHECK_EQ(neighbours, atoi(argv[1]));
    MPI_Comm_free(&host);
    return check_finalize();
}
