/* Every way to complete, inspect, cancel and free requests. */
// ranks: 1 2
#include "check.h"

enum { N = 5, NULL_AT = 1, INACTIVE_AT = 3 };
#define WORLD MPI_COMM_WORLD

static int got[N], peer;
static MPI_Request requests[N];
static MPI_Status statuses[N];

/* Receives at the even indices, whose tags are their indices. */
static void post(void) {
    for (int i = 0; i < N; i += 2) MPI_Irecv(&got[i], 1, MPI_INT, peer, i, WORLD, &requests[i]);
}

static void satisfy(int index) {
    MPI_Barrier(WORLD);
    MPI_Send(&index, 1, MPI_INT, peer, index, WORLD);
}

static void check_empty(const MPI_Status *status) {
    int count, cancelled;
    MPI_Get_count(status, MPI_INT, &count);
    MPI_Test_cancelled(status, &cancelled);
    CHECK(status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG && !count && !cancelled);
}

static void any_and_some(void) {
    int index, flag, count, indices[N];
    post();
    MPI_Testany(N, requests, &index, &flag, statuses);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Testsome(N, requests, &count, indices, statuses);
    CHECK_EQ(count, 0);

    satisfy(4);
    while (!flag) MPI_Request_get_status_any(N, requests, &index, &flag, statuses);
    CHECK(index == 4 && requests[4] != MPI_REQUEST_NULL);
    MPI_Waitany(N, requests, &index, statuses);
    CHECK(index == 4 && statuses[0].MPI_TAG == 4 && requests[4] == MPI_REQUEST_NULL);

    satisfy(2), satisfy(0);
    while (count < 2) MPI_Request_get_status_some(N, requests, &count, indices, statuses);
    MPI_Waitsome(N, requests, &count, indices, statuses);
    CHECK(count == 2 && indices[0] == 0 && indices[1] == 2 && statuses[1].MPI_TAG == 2 && got[2] == 2);

    MPI_Waitsome(N, requests, &count, indices, statuses);
    MPI_Waitany(N, requests, &index, statuses);
    CHECK(count == MPI_UNDEFINED && index == MPI_UNDEFINED);
    check_empty(statuses);
}

static void all(void) {
    int flag;
    post();
    satisfy(0), satisfy(2);
    MPI_Testall(N, requests, &flag, statuses);
    CHECK(!flag && requests[0] != MPI_REQUEST_NULL);
    satisfy(4);
    while (!flag) MPI_Request_get_status_all(N, requests, &flag, MPI_STATUSES_IGNORE);
    statuses[0].MPI_ERROR = 77;
    MPI_Testall(N, requests, &flag, statuses);
    CHECK(flag && statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[4].MPI_SOURCE == peer);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[INACTIVE_AT] != MPI_REQUEST_NULL);
    check_empty(&statuses[NULL_AT]), check_empty(&statuses[INACTIVE_AT]);
}

/* The error goes to the request's communicator, while the world's handler stays fatal. */
static void failure_in_status(void) {
    MPI_Comm comm;
    MPI_Request three[3];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int i = 0; i < 3; i++) MPI_Irecv(&got[i], 1, MPI_INT, peer, i, comm, &three[i]), statuses[i].MPI_ERROR = -1;
    for (int i = 0; i < 3; i++) MPI_Send((int[]){8, 9}, 1 + (i == 1), MPI_INT, peer, i, comm);
    CHECK_ERROR(MPI_Waitall(3, three, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[2].MPI_ERROR == MPI_SUCCESS);
    CHECK_ERROR(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    CHECK(statuses[1].MPI_TAG == 1 && got[1] == 8 && got[2] == 8);
    MPI_Comm_free(&comm);
}

static void cancel_and_free(void) {
    int cancelled;
    MPI_Start(&requests[INACTIVE_AT]);
    MPI_Cancel(&requests[INACTIVE_AT]);
    MPI_Wait(&requests[INACTIVE_AT], statuses);
    MPI_Test_cancelled(statuses, &cancelled);
    CHECK(cancelled);

    /* Nobody else is involved in cancelling a send to oneself, so one test is enough. */
    static const int value = 31;
    int done;
    MPI_Issend(&value, 1, MPI_INT, 0, 8, MPI_COMM_SELF, requests);
    MPI_Cancel(requests);
    MPI_Test(requests, &done, statuses);
    MPI_Test_cancelled(statuses, &cancelled);
    CHECK(done && cancelled);

    MPI_Issend(&value, 1, MPI_INT, peer, 9, WORLD, requests);
    MPI_Request_free(requests);
    MPI_Recv(got, 1, MPI_INT, peer, 9, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(got[0], value);
}

struct calls {
    int queries, frees, cancels, free_result;
};

static int on_query(void *state, MPI_Status *status) {
    ((struct calls *)state)->queries++;
    status->MPI_TAG = 44;
    return MPI_Status_set_elements(status, MPI_INT, 3);
}

static int on_free(void *state) {
    struct calls *calls = state;
    return calls->frees++, calls->free_result;
}

static int on_cancel(void *state, int complete) { return ((struct calls *)state)->cancels += 1 + complete, MPI_SUCCESS; }

static void generalized(void) {
    struct calls calls = {0};
    MPI_Request request, copy;
    int flag, count;
    MPI_Grequest_start(on_query, on_free, on_cancel, &calls, &request);
    MPI_Cancel(&request);
    MPI_Test(&request, &flag, statuses);
    CHECK(!flag && calls.cancels == 1 && calls.queries == 0);
    MPI_Grequest_complete(request);
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    MPI_Wait(&request, statuses);
    MPI_Get_count(statuses, MPI_INT, &count);
    CHECK(flag && calls.queries == 2 && calls.frees == 1 && count == 3 && statuses[0].MPI_TAG == 44);

    /* The free function waits for whichever comes last of freeing and completing. */
    MPI_Grequest_start(on_query, on_free, on_cancel, &calls, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK_EQ(calls.frees, 1);
    MPI_Grequest_complete(copy);
    CHECK_EQ(calls.frees, 2);

    calls.free_result = MPI_ERR_IO;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Grequest_start(on_query, on_free, on_cancel, &calls, &request);
    MPI_Grequest_complete(request);
    CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_IO);
}

int main(void) {
    check_init();
    peer = world_size - 1 - world_rank;
    requests[NULL_AT] = MPI_REQUEST_NULL;
    MPI_Recv_init(got, 1, MPI_INT, peer, 99, WORLD, &requests[INACTIVE_AT]);
    any_and_some();
    all();
    failure_in_status();
    cancel_and_free();
    generalized();
    MPI_Request_free(&requests[INACTIVE_AT]);

    /* MPI_Finalize ends a long message that neither side waits for. */
    static char sent[4 << 20], received[sizeof sent];
    memset(sent, 7, sizeof sent);
    if (world_size <= 2) {
        MPI_Irecv(received, sizeof sent, MPI_BYTE, peer, 98, WORLD, &requests[0]);
        MPI_Isend(sent, sizeof sent, MPI_BYTE, peer, 98, WORLD, &requests[1]);
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
    }
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    CHECK(world_size > 2 || memcmp(sent, received, sizeof sent) == 0);
    return check_passed();
}
