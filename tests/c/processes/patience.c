/* A parent and its children keep each other waiting for longer than a deadlock takes to report. */
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm inter;
    int token = 0, is_child = argc > 1;
    check_init();
    if (is_child) MPI_Comm_get_parent(&inter);
    else MPI_Comm_spawn(argv[0], (char *[]){"child", NULL}, world_size, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
    for (int turn = 0; turn < 2; turn++) {
        if (turn == is_child) sleep(3), token++, MPI_Send(&token, 1, MPI_INT, world_rank, 0, inter);
        else MPI_Recv(&token, 1, MPI_INT, world_rank ? world_rank : MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE);
    }
    CHECK_EQ(token, 2);
    MPI_Comm_disconnect(&inter);
    return is_child ? MPI_Finalize() : check_finalize();
}
