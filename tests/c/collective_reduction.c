/* Reductions in all three forms, with predefined and user-defined operators. */
#include <complex.h>
#include <stdint.h>

#include "forms.h"

#define WORLD MPI_COMM_WORLD

/* Element i of the sum over the first `ranks` ranks. */
static int sum(int ranks, int i) { return ranks * (ranks - 1) / 2 + ranks * datum(0, 0, i); }

static void sums(int count, int in_place) {
    int root = world_size - 1, counts[world_size], first = 0;
    for (int r = 0; r < world_size; r++) counts[r] = r % 2 ? 0 : count / world_size, first += r < world_rank ? counts[r] : 0;
    for (int kind = 0; kind < 6; kind++) {
        int *in = untouched(count), *out = untouched(count), each = count / world_size;
        int here = in_place && (kind != 1 || world_rank == root);
        void *send = here ? MPI_IN_PLACE : out;
        int ranks = world_size, start = 0, length = count;
        fill(here ? in : out, world_rank, 0, count);
        if (kind == 0) RUN(Allreduce, Iallreduce, send, in, count, MPI_INT, MPI_SUM, WORLD);
        if (kind == 1) RUN(Reduce, Ireduce, send, world_rank == root ? in : NULL, count, MPI_INT, MPI_SUM, root, WORLD);
        if (kind == 2) RUN(Scan, Iscan, send, in, count, MPI_INT, MPI_SUM, WORLD);
        if (kind == 3) RUN(Exscan, Iexscan, send, world_rank || here ? in : NULL, count, MPI_INT, MPI_SUM, WORLD);
        if (kind == 4) RUN(Reduce_scatter, Ireduce_scatter, send, in, counts, MPI_INT, MPI_SUM, WORLD);
        if (kind == 5) RUN(Reduce_scatter_block, Ireduce_scatter_block, send, in, each, MPI_INT, MPI_SUM, WORLD);
        if ((kind == 1 && world_rank != root) || (kind == 3 && world_rank == 0)) length = 0;
        if (kind == 2 || kind == 3) ranks = world_rank + (kind == 2);
        if (kind == 4) start = first, length = counts[world_rank];
        if (kind == 5) start = world_rank * each, length = each;
        for (int i = 0; i < length; i++) CHECK_EQ(in[i], sum(ranks, start + i));
        for (int i = length; i < count; i++) CHECK_EQ(in[i], here ? datum(world_rank, 0, i) : UNTOUCHED);
        free(in), free(out);
    }
}

/* The types whose layout or arithmetic only C knows. */
static void wide_types(void) {
    long double tiny = 0x1p-60L, real = world_rank ? tiny : 1;
    MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    CHECK(real == 1 + (world_size - 1) * tiny);

    long double complex turn = 2 * I, expected = 1;
    double complex turns[3] = {2 * I, 2 * I, 2 * I};
    for (int r = 0; r < world_size; r++) expected *= turn;
    MPI_Allreduce(MPI_IN_PLACE, &turn, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, turns, 3, MPI_C_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    CHECK(turn == expected && turns[2] == expected);

#define CHECK_LOCATIONS(type, datatype)                                         \
    do {                                                                        \
        struct { type value; int index; } own[2] = {{world_rank / 2, world_rank}, {-world_rank, world_rank}}, best[2]; \
        MPI_Allreduce(own, best, 2, datatype, MPI_MAXLOC, WORLD);               \
        CHECK(best[0].index == (world_size - 1) / 2 * 2 && best[1].index == 0); \
        MPI_Allreduce(own, best, 2, datatype, MPI_MINLOC, WORLD);               \
        CHECK(best[0].index == 0 && best[1].value == 1 - world_size);           \
    } while (0)
    CHECK_LOCATIONS(short, MPI_SHORT_INT);
    CHECK_LOCATIONS(int, MPI_2INT);
    CHECK_LOCATIONS(long, MPI_LONG_INT);
    CHECK_LOCATIONS(float, MPI_FLOAT_INT);
    CHECK_LOCATIONS(double, MPI_DOUBLE_INT);
    CHECK_LOCATIONS(long double, MPI_LONG_DOUBLE_INT);
}

/* A run of ranks. The datatype leaves out `private`. */
struct run {
    int private, first, last;
};

/* Joins runs that follow one another, so any other order shows. */
static void join(void *left_runs, void *right_runs, int *count, MPI_Datatype *type) {
    struct run *left = left_runs, *right = right_runs;
    int size;
    MPI_Type_size(*type, &size);
    CHECK_EQ(size, 2 * sizeof(int));
    CHECK_EQ((uintptr_t)left % 16 + (uintptr_t)right % 16, 0);
    for (int i = 0; i < *count; i++) {
        CHECK_EQ(left[i].last + 1, right[i].first);
        right[i] = (struct run){0, left[i].first, right[i].last};
    }
}

static void user_operator(int count) {
    MPI_Datatype fields, type;
    MPI_Request request;
    MPI_Op op;
    int commutes;
    struct run *runs = malloc(count * sizeof *runs), one = {0, 1, 2}, two = {0, 3, 4};
    for (int i = 0; i < count; i++) runs[i] = (struct run){UNTOUCHED, i + world_rank, i + world_rank};
    MPI_Type_create_indexed_block(1, 2, (int[]){1}, MPI_INT, &fields);
    MPI_Type_create_resized(fields, 0, sizeof *runs, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(join, 0, &op);
    MPI_Op_commutative(op, &commutes);
    CHECK(!commutes);
    MPI_Reduce_local(&one, &two, 1, type, op);
    CHECK(two.first == 1 && two.last == 4);
    /* The call outlives both handles. */
    MPI_Iallreduce(MPI_IN_PLACE, runs, count, type, op, WORLD, &request);
    MPI_Op_free(&op), MPI_Type_free(&type), MPI_Type_free(&fields);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) CHECK(runs[i].private == UNTOUCHED && runs[i].first == i && runs[i].last == i + world_size - 1);
    free(runs);
}

/* Persistent collectives read their buffers anew at each start, in any order of starts. */
static void restarts(void) {
    int own = 0, results[2];
    MPI_Request requests[2];
    MPI_Allreduce_init(&own, &results[0], 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Allreduce_init(&own, &results[1], 1, MPI_INT, MPI_MIN, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 5; round++) {
        own = round + world_rank;
        for (int i = 0; i < 2; i++) MPI_Start(&requests[(i + own) % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(results[0] == round + world_size - 1 && results[1] == round);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

int main(void) {
    static const int COUNTS[] = {0, 9, 40000};
    check_init();
    for (int c = 0; c < 3; c++)
        for (form = 0; form < FORMS; form++) sums(COUNTS[c], (c + form) % 2);
    wide_types();
    user_operator(3), user_operator(40000);
    restarts();
    return check_finalize();
}
