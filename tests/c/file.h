/* Shared by the tests of MPI-IO. */
#ifndef FILE_H
#define FILE_H

#include "check.h"

#define OK(call) CHECK_EQ(call, MPI_SUCCESS)

/* A new, empty file of all ranks, which goes when it is closed. Its errors are fatal. */
static inline MPI_File new_file(const char *name, MPI_Info info) {
    MPI_File file;
    int mode = MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE;
    OK(MPI_File_open(MPI_COMM_WORLD, name, mode, info, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

/* What a file holds once all ranks have come here, read without MPI. Returns its size. */
static inline size_t contents(const char *name, void *bytes, size_t room) {
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *stream = fopen(name, "rb");
    CHECK(stream != NULL);
    size_t size = fread(bytes, 1, room, stream);
    fclose(stream);
    MPI_Barrier(MPI_COMM_WORLD);
    return size;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* One block of `length` in every `period` elements. */
static inline MPI_Datatype every(int period, int length, MPI_Datatype element) {
    MPI_Datatype type;
    MPI_Type_create_subarray(1, &period, &length, (int[]){0}, MPI_ORDER_C, element, &type);
    MPI_Type_commit(&type);
    return type;
}

#endif
