/* Collectives that move data, in all three forms, within one group and between two. */
#include "forms.h"

static MPI_Comm comm;
static int rank, partners, inter, in_place;

/* Blocks of different sizes in reverse order, with a gap after each. Returns the room needed. */
static int lay_out(int *counts, int *at, int count, int shift) {
    int total = 0;
    for (int r = partners - 1; r >= 0; r--) {
        counts[r] = (r + shift) % 3 * count;
        at[r] = total;
        total += counts[r] + 1;
    }
    return total;
}

/* `root` is as this rank must name it. */
static void rooted(int root, int count) {
    int is_root = root == MPI_ROOT || (!inter && root == rank), has_block = root >= 0;
    int counts[partners], at[partners], room = lay_out(counts, at, count, 1) + partners * count;
    int *all = untouched(room), *own = untouched(2 * count), mine = (rank + 1) % 3 * count;
    void *own_argument = is_root && in_place ? MPI_IN_PLACE : has_block ? own : NULL;
    /* What matters only at the root is invalid elsewhere. */
    int *all_argument = is_root ? all : NULL;
    MPI_Datatype all_type = is_root ? MPI_INT : MPI_DATATYPE_NULL;

    if (is_root) fill(own, 9, 0, count);
    RUN(Bcast, Ibcast, own, count, MPI_INT, root, comm);
    if (has_block) CHECK_BLOCK(own, 9, 0, count);

    fill(is_root && in_place ? all + rank * count : own, rank, 1, count);
    RUN(Gather, Igather, own_argument, count, MPI_INT, all_argument, count, all_type, root, comm);
    for (int r = 0; is_root && r < partners; r++) CHECK_BLOCK(all + r * count, r, 1, count);

    for (int r = 0; r < partners; r++) fill(all + r * count, 2, r, count);
    RUN(Scatter, Iscatter, all_argument, count, all_type, own_argument, count, MPI_INT, root, comm);
    if (own_argument == own) CHECK_BLOCK(own, 2, rank, count);

    memset(all, 0xff, room * sizeof *all);
    fill(is_root && in_place ? all + at[rank] : own, rank, 3, mine);
    RUN(Gatherv, Igatherv, own_argument, mine, MPI_INT, all_argument, is_root ? counts : NULL,
        is_root ? at : NULL, all_type, root, comm);
    for (int r = 0; is_root && r < partners; r++) {
        CHECK_BLOCK(all + at[r], r, 3, counts[r]);
        CHECK_EQ(all[at[r] + counts[r]], UNTOUCHED);
    }

    for (int r = 0; r < partners; r++) fill(all + at[r], 4, r, counts[r]);
    RUN(Scatterv, Iscatterv, all_argument, counts, at, all_type, own_argument, mine, MPI_INT, root, comm);
    if (own_argument == own) CHECK_BLOCK(own, 4, rank, mine);
    free(all), free(own);
}

static void allgathers(int count) {
    int counts[partners], at[partners], room = lay_out(counts, at, count, 1) + partners * count;
    int *all = untouched(room), *own = untouched(2 * count), mine = (rank + 1) % 3 * count;
    void *send = in_place ? MPI_IN_PLACE : own;
    MPI_Datatype type = in_place ? MPI_DATATYPE_NULL : MPI_INT;

    fill(in_place ? all + at[rank] : own, rank, 5, mine);
    RUN(Allgatherv, Iallgatherv, send, mine, type, all, counts, at, MPI_INT, comm);
    for (int r = 0; r < partners; r++) {
        CHECK_BLOCK(all + at[r], r, 5, counts[r]);
        CHECK_EQ(all[at[r] + counts[r]], UNTOUCHED);
    }

    fill(in_place ? all + rank * count : own, rank, 6, count);
    RUN(Allgather, Iallgather, send, count, type, all, count, MPI_INT, comm);
    for (int r = 0; r < partners; r++) CHECK_BLOCK(all + r * count, r, 6, count);
    free(all), free(own);
}

static void alltoalls(int count) {
    int counts[partners], at[partners], bytes_at[partners];
    int room = lay_out(counts, at, count, rank) + partners * count;
    MPI_Datatype types[partners];
    for (int r = 0; r < partners; r++) bytes_at[r] = at[r] * sizeof(int), types[r] = MPI_INT;
    for (int kind = 0; kind < 3; kind++) {
        int *in = untouched(room), *out = untouched(room), *data = in_place ? in : out;
        void *send = in_place ? MPI_IN_PLACE : out;
        for (int r = 0; r < partners; r++) fill(data + (kind ? at[r] : r * count), rank, r, kind ? counts[r] : count);
        if (kind == 0) RUN(Alltoall, Ialltoall, send, count, MPI_INT, in, count, MPI_INT, comm);
        if (kind == 1) RUN(Alltoallv, Ialltoallv, send, counts, at, MPI_INT, in, counts, at, MPI_INT, comm);
        if (kind == 2) RUN(Alltoallw, Ialltoallw, send, counts, bytes_at, types, in, counts, bytes_at, types, comm);
        for (int r = 0; r < partners; r++) CHECK_BLOCK(in + (kind ? at[r] : r * count), r, rank, kind ? counts[r] : count);
        free(in), free(out);
    }
}

/* Each rank's vector becomes a column of a matrix, through the large-count form. */
static void gather_columns(void) {
    enum { ROWS = 5 };
    int own[ROWS], matrix[ROWS][world_size];
    MPI_Count counts[world_size];
    MPI_Aint at[world_size];
    MPI_Datatype strided, column;
    MPI_Type_vector(ROWS, 1, world_size, MPI_INT, &strided);
    MPI_Type_create_resized(strided, 0, sizeof(int), &column);
    MPI_Type_commit(&column);
    fill(own, world_rank, 0, ROWS);
    for (int r = 0; r < world_size; r++) counts[r] = 1, at[r] = r;
    MPI_Allgatherv_c(own, ROWS, MPI_INT, matrix, counts, at, column, MPI_COMM_WORLD);
    for (int i = 0; i < ROWS; i++)
        for (int r = 0; r < world_size; r++) CHECK_EQ(matrix[i][r], datum(r, 0, i));
    MPI_Type_free(&column), MPI_Type_free(&strided);
}

static void everything(int root) {
    static const int COUNTS[] = {0, 3, 20000};
    MPI_Comm_rank(comm, &rank);
    for (int c = 0; c < 3; c++)
        for (form = 0; form < FORMS; form++) {
            in_place = !inter && (c + form) % 2;
            RUN(Barrier, Ibarrier, comm);
            rooted(root, COUNTS[c]), allgathers(COUNTS[c]), alltoalls(COUNTS[c]);
        }
}

int main(void) {
    check_init();
    comm = MPI_COMM_WORLD, partners = world_size;
    everything(world_size / 2);
    gather_columns();
    if (world_size > 1) {
        MPI_Comm half;
        int low = world_rank < world_size / 2;
        MPI_Comm_split(MPI_COMM_WORLD, low, 0, &half);
        MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, low ? world_size / 2 : 0, 0, &comm);
        MPI_Comm_remote_size(comm, &partners);
        inter = 1;
        everything(low ? partners - 1 : world_rank == world_size - 1 ? MPI_ROOT : MPI_PROC_NULL);
        MPI_Comm_free(&comm), MPI_Comm_free(&half);
    }
    return check_finalize();
}
