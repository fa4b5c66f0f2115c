/* Sessions before, during and after the world model. */
// ranks: 1 3
#include "check.h"

static int size_from_info(MPI_Session session, const char *set) {
    MPI_Info info;
    char text[16];
    int found;
    MPI_Session_get_pset_info(session, set, &info);
    MPI_Info_get_string(info, "mpi_size", &(int){sizeof text}, text, &found);
    MPI_Info_free(&info);
    return found ? atoi(text) : -1;
}

/* Makes a communicator of every process set, and returns the size of the largest. */
static int use_session(void) {
    MPI_Session session;
    MPI_Group group;
    int sets, largest = 0;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    CHECK_ERROR(MPI_Group_from_session_pset(session, "mpi://NOWHERE", &group), MPI_ERR_ARG);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
    CHECK(sets >= 2);
    for (int n = 0; n < sets; n++) {
        char name[MPI_MAX_PSET_NAME_LEN];
        int length = 0, members = 1;
        MPI_Comm comm;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &length, NULL);
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, n, &length, name);
        CHECK_EQ(length, strlen(name) + 1);
        MPI_Group_from_session_pset(session, name, &group);
        MPI_Comm_create_from_group(group, "org.example.test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
        MPI_Allreduce(MPI_IN_PLACE, &members, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQ(members, size_from_info(session, name));
        CHECK_ERROR(MPI_Send(NULL, 0, MPI_INT, members, 0, comm), MPI_ERR_RANK);
        largest = members > largest ? members : largest;
        MPI_Group_free(&group), MPI_Comm_free(&comm);
    }
    CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
    CHECK(session == MPI_SESSION_NULL);
    return largest;
}

int main(void) {
    int initialized, before = use_session();
    CHECK_EQ(use_session(), before);
    MPI_Initialized(&initialized);
    CHECK(!initialized);
    check_init();
    CHECK_EQ(before, world_size);
    CHECK_EQ(use_session(), world_size);
    MPI_Finalize();
    CHECK_EQ(use_session(), world_size);
    return check_passed();
}
