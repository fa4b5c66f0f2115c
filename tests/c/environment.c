/* Start-up and shut-down, timers, names, memory and the ABI queries. */
// ranks: 1 3
#include <pthread.h>
#include <stdint.h>

#include "check.h"

static void expect_state(int initialized, int finalized) {
    int flag;
    MPI_Initialized(&flag);
    CHECK_EQ(flag, initialized);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, finalized);
}

static void *ask_if_main(void *flag) {
    MPI_Is_thread_main(flag);
    return NULL;
}

static void threads(void) {
    int level, is_main = -1;
    pthread_t other;
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_FUNNELED);
    ask_if_main(&is_main);
    CHECK_EQ(is_main, 1);
    pthread_create(&other, NULL, ask_if_main, &is_main);
    pthread_join(other, NULL);
    CHECK_EQ(is_main, 0);
}

static void names_and_timers(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(text, &length);
    CHECK(strncmp(text, "Candor MPI ", 11) == 0);
    CHECK_EQ(length, strlen(text));
    MPI_Get_processor_name(text, &length);
    CHECK(length > 0 && length == (int)strlen(text));
    double start = MPI_Wtime();
    CHECK(MPI_Wtick() > 0 && MPI_Wtime() >= start);
}

static void memory(void) {
    MPI_Info info;
    char *block, other;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "4096");
    MPI_Alloc_mem(100, info, &block);
    CHECK_EQ((uintptr_t)block % 4096, 0);
    memset(block, 1, 100);
    CHECK_EQ(MPI_Free_mem(block), MPI_SUCCESS);
    CHECK_ERROR(MPI_Free_mem(block), MPI_ERR_BASE);
    CHECK_ERROR(MPI_Free_mem(&other), MPI_ERR_BASE);
    CHECK_ERROR(MPI_Alloc_mem(-1, MPI_INFO_NULL, &block), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Alloc_mem((MPI_Aint)1 << 62, MPI_INFO_NULL, &block), MPI_ERR_NO_MEM);
    MPI_Info_free(&info);
}

static void conversions(void) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(MPI_COMM_NULL)) == MPI_COMM_NULL);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(MPI_DOUBLE_INT)) == MPI_DOUBLE_INT);
    CHECK(MPI_Op_f2c(MPI_Op_c2f(MPI_MAXLOC)) == MPI_MAXLOC);
    CHECK(MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);

    MPI_Status status, back;
    MPI_Fint fortran[sizeof(MPI_Status) / sizeof(MPI_Fint)];
    int sent[3] = {0}, received[4], count;
    MPI_Sendrecv(sent, 3, MPI_INT, world_rank, 7, received, 4, MPI_INT, world_rank, 7, copy, &status);
    MPI_Status_c2f(&status, fortran);
    MPI_Status_f2c(fortran, &back);
    MPI_Get_count(&back, MPI_INT, &count);
    CHECK(count == 3 && back.MPI_TAG == 7 && back.MPI_SOURCE == world_rank);
    MPI_Comm_free(&copy);
}

/* MPICH's programs pass these, and the standard forbids them. */
static void negative_color(void) {
    MPI_Comm part;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
#ifdef MPICH
    int size;
    MPI_Comm_split(MPI_COMM_WORLD, -1, 0, &part);
    MPI_Comm_size(part, &size);
    CHECK_EQ(size, world_size);
#else
    CHECK_ERROR(MPI_Comm_split(MPI_COMM_WORLD, -1, 0, &part), MPI_ERR_ARG);
#endif
}

static void abi_queries(void) {
#ifdef MPI_ABI_VERSION
    int major, minor, truth = -1, falsehood = -1, is_set, length = 8;
    char size[8];
    MPI_Info info;
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
    MPI_Abi_get_info(&info);
    MPI_Info_get_string(info, "mpi_count_size", &length, size, &is_set);
    CHECK(is_set && atoi(size) == sizeof(MPI_Count));
    MPI_Info_set(info, "mpi_integer_size", "8");
    CHECK_ERROR(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
    MPI_Info_free(&info);
    MPI_Abi_get_fortran_booleans(sizeof(int), &truth, &falsehood, &is_set);
    CHECK(is_set && truth == 1 && falsehood == 0);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(MPI_COMM_SELF)) == MPI_COMM_SELF);
#endif
}

int main(void) {
    expect_state(0, 0);
    check_init_thread(MPI_THREAD_FUNNELED);
    expect_state(1, 0);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Init(NULL, NULL), MPI_ERR_OTHER);
    threads();
    names_and_timers();
    memory();
    conversions();
    negative_color();
    abi_queries();
    MPI_Finalize();
    expect_state(1, 1);
    return check_passed();
}
