/* Groups, and every way to make an intracommunicator. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static MPI_Group everyone;

/* The members are the world ranks first, first + step, ..., and messages reach them. Frees it. */
static void check_members(MPI_Comm comm, int first, int step, int expected_size) {
    int rank, size, from;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    CHECK_EQ(size, expected_size);
    CHECK_EQ(first + rank * step, world_rank);
    MPI_Sendrecv(&world_rank, 1, MPI_INT, (rank + 1) % size, 0, &from, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm,
                 MPI_STATUS_IGNORE);
    CHECK_EQ(from, first + (rank + size - 1) % size * step);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

static int compared(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

static void parts(void) {
    MPI_Comm comm;
    MPI_Group same_parity, rest, whole;
    int parity = world_rank % 2, half = (world_size + 1 - parity) / 2, result;
    MPI_Comm_split(WORLD, 0, -world_rank, &comm);
    CHECK_EQ(compared(comm, WORLD), world_size == 1 ? MPI_CONGRUENT : MPI_SIMILAR);
    check_members(comm, world_size - 1, -1, world_size);
    MPI_Comm_split(WORLD, parity ? MPI_UNDEFINED : 9, 0, &comm);
    if (parity) CHECK(comm == MPI_COMM_NULL);
    else check_members(comm, 0, 2, half);

    MPI_Group_range_incl(everyone, 1, (int[][3]){{parity, world_size - 1, 2}}, &same_parity);
    MPI_Comm_create(WORLD, same_parity, &comm);
    check_members(comm, parity, 2, half);
    for (int again = 0; again < 3; again++) {
        MPI_Comm_create_group(WORLD, same_parity, 5, &comm);
        check_members(comm, parity, 2, half);
    }
    MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, &comm);
    CHECK(comm == MPI_COMM_NULL);

    MPI_Group_difference(everyone, same_parity, &rest);
    CHECK_EQ(rest == MPI_GROUP_EMPTY, world_size == 1);
    MPI_Group_rank(rest, &result);
    CHECK_EQ(result, MPI_UNDEFINED);
    MPI_Group_union(rest, same_parity, &whole);
    MPI_Group_compare(whole, everyone, &result);
    CHECK(result == MPI_IDENT || result == MPI_SIMILAR);
    int translated[2];
    MPI_Group_translate_ranks(everyone, 2, (int[]){world_rank, MPI_PROC_NULL}, same_parity, translated);
    CHECK(translated[0] == world_rank / 2 && translated[1] == MPI_PROC_NULL);
    MPI_Group_free(&same_parity), MPI_Group_free(&rest), MPI_Group_free(&whole);
}

static MPI_Comm split_guided(int type, const char *key, const char *value) {
    MPI_Info info;
    MPI_Comm comm;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    MPI_Comm_split_type(WORLD, type, 0, info, &comm);
    MPI_Info_free(&info);
    return comm;
}

static void by_hardware(void) {
    MPI_Comm comm;
    MPI_Comm_split_type(WORLD, world_rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, 0, MPI_INFO_NULL, &comm);
    if (world_rank) check_members(comm, 1, 1, world_size - 1);
    else CHECK(comm == MPI_COMM_NULL);
    check_members(split_guided(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "mpi_shared_memory"), 0, 1, world_size);
    check_members(split_guided(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF"), world_rank, 1, 1);
    CHECK(split_guided(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "abacus") == MPI_COMM_NULL);
    comm = split_guided(MPI_COMM_TYPE_HW_UNGUIDED, "unused", "-");
    if (comm != MPI_COMM_NULL) {
        CHECK_EQ(compared(comm, WORLD), MPI_UNEQUAL);
        MPI_Comm_free(&comm);
    }
}

/* Enough duplicates, wide and deep, to use up the ids that need no message several times. */
static void duplicates(void) {
    enum { N = 600, DEEP = 12 };
    static MPI_Comm comms[N];
    static MPI_Request requests[N];
    static int marks[N];
    for (int c = 0; c < N; c++) {
        MPI_Comm parent = c > 0 && c < DEEP ? comms[c - 1] : WORLD;
        requests[c] = MPI_REQUEST_NULL;
        if (c % 50 > 4) MPI_Comm_idup(parent, &comms[c], &requests[c]);
        else MPI_Comm_dup(parent, &comms[c]);
        if (c < DEEP) MPI_Wait(&requests[c], MPI_STATUS_IGNORE);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(compared(comms[0], WORLD), MPI_CONGRUENT);
    for (int c = 0; c < N; c++) marks[c] = c, MPI_Isend(&marks[c], 1, MPI_INT, (world_rank + 1) % world_size, 0, comms[c], &requests[c]);
    for (int c = N - 1, got; c >= 0; c--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[c], MPI_STATUS_IGNORE);
        CHECK_EQ(got, c);
        MPI_Comm_free(&comms[c]);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
}

static void names_and_hints(void) {
    char text[MPI_MAX_OBJECT_NAME];
    int length, found;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Info_free(&info);
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get_string(info, "mpi_assert_no_any_tag", &(int){sizeof text}, text, &found);
    CHECK(found && !strcmp(text, "true"));
    MPI_Info_free(&info);

    MPI_Comm_get_name(comm, text, &length);
    CHECK_EQ(length, 0);
    MPI_Comm_set_name(comm, " halo  ");
    MPI_Comm_get_name(comm, text, &length);
    CHECK(!strcmp(text, " halo"));
    MPI_Comm_get_name(WORLD, text, &length);
    CHECK(!strcmp(text, "MPI_COMM_WORLD"));
    MPI_Comm_free(&comm);
}

int main(void) {
    check_init();
    MPI_Comm_group(WORLD, &everyone);
    parts();
    by_hardware();
    duplicates();
    names_and_hints();
    MPI_Group_free(&everyone);
    return check_finalize();
}
