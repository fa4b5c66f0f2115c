/* Error handlers, codes and strings, and what bad handles and null pointers give. */
// ranks: 1 2
#include "check.h"

static int calls, last_code;
static MPI_Comm last_comm;

static void count_calls(MPI_Comm *comm, int *code, ...) {
    calls++;
    last_comm = *comm;
    last_code = *code;
}

static void expect_sentence(int code, const char *call, const char *fact) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    if (!strstr(text, call) || !strstr(text, fact)) FAIL("\"%s\" lacks %s or %s", text, call, fact);
}

static void bad_handles(void) {
    int size;
    MPI_Comm comm, stale;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    stale = comm;
    MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm); /* takes the same slot */
    expect_sentence(MPI_Comm_size(stale, &size), "MPI_Comm_size", "freed");
    MPI_Comm_free(&comm);
    expect_sentence(MPI_Comm_size(MPI_COMM_NULL, &size), "MPI_Comm_size", "MPI_COMM_NULL");
    expect_sentence(MPI_Comm_size((MPI_Comm)MPI_INT, &size), "MPI_Comm_size", "MPI_INT");
    expect_sentence(MPI_Comm_size(MPI_COMM_WORLD, NULL), "MPI_Comm_size", "size");
    comm = MPI_COMM_WORLD;
    expect_sentence(MPI_Comm_free(&comm), "MPI_Comm_free", "MPI_COMM_WORLD");

    for (int byte = 0; byte < 256; byte++) {
        MPI_Datatype type;
        MPI_Request request;
        memset(&comm, byte, sizeof comm);
        memset(&type, byte, sizeof type);
        memset(&request, byte, sizeof request);
        CHECK_ERROR(MPI_Comm_size(comm, &size), MPI_ERR_COMM);
        CHECK_ERROR(MPI_Type_size(type, &size), MPI_ERR_TYPE);
        CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    }
}

static void user_handler(void) {
    MPI_Errhandler handler, original, found;
    MPI_Comm parent, child;
    MPI_Comm_create_errhandler(count_calls, &handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    CHECK(MPI_File_set_errhandler(MPI_FILE_NULL, handler) != MPI_SUCCESS);
    original = handler;
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);

    /* The handler outlives its handle and the communicator that it was set on. */
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Comm_free(&parent);
    MPI_Comm_get_errhandler(child, &found);
    CHECK(found == original);
    MPI_Errhandler_free(&found);
    CHECK(MPI_Errhandler_free(&original) != MPI_SUCCESS);

    CHECK_ERROR(MPI_Send(NULL, 0, MPI_INT, world_size, 0, child), MPI_ERR_RANK);
    CHECK(calls == 1 && last_comm == child && last_code == MPI_ERR_RANK);
    CHECK_EQ(MPI_Comm_call_errhandler(child, MPI_ERR_IO), MPI_SUCCESS);
    CHECK(calls == 2 && last_code == MPI_ERR_IO);
    MPI_Comm_free(&child);
}

static void user_codes(void) {
    int class, code, found, flag, *last;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "my own words");
    MPI_Error_class(code, &found);
    CHECK(found == class && class > MPI_ERR_LASTCODE);
    expect_sentence(code, "my own words", "");
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last, &flag);
    CHECK(flag && *last >= class);
    CHECK_ERROR(MPI_Add_error_string(MPI_ERR_RANK, "no"), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Error_class(-5, &found), MPI_ERR_ARG);
#if MPI_VERSION >= 5
    CHECK_ERROR(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_EQ(MPI_Remove_error_string(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_code(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_class(class), MPI_SUCCESS);
    CHECK_ERROR(MPI_Error_class(code, &found), MPI_ERR_ARG);
#endif
}

int main(void) {
    check_init();
    /* As programs did before MPI-4: it also takes the errors that have no communicator. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    bad_handles();
    user_handler();
    user_codes();
    return check_finalize();
}
