/* Every send mode, in its blocking, nonblocking and persistent form, round a ring. */
// ranks: 1 2 3
#include "check.h"

enum { LARGE = 300000, TAG = 7 };
#define WORLD MPI_COMM_WORLD

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Start(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static const struct {
    Send *blocking;
    Start *nonblocking, *persistent;
} MODES[] = {
    {MPI_Send, MPI_Isend, MPI_Send_init},
    {MPI_Ssend, MPI_Issend, MPI_Ssend_init},
    {MPI_Bsend, MPI_Ibsend, MPI_Bsend_init},
    {MPI_Rsend, MPI_Irsend, MPI_Rsend_init},
};

static int out[LARGE], in[LARGE + 1], left, right;

static void fill(int count, int mark) {
    for (int i = 0; i < count; i++) out[i] = i + mark + world_rank;
    in[count] = -1;
}

static void check_arrival(const MPI_Status *status, int count, int mark) {
    int got;
    MPI_Get_count(status, MPI_INT, &got);
    CHECK_EQ(got, count);
    CHECK_EQ(status->MPI_SOURCE, left);
    CHECK_EQ(status->MPI_TAG, TAG);
    for (int i = 0; i < count; i++) CHECK_EQ(in[i], i + mark + left);
    CHECK_EQ(in[count], -1);
}

static void each_form(int mode, int count) {
    MPI_Request receive, send, persistent;
    MPI_Status status;
    MPI_Recv_init(in, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
    MODES[mode].persistent(out, count, MPI_INT, right, TAG, WORLD, &persistent);
    for (int form = 0; form < 4; form++) {
        fill(count, form);
        MPI_Start(&receive);
        MPI_Barrier(WORLD); /* as a ready send demands */
        send = MPI_REQUEST_NULL;
        if (form == 0) MODES[mode].blocking(out, count, MPI_INT, right, TAG, WORLD);
        if (form == 1) MODES[mode].nonblocking(out, count, MPI_INT, right, TAG, WORLD, &send);
        if (form >= 2) send = persistent, MPI_Startall(1, &send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(send == (form >= 2 ? persistent : MPI_REQUEST_NULL));
        MPI_Wait(&receive, &status);
        check_arrival(&status, count, form);
    }
    MPI_Request_free(&receive);
    MPI_Request_free(&persistent);
}

static void exchanges(int count) {
    MPI_Request request;
    MPI_Status status;
    for (int form = 0; form < 4; form++) {
        fill(count, form);
        if (form >= 2) memcpy(in, out, count * sizeof *in);
        if (form == 0) MPI_Sendrecv(out, count, MPI_INT, right, TAG, in, LARGE, MPI_INT, left, TAG, WORLD, &status);
        if (form == 1) MPI_Isendrecv(out, count, MPI_INT, right, TAG, in, LARGE, MPI_INT, left, TAG, WORLD, &request);
        if (form == 2) MPI_Sendrecv_replace(in, count, MPI_INT, right, TAG, left, TAG, WORLD, &status);
        if (form == 3) MPI_Isendrecv_replace(in, count, MPI_INT, right, TAG, left, TAG, WORLD, &request);
        if (form % 2) MPI_Wait(&request, &status);
        check_arrival(&status, count, form);
    }
}

static void probes(int count) {
    for (int form = 0, found = 0; form < 4; form++, found = 0) {
        MPI_Request send, receive;
        MPI_Message message;
        MPI_Status probed, status;
        fill(count, form);
        MPI_Isend(out, count, MPI_INT, right, TAG, WORLD, &send);
        if (form == 0) MPI_Probe(MPI_ANY_SOURCE, TAG, WORLD, &probed);
        while (form == 1 && !found) MPI_Iprobe(left, MPI_ANY_TAG, WORLD, &found, &probed);
        if (form == 2) MPI_Mprobe(left, TAG, WORLD, &message, &probed);
        while (form == 3 && !found) MPI_Improbe(left, TAG, WORLD, &found, &message, &probed);
        if (form < 2) MPI_Recv(in, count, MPI_INT, left, TAG, WORLD, &status);
        if (form == 2) MPI_Mrecv(in, count, MPI_INT, &message, &status);
        if (form == 3) MPI_Imrecv(in, count, MPI_INT, &message, &receive), MPI_Wait(&receive, &status);
        CHECK(form < 2 || message == MPI_MESSAGE_NULL);
        check_arrival(&probed, count, form);
        check_arrival(&status, count, form);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
}

static void check_from_nobody(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK(status->MPI_SOURCE == MPI_PROC_NULL && status->MPI_TAG == MPI_ANY_TAG && count == 0);
}

static void nobody(void) {
    MPI_Status statuses[4];
    MPI_Request request;
    MPI_Message message;
    in[0] = -1;
    MPI_Ssend(out, 1, MPI_INT, MPI_PROC_NULL, TAG, WORLD);
    MPI_Send(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, TAG, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_PROC_NULL, TAG, WORLD, &statuses[0]);
    MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, TAG, WORLD, &request);
    MPI_Wait(&request, &statuses[1]);
    MPI_Mprobe(MPI_PROC_NULL, TAG, WORLD, &message, &statuses[2]);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(in, 1, MPI_INT, &message, &statuses[3]);
    for (int i = 0; i < 4; i++) check_from_nobody(&statuses[i]);
    CHECK_EQ(in[0], -1);
}

int main(void) {
    check_init();
    left = (world_rank + world_size - 1) % world_size, right = (world_rank + 1) % world_size;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    const int counts[] = {0, 3, LARGE};
    for (int c = 0; c < 3; c++) {
        for (int mode = 0; mode < 4; mode++) each_form(mode, counts[c]);
        exchanges(counts[c]);
        probes(counts[c]);
    }
    nobody();
    return check_finalize();
}
