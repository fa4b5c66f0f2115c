/* Put, get and accumulate move the right bytes, in every flavour and mode of synchronisation. */
#include "window.h"

/* Longer than a piece of a long accumulate. */
enum { LONG = 270000, SHORT = 3000 };
enum mode { FENCE, POST_START, LOCK, LOCK_ALL, MODES };

static void begin(struct window w, enum mode mode) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (mode == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    if (mode == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), 0, w.win);
    if (mode == LOCK_ALL) MPI_Win_lock_all(0, w.win);
    if (mode == POST_START) {
        MPI_Group origin = group_of(previous_rank()), target = group_of(next_rank());
        MPI_Win_post(origin, 0, w.win);
        MPI_Win_start(target, 0, w.win);
        MPI_Group_free(&origin);
        MPI_Group_free(&target);
    }
}

/* Afterwards this rank's memory holds what its origin did. Active modes need no barrier for it. */
static void end(struct window w, enum mode mode) {
    if (mode == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    if (mode == LOCK) MPI_Win_unlock(next_rank(), w.win);
    if (mode == LOCK_ALL) MPI_Win_unlock_all(w.win);
    if (mode == LOCK || mode == LOCK_ALL) MPI_Barrier(MPI_COMM_WORLD);
    if (mode == POST_START) {
        int is_over = 0;
        MPI_Win_complete(w.win);
        while (world_rank % 2 && !is_over) MPI_Win_test(w.win, &is_over);
        if (!is_over) MPI_Win_wait(w.win);
    }
}

/* `type` selects every `stride`th of the target's ints, from the second on. */
static void round_trip(struct window w, enum mode mode, int count, int stride, MPI_Datatype type) {
    int to = next_rank(), *data = malloc(count * sizeof(int)), *old = malloc(count * sizeof(int));
    MPI_Aint start = at(w, to, 0);
    memset(w.ints, 0, (count * stride + 2) * sizeof(int));
    for (int i = 0; i < count; i++) data[i] = i + world_rank;

    begin(w, mode);
    MPI_Put(data, count, MPI_INT, to, start, 1, type, w.win);
    end(w, mode);
    for (int i = 0; i < count * stride + 2; i++) {
        int is_target = i > 0 && (i - 1) % stride == 0 && (i - 1) / stride < count;
        CHECK_EQ(w.ints[i], is_target ? (i - 1) / stride + previous_rank() : 0);
    }

    /* Accumulates to one place take effect in order. */
    begin(w, mode);
    MPI_Accumulate(data, count, MPI_INT, to, start, 1, type, MPI_SUM, w.win);
    MPI_Get_accumulate(data, count, MPI_INT, old, count, MPI_INT, to, start, 1, type, MPI_SUM, w.win);
    end(w, mode);
    for (int i = 0; i < count; i++) CHECK_EQ(old[i], 2 * data[i]);

    begin(w, mode);
    MPI_Get(old, count, MPI_INT, to, start, 1, type, w.win);
    end(w, mode);
    for (int i = 0; i < count; i++) CHECK_EQ(old[i], 3 * data[i]);

    /* No reply follows this one, and the target has work left when the origin is done. */
    begin(w, mode);
    MPI_Accumulate(data, count, MPI_INT, to, start, 1, type, MPI_SUM, w.win);
    end(w, mode);
    for (int i = count; i-- > 0;) CHECK_EQ(w.ints[1 + i * stride], 4 * (i + previous_rank()));
    free(data);
    free(old);
}

static void with_layout(struct window w, enum mode mode, int count, int stride) {
    MPI_Datatype type;
    if (count == LONG) {
        MPI_Datatype strided;
        MPI_Aint second = sizeof(int);
        MPI_Type_vector(count, 1, stride, MPI_INT, &strided);
        MPI_Type_create_hindexed_block(1, 1, &second, strided, &type);
        MPI_Type_free(&strided);
    } else {
        /* At SHORT, the description is too long to travel with the command. */
        MPI_Aint *places = malloc(count * sizeof *places);
        for (int i = 0; i < count; i++) places[i] = (1 + i * stride) * sizeof(int);
        MPI_Type_create_hindexed_block(count, 1, places, MPI_INT, &type);
        free(places);
    }
    MPI_Type_commit(&type);
    round_trip(w, mode, count, stride, type);
    MPI_Type_free(&type);
}

static void sizes_and_modes(struct window w) {
    for (enum mode mode = 0; mode < MODES; mode++) {
        with_layout(w, mode, 1, 1);
        with_layout(w, mode, 5, 3);
    }
    with_layout(w, LOCK, SHORT, 1);
    with_layout(w, POST_START, SHORT, 3);
    if (world_size != 2 || w.flavor == SHARED) return;
    with_layout(w, LOCK_ALL, LONG, 1);
    if (w.flavor == CREATE) with_layout(w, FENCE, LONG, 2);
}

/* A request, or a local flush, frees the origin's buffer and datatype. */
static void local_completion(struct window w) {
    int to = next_rank(), data[SHORT], seen[2 * SHORT];
    MPI_Request request;
    MPI_Datatype every_other;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < SHORT; i++) data[i] = 1;
    MPI_Rput(data, SHORT, MPI_INT, to, at(w, to, 0), SHORT, MPI_INT, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < SHORT; i++) data[i] = 10;
    MPI_Win_flush(to, w.win);
    MPI_Raccumulate(data, SHORT, MPI_INT, to, at(w, to, 0), SHORT, MPI_INT, MPI_SUM, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < SHORT; i++) data[i] = 100;
    MPI_Accumulate(data, SHORT, MPI_INT, to, at(w, to, 0), SHORT, MPI_INT, MPI_SUM, w.win);
    MPI_Win_flush_local(to, w.win);
    MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, data, SHORT, MPI_INT, to, at(w, to, 0), SHORT,
                        MPI_INT, MPI_NO_OP, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < SHORT; i++) CHECK_EQ(data[i], 111);

    memset(seen, 0, sizeof seen);
    MPI_Type_vector(SHORT, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Rget(seen, 1, every_other, to, at(w, to, 0), SHORT, MPI_INT, w.win, &request);
    MPI_Type_free(&every_other);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2 * SHORT; i++) CHECK_EQ(seen[i], i % 2 ? 0 : 111);
    MPI_Win_unlock_all(w.win);
}

