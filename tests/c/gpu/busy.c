/* MPI beside a stream that waits for something which the program does only later, as a kernel of
 * NCCL's waits for its peers. Any call that waits for that stream hangs. */
#include <unistd.h>

#include "gpu.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { SHORT = 1000, EAGER = 60 << 10, LONG = 300 << 10, MANY = 1100 };
static int next, previous;

/* Pinned words, for each of which one stream waits. */
static volatile uint32_t *gates;

static void hold(int gate, void *held) { CU(cuStreamWaitValue32_v2, AT(held), AT(gates + gate), gates[gate] + 1, 0); }
static void let_go(int gate) { gates[gate]++; }

/* First uses: of the outbox and its mappings, and of kernels. */
static void beside_another_stream(void *other) {
    Twin out = twin(DEVICE, LONG), in = twin(DEVICE, LONG), sum = twin(DEVICE, LONG), spread = twin(DEVICE, 6 * SHORT);
    MPI_Datatype gapped = gapped_ints(SHORT);
    for (int is_held = 1; is_held >= 0; is_held--) {
        if (is_held) hold(0, other);
        BOTH {
            MPI_Sendrecv(out.at[side], LONG, MPI_BYTE, next, 0, in.at[side], LONG, MPI_BYTE, previous, 0, WORLD, IGNORE);
            MPI_Sendrecv(out.at[side], SHORT, MPI_INT, next, 0, spread.at[side], 1, gapped, previous, 0, WORLD, IGNORE);
            MPI_Allreduce(MPI_IN_PLACE, sum.at[side], LONG / 8, MPI_LONG, MPI_SUM, WORLD);
        }
        if (is_held) let_go(0);
        CHECK(twins_agree(in) && twins_agree(sum) && twins_agree(spread));
    }
    MPI_Type_free(&gapped);
    drop(out), drop(in), drop(sum), drop(spread);
}

/* So many messages wait in pinned memory that the library would like to free some afterwards. */
static void with_memory_to_free(void *other) {
    static MPI_Request requests[MANY];
    Twin out = twin(HOST, EAGER), in = twin(DEVICE, MANY * EAGER);
    hold(0, other), hold(1, NULL);
    for (int i = 0; i < MANY; i++) {
        MPI_Irecv(in.at[1] + i * EAGER, EAGER, MPI_BYTE, previous, 0, WORLD, &requests[i]);
        MPI_Sendrecv(out.at[0], EAGER, MPI_BYTE, next, 1, in.at[0] + i * EAGER, EAGER, MPI_BYTE, previous, 1, WORLD, IGNORE);
        MPI_Send(out.at[0], EAGER, MPI_BYTE, next, 0, WORLD);
    }
    let_go(1);
    MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
    let_go(0);
    CHECK_TWINS(in);
    drop(out);
}

/* Nothing ends, and no call waits, until the default stream has gone on and filled the buffers. */
static void behind_the_default_stream(int ints, int has_gaps) {
    Twin out = twin(DEVICE, 6 * ints), in = twin(DEVICE, 6 * ints), sum = twin(DEVICE, 4 * ints);
    MPI_Datatype type = has_gaps ? gapped_ints(ints) : MPI_INT;
    int count = has_gaps ? 1 : ints, flag, later = world_rank, heard;
    memset(out.at[0], world_rank + 1, out.bytes);
    memset(in.at[0], 0xff, in.bytes);
    MPI_Sendrecv(out.at[0], count, type, next, 0, in.at[0], count, type, previous, 0, WORLD, IGNORE);
    MPI_Allreduce(out.at[0], sum.at[0], ints, MPI_INT, MPI_SUM, WORLD);

    MPI_Request requests[5];
    hold(1, NULL);
    CU(cuMemsetD8Async, AT(out.at[1]), world_rank + 1, out.bytes, 0);
    CU(cuMemsetD8Async, AT(in.at[1]), 0xff, in.bytes, 0);
    MPI_Irecv(in.at[1], count, type, previous, MPI_ANY_TAG, WORLD, &requests[0]);
    MPI_Isend(out.at[1], count, type, next, 0, WORLD, &requests[1]);
    MPI_Iallreduce(out.at[1], sum.at[1], ints, MPI_INT, MPI_SUM, WORLD, &requests[2]);
    MPI_Irecv(&heard, 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, &requests[3]);
    MPI_Isend(&later, 1, MPI_INT, next, 1, WORLD, &requests[4]);
    /* Rank 0 goes on first, so that its messages reach ranks that are still held. */
    if (world_rank == 0) let_go(1);
    for (double until = MPI_Wtime() + 0.02; world_rank > 0 && MPI_Wtime() < until;) {
        MPI_Testany(3, requests, &(int){0}, &flag, IGNORE);
        CHECK(!flag);
        MPI_Iprobe(MPI_ANY_SOURCE, 2, WORLD, &flag, IGNORE);
    }
    if (world_rank > 0) let_go(1);
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(heard, previous);
    if (has_gaps) MPI_Type_free(&type);
    CHECK_TWINS(in);
    CHECK_TWINS(sum);
    drop(out);
}

