/* How far apart the cores of ranks 0 and 1 are, by the time that a cache line takes between them.
 *
 * In a virtual machine that distance can change during a run, and a short message's time with it. So
 * only figures with like trips can be compared. Include bench.h first. */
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

/* Counts the line up to its next `hops`, of which rank 0 makes the even ones and rank 1 the odd. */
static double rally(int hops) {
    enum { LOOKS_PER_YIELD = 10000 };
    static long goal;
    double begun = now();
    goal += hops;
    for (long seen, looks = 1; (seen = *line) < goal; looks++) {
        if (seen % 2 == rank) looks = 0, *line = seen + 1;
        /* The two may share a core after all, if the job is confined to a few. */
        else if (looks % LOOKS_PER_YIELD == 0) sched_yield();
    }
    return (now() - begun) / hops;
}

/* Nanoseconds, the same on all ranks, or zero. An interrupt spoils only one rally. */
static double trip(void) {
    enum { RALLIES = 4, HOPS = 100 };
    double times[RALLIES] = {0};
    for (int index = 0; line && rank < 2 && index < RALLIES; index++) times[index] = rally(HOPS);
    qsort(times, RALLIES, sizeof *times, ascending);
    return slowest(1e9 * times[0]);
}

/* judge.awk has the same rule. */
static int are_alike(double one, double other) { return one <= 2 * other && other <= 2 * one; }
