/* Shared by the GPU programs. They open the driver themselves, so they build without a toolkit,
 * and run on a real GPU or on the double in tests/gpu/double. */
#ifndef GPU_H
#define GPU_H

#include <dlfcn.h>
#include <stdint.h>

#include "../check.h"

/* Calls a function of the driver that takes only words, and must succeed. */
#define CU(name, ...)                                                                   \
    do {                                                                                \
        static Function function_;                                                      \
        if (!function_) CHECK((function_ = (Function)dlsym(driver, #name)) != NULL);    \
        const uintptr_t words_[5] = {__VA_ARGS__};                                      \
        int code_ = function_(words_[0], words_[1], words_[2], words_[3], words_[4]);   \
        if (code_) FAIL("%s gave the CUDA error %d", #name, code_);                     \
    } while (0)
#define AT(pointer) ((uintptr_t)(pointer))

typedef int (*Function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
typedef enum { HOST, DEVICE, MANAGED, POOLED, PINNED, KINDS } Kind;

static void *driver, *context;
/* It waits for no other stream, so reading a result cannot hide that a copy was still under way. */
static void *stream;
static int gpus, gpu;

static inline void gpu_use(int ordinal) {
    CU(cuDeviceGet, AT(&gpu), ordinal);
    CU(cuDevicePrimaryCtxRetain, AT(&context), gpu);
    CU(cuCtxSetCurrent, AT(context));
    CU(cuStreamCreateWithPriority, AT(&stream), 1, 0);
}

static inline void gpu_load(void) {
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) FAIL("%s", dlerror());
}

/* Ranks take the host's GPUs in turn. */
static inline void gpu_start(void) {
    gpu_load();
    CU(cuInit, 0);
    CU(cuDeviceGetCount, AT(&gpus));
    gpu_use(world_rank % gpus);
}

static inline void *allocate(Kind kind, size_t bytes) {
    enum { MEMORY_POOLS_SUPPORTED = 115 };
    void *memory = NULL;
    int has_pools = 0;
    if (kind == POOLED) CU(cuDeviceGetAttribute, AT(&has_pools), MEMORY_POOLS_SUPPORTED, gpu);
    if (kind == HOST) memory = malloc(bytes);
    else if (kind == PINNED) CU(cuMemHostAlloc, AT(&memory), bytes, 0);
    else if (kind == MANAGED) CU(cuMemAllocManaged, AT(&memory), bytes, 1);
    else if (!has_pools) CU(cuMemAlloc_v2, AT(&memory), bytes);
    else CU(cuMemAllocAsync, AT(&memory), bytes, AT(stream));
    CU(cuStreamSynchronize, AT(stream));
    return memory;
}

/* As PyTorch has them: reserved addresses for four pieces, of which the first two are mapped. */
static inline char *expandable_segment(size_t *piece) {
    const struct { int pinned, handle_types, on_device, ordinal; uint64_t rest[2]; } properties = {1, 0, 1, gpu, {0}};
    const struct { int on_device, ordinal, read_and_write; } grant = {1, gpu, 3};
    size_t handle;
    char *start;
    CU(cuMemGetAllocationGranularity, AT(piece), AT(&properties), 0);
    CU(cuMemAddressReserve, AT(&start), 4 * *piece, 0, 0, 0);
    for (int i = 0; i < 2; i++) {
        CU(cuMemCreate, AT(&handle), *piece, AT(&properties), 0);
        CU(cuMemMap, AT(start + i * *piece), *piece, 0, handle, 0);
    }
    CU(cuMemSetAccess, AT(start), 2 * *piece, AT(&grant), 1);
    return start;
}

static inline void release(Kind kind, void *memory) {
    if (kind == HOST) free(memory);
    else if (kind == PINNED) CU(cuMemFreeHost, AT(memory));
    else CU(cuMemFree_v2, AT(memory));
}

static inline void copy(void *to, const void *from, size_t bytes) {
    CU(cuMemcpyAsync, AT(to), AT(from), bytes, AT(stream));
    CU(cuStreamSynchronize, AT(stream));
}

/* The same bytes on the host and in another kind of memory. A test does the same to both. */
typedef struct {
    Kind kind;
    size_t bytes;
    char *at[2];
} Twin;

#define BOTH for (int side = 0; side < 2; side++)

/* Bits without a pattern. Read as floats of any width they are below 2, so nothing overflows. */
static inline Twin twin(Kind kind, size_t bytes) {
    static uint64_t state;
    Twin it = {kind, bytes, {malloc(bytes + 8), allocate(kind, bytes)}};
    for (size_t at = 0; at < bytes; at += 8) {
        state = state * 6364136223846793005u + 2 * world_rank + 1;
        uint64_t word = (state ^ state >> 32) & 0xbfffbfffbfffbfff;
        memcpy(it.at[0] + at, &word, 8);
    }
    copy(it.at[1], it.at[0], bytes);
    return it;
}

static inline int twins_agree(Twin it) {
    char *seen = malloc(it.bytes);
    copy(seen, it.at[1], it.bytes);
    int agree = !memcmp(seen, it.at[0], it.bytes);
    free(seen);
    return agree;
}

static inline void drop(Twin it) {
    free(it.at[0]);
    release(it.kind, it.at[1]);
}

/* Both still hold the same, gaps included. They are then freed. */
#define CHECK_TWINS(it)                                                                          \
    do {                                                                                         \
        if (!twins_agree(it)) FAIL("%s differs: kind %d, %zu bytes", #it, it.kind, it.bytes);    \
        drop(it);                                                                                \
    } while (0)

/* The ways in which tests spread kinds over ranks. */
enum { ALL_DEVICE, EVERY_OTHER, ALL_KINDS, MIXES };

static inline Kind kind_in(int mix, int offset) {
    int turn = world_rank + offset;
    return mix == ALL_DEVICE ? DEVICE : mix == EVERY_OTHER ? (Kind)(turn % 2) : (Kind)((turn + 2) % KINDS);
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* So many ints, in pairs with a gap after each pair. It spans at most half as many again. */
static inline MPI_Datatype gapped_ints(int count) {
    MPI_Datatype type;
    MPI_Type_vector(count / 2, 2, 3, MPI_INT, &type);
    return committed(type);
}

#endif
