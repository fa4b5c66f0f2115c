/* A long reduction of elements whose size is no power of two, while unexpected messages overtake
 * its packets. */
// ranks: 2 3
#include "check.h"

enum { EACH = 300000, NOISE = 12000 };

typedef struct {
    double value;
    int index;
} Pair;

int main(void) {
    static char noise[NOISE];
    check_init();
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    Pair *mine = calloc(world_size * EACH, sizeof(Pair)), *best = calloc(EACH, sizeof(Pair));
    for (int i = 0; i < world_size * EACH; i++)
        mine[i] = (Pair){i + (i % world_size == world_rank), world_rank};

    MPI_Request request;
    int done = 0, sent = 0, due;
    MPI_Ireduce_scatter_block(mine, best, EACH, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD,
                              &request);
    for (; !done && sent < 2000; sent++) {
        MPI_Send(noise, NOISE, MPI_BYTE, next, 0, MPI_COMM_WORLD);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0, place = world_rank * EACH; i < EACH; i++, place++) {
        CHECK(best[i].value == place + 1);
        CHECK_EQ(best[i].index, place % world_size);
    }

    MPI_Sendrecv(&sent, 1, MPI_INT, next, 1, &due, 1, MPI_INT, previous, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    while (due-- > 0)
        MPI_Recv(noise, NOISE, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    free(mine);
    free(best);
    return check_finalize();
}
