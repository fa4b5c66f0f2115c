/* Partitioned transfers round a ring, divided differently at their two ends. */
// ranks: 1 3
#include "check.h"

enum { SENT = 6, RECEIVED = 4, MOST = 12 * 40000 };
#define WORLD MPI_COMM_WORLD

static int out[2][MOST], in[2][MOST], left, right;

static int has_arrived(MPI_Request request, int partition) {
    int flag;
    MPI_Parrived(request, partition, &flag);
    return flag;
}

/* Two transfers with one tag match in the order of their inits, whichever starts first. */
static void transfers(int total) {
    MPI_Request sends[2], receives[2];
    for (int t = 0; t < 2; t++) {
        MPI_Psend_init(out[t], SENT, total / SENT, MPI_INT, right, 1, WORLD, MPI_INFO_NULL, &sends[t]);
        MPI_Precv_init(in[t], RECEIVED, total / RECEIVED, MPI_INT, left, 1, WORLD, MPI_INFO_NULL, &receives[t]);
    }
    for (int round = 0; round < 4; round++) {
        int t = 1 - round % 2, count;
        MPI_Status status;
        for (int i = 0; i < total; i++) out[t][i] = i + round + world_rank;
        MPI_Start(&receives[t]), MPI_Start(&sends[t]);
        MPI_Pready_range(4, 5, sends[t]);
        while (!has_arrived(receives[t], 3)) continue;
        if (total) CHECK_EQ(in[t][total - 1], total - 1 + round + left);
        CHECK(!has_arrived(receives[t], 2));
        CHECK_ERROR(MPI_Pready(5, sends[t]), MPI_ERR_ARG);
        CHECK_ERROR(MPI_Pready(SENT, sends[t]), MPI_ERR_ARG);
        MPI_Barrier(WORLD);
        MPI_Pready_list(3, (int[]){2, 0, 3}, sends[t]);
        MPI_Pready(1, sends[t]);
        MPI_Wait(&sends[t], MPI_STATUS_IGNORE), MPI_Wait(&receives[t], &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == total && status.MPI_SOURCE == left && status.MPI_TAG == 1);
        for (int i = 0; i < total; i++) CHECK_EQ(in[t][i], i + round + left);
    }
    CHECK_ERROR(MPI_Pready(0, sends[0]), MPI_ERR_REQUEST);
    for (int t = 0; t < 2; t++) MPI_Request_free(&sends[t]), MPI_Request_free(&receives[t]);
}

int main(void) {
    MPI_Request request;
    check_init();
    left = (world_rank + world_size - 1) % world_size, right = (world_rank + 1) % world_size;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    transfers(0);
    transfers(12);
    transfers(MOST);
    CHECK_ERROR(MPI_Precv_init(in, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, &request), MPI_ERR_RANK);
    return check_finalize();
}
