/* Rank 1 receives long messages while rank 0, which has started them, stays outside MPI. */
#include <stdatomic.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { MOST = 3 << 20, MESSAGES = 2, EAGER = 7500 };
static int out[MOST], in[MESSAGES][2 * MOST];
/* The last round that rank 1 has finished, in which rank 0 has left MPI, and that it has finished. */
static atomic_int *received, *away, *done;
static int rounds;

static void wait_outside_mpi(atomic_int *flag, int round) {
    for (int naps = 0; *flag < round; naps++, usleep(1000))
        if (naps == 30000) FAIL("round %d needs the other rank's next call", round);
}

/* If the sender `begins`, it hears of the receives and sends some packets before it leaves. */
static void transfer(int count, int stride, int begins) {
    MPI_Request requests[MESSAGES];
    MPI_Status statuses[MESSAGES];
    MPI_Datatype spread;
    MPI_Type_vector(count, 1, stride, MPI_INT, &spread);
    MPI_Type_commit(&spread);
    int round = ++rounds;
    for (int i = 0; i < count; i++) out[i] = i * 7 + round;
    for (int m = 0; m < MESSAGES && world_rank == 0; m++) MPI_Isend(out, count, MPI_INT, 1, m, WORLD, &requests[m]);
    MPI_Barrier(WORLD);
    if (world_rank == 1) {
        if (!begins) wait_outside_mpi(away, round);
        for (int m = 0; m < MESSAGES; m++) MPI_Irecv(in[m], 1, spread, 0, m, WORLD, &requests[m]);
        if (begins) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        wait_outside_mpi(away, round);
        MPI_Waitall(MESSAGES, requests, statuses);
        *received = round;
        wait_outside_mpi(done, round);
        MPI_Recv(&(int){0}, 1, MPI_INT, 0, MESSAGES, WORLD, MPI_STATUS_IGNORE);
        for (int m = 0; m < MESSAGES; m++)
            for (int i = 0; i < count; i++) CHECK_EQ(in[m][i * stride], out[i]);
    } else {
        if (begins) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        *away = round;
        wait_outside_mpi(received, round);
        MPI_Waitall(MESSAGES, requests, statuses);
        /* What is left of the packets that it had begun holds nothing up. */
        MPI_Send(&round, 1, MPI_INT, 1, MESSAGES, WORLD);
        *done = round;
    }
    MPI_Barrier(WORLD);
    MPI_Type_free(&spread);
}

/* Long messages leave room in the channel for an eager one behind them. */
static void eager_behind_long(void) {
    MPI_Request requests[MESSAGES + 1];
    int round = ++rounds;
    /* Enough packets to earn a ring. */
    for (int i = 0; i < 20; i++) MPI_Sendrecv_replace(&i, 1, MPI_INT, !world_rank, 0, !world_rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (world_rank == 0) {
        for (int m = 0; m <= MESSAGES; m++) MPI_Isend(out, m < MESSAGES ? MOST : EAGER, MPI_INT, 1, m, WORLD, &requests[m]);
        *away = round;
        wait_outside_mpi(received, round);
        MPI_Waitall(MESSAGES + 1, requests, MPI_STATUSES_IGNORE);
    } else {
        wait_outside_mpi(away, round);
        for (int m = MESSAGES; m >= 0; m--) {
            MPI_Recv(in[0], MOST, MPI_INT, 0, m, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(memcmp(in[0], out, (m < MESSAGES ? MOST : EAGER) * sizeof *out), 0);
        }
        *received = round;
    }
}

int main(void) {
    check_init();
    CHECK_EQ(world_size, 2);
    MPI_Win window;
    MPI_Aint size;
    int unit;
    MPI_Win_allocate_shared(3 * sizeof *received, 1, MPI_INFO_NULL, WORLD, &received, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &received);
    away = received + 1, done = received + 2;
    eager_behind_long();
    for (int begins = 0; begins < 2; begins++)
        for (int stride = 1; stride <= 2; stride++) transfer(20000, stride, begins), transfer(MOST - 1, stride, begins);
    MPI_Win_free(&window);
    return check_finalize();
}
