/* Messages of every protocol's size travel round a ring intact. */
#include "check.h"

int main(void) {
    check_init();
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    for (int count = 1; count <= 1 << 20; count *= 16) {
        int *out = malloc(count * sizeof *out), *in = calloc(count, sizeof *in);
        for (int i = 0; i < count; i++) out[i] = i + world_rank;
        MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK_EQ(in[i], i + previous);
        free(out);
        free(in);
    }
    return check_finalize();
}
