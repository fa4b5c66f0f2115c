/* Rank 1 ends as the argument says, while the others wait for it in a barrier. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static void end(const char *how) {
    printf("last words\n"); /* not flushed */
    if (!strcmp(how, "crash")) raise(SIGSEGV);
    if (!strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(how, "return")) exit(0);
    if (!strcmp(how, "fork-and-return")) {
        if (fork() == 0) pause();
        exit(0);
    }
    if (!strcmp(how, "wait"))
        for (;;) pause();
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    check_init();
    printf("pid %d\n", (int)getpid());
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 1) end(argv[1]);
    MPI_Barrier(MPI_COMM_WORLD);
    return check_finalize();
}
