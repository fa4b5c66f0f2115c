/* Intercommunicators between the even and the odd ranks, and what can be made of them. */
// ranks: 2 5
#include "check.h"

#define WORLD MPI_COMM_WORLD

static int parity, own_size, other_size;

/* Each member trades with each remote one, whose rank r is world rank 2r or 2r + 1. Frees it. */
static void check_sides(MPI_Comm inter, int expected_size, int expected_remote_size) {
    int is_inter, size, remote_size, got;
    MPI_Request sends[8];
    MPI_Comm_test_inter(inter, &is_inter);
    MPI_Comm_size(inter, &size);
    MPI_Comm_remote_size(inter, &remote_size);
    CHECK(is_inter && size == expected_size && remote_size == expected_remote_size);
    for (int r = 0; r < remote_size; r++) MPI_Isend(&world_rank, 1, MPI_INT, r, 0, inter, &sends[r]);
    for (int r = 0; r < remote_size; r++) {
        MPI_Status status;
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, inter, &status);
        CHECK_EQ(got, 2 * status.MPI_SOURCE + !parity);
    }
    MPI_Waitall(remote_size, sends, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&inter);
}

static void merges(MPI_Comm inter) {
    MPI_Comm merged;
    int rank, sum;
    MPI_Intercomm_merge(inter, !parity, &merged);
    MPI_Comm_rank(merged, &rank);
    CHECK_EQ(rank, world_rank / 2 + (parity ? 0 : other_size));
    MPI_Comm_free(&merged);
    /* On a tie either order is right, if both sides take the same. */
    MPI_Intercomm_merge(inter, 1, &merged);
    MPI_Comm_rank(merged, &rank);
    MPI_Allreduce(&(int){1 << rank}, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK_EQ(sum, (1 << world_size) - 1);
    MPI_Comm_free(&merged);
}

int main(void) {
    MPI_Comm side, inter, made;
    MPI_Group own, other, first;
    MPI_Request request;
    check_init();
    parity = world_rank % 2, own_size = (world_size + 1 - parity) / 2, other_size = world_size - own_size;
    MPI_Comm_split(WORLD, parity, 0, &side);
    /* Each side's last rank leads. */
    MPI_Intercomm_create(side, own_size - 1, WORLD, 2 * (other_size - 1) + !parity, 3, &inter);

    /* Past the point where the ids that need no message run out. */
    for (int i = 0; i < 260; i++) {
        if (i < 258) MPI_Comm_idup(inter, &made, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        else MPI_Comm_dup(inter, &made);
        if (i > 250) check_sides(made, own_size, other_size);
        else MPI_Comm_free(&made);
    }
    merges(inter);

    MPI_Comm_split(inter, world_rank < 2 ? 0 : 1 + parity, 0, &made);
    if (world_rank < 2) check_sides(made, 1, 1);
    else CHECK(made == MPI_COMM_NULL);

    MPI_Comm_group(inter, &own);
    MPI_Comm_remote_group(inter, &other);
    MPI_Group_incl(own, 1, (int[]){0}, &first);
    MPI_Comm_create(inter, parity ? own : first, &made);
    if (parity) check_sides(made, own_size, 1);
    else if (world_rank == 0) check_sides(made, 1, other_size);
    else CHECK(made == MPI_COMM_NULL);

    int result;
    MPI_Intercomm_create_from_groups(own, 0, other, 0, "sides", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
    MPI_Comm_compare(made, inter, &result);
    CHECK_EQ(result, MPI_CONGRUENT);
    check_sides(made, own_size, other_size);

    check_sides(inter, own_size, other_size);
    MPI_Group_free(&own), MPI_Group_free(&other), MPI_Group_free(&first), MPI_Comm_free(&side);
    return check_finalize();
}
