/* Times six operations from 1 byte to 64 MiB, in powers of two and their midpoints.
 *
 *   sweep [--from BYTES] [--to BYTES] [--seconds S] [--fresh] [--points FILE] [OPERATION...]
 *
 * Prints "operation ranks bytes microseconds trip" for each point, and aborts on wrong data. The size
 * is that of a rank's whole receive buffer, so allgatherv and alltoall divide it among the ranks.
 * The trip tells the placement of the cores; see trip.h.
 *
 * --seconds  the time to spend on one point
 * --fresh    writes every cache line before it is sent and reads it after, as applications do
 * --points   measures the points in an earlier output, but not those that are hopelessly behind it
 */
#include "bench.h"
#include "trip.h"

enum { LARGEST = 64 * MIB, WINDOW = 64, BATCHES = 5, CACHE_LINE = 64 };
/* A point is timed again if the cores have moved meanwhile. */
enum { MOST_TRIES = 3 };
/* A library this many times behind is not timed with care. It skips sizes, but only so many. */
enum { HOPELESS = 3, MOST_SKIPPED = 9 };
/* One that spins while ranks outnumber cores can take minutes for a long message. It gives an
 * operation up once a call takes so many microseconds, and is so many times behind. */
enum { SLOW_CALL = 80000, FAR_BEHIND = 20 };

static unsigned char *out, *in;
/* Bytes between the places of a buffer that are written and checked. Its end always is. */
static long stride;
static long from = 1, to = LARGEST;
static double seconds = 0.012;
static int fresh;

static void mark(unsigned char *data, long bytes, long seed) {
    for (long at = 0; at < bytes - 1; at += stride) data[at] = seed + (at >> 6);
    data[bytes - 1] = ~seed;
}

static void check(const unsigned char *data, long bytes, long seed) {
    unsigned char wrong = data[bytes - 1] ^ ~seed;
    for (long at = 0; at < bytes - 1; at += stride) wrong |= data[at] ^ (seed + (at >> 6));
    require(!wrong, "wrong data");
}

/* Each operation plays one round, and returns how many messages or calls share its time. Ranks
 * pair up for the first two, and an odd one waits. */

static int pingpong(long round, int bytes) {
    int peer = rank ^ 1;
    for (int turn = 0; turn < 2 && peer < size; turn++) {
        if (rank % 2 == turn) {
            mark(out, bytes, round + rank);
            MPI_Send(out, bytes, MPI_BYTE, peer, 1, WORLD);
        } else {
            MPI_Recv(in, bytes, MPI_BYTE, peer, 1, WORLD, MPI_STATUS_IGNORE);
            check(in, bytes, round + peer);
        }
    }
    return 2;
}

static int stream(long round, int bytes) {
    MPI_Request requests[WINDOW];
    int peer = rank ^ 1, window = bytes <= LARGEST / WINDOW ? WINDOW : LARGEST / bytes;
    if (peer == size) return window;
    if (rank < peer) {
        for (long i = 0; i < window; i++) {
            mark(out + i * bytes, bytes, round + i);
            MPI_Isend(out + i * bytes, bytes, MPI_BYTE, peer, 2, WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 3, WORLD, MPI_STATUS_IGNORE);
    } else {
        for (long i = 0; i < window; i++)
            MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, peer, 2, WORLD, &requests[i]);
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        MPI_Send(NULL, 0, MPI_BYTE, peer, 3, WORLD);
        for (long i = 0; i < window; i++) check(in + i * bytes, bytes, round + i);
    }
    return window;
}

