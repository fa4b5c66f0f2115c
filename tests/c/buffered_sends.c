/* The buffers of the process, of a communicator and of a session. */
// ranks: 2
#include "check.h"

enum { BYTES = 2 << 20, ROOM = BYTES + MPI_BSEND_OVERHEAD, GO = 1 };

static char data[BYTES], room[ROOM];

/* Rank 1 receives only once rank 0 has filled the buffer and overwritten the data. */
static void fill_buffer(MPI_Comm comm) {
    if (world_rank == 0) {
        memset(data, 5, BYTES);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        CHECK_EQ(MPI_Bsend(data, BYTES, MPI_CHAR, 1, 0, comm), MPI_SUCCESS);
        CHECK_ERROR(MPI_Bsend(data, BYTES, MPI_CHAR, 1, 0, comm), MPI_ERR_BUFFER);
        memset(data, 0, BYTES);
        MPI_Send(NULL, 0, MPI_CHAR, 1, GO, comm);
    } else {
        MPI_Recv(NULL, 0, MPI_CHAR, 0, GO, comm, MPI_STATUS_IGNORE);
        MPI_Recv(data, BYTES, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(data[0] == 5 && data[BYTES - 1] == 5);
        memset(data, 0, BYTES);
    }
}

int main(void) {
    void *address;
    int size;
    MPI_Request flush;
    MPI_Comm comm;
    MPI_Session session;
    MPI_Group group;
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Bsend(data, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD), MPI_ERR_BUFFER);

    MPI_Buffer_attach(room, ROOM);
    CHECK_ERROR(MPI_Buffer_attach(room, ROOM), MPI_ERR_BUFFER);
    fill_buffer(MPI_COMM_WORLD);
    MPI_Buffer_flush();
    fill_buffer(MPI_COMM_WORLD);
    MPI_Buffer_detach(&address, &size);
    CHECK(address == room && size == ROOM);

    /* The narrower buffers take precedence, though this one would never be full. */
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "buffered", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Session_attach_buffer(session, room, ROOM);
    fill_buffer(comm);
    MPI_Session_iflush_buffer(session, &flush);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    fill_buffer(comm);
    MPI_Session_detach_buffer(session, &address, &size);

    MPI_Comm_attach_buffer(comm, room, ROOM);
    fill_buffer(comm);
    MPI_Comm_detach_buffer(comm, &address, &size);
    CHECK(address == room && size == ROOM);
    MPI_Comm_disconnect(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);

    MPI_Buffer_detach(&address, &size);
    CHECK(address == MPI_BUFFER_AUTOMATIC);
    return check_finalize();
}
