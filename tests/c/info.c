/* Info objects, which also work before MPI_Init. */
// ranks: 2
#include "check.h"

int main(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_VAL + 1], long_text[2000] = {0};
    int flag, number;

#if MPI_VERSION >= 4
    MPI_Info_create_env(0, NULL, &info);
    MPI_Info_get(info, "maxprocs", MPI_MAX_INFO_VAL, text, &flag);
    CHECK(flag && atoi(text) == 2);
    MPI_Info_free(&info);
#endif
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "red");
    MPI_Info_set(info, "shape", "round");
    MPI_Info_set(info, "colour", "green");
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);

    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "colour");
    MPI_Info_get_nkeys(copy, &number);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(number == 2 && strcmp(text, "colour") == 0);
    MPI_Info_get(copy, "colour", 3, text, &flag);
    CHECK(flag && strcmp(text, "gre") == 0);
    MPI_Info_get_valuelen(info, "colour", &number, &flag);
    CHECK(!flag);
#if MPI_VERSION >= 4
    number = 3;
    MPI_Info_get_string(copy, "colour", &number, text, &flag);
    CHECK(flag && number == 6 && strcmp(text, "gr") == 0);
#endif

    MPI_Info_get(MPI_INFO_ENV, "maxprocs", MPI_MAX_INFO_VAL, text, &flag);
    CHECK(flag && atoi(text) == world_size);

    memset(long_text, 'x', sizeof long_text - 1);
    CHECK_ERROR(MPI_Info_set(info, long_text, "v"), MPI_ERR_INFO_KEY);
    CHECK_ERROR(MPI_Info_set(info, "k", long_text), MPI_ERR_INFO_VALUE);
    CHECK_ERROR(MPI_Info_delete(info, "colour"), MPI_ERR_INFO_NOKEY);
    CHECK_ERROR(MPI_Info_get_nthkey(info, 1, text), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Info_set(MPI_INFO_NULL, "k", "v"), MPI_ERR_INFO);

    MPI_Info_free(&info);
    MPI_Info_free(&copy);
    CHECK(info == MPI_INFO_NULL);
    return check_finalize();
}
