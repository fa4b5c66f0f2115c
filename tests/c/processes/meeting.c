/* One of two jobs that were started separately. "serve" prints a port; "call PORT" connects to it. */
#include "check.h"

enum { COUNT = 400000 };

int main(int argc, char **argv) {
    static int data[COUNT];
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter, merged;
    int calls = argc > 2, rank, size, remote_size;
    check_init();
    if (!calls && world_rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        printf("%s\n", port);
        fflush(stdout);
    }
    if (calls) MPI_Comm_connect(argv[2], MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    else MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    MPI_Comm_remote_size(inter, &remote_size);
    MPI_Intercomm_merge(inter, calls, &merged);
    MPI_Comm_rank(merged, &rank);
    MPI_Comm_size(merged, &size);
    CHECK(size == world_size + remote_size && rank == world_rank + calls * remote_size);
    for (int i = 0; i < COUNT; i++) data[i] = i + rank;
    MPI_Sendrecv_replace(data, COUNT, MPI_INT, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0, merged, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(data[i], i + (rank + size - 1) % size);
    MPI_Comm_disconnect(&merged), MPI_Comm_disconnect(&inter);
    return check_finalize();
}
