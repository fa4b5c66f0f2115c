/* How far apart the cores of ranks 0 and 1 are, by the time that a cache line takes between them.
 *
 * A hypervisor may move two cores between one chiplet and two within seconds, which changes every
 * figure severalfold. So only figures with like trips can be compared. Include bench.h first. */
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

/* Null where ranks outnumber cores or lie on several hosts, since a trip would then say nothing. */
static atomic_long *line;
static MPI_Win line_window;

static void open_line(void) {
    MPI_Comm host;
    MPI_Aint bytes;
    int neighbours, unit;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    MPI_Comm_free(&host);
    if (neighbours < size || size > sysconf(_SC_NPROCESSORS_ONLN)) return;
    MPI_Win_allocate_shared(rank ? 0 : sizeof *line, 1, MPI_INFO_NULL, WORLD, &line, &line_window);
    MPI_Win_shared_query(line_window, 0, &bytes, &unit, &line);
    if (rank == 0) *line = 0;
    MPI_Barrier(WORLD);
}

static void close_line(void) {
    if (line) MPI_Win_free(&line_window);
}

/* Nanoseconds, the same on all ranks, or zero. */
static double trip(void) {
    enum { TRIES = 4, HOPS = 100, LOOKS_PER_YIELD = 10000 };
    static long turn;
    double best = 0;
    for (int try = 0; line && rank < 2 && try < TRIES; try++) {
        double begun = now();
        for (int hop = 0; hop < HOPS; hop++, turn++) {
            if (turn % 2 == rank) *line = turn + 1;
            /* The two may share a core after all, if the job is confined to a few. */
            for (int looks = 1; *line <= turn; looks++)
                if (looks % LOOKS_PER_YIELD == 0) sched_yield();
        }
        double took = 1e9 * (now() - begun) / HOPS;
        if (try == 0 || took < best) best = took;
    }
    return slowest(best);
}

/* judge.awk has the same rule. */
static int are_alike(double one, double other) { return one <= 2 * other && other <= 2 * one; }
