/* Two ranks wait for each other, and rank 1 has the kind of timer that the argument names. */
#include <signal.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { LATER = 1000 };

static void make_timer(clockid_t clock, int notify, int seconds) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = notify, .sigev_signo = SIGALRM};
    CHECK_EQ(timer_create(clock, &event, &timer), 0);
    CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL), 0);
}

static void notice(int signal) { (void)signal; }

int main(int argc, char **argv) {
    const struct itimerval later = {.it_value.tv_sec = LATER};
    check_init();
    CHECK(argc == 2 && world_size == 2);
    /* None of these can ring while the rank waits. */
    setitimer(ITIMER_PROF, &later, NULL);
    make_timer(CLOCK_PROCESS_CPUTIME_ID, SIGEV_SIGNAL, LATER);
    make_timer(CLOCK_THREAD_CPUTIME_ID, SIGEV_SIGNAL, LATER);
    make_timer(CLOCK_MONOTONIC, SIGEV_NONE, LATER);
    make_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, 0);
    signal(SIGCHLD, notice);
    if (world_rank == 1) {
        if (!strcmp(argv[1], "child") && !fork()) _exit(execlp("sleep", "sleep", "60", NULL));
        if (!strcmp(argv[1], "alarm")) alarm(LATER);
        if (!strcmp(argv[1], "setitimer")) setitimer(ITIMER_REAL, &later, NULL);
        if (!strcmp(argv[1], "timer_create")) make_timer(CLOCK_REALTIME, SIGEV_SIGNAL, LATER);
    }
    MPI_Recv(NULL, 0, MPI_INT, 1 - world_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    FAIL("a message came from nowhere");
}