/* A collective on the host does not take the place of an earlier one that waits for one rank's GPU. */
static void in_the_order_of_the_calls(void) {
    Twin first = twin(DEVICE, sizeof(int));
    int second = 1;
    MPI_Request requests[2];
    earn_arenas(WORLD);
    MPI_Allreduce(MPI_IN_PLACE, first.at[0], 1, MPI_INT, MPI_BXOR, WORLD);
    if (world_rank == 0) hold(1, NULL);
    MPI_Iallreduce(MPI_IN_PLACE, first.at[1], 1, MPI_INT, MPI_BXOR, WORLD, &requests[0]);
    for (double until = MPI_Wtime() + 0.02; MPI_Wtime() < until;) MPI_Iprobe(MPI_ANY_SOURCE, 2, WORLD, &(int){0}, IGNORE);
    MPI_Iallreduce(MPI_IN_PLACE, &second, 1, MPI_INT, MPI_BXOR, WORLD, &requests[1]);
    if (world_rank == 0) let_go(1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(second, world_size % 2);
    CHECK_TWINS(first);
}

/* A target that only tests is not caught by an access to its window. */
static void as_a_target(void) {
    Twin memory = twin(DEVICE, SHORT);
    MPI_Win window;
    MPI_Win_create(memory.at[1], SHORT, 1, MPI_INFO_NULL, WORLD, &window);
    memcpy(memory.at[0], &previous, sizeof previous);
    MPI_Win_fence(0, window);
    hold(1, NULL);
    MPI_Put(&world_rank, 1, MPI_INT, next, 0, 1, MPI_INT, window);
    for (double until = MPI_Wtime() + 0.02; MPI_Wtime() < until;) MPI_Iprobe(MPI_ANY_SOURCE, 2, WORLD, &(int){0}, IGNORE);
    let_go(1);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    CHECK_TWINS(memory);
}

/* A send leaves although its sender stays away from MPI, until a file says that it has arrived. */
static void without_the_sender(int bytes) {
    Twin data = twin(DEVICE, bytes);
    MPI_Request request;
    MPI_Bcast(data.at[0], bytes, MPI_BYTE, 0, WORLD);
    MPI_Barrier(WORLD);
    if (world_rank == 0) {
        hold(1, NULL);
        MPI_Isend(data.at[1], bytes, MPI_BYTE, 1, 0, WORLD, &request);
        let_go(1);
        while (unlink("arrived")) usleep(1000);
        MPI_Wait(&request, IGNORE);
    } else if (world_rank == 1) {
        MPI_Recv(data.at[1], bytes, MPI_BYTE, 0, 0, WORLD, IGNORE);
        fclose(fopen("arrived", "w"));
        CHECK(twins_agree(data));
    }
    drop(data);
}

int main(void) {
    check_init();
    CHECK(world_size > 1);
    next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    gpu_start();
    void *other;
    CU(cuStreamCreateWithPriority, AT(&other), 1, 0);
    gates = memset(allocate(PINNED, 8), 0, 8);
    beside_another_stream(other);
    with_memory_to_free(other);
    for (int way = 0; way < 4; way++) behind_the_default_stream(way / 2 ? LONG / 4 : SHORT, way % 2);
    in_the_order_of_the_calls();
    as_a_target();
    without_the_sender(SHORT);
    without_the_sender(LONG);
    return check_finalize();
}