/* Sums floats, or bytes where the size holds no whole number of floats. */
static int allreduce(long round, int bytes) {
    if (bytes % sizeof(float)) {
        memset(out, round, bytes);
        MPI_Allreduce(out, in, bytes, MPI_UNSIGNED_CHAR, MPI_SUM, WORLD);
        require(in[0] == (unsigned char)(round * size) && in[bytes - 1] == in[0], "wrong sum");
        return 1;
    }
    float *terms = (float *)out, *sums = (float *)in;
    long last = bytes / sizeof(float) - 1, step = stride / sizeof(float);
    for (long at = 0; at < last; at += step) terms[at] = (round + at) & 1023;
    terms[last] = round & 1023;
    MPI_Allreduce(terms, sums, last + 1, MPI_FLOAT, MPI_SUM, WORLD);
    int right = sums[last] == size * terms[last];
    for (long at = 0; at < last; at += step) right &= sums[at] == size * terms[at];
    require(right, "wrong sum");
    return 1;
}

/* The root moves, so that one rank cannot run ahead of the others. */
static int bcast(long round, int bytes) {
    int root = round % size;
    if (rank == root) mark(in, bytes, round);
    MPI_Bcast(in, bytes, MPI_BYTE, root, WORLD);
    check(in, bytes, round);
    return 1;
}

/* Odd ranks give an eighth more than their share, and even ranks an eighth less. */
static int allgatherv(long round, int bytes) {
    int counts[size], starts[size], share = (bytes + size - 1) / size;
    for (int r = 0, sum = 0; r < size; sum += counts[r++]) {
        counts[r] = r % 2 ? share + share / 8 : share - share / 8;
        starts[r] = sum;
    }
    mark(out, counts[rank], round + rank);
    MPI_Allgatherv(out, counts[rank], MPI_BYTE, in, counts, starts, MPI_BYTE, WORLD);
    for (int r = 0; r < size; r++) check(in + starts[r], counts[r], round + r);
    return 1;
}

static int alltoall(long round, int bytes) {
    long share = (bytes + size - 1) / size;
    for (int r = 0; r < size; r++) mark(out + r * share, share, round + rank + 3 * r);
    MPI_Alltoall(out, share, MPI_BYTE, in, share, MPI_BYTE, WORLD);
    for (int r = 0; r < size; r++) check(in + r * share, share, round + r + 3 * rank);
    return 1;
}

static struct operation {
    const char *name;
    int (*play)(long round, int bytes);
    int chosen;
    /* Microseconds at the last size measured, and the sizes skipped since. */
    double last;
    int skipped;
} operations[] = {
    {.name = "pingpong", .play = pingpong},     {.name = "stream", .play = stream},
    {.name = "allreduce", .play = allreduce},   {.name = "bcast", .play = bcast},
    {.name = "allgatherv", .play = allgatherv}, {.name = "alltoall", .play = alltoall},
};

static struct operation *named(const char *name) {
    for (int i = 0; i < COUNT(operations); i++)
        if (!strcmp(name, operations[i].name)) return &operations[i];
    if (rank == 0) fprintf(stderr, "sweep: '%s' is no operation or option\n", name);
    require(0, "see the top of sweep.c for the usage");
    return NULL;
}

/* The slowest rank's seconds for all the rounds. Finding that lines the ranks up for the next. */
static double batch(const struct operation *operation, int bytes, long rounds, int *calls) {
    static long round;
    double begun = now();
    while (rounds--) *calls = operation->play(round++, bytes);
    return slowest(now() - begun);
}

static int is_hopeless(double time, double time_to_beat) {
    return time_to_beat > 0 && time > HOPELESS * time_to_beat;
}

/* Microseconds for one message or call. */
static double measure(const struct operation *operation, int bytes, double time_to_beat) {
    double times[BATCHES];
    long rounds = 1;
    int calls = 1;
    /* The first round warms up, and checks the whole buffer. */
    stride = fresh ? CACHE_LINE : 4 * CACHE_LINE;
    double first = batch(operation, bytes, rounds, &calls);
    stride = fresh ? CACHE_LINE : LARGEST;
    double took = batch(operation, bytes, rounds, &calls);
    double best = first < took ? first : took;
    if (best > seconds / BATCHES && is_hopeless(1e6 * best / calls, time_to_beat))
        return 1e6 * best / calls;
    /* Each rank's turn as the root may touch pages of the library's for the first time. */
    if (bytes <= MIB) {
        batch(operation, bytes, 2 * size, &calls);
        took = batch(operation, bytes, rounds, &calls);
    }
    while (took < seconds / BATCHES / 2) {
        rounds *= took < seconds / BATCHES / 16 ? 8 : 2;
        took = batch(operation, bytes, rounds, &calls);
    }
    int batches = took < seconds ? BATCHES : 3;
    times[0] = took;
    for (int i = 1; i < batches; i++) times[i] = batch(operation, bytes, rounds, &calls);
    return 1e6 * median(times, batches) / rounds / calls;
}

