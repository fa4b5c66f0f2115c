/* Atomic calls and locks exclude each other, and ranks that poll a window let others through. */
#include <pthread.h>

#include "window.h"

enum { CELLS = 3000, THREADS = 3 };
#define ROUNDS (60 / world_size)

static int fetch(struct window w, int rank, int index, int operand, MPI_Op op) {
    int old;
    MPI_Fetch_and_op(&operand, &old, MPI_INT, rank, at(w, rank, index), op, w.win);
    MPI_Win_flush(rank, w.win);
    return old;
}

/* Single and long updates, local and remote, all land on rank 0's first int. */
static void counter(struct window w) {
    static int ones[CELLS];
    for (int i = 0; i < CELLS; i++) ones[i] = 1;
    MPI_Win_lock_all(0, w.win);
    for (int round = 0, last = -1; round < ROUNDS; round++) {
        MPI_Accumulate(ones, CELLS, MPI_INT, 0, at(w, 0, 0), CELLS, MPI_INT, MPI_SUM, w.win);
        int seen = fetch(w, 0, 0, 1, MPI_SUM);
        CHECK(seen >= last + 2);
        last = seen;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(fetch(w, 0, 0, 0, MPI_NO_OP), 2 * ROUNDS * world_size);
    CHECK_EQ(fetch(w, 0, CELLS - 1, 0, MPI_NO_OP), ROUNDS * world_size);
    MPI_Win_unlock_all(w.win);
}

/* Counters carry between their bytes and wrap, and leave their neighbours alone. */
static void widths(struct window w) {
    int to = next_rank();
    long long wide = 0xffffffff, wide_old;
    double real = 0.75, real_old;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, w.win);
    for (int round = 0; round < 3; round++) {
        MPI_Fetch_and_op(&wide, &wide_old, MPI_LONG_LONG, to, at(w, to, 2), MPI_SUM, w.win);
        MPI_Fetch_and_op(&real, &real_old, MPI_DOUBLE, to, at(w, to, 4), MPI_SUM, w.win);
        CHECK_EQ(fetch(w, to, 0, -1, MPI_SUM), -round);
        CHECK(wide_old == round * wide && real_old == round * real);
    }
    CHECK_EQ(fetch(w, to, 1, 5, MPI_MAX), 0);
    CHECK_EQ(fetch(w, to, 1, 0, MPI_NO_OP), 5);
    MPI_Win_unlock(to, w.win);
}

static void swapping(struct window w) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    for (int done = 0, guess = 0, old; done < ROUNDS; guess = old) {
        int next = guess + 1;
        MPI_Compare_and_swap(&next, &guess, &old, MPI_INT, 0, at(w, 0, 0), w.win);
        MPI_Win_flush_local(0, w.win);
        done += old == guess;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(fetch(w, 0, 0, 0, MPI_NO_OP), ROUNDS * world_size);
    MPI_Win_unlock(0, w.win);
}

static void read_pair(struct window w, int pair[2]) {
    MPI_Get(pair, 2, MPI_INT, 0, at(w, 0, 0), 2, MPI_INT, w.win);
    MPI_Win_flush(0, w.win);
    CHECK_EQ(pair[0], pair[1]);
}

/* Writers raise two ints one after the other, and no holder of a lock sees them differ. */
static void locking(struct window w) {
    int pair[2];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        read_pair(w, pair);
        for (int i = 0; i < 2; i++) {
            pair[i]++;
            MPI_Put(&pair[i], 1, MPI_INT, 0, at(w, 0, i), 1, MPI_INT, w.win);
            MPI_Win_flush_all(w.win);
        }
        MPI_Win_unlock(0, w.win);
        round % 2 ? MPI_Win_lock_all(0, w.win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        read_pair(w, pair);
        round % 2 ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(0, w.win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) CHECK_EQ(w.ints[1], ROUNDS * world_size);
}

/* A token goes round while each rank polls its own memory, in a different way each lap. */
static void polling(struct window w) {
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    for (int lap = 1; lap <= 3; lap++) {
        if (world_rank == 0) fetch(w, next_rank(), 0, lap, MPI_REPLACE);
        for (int seen = 0; seen != lap;) {
            MPI_Request request;
            if (lap == 1) {
                MPI_Win_sync(w.win);
                seen = *(volatile int *)w.ints;
            } else if (lap == 2) {
                seen = fetch(w, world_rank, 0, 0, MPI_NO_OP);
            } else {
                MPI_Rget(&seen, 1, MPI_INT, world_rank, at(w, world_rank, 0), 1, MPI_INT, w.win, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            }
        }
        if (world_rank != 0) CHECK_EQ(fetch(w, next_rank(), 0, lap, MPI_REPLACE), lap - 1);
    }
    MPI_Win_unlock_all(w.win);
}

static void *count_up(void *window) {
    for (int round = 0; round < ROUNDS; round++) fetch(*(struct window *)window, 0, 0, 1, MPI_SUM);
    return NULL;
}

static void threads(struct window w) {
    pthread_t thread[THREADS];
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < THREADS; i++) CHECK_EQ(pthread_create(&thread[i], NULL, count_up, &w), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(thread[i], NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(fetch(w, 0, 0, 0, MPI_NO_OP), THREADS * ROUNDS * world_size);
    MPI_Win_unlock_all(w.win);
}

int main(void) {
    check_init_thread(MPI_THREAD_MULTIPLE);
    for_each_flavor(counter, CELLS);
    for_each_flavor(widths, 6);
    for_each_flavor(swapping, 1);
    for_each_flavor(locking, 2);
    for_each_flavor(polling, 1);
    for_each_flavor(threads, 1);
    return check_finalize();
}
