/* Files in external32 and in a representation of the user's. */
// ranks: 1 3
#include "file.h"

/* A long takes four bytes there, so the view's holes shrink with it. */
static void external32(void) {
    long out[] = {world_rank, -2}, in[3] = {0, 0, 9};
    unsigned char bytes[256];
    MPI_Aint extent;
    MPI_Status status;
    MPI_Datatype tile = every(world_size, 1, MPI_LONG);
    MPI_File file = new_file("portable", MPI_INFO_NULL);
    MPI_File_set_view(file, 4 * world_rank, MPI_LONG, tile, "external32", MPI_INFO_NULL);
    MPI_File_get_type_extent(file, tile, &extent);
    CHECK_EQ(extent, 4 * world_size);
    MPI_File_write_all(file, out, 2, MPI_LONG, &status);
    CHECK_EQ(count_of(&status, MPI_LONG), 2);
    CHECK_EQ(contents("portable", bytes, sizeof bytes), 8 * world_size);
    for (int rank = 0; rank < world_size; rank++) {
        CHECK(memcmp(bytes + 4 * rank, (char[]){0, 0, 0, rank}, 4) == 0);
        CHECK(memcmp(bytes + 4 * (world_size + rank), "\xff\xff\xff\xfe", 4) == 0);
    }
    MPI_File_read_at_all(file, 0, in, 3, MPI_LONG, &status);
    CHECK(count_of(&status, MPI_LONG) == 2 && in[0] == world_rank && in[1] == -2 && in[2] == 9);

    /* One rank's value does not fit; the others are not held up by that. */
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    out[0] = world_rank == 0 ? 1L << 40 : 0;
    CHECK_ERROR(MPI_File_write_all(file, out, 2, MPI_LONG, &status), world_rank == 0 ? MPI_ERR_CONVERSION : MPI_SUCCESS);
    MPI_File_close(&file);
    MPI_Type_free(&tile);
}

/* An int is stored as one decimal digit. */
static int digit_extent(MPI_Datatype type, MPI_Aint *extent, void *calls) {
    ++*(int *)calls;
    *extent = 1;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int read_digits(void *user, MPI_Datatype type, int count, void *file, MPI_Offset position, void *calls) {
    (void)type, (void)calls;
    for (int i = 0; i < count; i++) ((int *)user)[position + i] = ((char *)file)[i] - '0';
    return MPI_SUCCESS;
}

static int write_digits(void *user, MPI_Datatype type, int count, void *file, MPI_Offset position, void *calls) {
    (void)type, (void)calls;
    for (int i = 0; i < count; i++) ((char *)file)[i] = '0' + ((int *)user)[position + i];
    return MPI_SUCCESS;
}

static void registered(void) {
    static int calls;
    int out[] = {world_rank, 9}, in[2];
    char text[64];
    MPI_Status status;
    OK(MPI_Register_datarep("digits", read_digits, write_digits, digit_extent, &calls));
    CHECK_ERROR(MPI_Register_datarep("digits", NULL, NULL, digit_extent, NULL), MPI_ERR_DUP_DATAREP);
    CHECK_ERROR(MPI_Register_datarep("native", NULL, NULL, digit_extent, NULL), MPI_ERR_DUP_DATAREP);
    MPI_File file = new_file("digits", MPI_INFO_NULL);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "digits", MPI_INFO_NULL);
    MPI_File_write_ordered(file, out, 2, MPI_INT, &status);
    CHECK_EQ(contents("digits", text, sizeof text), 2 * world_size);
    CHECK(strncmp(text, "091929", 2 * world_size) == 0 && calls > 0);
    MPI_File_read_at(file, 2 * world_size - 1, in, 2, MPI_INT, &status);
    CHECK(count_of(&status, MPI_INT) == 1 && in[0] == 9);

    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_File_write(file, text, 1, MPI_FLOAT, &status), MPI_ERR_CONVERSION);
    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "roman", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_File_close(&file);
}

int main(void) {
    check_init();
    external32();
    registered();
    return check_finalize();
}
