/* The shared file pointer, append mode and sequential files. */
// ranks: 1 4
#include "file.h"

#include <glob.h>
#include <unistd.h>

enum { RECORDS = 50, MOST_RANKS = 8 };

static MPI_Offset shared_position(MPI_File file) {
    MPI_Offset position;
    MPI_File_get_position_shared(file, &position);
    return position;
}

/* Every record gets a place of its own, and one rank's records stay in order. */
static void racing_writers(MPI_File file) {
    int all[RECORDS * MOST_RANKS], written[MOST_RANKS] = {0};
    for (int i = 0; i < RECORDS; i++) {
        int record = world_rank * RECORDS + i;
        MPI_Request request;
        MPI_File_iwrite_shared(file, &record, 1, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK_EQ(contents("log", all, sizeof all), RECORDS * world_size * sizeof(int));
    for (int i = 0; i < RECORDS * world_size; i++) CHECK_EQ(all[i] % RECORDS, written[all[i] / RECORDS]++);
    CHECK_EQ(shared_position(file), RECORDS * world_size);
}

/* Rank r has r values. */
static void in_rank_order(MPI_File file) {
    int data[MOST_RANKS], total = world_size * (world_size - 1) / 2;
    MPI_Status status;
    for (int i = 0; i < world_rank; i++) data[i] = world_rank * (world_rank - 1) / 2 + i;
    MPI_File_write_ordered(file, data, world_rank, MPI_INT, &status);
    CHECK_EQ(shared_position(file), RECORDS * world_size + total);
    MPI_File_seek_shared(file, -total, MPI_SEEK_END);
    MPI_File_read_ordered_begin(file, data, world_size - 1 - world_rank, MPI_INT);
    MPI_File_read_ordered_end(file, data, &status);
    int count = count_of(&status, MPI_INT), first = total - count * (count + 1) / 2;
    CHECK_EQ(count, world_size - 1 - world_rank);
    for (int i = 0; i < count; i++) CHECK_EQ(data[i], first + i);
    MPI_File_seek_shared(file, -total, MPI_SEEK_CUR);
    CHECK_EQ(shared_position(file), RECORDS * world_size);
}

/* The others stay outside MPI until the last rank's write has come. */
static void without_help(MPI_File file) {
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    if (world_rank == world_size - 1) {
        MPI_File_write_shared(file, (int[]){7, 8}, 2, MPI_INT, MPI_STATUS_IGNORE);
        fclose(fopen("done", "w"));
    }
    while (access("done", F_OK) != 0) usleep(1000);
    CHECK_EQ(shared_position(file), 2);
}

static void appending_to_a_sequential_file(void) {
    char text[MOST_RANKS + 6] = "", letter = 'a' + world_rank, name[MPI_MAX_DATAREP_STRING];
    MPI_File file;
    MPI_Offset displacement;
    MPI_Datatype etype, filetype;
    if (world_rank == 0) {
        FILE *stream = fopen("tape", "w");
        CHECK(fputs("head", stream) >= 0 && fclose(stream) == 0);
    }
    int mode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(MPI_COMM_WORLD, "tape", mode, MPI_INFO_NULL, &file));
    if (world_rank == world_size - 1) OK(MPI_File_write_shared(file, ":", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_ERROR(MPI_File_write(file, ":", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_CHAR, MPI_CHAR, "native", MPI_INFO_NULL));
    OK(MPI_File_get_view(file, &displacement, &etype, &filetype, name));
    CHECK(displacement == 5 && etype == MPI_CHAR && strcmp(name, "native") == 0);
    OK(MPI_File_write_ordered(file, &letter, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_EQ(contents("tape", text, sizeof text), 5 + world_size);
    CHECK(strncmp(text, "head:abcdefgh", 5 + world_size) == 0);
    OK(MPI_File_close(&file));
}

int main(void) {
    check_init();
    CHECK(world_size <= MOST_RANKS);
    MPI_File file = new_file("log", MPI_INFO_NULL);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    racing_writers(file);
    in_rank_order(file);
    without_help(file);
    MPI_File_close(&file);
    appending_to_a_sequential_file();

    glob_t hidden;
    CHECK_EQ(glob(".[!.]*", 0, NULL, &hidden), GLOB_NOMATCH);
    CHECK(access("log", F_OK) != 0 && access("tape", F_OK) != 0);
    if (world_rank == 0) unlink("done");
    return check_finalize();
}
