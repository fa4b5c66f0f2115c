/* Reads and writes through random views, in every manner, against a model of the file. */
// ranks: 1 2 5
#include "file.h"

enum { CELLS = 150, TILES = 3, HEADER = 5, UNTOUCHED = -1, NOBODY = -1 };
enum manner { ALONE, TOGETHER, NONBLOCKING, SPLIT, MANNERS };

/* The same sequence on every rank. */
static unsigned draw(unsigned limit) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % limit;
}

static int transfer(MPI_File file, int writes, enum manner manner, int *data, int count, MPI_Datatype type) {
    MPI_Status status;
    MPI_Request request;
    if (manner == ALONE && writes) MPI_File_write_at(file, 0, data, count, type, &status);
    if (manner == ALONE && !writes) MPI_File_read_at(file, 0, data, count, type, &status);
    if (manner == TOGETHER && writes) MPI_File_write_at_all(file, 0, data, count, type, &status);
    if (manner == TOGETHER && !writes) MPI_File_read_at_all(file, 0, data, count, type, &status);
    if (manner == NONBLOCKING) {
        if (writes) MPI_File_iwrite_at_all(file, 0, data, count, type, &request);
        else MPI_File_iread_at_all(file, 0, data, count, type, &request);
        MPI_Wait(&request, &status);
    } else if (manner == SPLIT && writes) {
        MPI_File_write_at_all_begin(file, 0, data, count, type);
        MPI_File_write_at_all_end(file, data, &status);
    } else if (manner == SPLIT) {
        MPI_File_read_at_all_begin(file, 0, data, count, type);
        MPI_File_read_at_all_end(file, data, &status);
    }
    return count_of(&status, MPI_INT);
}

static MPI_Info random_hints(void) {
    static const char *stripes[] = {"70", "256", "1000", "4194304"}, *nodes[] = {"1", "2", "99"};
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", stripes[draw(4)]);
    MPI_Info_set(info, "cb_nodes", nodes[draw(3)]);
    if (draw(2)) MPI_Info_set(info, "romio_cb_write", "enable");
    if (draw(2)) MPI_Info_set(info, "romio_cb_read", "enable");
    return info;
}

/* Stretches of a tile go to random ranks, or to nobody. */
static void one_case(enum manner manner) {
    static int owner[CELLS], mine[CELLS], data[2 * TILES * CELLS], model[HEADER + TILES * CELLS];
    static int found[HEADER + TILES * CELLS + 1];
    int longest = 1 + draw(25), holes = draw(2), owned = 0, spacing = 1 + draw(2);
    int writers = 1 + draw(world_size);
    for (int cell = 0; cell < CELLS;) {
        int rank = (int)draw(writers + holes) - holes;
        for (int left = 1 + draw(longest); left > 0 && cell < CELLS; left--) owner[cell++] = rank;
    }
    for (int cell = 0; cell < CELLS; cell++)
        if (owner[cell] == world_rank) mine[owned++] = cell;
    int count = TILES * owned;

    MPI_Datatype cells, tile, element = every(spacing, 1, MPI_INT);
    MPI_Type_create_indexed_block(owned, 1, mine, MPI_INT, &cells);
    MPI_Type_create_resized(cells, 0, CELLS * sizeof(int), &tile);
    MPI_Type_commit(&tile);
    MPI_Info hints = random_hints();
    MPI_File file = new_file("views", hints);
    memset(model, UNTOUCHED, sizeof model);
    if (world_rank == 0) MPI_File_write(file, model, sizeof model, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_set_view(file, HEADER * sizeof(int), MPI_INT, tile, "native", MPI_INFO_NULL);

    for (int i = 0; i < count; i++) data[spacing * i] = i / owned * CELLS + mine[i % owned];
    CHECK_EQ(transfer(file, 1, manner, data, count, element), count);
    for (int cell = 0; cell < TILES * CELLS; cell++)
        if (owner[cell % CELLS] != NOBODY) model[HEADER + cell] = cell;
    CHECK_EQ(contents("views", found, sizeof found), sizeof model);
    CHECK(memcmp(found, model, sizeof model) == 0);

    /* Reading stops at the end of the file. */
    int kept = draw(2) ? TILES * CELLS : (int)draw(TILES * CELLS), expected = 0;
    MPI_File_set_size(file, (HEADER + kept) * sizeof(int));
    memset(data, UNTOUCHED, sizeof data);
    int read = transfer(file, 0, manner, data, count, element);
    for (int i = 0; i < spacing * count; i++) {
        int cell = i / spacing / owned * CELLS + mine[i / spacing % owned];
        int there = i % spacing == 0 && cell < kept;
        CHECK_EQ(data[i], there ? cell : UNTOUCHED);
        expected += there;
    }
    CHECK_EQ(read, expected);
    MPI_Offset end;
    MPI_File_seek(file, 0, MPI_SEEK_END);
    MPI_File_get_position(file, &end);
    CHECK_EQ(end, expected);

    MPI_File_close(&file);
    MPI_Info_free(&hints);
    MPI_Type_free(&cells);
    MPI_Type_free(&tile);
    MPI_Type_free(&element);
}

/* Large enough for several chunks and for messages that wait for their receiver; two calls are
 * under way at once, and are completed in the other order. */
static void large_and_overlapping(void) {
    enum { BLOCK = 1000, COUNT = 300 * BLOCK };
    int *out = malloc(4 * COUNT * sizeof *out), *in = calloc(4 * COUNT, sizeof *in);
    MPI_Datatype tile = every(world_size * BLOCK, BLOCK, MPI_INT), element = every(2, 1, MPI_INT);
    MPI_Request requests[2];
    MPI_File file = new_file("large", MPI_INFO_NULL);
    MPI_File_set_view(file, world_rank * BLOCK * sizeof(int), MPI_INT, tile, "native", MPI_INFO_NULL);
    for (int i = 0; i < 4 * COUNT; i++) out[i] = i % 2 ? 0 : i + world_rank;
    MPI_File_iwrite_all(file, out, COUNT, element, &requests[0]);
    MPI_File_iwrite_all(file, out + 2 * COUNT, COUNT, element, &requests[1]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_File_seek(file, -2 * COUNT, MPI_SEEK_CUR);
    MPI_File_read(file, in, COUNT, element, MPI_STATUS_IGNORE);
    MPI_File_read_all(file, in + 2 * COUNT, COUNT, element, MPI_STATUS_IGNORE);
    CHECK(memcmp(in, out, 4 * COUNT * sizeof *in) == 0);
    MPI_File_close(&file);
    MPI_Type_free(&tile);
    MPI_Type_free(&element);
    free(out);
    free(in);
}

/* In atomic mode a reader sees all of one scattered write, and none of another. */
static void atomic_mode(void) {
    int data[200];
    MPI_Datatype tile = every(2, 1, MPI_INT);
    MPI_File file = new_file("atomic", MPI_INFO_NULL);
    MPI_File_set_view(file, 0, MPI_INT, tile, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 200; i++) data[i] = round * world_size + world_rank;
        MPI_File_write_at(file, 0, data, 200, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, data, 200, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < 200; i++) CHECK_EQ(data[i], data[0]);
    }
    MPI_File_close(&file);
    MPI_Type_free(&tile);
}

int main(void) {
    check_init();
    for (int i = 0; i < 6 * MANNERS; i++) one_case(i % MANNERS);
    large_and_overlapping();
    atomic_mode();
    return check_finalize();
}
