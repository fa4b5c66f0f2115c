/* Long messages whose first bytes follow their RTS at once, to receives that are posted or not. */
#include "forms.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { DATA, SIGNAL };

static void meet(void) { MPI_Sendrecv(NULL, 0, MPI_INT, !world_rank, SIGNAL, NULL, 0, MPI_INT, !world_rank, SIGNAL, WORLD, IGNORE); }

static void transfer(int count, int room, int is_posted) {
    static int round;
    int *data = untouched(count), is_done;
    MPI_Request request;
    round++;
    if (world_rank == 0) {
        fill(data, round, 0, count);
        meet();
        MPI_Isend(data, count, MPI_INT, 1, DATA, WORLD, &request);
        if (!is_posted) {
            /* The receiver has dropped what came, so the send must still be there for it. */
            meet();
            MPI_Test(&request, &is_done, IGNORE);
            CHECK(!is_done);
            meet();
        }
        CHECK_EQ(MPI_Wait(&request, IGNORE), MPI_SUCCESS);
        memset(data, 0, count * sizeof *data);
    } else {
        if (!is_posted) meet(), meet(), meet();
        MPI_Irecv(data, room, MPI_INT, 0, DATA, WORLD, &request);
        if (is_posted) meet();
        int class = room < count ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
        CHECK_ERROR(MPI_Wait(&request, IGNORE), class);
        CHECK_BLOCK(data, round, 0, room);
        for (int i = room; i <= count; i++) CHECK_EQ(data[i], UNTOUCHED);
    }
    free(data);
}

static void cancelled(int count) {
    int *data = untouched(count), is_cancelled, has_come;
    MPI_Request request;
    MPI_Status status;
    if (world_rank == 0) {
        MPI_Isend(data, count, MPI_INT, 1, DATA, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
    meet();
    MPI_Iprobe(MPI_ANY_SOURCE, DATA, WORLD, &has_come, IGNORE);
    CHECK(!has_come);
    free(data);
}

int main(void) {
    /* Around the most that goes unasked. */
    const int counts[] = {20000, 65535, 65536, 65537, 300000};
    check_init();
    CHECK_EQ(world_size, 2);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 5; i++) {
        const int count = counts[i], rooms[] = {count, count - 1, 1000, 0};
        /* Mostly right guesses, so that the sender keeps guessing. */
        for (int r = 0; r < 4; r++)
            for (int turn = 0; turn < 6; turn++) transfer(count, rooms[r], turn != 3);
        cancelled(count);
    }
    return check_finalize();
}