static void consider(struct operation *operation, long bytes, double time_to_beat) {
    if (!operation->chosen || bytes < from || bytes > to) return;
    /* A longer message takes no less time than a shorter one. */
    if (is_hopeless(operation->last, time_to_beat) && operation->skipped++ < MOST_SKIPPED) return;
    operation->skipped = 0;
    double before, after = trip();
    int tries = 0;
    do {
        before = after;
        operation->last = measure(operation, bytes, time_to_beat);
        after = trip();
    } while (!are_alike(before, after) && ++tries < MOST_TRIES);
    if (time_to_beat > 0 && operation->last > FAR_BEHIND * time_to_beat)
        operation->chosen = operation->last < SLOW_CALL;
    if (rank == 0) printf("%s %d %ld %.4f %.0f\n", operation->name, size, bytes, operation->last, after);
    fflush(stdout);
}

static void sweep_all_sizes(void) {
    for (int i = 0; i < COUNT(operations); i++) {
        for (long power = 1; power <= to; power *= 2) {
            consider(&operations[i], power, 0);
            if (power > 1) consider(&operations[i], power + power / 2, 0);
        }
    }
}

static void sweep_points(const char *path) {
    FILE *file = fopen(path, "r");
    require(file != NULL, "cannot open the file of --points");
    char name[32];
    int ranks;
    long bytes;
    for (double time; fscanf(file, "%31s %d %ld %lf%*[^\n]", name, &ranks, &bytes, &time) == 4;)
        if (ranks == size) consider(named(name), bytes, time);
    require(feof(file), "the file of --points is no output of this program");
    fclose(file);
}

static long parse_bytes(const char *text) {
    char *unit;
    double bytes = strtod(text, &unit);
    bytes *= !*unit ? 1 : strchr("kK", *unit) ? KIB : strchr("mM", *unit) ? MIB : 0;
    require(bytes >= 1 && bytes <= LARGEST, "a size is from 1 to 64M, such as 100 or 16K");
    return bytes;
}

int main(int argc, char **argv) {
    start(&argc, &argv, MPI_THREAD_SINGLE);
    require(size >= 2, "the sweep needs two ranks or more");
    const char *points = NULL;
    int any_chosen = 0;
    for (int i = 1; i < argc; i++) {
        int has_value = i + 1 < argc;
        if (has_value && !strcmp(argv[i], "--from")) from = parse_bytes(argv[++i]);
        else if (has_value && !strcmp(argv[i], "--to")) to = parse_bytes(argv[++i]);
        else if (has_value && !strcmp(argv[i], "--seconds")) seconds = atof(argv[++i]);
        else if (has_value && !strcmp(argv[i], "--points")) points = argv[++i];
        else if (!strcmp(argv[i], "--fresh")) fresh = 1;
        else any_chosen = named(argv[i])->chosen = 1;
    }
    for (int i = 0; i < COUNT(operations); i++) operations[i].chosen |= !any_chosen;

    /* Room for a stream's window, and for shares that were rounded up. */
    long room = (to < LARGEST / WINDOW ? to * WINDOW : LARGEST) + 2 * size;
    out = allocate(room);
    in = allocate(room);
    open_line();
    if (points) sweep_points(points);
    else sweep_all_sizes();
    close_line();
    return MPI_Finalize();
}
