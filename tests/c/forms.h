/* Runs a collective in each of its forms. `form` picks one, and RUN names the three functions. */
#ifndef FORMS_H
#define FORMS_H

#include "check.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS, UNTOUCHED = -1 };
__attribute__((unused)) static int form;

#define RUN(blocking, nonblocking, ...)                                     \
    do {                                                                    \
        MPI_Request request_ = MPI_REQUEST_NULL;                            \
        if (form == BLOCKING) MPI_##blocking(__VA_ARGS__);                  \
        if (form == NONBLOCKING) MPI_##nonblocking(__VA_ARGS__, &request_); \
        if (form == PERSISTENT) {                                           \
            MPI_##blocking##_init(__VA_ARGS__, MPI_INFO_NULL, &request_);   \
            MPI_Start(&request_);                                           \
        }                                                                   \
        MPI_Wait(&request_, MPI_STATUS_IGNORE);                             \
        if (form == PERSISTENT) MPI_Request_free(&request_);                \
    } while (0)

static inline int *untouched(size_t count) {
    int *data = (int *)malloc((count + 1) * sizeof *data);
    CHECK(data != NULL);
    memset(data, 0xff, (count + 1) * sizeof *data);
    return data;
}

/* Element i of what `from` has for `to`. */
static inline int datum(int from, int to, int i) { return from + 64 * to + 4096 * i; }

static inline void fill(int *block, int from, int to, int count) {
    for (int i = 0; i < count; i++) block[i] = datum(from, to, i);
}

#define CHECK_BLOCK(block, from, to, count) \
    for (int i_ = 0; i_ < (count); i_++) CHECK_EQ((block)[i_], datum(from, to, i_))

#endif
