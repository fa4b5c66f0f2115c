/* Threads that make communicators, and that complete, cancel and feed each other's requests. */
// ranks: 1 3
#include <pthread.h>
#include <stdint.h>

#include "check.h"

enum { THREADS = 3 };
#define WORLD MPI_COMM_WORLD

static MPI_Comm parents[THREADS];
static MPI_Group everyone;
static MPI_Request shared;

static void in_threads(void *(*body)(void *), void (*meanwhile)(void), int count) {
    pthread_t threads[THREADS];
    for (intptr_t t = 0; t < count; t++) CHECK(!pthread_create(&threads[t], NULL, body, (void *)t));
    if (meanwhile) meanwhile();
    for (int t = 0; t < count; t++) pthread_join(threads[t], NULL);
}

/* Each rank's threads take the parents in another order. */
static void *make_communicators(void *index) {
    int which = ((intptr_t)index + world_rank) % THREADS, sum;
    for (int round = 0; round < 30; round++) {
        MPI_Comm comm;
        if (round % 3 == 0) MPI_Comm_dup(parents[which], &comm);
        if (round % 3 == 1) MPI_Comm_split(parents[which], 0, -world_rank, &comm);
        if (round % 3 == 2) MPI_Comm_create_group(WORLD, everyone, which, &comm);
        MPI_Allreduce(&which, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQ(sum, which * world_size);
        MPI_Comm_free(&comm);
    }
    return NULL;
}

static void *cancel_shared(void *unused) { return MPI_Cancel(&(MPI_Request){shared}), unused; }
static void *complete_shared(void *unused) { return MPI_Grequest_complete(shared), unused; }
static void *ready_own_partition(void *index) { return MPI_Pready((intptr_t)index, shared), NULL; }

static MPI_Status outcome;
static void wait_for_shared(void) { MPI_Wait(&(MPI_Request){shared}, &outcome); }

static int on_query(void *state, MPI_Status *status) { return status->MPI_TAG = *(int *)state, MPI_SUCCESS; }
static int on_free(void *state) { return (void)state, MPI_SUCCESS; }
static int on_cancel(void *state, int complete) { return (void)state, (void)complete, MPI_SUCCESS; }

int main(void) {
    int got[THREADS], cancelled, tag = 12;
    check_init_thread(MPI_THREAD_MULTIPLE);
    MPI_Comm_group(WORLD, &everyone);
    for (int t = 0; t < THREADS; t++) MPI_Comm_dup(WORLD, &parents[t]);
    in_threads(make_communicators, NULL, THREADS);

    MPI_Irecv(got, 1, MPI_INT, MPI_ANY_SOURCE, 5, WORLD, &shared);
    in_threads(cancel_shared, wait_for_shared, 1);
    MPI_Test_cancelled(&outcome, &cancelled);
    CHECK(cancelled);

    MPI_Grequest_start(on_query, on_free, on_cancel, &tag, &shared);
    in_threads(complete_shared, wait_for_shared, 1);
    CHECK_EQ(outcome.MPI_TAG, tag);

    MPI_Request receive;
    int sent[THREADS] = {7, 8, 9};
    MPI_Psend_init(sent, THREADS, 1, MPI_INT, (world_rank + 1) % world_size, 0, WORLD, MPI_INFO_NULL, &shared);
    MPI_Precv_init(got, 1, THREADS, MPI_INT, (world_rank + world_size - 1) % world_size, 0, WORLD, MPI_INFO_NULL, &receive);
    MPI_Start(&shared), MPI_Start(&receive);
    in_threads(ready_own_partition, wait_for_shared, THREADS);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, sent, sizeof got));
    MPI_Request_free(&shared), MPI_Request_free(&receive);
    return check_finalize();
}
