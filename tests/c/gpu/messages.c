/* Point-to-point calls between all kinds of memory. Each rank sends to the next. */
#include <mpi-ext.h>
#include <pthread.h>

#include "gpu.h"

#define IGNORE MPI_STATUS_IGNORE
#define WORLD MPI_COMM_WORLD

enum { SHORT = 1000, LONG = 300 << 10, CHUNKED = (3 << 20) + 12 };
static int next, previous;

static void pass_on(Twin out, MPI_Datatype out_type, Twin in, MPI_Datatype in_type, int count) {
    BOTH MPI_Sendrecv(out.at[side], count, out_type, next, 0, in.at[side], count, in_type, previous, 0, WORLD, IGNORE);
    CHECK_TWINS(out);
    CHECK_TWINS(in);
}

static void every_pair_of_kinds(void) {
    const int sizes[] = {1, SHORT, 64 << 10, (64 << 10) + 1, CHUNKED};
    for (Kind from = HOST; from < KINDS; from++)
        for (Kind to = HOST; to < KINDS; to++)
            for (int i = 0; i < 5 - (from > DEVICE && to > DEVICE); i++)
                pass_on(twin(from, sizes[i]), MPI_BYTE, twin(to, sizes[i] + 9), MPI_BYTE, sizes[i]);
}

static void gaps_on_either_side(void) {
    const int counts[] = {6, SHORT, LONG};
    for (int i = 0; i < 3; i++) {
        MPI_Datatype types[2] = {gapped_ints(counts[i])};
        MPI_Type_contiguous(counts[i], MPI_INT, &types[1]);
        MPI_Type_commit(&types[1]);
        for (int mix = 0; mix < MIXES; mix++)
            for (int way = 0; way < 3; way++) {
                Twin out = twin(kind_in(mix, 0), 6 * counts[i]), in = twin(kind_in(mix, 0), 6 * counts[i]);
                pass_on(out, types[way == 1], in, types[way == 2], 1);
            }
        BOTH MPI_Type_free(&types[side]);
    }
}

/* One message from two allocations, the stack and static data, through their addresses. Those lie
 * round all other memory, the library's temporary copies included. */
static void separate_objects(void) {
    Twin first = twin(DEVICE, SHORT), second = twin(MANAGED, LONG), in = twin(DEVICE, SHORT + LONG + 16);
    static char lowest[8] = "static";
    char highest[8] = "stacked";
    BOTH {
        MPI_Aint addresses[] = {AT(first.at[side]), AT(highest), AT(second.at[side]), AT(lowest)};
        MPI_Datatype type;
        MPI_Type_create_hindexed(4, (int[]){SHORT, 8, LONG, 8}, addresses, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        MPI_Sendrecv(MPI_BOTTOM, 1, type, next, 0, in.at[side], in.bytes, MPI_BYTE, previous, 0, WORLD, IGNORE);
        MPI_Sendrecv(in.at[side], in.bytes, MPI_BYTE, next, 0, MPI_BOTTOM, 1, type, previous, 0, WORLD, IGNORE);
        MPI_Type_free(&type);
    }
    CHECK_TWINS(first);
    CHECK_TWINS(second);
    CHECK_TWINS(in);
}

/* Some of the particles whose coordinates are in an array each. */
static void selection_from_several_arrays(void) {
    Twin x = twin(DEVICE, SHORT), y = twin(DEVICE, SHORT), in = twin(DEVICE, 3 * 16);
    BOTH {
        MPI_Datatype pair, particle, chosen;
        MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){AT(x.at[side]), AT(y.at[side])}, MPI_DOUBLE, &pair);
        MPI_Type_create_resized(pair, 0, 8, &particle);
        MPI_Type_create_indexed_block(3, 1, (int[]){90, 2, 17}, particle, &chosen);
        MPI_Sendrecv(MPI_BOTTOM, 1, committed(chosen), next, 0, in.at[side], 6, MPI_DOUBLE, previous, 0, WORLD, IGNORE);
        MPI_Type_free(&pair), MPI_Type_free(&particle), MPI_Type_free(&chosen);
    }
    drop(x), drop(y);
    CHECK_TWINS(in);
}

