/* Mistakes that only --check finds, and correct programs that look like them. Each runs on 3 ranks. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int out[64], in[64];
static MPI_Request requests[4];
static MPI_Win win;

static void types(void) {
    if (world_rank == 0) MPI_Send(out, 4, MPI_INT, 1, 0, WORLD); /* site: ints */
    if (world_rank != 1) return;
    MPI_Recv_init(in, 8, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests); /* site: floats */
    MPI_Start(requests);
    MPI_Waitall(1, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(requests);
}

static void ignored(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++) types();
}

static void broadcast(void) {
    MPI_Bcast(in, 4, world_rank == 1 ? MPI_FLOAT : MPI_INT, 0, WORLD); /* site: broadcast */
}

static const int ones[] = {1, 1, 1}, places[] = {0, 1, 2};

static void gathered(void) {
    MPI_Gatherv(out, 1, world_rank == 2 ? MPI_FLOAT : MPI_INT, in, ones, places, MPI_INT, 0, WORLD); /* site: gathered */
}

static void traded(void) {
    MPI_Datatype type = world_rank == 1 ? MPI_FLOAT : MPI_INT;
    MPI_Alltoallv(out, ones, places, type, in, ones, places, type, WORLD); /* site: traded */
}

static void crowded(void) { MPI_Allgatherv(out, 2, MPI_INT, in, (int[]){2, 2, 2}, places, MPI_INT, WORLD); }

static void past_blocks(void) { MPI_Allgatherv(out, 1, MPI_INT, in + 62, ones, places, MPI_INT, WORLD); }

static MPI_Comm line(void) {
    MPI_Comm line;
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){0}, 0, &line);
    return line;
}

static void halo_changed(void) {
    MPI_Ineighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, line(), requests); /* site: halo */
    out[1]++;
    MPI_Wait(requests, IGNORE);
}

static void leaves_early(void) {
    if (world_rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, IGNORE); /* site: awaiting */
    MPI_Bcast(out, 1, MPI_INT, 0, WORLD); /* site: leaving */
    if (world_rank == 0) MPI_Send(out, 1, MPI_INT, 1, 0, WORLD);
}

static void two_forms(void) {
    if (world_rank == 1) MPI_Ibarrier(WORLD, requests), MPI_Wait(requests, IGNORE);
    else MPI_Barrier(WORLD);
}

static void changed(void) {
    MPI_Isend(out, 8, MPI_INT, world_rank, 0, WORLD, requests); /* site: changed */
    MPI_Recv(in, 8, MPI_INT, world_rank, 0, WORLD, IGNORE);
    out[7]++;
    MPI_Wait(requests, IGNORE);
}

static MPI_Datatype column(int length, int stride) {
    MPI_Datatype type;
    MPI_Type_vector(4, length, stride, MPI_INT, &type); /* site: column */
    MPI_Type_commit(&type);
    return type;
}

static void overlap(void) {
    MPI_Irecv(in, 1, column(1, 8), 0, 0, WORLD, requests); /* site: pending */
    MPI_Allreduce(in + 16, out, 1, MPI_INT, MPI_SUM, WORLD); /* site: reading */
}

static void folded(void) { MPI_Irecv(in, 1, column(3, 2), 0, 0, WORLD, requests); }

static void ready(void) {
    MPI_Irsend(out, 1, MPI_INT, world_rank, 0, WORLD, requests); /* site: ready */
    MPI_Recv(in, 1, MPI_INT, world_rank, 0, WORLD, IGNORE);
}

static void leaks(void) {
    for (int i = 0; i < 5; i++) column(1, 2);
    for (int i = 0; i < 2; i++) MPI_Ibsend(out, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests); /* site: overwritten */
}

static void past_static(void) { MPI_Bcast(in + 1, 64, MPI_INT, 0, WORLD); }

static void past_local(void) {
    int few[2][3] = {{0}};
    MPI_Bcast(few, 6, MPI_DOUBLE, 0, WORLD);
}

static void past_allocation(void) { MPI_Bcast(calloc(100, 1), 100, MPI_INT, 0, WORLD); }

static void interleaved(void) {
    MPI_Datatype type;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Sendrecv(in, 1, type, world_rank, 0, in + 2, 1, type, world_rank, 0, WORLD, IGNORE);
}

static void past_window(void) { MPI_Win_create(in, 2 * sizeof in, 1, MPI_INFO_NULL, WORLD, &win); }

static void open_window(int assert) {
    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(assert, win); /* site: opening */
}

static void put(int at) { MPI_Put(out, 2, MPI_INT, 0, at, 2, MPI_INT, win); } /* site: put */

static void race(void) {
    open_window(0);
    if (world_rank == 1) put(0);
    if (world_rank == 2) MPI_Get(out, 1, MPI_INT, 0, 1, 1, MPI_INT, win); /* site: get */
    MPI_Win_fence(0, win);
}

static void race_in_exposure(void) {
    MPI_Group all;
    open_window(MPI_MODE_NOSUCCEED);
    MPI_Win_get_group(win, &all);
    MPI_Win_post(all, 0, win);
    MPI_Win_start(all, 0, win);
    put(world_rank);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
}

static void put_changed(void) {
    open_window(MPI_MODE_NOSUCCEED);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    put(0);
    out[1]++;
    MPI_Win_unlock(0, win);
}

static void no_put(void) {
    open_window(MPI_MODE_NOPUT);
    if (world_rank == 1) put(0);
    MPI_Win_fence(0, win);
}

static void no_precede(void) {
    open_window(0);
    put(2 * world_rank);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
}

static void *receive(void *unused) {
    MPI_Recv(in, 1, MPI_INT, 1, 0, WORLD, IGNORE);
    return unused;
}

