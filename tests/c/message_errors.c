/* Bad arguments to calls on messages, groups and communicators give a class and a sentence. */
// ranks: 2
#include "check.h"

#define WORLD MPI_COMM_WORLD

#define CHECK_SAYS(call, class, words)                                  \
    do {                                                                \
        char text[MPI_MAX_ERROR_STRING];                                \
        int code = (call), length;                                      \
        CHECK_ERROR(code, class);                                       \
        MPI_Error_string(code, text, &length);                          \
        if (!strstr(text, words)) FAIL("%s said \"%s\"", #call, text); \
    } while (0)

static int data[8];

static void messages(void) {
    MPI_Request request, null = MPI_REQUEST_NULL;
    MPI_Status status;
    int peer = 1 - world_rank, found;
    CHECK_SAYS(MPI_Send(data, 1, MPI_INT, 77, 0, WORLD), MPI_ERR_RANK, "rank 77: MPI_COMM_WORLD has ranks 0 to 1");
    CHECK_SAYS(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK, "MPI_ANY_SOURCE");
    CHECK_SAYS(MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "MPI_ANY_TAG");
    CHECK_SAYS(MPI_Irecv(data, 1, MPI_INT, 0, -55, WORLD, &request), MPI_ERR_TAG, "-55");
    CHECK_SAYS(MPI_Recv_init(data, 1, MPI_INT, -55, 0, WORLD, &request), MPI_ERR_RANK, "-55");
    CHECK_ERROR(MPI_Send(data, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);

    /* A refused exchange sends nothing. */
    CHECK_ERROR(MPI_Sendrecv(data, 1, MPI_INT, world_rank, 3, data + 1, 1, MPI_INT, 2, 3, WORLD, &status), MPI_ERR_RANK);
    MPI_Iprobe(world_rank, 3, WORLD, &found, &status);
    CHECK(!found);

    MPI_Send(data, 7, MPI_INT, peer, 5, WORLD);
    CHECK_SAYS(MPI_Recv(data, 3, MPI_INT, peer, 5, WORLD, &status), MPI_ERR_TRUNCATE,
               "28 bytes (a count of 7), but the receive buffer holds only 12 bytes (a count of 3)");
    CHECK(status.MPI_SOURCE == peer && status.MPI_TAG == 5);

    MPI_Datatype every_other;
    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other), MPI_Type_commit(&every_other);
    MPI_Send("abcde", 5, MPI_CHAR, peer, 6, WORLD);
    CHECK_SAYS(MPI_Recv(data, 1, every_other, peer, 6, WORLD, &status), MPI_ERR_TYPE, "middle of a value");
    MPI_Type_free(&every_other);

    CHECK_ERROR(MPI_Request_free(&null), MPI_ERR_REQUEST);
    CHECK_ERROR(MPI_Waitall(-1, &null, MPI_STATUSES_IGNORE), MPI_ERR_COUNT);
    MPI_Isend(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    CHECK_SAYS(MPI_Start(&request), MPI_ERR_REQUEST, "not persistent");
    MPI_Request stale = request;
    MPI_Wait(&request, &status);
    CHECK_SAYS(MPI_Wait(&stale, &status), MPI_ERR_REQUEST, "already been freed");
    MPI_Recv_init(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Start(&request);
    CHECK_SAYS(MPI_Start(&request), MPI_ERR_REQUEST, "still active");
    MPI_Request_free(&request);
}

static void communicators(void) {
    MPI_Comm comm = WORLD;
    MPI_Group everyone, group;
    MPI_Comm_group(WORLD, &everyone);
    CHECK_SAYS(MPI_Comm_free(&comm), MPI_ERR_COMM, "predefined");
    CHECK_SAYS(MPI_Comm_split(WORLD, -5, 0, &comm), MPI_ERR_ARG, "-5");
    CHECK_SAYS(MPI_Comm_split_type(WORLD, 9999, 0, MPI_INFO_NULL, &comm), MPI_ERR_ARG, "9999");
    CHECK_SAYS(MPI_Comm_create(MPI_COMM_SELF, everyone, &comm), MPI_ERR_GROUP, "not a member of MPI_COMM_SELF");
    CHECK_ERROR(MPI_Comm_create_group(WORLD, everyone, MPI_ANY_TAG, &comm), MPI_ERR_TAG);
    CHECK_SAYS(MPI_Comm_remote_size(WORLD, data), MPI_ERR_COMM, "not an intercommunicator");
    CHECK_SAYS(MPI_Group_incl(everyone, 2, ((int[]){1, 1}), &group), MPI_ERR_RANK, "twice");
    /* Only the leader can see these two, and the other rank must not be left waiting. */
    CHECK_SAYS(MPI_Intercomm_create(WORLD, 0, WORLD, 9, 0, &comm), MPI_ERR_RANK, "rank 9");
    CHECK_SAYS(MPI_Intercomm_create(WORLD, 0, WORLD, 0, 0, &comm), MPI_ERR_COMM, "disjoint");
    MPI_Group_free(&everyone);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    messages();
    communicators();
    return check_finalize();
}
