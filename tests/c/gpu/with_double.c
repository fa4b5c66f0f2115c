/* What only the double can show: which driver calls are made, and what happens when each fails.
 * It runs on two ranks, and the argument names the scenario. */
#include <mpi-ext.h>

#include "gpu.h"

#define WORLD MPI_COMM_WORLD

enum { SHORT = 1000, LONG = 200 << 10, CHUNKED = 2 << 20 };
enum { OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700 };

static long calls(const char *name) { return ((long (*)(const char *))dlsym(driver, "double_calls"))(name); }

static int fail(const char *name, int code, int skip) {
    return ((int (*)(const char *, int, int))dlsym(driver, "double_fail"))(name, code, skip);
}

static void exchange(Twin out, Twin in) {
    BOTH MPI_Sendrecv(out.at[side], out.bytes, MPI_BYTE, !world_rank, 0, in.at[side], in.bytes, MPI_BYTE,
                      !world_rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(twins_agree(in));
}

static void exchange_once(Kind from, Kind to, size_t bytes) {
    Twin out = twin(from, bytes), in = twin(to, bytes);
    exchange(out, in);
    drop(in), drop(out);
}

/* A rank that uses no GPU does not get a driver or a context, though its partner has both. */
static void bystander(void) {
    char *bytes = calloc(LONG, 1);
    if (world_rank == 0) gpu_start(), bytes = allocate(DEVICE, LONG);
    CHECK(MPIX_Query_cuda_support());
    for (int stage = 0; stage < 3; stage++) {
        MPI_Bcast(bytes, LONG, MPI_BYTE, 0, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, bytes, LONG / 8, MPI_LONG, MPI_SUM, WORLD);
        if (world_rank == 0) continue;
        if (stage == 0) {
            CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
            gpu_load();
        }
        CHECK_EQ(calls("cuInit"), stage == 2);
        if (stage == 1) CU(cuInit, 0);
        CHECK_EQ(calls("cuDevicePrimaryCtxRetain") + calls("cuCtxPushCurrent"), 0);
    }
}

/* The driver was loaded, and support asked for, before MPI_Init. Both ranks have one GPU. */
static void early(void) { exchange_once(DEVICE, DEVICE, LONG); }

/* A plug-in comes and goes, and after many calls the driver comes. */
static void late(void) {
    void *plug_in = dlopen("libresolv.so.2", RTLD_NOW);
    CHECK(plug_in != NULL);
    for (int i = 0; i < 20000; i++) MPI_Send(&i, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    dlclose(plug_in);
    CHECK(!dlopen("libresolv.so.2", RTLD_NOW | RTLD_NOLOAD));
    /* The library has marked the end of the loader's list anew, which makes its check cheap again. */
    CHECK(dlopen("libanl.so.1", RTLD_NOW | RTLD_NOLOAD));
    gpu_start();
    exchange_once(DEVICE, DEVICE, LONG);
}

/* What a real GPU would pay for: copies, kernels, events, waits by the host, and set-up. */
enum { COPIES, KERNELS, EVENTS, WAITS, SET_UP, COSTS };

static void count_costs(long costs[COSTS], int sign) {
    costs[COPIES] += sign * (calls("cuMemcpyAsync") + calls("cuMemcpyPeerAsync"));
    costs[KERNELS] += sign * calls("cuLaunchKernel");
    costs[EVENTS] += sign * (calls("cuEventRecord") + calls("cuCtxRecordEvent"));
    costs[WAITS] += sign * (calls("cuStreamSynchronize") + calls("cuEventSynchronize") + calls("cuCtxSynchronize"));
    costs[SET_UP] += sign * (calls("cuMemAlloc") + calls("cuMemHostAlloc") + calls("cuMemFree") +
                             calls("cuIpcGetMemHandle") + calls("cuIpcOpenMemHandle") + calls("cuModuleLoadData"));
}

/* Of the second of two messages from rank 0, each between new buffers. The manual has this table. */
static void message_costs(Kind kind, int bytes, int has_gaps, const long expected[2][COSTS]) {
    MPI_Datatype type = has_gaps ? gapped_ints(bytes / 4) : MPI_INT;
    int count = has_gaps ? 1 : bytes / 4;
    for (int round = 0; round < 2; round++) {
        Twin data = twin(kind, bytes + has_gaps * bytes / 2);
        long costs[COSTS] = {0};
        count_costs(costs, -1);
        BOTH {
            if (world_rank == 0) MPI_Send(data.at[side], count, type, 1, 0, WORLD);
            else MPI_Recv(data.at[side], count, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        count_costs(costs, 1);
        CHECK_TWINS(data);
        for (int i = 0; i < COSTS && round == 1; i++)
            if (costs[i] != expected[world_rank][i]) FAIL("%d bytes of kind %d: cost %d is %ld", bytes, kind, i, costs[i]);
    }
}

static void routes(void) {
    const long one_copy[2][COSTS] = {{1, 0, 2}, {1, 0, 2}};
    for (Kind kind = DEVICE; kind <= POOLED; kind++) message_costs(kind, CHUNKED, 0, one_copy);
    message_costs(DEVICE, LONG, 1, (long[2][COSTS]){{0, 1, 1, 1}, {0, 1, 1, 1}});
    /* Nothing was staged. Only the probe and the outbox are mapped, and never what the program frees. */
    CHECK_EQ(calls("cuMemHostAlloc"), 0);
    CHECK_EQ(calls(world_rank ? "cuIpcOpenMemHandle" : "cuIpcGetMemHandle"), 2);
    message_costs(DEVICE, SHORT, 0, one_copy);

    /* The self-test, and then one launch however long the vector is. */
    long launches = calls("cuLaunchKernel");
    Twin sum = twin(DEVICE, 2 * CHUNKED);
    BOTH MPI_Allreduce(MPI_IN_PLACE, sum.at[side], sum.bytes / 8, MPI_LONG, MPI_SUM, WORLD);
    CHECK_TWINS(sum);
    CHECK_EQ(calls("cuLaunchKernel") - launches, 2);

    /* A scan has one short segment and one long. */
    Twin prefix = twin(DEVICE, CHUNKED / 2);
    launches = calls("cuLaunchKernel");
    BOTH MPI_Scan(MPI_IN_PLACE, prefix.at[side], prefix.bytes / 8, MPI_LONG, MPI_SUM, WORLD);
    CHECK_TWINS(prefix);
    CHECK_EQ(calls("cuLaunchKernel") - launches, 2 * world_rank);
}

/* Without IPC, three chunks. Their pinned memory is used again. */
static void staging(void) {
    for (int round = 0; round < 8; round++) exchange_once(DEVICE, DEVICE, CHUNKED);
    long costs[COSTS] = {0};
    Twin out = twin(DEVICE, CHUNKED), in = twin(DEVICE, CHUNKED);
    count_costs(costs, -1);
    MPI_Sendrecv(out.at[1], CHUNKED, MPI_BYTE, !world_rank, 0, in.at[1], CHUNKED, MPI_BYTE, !world_rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
    count_costs(costs, 1);
    CHECK(costs[COPIES] == 2 * 3 && costs[EVENTS] == 2 * 4 && costs[WAITS] == 0);
    CHECK(calls("cuMemHostAlloc") <= 7);
}

/* More than the outbox holds is under way at once, and the receiver takes the last message first. */
static void full_outbox(void) {
    enum { PARTS = 3, PART = (64 << 20) + 1004 };
    Twin data = twin(DEVICE, PARTS * PART);
    MPI_Request requests[PARTS];
    BOTH {
        for (int i = 0; i < PARTS; i++) {
            int part = world_rank ? PARTS - 1 - i : i;
            if (world_rank) MPI_Recv(data.at[side] + part * PART, PART, MPI_BYTE, 0, part, WORLD, MPI_STATUS_IGNORE);
            else MPI_Isend(data.at[side] + part * PART, PART, MPI_BYTE, 1, part, WORLD, &requests[i]);
        }
        if (world_rank == 0) MPI_Waitall(PARTS, requests, MPI_STATUSES_IGNORE);
    }
    CHECK_TWINS(data);
    CHECK_EQ(calls("cuMemHostAlloc"), 0);
}

/* With cuda_ipc_cache at 100, so many of the program's allocations are mapped, and others take
 * their place only when they are freed. */
static void direct(void) {
    enum { MAPPED = 100, LAYERS = 110 };
    Twin layers[LAYERS], in = twin(DEVICE, LONG);
    for (int i = 0; i < LAYERS; i++) layers[i] = twin(DEVICE, LONG);
    for (int i = 0; i < 2 * LAYERS; i++) exchange(layers[i % LAYERS], in);
    /* The others are the probe and the outbox. */
    CHECK_EQ(calls("cuIpcOpenMemHandle"), MAPPED + 2);
    CHECK_EQ(calls("cuIpcCloseMemHandle"), 1);

    /* The same address, with other contents. The old mapping goes. */
    char *address = layers[0].at[1];
    drop(layers[0]);
    layers[0] = twin(DEVICE, LONG);
    CHECK(layers[0].at[1] == address);
    exchange(layers[0], in);
    CHECK_EQ(calls("cuIpcOpenMemHandle"), MAPPED + 3);
    CHECK_EQ(calls("cuIpcCloseMemHandle"), 2);
}

/* With cuda_default_stream off, the program's cudaMemcpy is still complete when it returns. */
static void synchronous_copies(void) {
    Twin out = twin(DEVICE, LONG), in = twin(DEVICE, LONG);
    exchange(out, in);
    memset(out.at[0], world_rank, LONG);
    CU(cuMemcpyHtoD_v2, AT(out.at[1]), AT(out.at[0]), LONG);
    exchange(out, in);
}

/* One process with buffers on both GPUs, and neither of them the current one's. */
static void two_gpus(void) {
    Twin first = twin(DEVICE, LONG);
    void *first_context = context, *first_stream = stream, *current;
    gpu_use(!gpu);
    Twin second = twin(DEVICE, LONG);
    exchange(first, second);
    BOTH MPI_Allreduce(first.at[side], second.at[side], LONG / 8, MPI_LONG, MPI_SUM, WORLD);
    BOTH MPI_Reduce_local(second.at[side], first.at[side], LONG / 8, MPI_LONG, MPI_SUM);
    CU(cuCtxGetCurrent, AT(&current));
    CHECK(current == context);
    CHECK_TWINS(second);
    CU(cuCtxSetCurrent, AT(first_context));
    stream = first_stream;
    CHECK_TWINS(first);
}

static void sum_and_pack(void) {
    exchange_once(DEVICE, DEVICE, LONG);
    Twin data = twin(DEVICE, LONG), packed = twin(DEVICE, LONG);
    BOTH MPI_Allreduce(MPI_IN_PLACE, data.at[side], LONG / 8, MPI_LONG, MPI_SUM, WORLD);
    BOTH MPI_Pack(data.at[side], 1, gapped_ints(SHORT), packed.at[side], LONG, &(int){0}, WORLD);
    CHECK_TWINS(data);
    CHECK_TWINS(packed);
}

/* A program that flushes subnormal numbers still gets the kernels, and keeps its setting. */
static void flushing(void) {
#ifdef __x86_64__
    enum { FLUSH = 0x8040 };
    Twin left = twin(DEVICE, LONG), right = twin(DEVICE, LONG);
    MPI_Reduce_local(left.at[0], right.at[0], LONG / 4, MPI_FLOAT, MPI_PROD);
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | FLUSH);
    MPI_Reduce_local(left.at[1], right.at[1], LONG / 4, MPI_FLOAT, MPI_PROD);
    CHECK_EQ(__builtin_ia32_stmxcsr() & FLUSH, FLUSH);
    CHECK_TWINS(right);
#endif
}

typedef struct {
    Kind kind;
    int count, has_gaps;
    enum { MESSAGE, REDUCTION, GATHERING, PACKING } call;
} Trial;

/* Rank 0 sends. If it cannot even start, it still lets the receiver go, and the reverse. */
static int transfer(void *data, int count, MPI_Datatype type) {
    static char bin[CHUNKED];
    MPI_Request request;
    int code = world_rank ? MPI_Irecv(data, count, type, 0, 0, WORLD, &request)
                          : MPI_Isend(data, count, type, 1, 0, WORLD, &request);
    if (!code) return MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (world_rank) MPI_Recv(bin, sizeof bin, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
    return code;
}

static int attempt(Trial trial, MPI_Datatype type, void *in, void *other) {
    int count = trial.has_gaps ? 1 : trial.count;
    switch (trial.call) {
    case MESSAGE: return transfer(in, count, type);
    case REDUCTION: return MPI_Reduce_local(other, in, count, type, MPI_SUM);
    case GATHERING: return MPI_Allgather(other, count, type, in, count, type, MPI_COMM_SELF);
    default: return MPI_Pack(other, count, type, in, 4 * trial.count, &(int){0}, WORLD);
    }
}

/* Either the data is right or the call fails, naming the driver's function and its error. Each
 * try has a new context, so that what happens only at first use is tried too. */
static int survives(Trial trial, const char *name, int skip, int victim) {
    CU(cuDevicePrimaryCtxReset_v2, gpu);
    gpu_use(gpu);
    size_t bytes = (trial.has_gaps ? 6 : 4) * trial.count;
    Twin data = twin(trial.kind, bytes), other = twin(trial.kind, trial.call == MESSAGE ? 1 : bytes);
    MPI_Datatype type = trial.has_gaps ? gapped_ints(trial.count) : MPI_INT;
    CHECK_EQ(attempt(trial, type, data.at[0], other.at[0]), MPI_SUCCESS);

    int is_memory = strstr(name, "Alloc") != NULL;
    if (world_rank == victim) fail(name, is_memory ? OUT_OF_MEMORY : ILLEGAL_ADDRESS, skip);
    int code = attempt(trial, type, data.at[1], other.at[1]);
    int facts[] = {fail(name, 0, 0), code != MPI_SUCCESS};
    if (code && world_rank == victim) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(code, text, &(int){0});
        const char *cause = is_memory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_ILLEGAL_ADDRESS";
        if (!strstr(text, "MPI_") || !strstr(text, name) || !strstr(text, cause)) FAIL("%s: %s", name, text);
        CHECK_ERROR(code, is_memory ? MPI_ERR_NO_MEM : MPI_ERR_OTHER);
    }
    MPI_Allreduce(MPI_IN_PLACE, facts, 2, MPI_INT, MPI_LOR, WORLD);
    CHECK(facts[0] || !facts[1]);
    if (!facts[1] && !twins_agree(data)) FAIL("call %d of %s failed, and the data is wrong", skip, name);
    if (trial.has_gaps) MPI_Type_free(&type);
    drop(data), drop(other);
    return facts[0];
}

static void failures(void) {
    const char *names[] = {
        "cuPointerGetAttributes", "cuPointerSetAttribute", "cuCtxGetId", "cuCtxGetDevice", "cuCtxGetCurrent",
        "cuCtxPushCurrent", "cuCtxPopCurrent", "cuDeviceGet", "cuDeviceGetPCIBusId",
        "cuStreamCreateWithPriority", "cuStreamSynchronize", "cuEventCreate", "cuEventRecord", "cuEventQuery",
        "cuCtxRecordEvent", "cuMemcpyAsync", "cuMemAlloc", "cuMemHostAlloc", "cuMemGetAddressRange",
        "cuIpcGetMemHandle", "cuIpcOpenMemHandle", "cuIpcCloseMemHandle", "cuModuleLoadData",
        "cuModuleGetFunction", "cuLaunchKernel", NULL};
    const Trial trials[] = {
        {DEVICE, SHORT, 0, MESSAGE},     {DEVICE, 17 << 10, 0, MESSAGE}, {DEVICE, 17 << 10, 1, MESSAGE},
        {POOLED, 250 << 10, 0, MESSAGE}, {DEVICE, 33 << 10, 0, REDUCTION}, {DEVICE, SHORT, 1, GATHERING},
        {DEVICE, SHORT, 1, PACKING},     {0}};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (const char **name = names; *name; name++) {
        int failed = 0;
        for (const Trial *trial = trials; trial->count; trial++)
            for (int victim = 0; victim <= (trial->call == MESSAGE); victim++)
                for (int skip = 0; survives(*trial, *name, skip, victim); skip++) failed++;
        if (!failed) FAIL("no trial calls %s", *name);
    }
}

/* For RDMA: a copy fails at either end of a message that the adapter could take at the sender. */
static void failed_copies(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    exchange_once(DEVICE, DEVICE, LONG);
    const Trial to_gaps = {DEVICE, 33 << 10, world_rank, MESSAGE};
    for (int victim = 0; victim < 2; victim++) {
        int skip = 0;
        while (survives(to_gaps, "cuMemcpyAsync", skip, victim)) skip++;
        CHECK(skip > 0);
    }
}

static int same_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    (void)state;
    return MPI_Type_get_extent(type, &(MPI_Aint){0}, extent);
}

/* Copies that the trials above do not make: between two GPUs, and for a file's representation. */
static void rare_failures(void) {
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    char *first = allocate(DEVICE, SHORT);
    gpu_use(!gpu);
    char *second = allocate(DEVICE, SHORT);
    fail("cuMemcpyPeerAsync", ILLEGAL_ADDRESS, 0);
    CHECK_ERROR(MPI_Allgather(first, SHORT, MPI_BYTE, second, SHORT, MPI_BYTE, MPI_COMM_SELF), MPI_ERR_OTHER);

    MPI_File file;
    MPI_Register_datarep("plain", MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, same_extent, NULL);
    MPI_File_open(WORLD, "plain.data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "plain", MPI_INFO_NULL);
    CHECK_EQ(MPI_File_write_at(file, 0, first, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_SUCCESS);
    fail("cuMemcpyAsync", ILLEGAL_ADDRESS, 0);
    CHECK_ERROR(MPI_File_write_at(file, 0, first, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    fail("cuMemcpyAsync", ILLEGAL_ADDRESS, 0);
    CHECK_ERROR(MPI_File_read_at(file, 0, first, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    MPI_File_close(&file);
}

/* An access that the origin's GPU has failed holds up neither its epoch nor a later one. */
static void failed_accesses(void) {
    static int memory[LONG / 4];
    MPI_Win window;
    MPI_Group world, other;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &(int){!world_rank}, &other);
    MPI_Win_create(memory, LONG, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    char *data = allocate(DEVICE, LONG);
    for (int round = 0; round < 6; round++) {
        int count = (round < 3 ? SHORT : LONG) / 4, is_spoilt = round % 3 < 2, to = !world_rank, code;
        MPI_Win_post(other, 0, window), MPI_Win_start(other, 0, window);
        if (is_spoilt) fail("cuEventRecord", ILLEGAL_ADDRESS, 0);
        if (round % 3 == 0) code = MPI_Accumulate(data, count, MPI_INT, to, 0, count, MPI_INT, MPI_SUM, window);
        else if (is_spoilt) code = MPI_Put(data, count, MPI_INT, to, 0, count, MPI_INT, window);
        else code = MPI_Put(&round, 1, MPI_INT, to, 0, 1, MPI_INT, window);
        code |= MPI_Win_complete(window);
        CHECK_EQ(code != MPI_SUCCESS, is_spoilt);
        CHECK_EQ(MPI_Win_wait(window), MPI_SUCCESS);
        CHECK_EQ(memory[0], round < 2 ? 0 : round < 5 ? 2 : 5);
    }
    MPI_Win_free(&window);
}

/* For RDMA: long messages that an adapter can take at both ends, at one, or at neither. */
static void long_messages(void) {
    for (int round = 0; round < 2; round++) exchange_once(DEVICE, DEVICE, CHUNKED + 12);
    exchange_once(DEVICE, HOST, LONG);
    exchange_once(HOST, DEVICE, CHUNKED);
    exchange_once(MANAGED, DEVICE, LONG);
    Twin out = twin(DEVICE, CHUNKED), in = twin(DEVICE, 2 * CHUNKED), sum = twin(world_rank ? HOST : DEVICE, CHUNKED);
    BOTH MPI_Sendrecv(out.at[side], CHUNKED / 4, MPI_INT, !world_rank, 0, in.at[side], 1,
                      gapped_ints(CHUNKED / 4), !world_rank, 0, WORLD, MPI_STATUS_IGNORE);
    BOTH MPI_Allreduce(MPI_IN_PLACE, sum.at[side], CHUNKED / 8, MPI_LONG, MPI_SUM, WORLD);
    CHECK_TWINS(in);
    CHECK_TWINS(sum);
}

static void check_kinds(MPI_Info info, const char *expected) {
    char kinds[256] = "";
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &(int){sizeof kinds}, kinds, &(int){0});
    if (strcmp(kinds, expected)) FAIL("the kinds are %s, not %s", kinds, expected);
}

/* The launcher asks for cuda:device and rocm. */
static void kinds(void) {
    MPI_Info info;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_get_info(window, &info);
    check_kinds(info, "cuda:device,mpi,system,cuda");
    MPI_Win_free(&window);

    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "system,cuda:managed,level_zero");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "kinds", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_get_info(comm, &info);
    check_kinds(info, "system,cuda:managed,mpi,cuda");
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

/* An assertion comes back as it was spelt, unless it names a kind that is not supported. */
static void asserted_kinds(void) {
    const char *key = "mpi_assert_memory_alloc_kinds", *values[] = {"cuda:device,system", "cuda,rocm"};
    BOTH {
        MPI_Info given, taken[3];
        MPI_Comm comm;
        MPI_Win window;
        MPI_File file;
        MPI_Info_create(&given);
        MPI_Info_set(given, key, values[side]);
        MPI_Comm_dup_with_info(WORLD, given, &comm);
        MPI_Win_create_dynamic(given, WORLD, &window);
        MPI_File_open(WORLD, "kinds.data", MPI_MODE_CREATE | MPI_MODE_RDWR, given, &file);
        MPI_Comm_get_info(comm, &taken[0]), MPI_Win_get_info(window, &taken[1]), MPI_File_get_info(file, &taken[2]);
        for (int i = 0; i < 3; i++) {
            char value[64] = "absent";
            MPI_Info_get_string(taken[i], key, &(int){sizeof value}, value, &(int){0});
            if (strcmp(value, side ? "absent" : values[0])) FAIL("object %d asserts %s", i, value);
        }
        MPI_File_close(&file), MPI_Win_free(&window), MPI_Comm_free(&comm);
    }
}

/* Rank 0 then waits for a line, so that the test can ask for the job's status. */
static void linger(void) {
    exchange_once(DEVICE, DEVICE, LONG);
    exchange_once(MANAGED, HOST, LONG);
    MPI_Barrier(WORLD);
    if (world_rank == 0) puts("lingering"), fflush(stdout), getchar();
}

static void unsupported(void) {
    MPI_Info info;
    MPI_Comm_get_info(WORLD, &info);
    check_kinds(info, "mpi,system");
    CHECK(!MPIX_Query_cuda_support());
}

int main(int argc, char **argv) {
#define SCENARIO(name) \
    if (!strcmp(argv[1], #name)) return name(), check_finalize()
    CHECK(argc == 2);
    if (!strcmp(argv[1], "early")) {
        gpu_start();
        CHECK(MPIX_Query_cuda_support());
    }
    check_init();
    CHECK(world_size == 2);
    SCENARIO(early);
    SCENARIO(late);
    SCENARIO(bystander);
    SCENARIO(unsupported);
    gpu_start();
    SCENARIO(routes);
    SCENARIO(staging);
    SCENARIO(full_outbox);
    SCENARIO(direct);
    SCENARIO(synchronous_copies);
    SCENARIO(two_gpus);
    SCENARIO(sum_and_pack);
    SCENARIO(flushing);
    SCENARIO(failures);
    SCENARIO(rare_failures);
    SCENARIO(failed_accesses);
    SCENARIO(long_messages);
    SCENARIO(failed_copies);
    SCENARIO(kinds);
    SCENARIO(asserted_kinds);
    SCENARIO(linger);
    FAIL("there is no scenario %s", argv[1]);
}