static void *meet(void *unused) {
    MPI_Barrier(WORLD);
    return unused;
}

/* Only rank 0 calls, so both of its threads stay inside. */
static void together(void *(*call)(void *)) {
    pthread_t thread;
    if (world_rank != 0) pause();
    pthread_create(&thread, NULL, call, NULL);
    sleep(1);
    call(NULL);
}

static void unlocked(void) { together(receive); }
static void funneled(void) { together(receive); }
static void threads_in_collectives(void) { together(meet); }

static void correct(void) {
    MPI_Datatype type = column(1, 8);
    int next = (world_rank + 1) % 3, previous = (world_rank + 2) % 3, done = 0;
    /* Columns interleave, sends may share a buffer, and messages of one size end in any order. */
    MPI_Irecv(in, 1, type, previous, 0, WORLD, &requests[0]);
    MPI_Irecv(in + 1, 4, MPI_FLOAT, previous, 0, WORLD, &requests[1]);
    MPI_Irecv(in + 9, 16, MPI_PACKED, previous, 0, WORLD, &requests[2]);
    MPI_Barrier(WORLD);
    MPI_Irsend(out, 4, MPI_INT32_T, next, 0, WORLD, &requests[3]);
    MPI_Send(out, 4, MPI_FLOAT, next, 0, WORLD);
    MPI_Send(out, 2, MPI_DOUBLE, next, 0, WORLD);
    while (!done) MPI_Request_get_status(requests[3], &done, IGNORE);
    out[0]++;
    for (int i = 3; i >= 0; i--) MPI_Wait(&requests[i], IGNORE);
    MPI_Type_free(&type);

    /* Blocks may differ in type, a sent one may repeat, and one for nobody may lie anywhere. */
    MPI_Datatype kinds[] = {MPI_INT, MPI_FLOAT, MPI_INT}, own[] = {kinds[world_rank], kinds[world_rank], kinds[world_rank]};
    MPI_Alltoallw(out, ones, (int[]){0, 0, 0}, own, in, ones, (int[]){8, 0, 4}, kinds, WORLD);
    MPI_Gatherv(out, 1, MPI_INT, in, world_rank ? (int *)8 : ones, places, MPI_INT, 0, WORLD);
    MPI_Comm neighbours = line();
    MPI_Neighbor_allgatherv(out, 1, MPI_INT, in, ones, (int[]){0, world_rank == 1}, MPI_INT, neighbours);
    MPI_Comm_free(&neighbours);

    /* Blocks may be variables that lie side by side. */
    static int low, middle, high;
    MPI_Aint starts[] = {(MPI_Aint)&low, (MPI_Aint)&middle, (MPI_Aint)&high};
    MPI_Count each[] = {1, 1, 1};
    MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT};
    MPI_Alltoallw_c(MPI_BOTTOM, each, starts, ints, in, each, (MPI_Aint[]){0, 4, 8}, ints, WORLD);

    /* A flush completes an access that has a request. */
    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    MPI_Rput(&low, 1, MPI_INT, world_rank, 0, 1, MPI_INT, win, requests);
    MPI_Win_flush(world_rank, win);
    low++;
    MPI_Wait(requests, IGNORE);
    MPI_Win_unlock_all(win), MPI_Win_free(&win);

    /* As in HPC Challenge, a broadcast of nothing holds up nobody. */
    if (world_rank == 0) MPI_Send(out, 0, MPI_INT, 1, 0, WORLD);
    MPI_Bcast(out, 0, MPI_INT, 2, WORLD);
    if (world_rank == 1) MPI_Recv(in, 0, MPI_INT, 0, 0, WORLD, IGNORE);

    /* What lies before this buffer looks like the header of a small allocation. */
    size_t *block = calloc(64, sizeof *block);
    block[1] = 33;
    MPI_Bcast(block + 2, 32, MPI_AINT, 0, WORLD);
    free(block);

    open_window(MPI_MODE_NOPRECEDE);
    put(2 * world_rank);
    MPI_Accumulate(out, 1, MPI_INT, 0, 9, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    for (int i = 0; i < 2; i++, out[0]++) put(0), MPI_Win_flush(0, win);
    MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
}

#define SCENARIO(name) {#name, name}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } all[] = {
        SCENARIO(types), SCENARIO(ignored), SCENARIO(broadcast), SCENARIO(changed), SCENARIO(overlap),
        SCENARIO(folded), SCENARIO(ready), SCENARIO(leaks), SCENARIO(past_static), SCENARIO(past_local),
        SCENARIO(past_allocation), SCENARIO(race), SCENARIO(race_in_exposure), SCENARIO(put_changed),
        SCENARIO(no_put), SCENARIO(no_precede), SCENARIO(unlocked), SCENARIO(threads_in_collectives),
        SCENARIO(gathered), SCENARIO(traded), SCENARIO(crowded), SCENARIO(past_blocks), SCENARIO(halo_changed),
        SCENARIO(leaves_early), SCENARIO(two_forms), SCENARIO(past_window), SCENARIO(funneled), SCENARIO(interleaved),
        SCENARIO(correct),
    };
    CHECK_EQ(argc, 2);
    int level = strcmp(argv[1], "funneled") ? MPI_THREAD_SERIALIZED : MPI_THREAD_FUNNELED;
    check_init_thread(strstr(argv[1], "threads") ? MPI_THREAD_MULTIPLE : level);
    CHECK_EQ(world_size, 3);
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (strcmp(argv[1], all[i].name)) continue;
        all[i].run();
        return check_finalize();
    }
    FAIL("there is no scenario %s", argv[1]);
}
