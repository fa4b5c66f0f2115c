/* All-to-alls whose blocks are too long for one post of an arena, on ranks that share a core. */
#include "forms.h"

#define WORLD MPI_COMM_WORLD
enum { LONG = 150001, RANKS = 4 };

/* The ints that one rank has for another. */
typedef int Sizes(int from, int to);
static int uneven(int from, int to) { return (from + to) % 3 ? LONG - 30000 * to : 0; }
static int one_long_sender(int from, int to) { return from == 1 ? LONG : to; }
static int one_long_block(int from, int to) { return from == 2 && to == 0 ? LONG : 3; }

/* Receives with a gap after each int, into blocks that have room to spare. */
static void varying(Sizes *sizes) {
    int sent[RANKS], room[RANKS], starts[RANKS];
    int *out = untouched(RANKS * (LONG + 1)), *in = untouched(2 * RANKS * (LONG + 1));
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int other = 0; other < RANKS; other++) {
        sent[other] = sizes(world_rank, other), room[other] = sizes(other, world_rank) + 1;
        starts[other] = other * (LONG + 1);
        fill(out + starts[other], world_rank, other, sent[other]);
    }
    RUN(Alltoallv, Ialltoallv, out, sent, starts, MPI_INT, in, room, starts, spaced, WORLD);
    for (int from = 0; from < RANKS; from++) {
        for (int i = 0; i < 2 * (LONG + 1); i++) {
            int is_data = i % 2 == 0 && i / 2 < sizes(from, world_rank);
            CHECK_EQ(in[2 * starts[from] + i], is_data ? datum(from, world_rank, i / 2) : UNTOUCHED);
        }
    }
    MPI_Type_free(&spaced);
    free(out), free(in);
}

static void even(int is_in_place) {
    int *out = untouched(RANKS * LONG), *in = is_in_place ? out : untouched(RANKS * LONG);
    for (int to = 0; to < RANKS; to++) fill(out + to * LONG, world_rank, to, LONG);
    RUN(Alltoall, Ialltoall, is_in_place ? MPI_IN_PLACE : out, LONG, MPI_INT, in, LONG, MPI_INT, WORLD);
    for (int from = 0; from < RANKS; from++) CHECK_BLOCK(in + from * LONG, from, world_rank, LONG);
    CHECK_EQ(in[RANKS * LONG], UNTOUCHED);
    if (!is_in_place) free(in);
    free(out);
}

static void too_little_room(void) {
    int *out = untouched(RANKS * LONG), *in = untouched(RANKS * LONG);
    int sent[RANKS], room[RANKS], starts[RANKS];
    for (int other = 0; other < RANKS; other++) sent[other] = room[other] = LONG, starts[other] = other * LONG;
    room[1] -= world_rank == 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Alltoallv(out, sent, starts, MPI_INT, in, room, starts, MPI_INT, WORLD);
    CHECK_ERROR(code, MPI_ERR_TRUNCATE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    free(out), free(in);
}

int main(void) {
    check_init();
    CHECK_EQ(world_size, RANKS);
    earn_arenas(WORLD);
    too_little_room();
    for (form = 0; form < FORMS; form++) {
        even(0), even(1);
        varying(uneven), varying(one_long_sender), varying(one_long_block);
    }
    return check_finalize();
}