/* More accesses than may be unfinished at once. */
static void flood(void) {
    enum { MANY = 20000 };
    static int seen[MANY];
    struct window w = open_window(CREATE, 1);
    w.ints[0] = 7;
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < MANY && world_rank == 0; i++) MPI_Get(&seen[i], 1, MPI_INT, 1, 0, 1, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < MANY && world_rank == 0; i++) CHECK_EQ(seen[i], 7);
    close_window(w);
}

/* A pair's padding is neither compared nor written. */
static void padded_pairs(struct window w) {
    struct pair { short value; int index; } mine[2] = {{world_rank, world_rank}, {7, world_rank}};
    struct pair *pairs = (struct pair *)w.ints;
    memset(pairs, 0x55, sizeof mine);
    for (int i = 0; i < 2; i++) pairs[i].value = -1;
    MPI_Win_fence(0, w.win);
    MPI_Accumulate(mine, 2, MPI_SHORT_INT, 0, at(w, 0, 0), 2, MPI_SHORT_INT, MPI_MAXLOC, w.win);
    MPI_Win_fence(0, w.win);
    if (world_rank != 0) return;
    CHECK(pairs[0].value == world_size - 1 && pairs[0].index == world_size - 1);
    CHECK(pairs[1].value == 7 && pairs[1].index == 0);
    CHECK_EQ(((unsigned char *)pairs)[sizeof(short)], 0x55);
}

int main(void) {
    check_init();
    for_each_flavor(sizes_and_modes, world_size == 2 ? 2 * LONG + 2 : 3 * SHORT + 2);
    for_each_flavor(local_completion, SHORT);
    for_each_flavor(padded_pairs, 4);
    if (world_size == 2) flood();
    return check_finalize();
}