static void every_mode(int bytes) {
    Twin out = twin(DEVICE, bytes), in = twin(DEVICE, 6 * bytes);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    BOTH {
        char *from = out.at[side], *to = in.at[side];
        MPI_Request requests[8];
        MPI_Message message;
        MPI_Issend(from, bytes, MPI_BYTE, next, 0, WORLD, &requests[0]);
        MPI_Bsend(from, bytes, MPI_BYTE, next, 1, WORLD);
        MPI_Send_init(from, bytes, MPI_BYTE, next, 2, WORLD, &requests[1]);
        MPI_Psend_init(from, 4, bytes / 4, MPI_BYTE, next, 3, WORLD, MPI_INFO_NULL, &requests[2]);
        MPI_Recv_init(to + 2 * bytes, bytes, MPI_BYTE, previous, 2, WORLD, &requests[3]);
        MPI_Precv_init(to + 3 * bytes, 2, bytes / 2, MPI_BYTE, previous, 3, WORLD, MPI_INFO_NULL, &requests[4]);
        MPI_Startall(4, &requests[1]);
        MPI_Pready_range(0, 3, requests[2]);
        MPI_Mprobe(previous, 1, WORLD, &message, IGNORE);
        MPI_Mrecv(to + bytes, bytes, MPI_BYTE, &message, IGNORE);
        MPI_Recv(to, bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
        MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
        for (int i = 1; i < 5; i++) MPI_Request_free(&requests[i]);
        MPI_Sendrecv_replace(to + 4 * bytes, bytes, MPI_BYTE, next, 4, previous, 4, WORLD, IGNORE);

        MPI_Isend(from, bytes, MPI_BYTE, next, 5, WORLD, &requests[0]);
        CHECK_ERROR(MPI_Recv(to + 5 * bytes, bytes / 2, MPI_BYTE, previous, 5, WORLD, IGNORE), MPI_ERR_TRUNCATE);
        MPI_Wait(&requests[0], IGNORE);
    }
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
    CHECK_TWINS(out);
    CHECK_TWINS(in);
}

/* Parts of one allocation, all under way together and received in the opposite order. */
static void many_at_once(Kind kind) {
    enum { PARTS = 12, PART = 100003 };
    Twin out = twin(kind, PARTS * PART), in = twin(DEVICE, PARTS * PART);
    BOTH {
        MPI_Request requests[2 * PARTS];
        for (int i = 0; i < PARTS; i++)
            MPI_Isend(out.at[side] + i * PART, PART, MPI_BYTE, next, i, WORLD, &requests[i]);
        for (int i = PARTS; i--;)
            MPI_Irecv(in.at[side] + i * PART, PART, MPI_BYTE, previous, i, WORLD, &requests[PARTS + i]);
        MPI_Waitall(2 * PARTS, requests, MPI_STATUSES_IGNORE);
    }
    CHECK_TWINS(out);
    CHECK_TWINS(in);
}

/* Work on the default stream comes before a later call's, without the program's waiting for it. */
static void after_the_default_stream(Kind kind, int bytes) {
    Twin out = twin(kind, bytes), in = twin(kind, bytes);
    memset(in.at[0], previous + 1, bytes);
    CU(cuMemsetD8Async, AT(out.at[1]), world_rank + 1, bytes, 0);
    MPI_Request request;
    MPI_Isend(out.at[1], bytes, MPI_BYTE, next, 0, WORLD, &request);
    CU(cuMemsetD8Async, AT(in.at[1]), 0xff, bytes, 0);
    MPI_Recv(in.at[1], bytes, MPI_BYTE, previous, 0, WORLD, IGNORE);
    MPI_Wait(&request, IGNORE);
    CU(cuCtxSynchronize, 0);
    CHECK_TWINS(in);
    drop(out);
}

/* A thread that has no context, and is left without one. */
static void *exchange_on_thread(void *argument) {
    Twin *pair = argument;
    BOTH MPI_Sendrecv(pair[0].at[side], LONG, MPI_BYTE, next, pair->kind, pair[1].at[side], LONG, MPI_BYTE,
                      previous, pair->kind, WORLD, IGNORE);
    void *current;
    CU(cuCtxGetCurrent, AT(&current));
    CHECK(current == NULL);
    return NULL;
}

static void threads_without_contexts(void) {
    Twin pairs[2][2] = {{twin(DEVICE, LONG), twin(DEVICE, LONG)}, {twin(POOLED, LONG), twin(POOLED, LONG)}};
    pthread_t threads[2];
    BOTH pthread_create(&threads[side], NULL, exchange_on_thread, pairs[side]);
    BOTH pthread_join(threads[side], NULL);
    for (int i = 0; i < 2; i++) {
        drop(pairs[i][0]);
        CHECK_TWINS(pairs[i][1]);
    }
}

/* The error names the call and the cause, and nothing is sent. */
static void past_the_end(void) {
    enum { BYTES = 4 << 20 };
    char *memory = allocate(DEVICE, BYTES), text[MPI_MAX_ERROR_STRING];
    int code = MPI_Send(memory + 8, BYTES, MPI_BYTE, next, 0, WORLD);
    MPI_Error_string(code, text, &(int){0});
    CHECK_ERROR(code, MPI_ERR_BUFFER);
    if (!strstr(text, "MPI_Send") || !strstr(text, "8 bytes past the end of its allocation")) FAIL("%s", text);
    MPI_Datatype gapped = gapped_ints(BYTES / 4);
    CHECK_ERROR(MPI_Recv(memory, 1, gapped, previous, 0, WORLD, IGNORE), MPI_ERR_BUFFER);
    MPI_Type_free(&gapped);
    release(DEVICE, memory);
}

static void reserved_addresses(void) {
    size_t piece;
    char *start = expandable_segment(&piece), text[MPI_MAX_ERROR_STRING];
    Twin other = twin(DEVICE, LONG), across = {DEVICE, LONG, {calloc(LONG, 1), start + piece - LONG / 2}};
    copy(across.at[1], across.at[0], LONG);
    MPI_Datatype gapped = gapped_ints(LONG / 6);
    BOTH {
        MPI_Sendrecv(other.at[side], LONG / 6, MPI_INT, next, 0, across.at[side], 1, gapped, previous, 0, WORLD, IGNORE);
        MPI_Sendrecv(across.at[side], LONG, MPI_BYTE, next, 0, other.at[side], LONG, MPI_BYTE, previous, 0, WORLD, IGNORE);
    }
    CHECK(twins_agree(across));
    CHECK_TWINS(other);

    /* A kernel that went there would ruin the context. */
    int code = MPI_Send(across.at[1] + piece, 1, gapped, next, 0, WORLD);
    MPI_Error_string(code, text, &(int){0});
    CHECK_ERROR(code, MPI_ERR_BUFFER);
    if (!strstr(text, "has no memory mapped")) FAIL("%s", text);
    MPI_Type_free(&gapped);
    free(across.at[0]);
}

/* Between two GPUs of one process, with gaps on neither side, on one or on both. */
static void between_own_gpus(Kind kind) {
    MPI_Datatype types[2] = {gapped_ints(SHORT)};
    MPI_Type_contiguous(SHORT, MPI_INT, &types[1]);
    MPI_Type_commit(&types[1]);
    for (int way = 0; way < 4; way++) {
        gpu_use((world_rank + 1) % gpus);
        Twin out = twin(kind, 6 * SHORT);
        memset(out.at[0], way, SHORT);
        CU(cuMemsetD8Async, AT(out.at[1]), way, SHORT, 0);
        gpu_use(world_rank % gpus);
        Twin in = twin(kind, 6 * SHORT);
        BOTH MPI_Allgather(out.at[side], 1, types[way / 2], in.at[side], 1, types[way % 2], MPI_COMM_SELF);
        CHECK_TWINS(in);
        drop(out);
    }
    BOTH MPI_Type_free(&types[side]);
}

static void support_is_reported(void) {
    char kinds[256];
    MPI_Info info;
    MPI_Comm_get_info(WORLD, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &(int){sizeof kinds}, kinds, &(int){0});
    MPI_Info_free(&info);
    CHECK(!strcmp(kinds, "mpi,system,cuda"));
    CHECK(MPIX_CUDA_AWARE_SUPPORT && MPIX_Query_cuda_support());
}

int main(void) {
    check_init_thread(MPI_THREAD_MULTIPLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    MPI_Bcast(&(int){0}, 1, MPI_INT, 0, WORLD);
    gpu_start();
    support_is_reported();
    past_the_end();
    reserved_addresses();
    every_mode(SHORT);
    every_mode(LONG);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    every_pair_of_kinds();
    gaps_on_either_side();
    separate_objects();
    selection_from_several_arrays();
    for (Kind kind = DEVICE; kind <= POOLED; kind++) {
        many_at_once(kind);
        between_own_gpus(kind);
        after_the_default_stream(kind, SHORT);
        after_the_default_stream(kind, LONG);
    }
    threads_without_contexts();
    /* A freed address comes back with other contents, and perhaps another size. */
    for (int round = 0; round < 6; round++) {
        int bytes = LONG + round / 2 * 512;
        pass_on(twin(DEVICE, bytes), MPI_BYTE, twin(DEVICE, bytes), MPI_BYTE, bytes);
    }
    return check_finalize();
}
