/* Long messages between two ranks of one host, from the memory that training has. Under --verbose, none
 * of them may be said to be staged. */
#include "gpu.h"

#define WORLD MPI_COMM_WORLD

enum { LAYER = 200 << 10, LAYERS = 200, HUGE = 32 << 20 };

static void swap(Twin out, Twin in) {
    BOTH MPI_Sendrecv(out.at[side], out.bytes, MPI_BYTE, !world_rank, 0, in.at[side], in.bytes, MPI_BYTE, !world_rank, 0,
                      WORLD, MPI_STATUS_IGNORE);
    CHECK(twins_agree(in));
}

static void pools_and_segments(void) {
    size_t piece;
    char *start = expandable_segment(&piece);
    Twin pooled = twin(POOLED, LAYER), across = {DEVICE, LAYER, {malloc(LAYER), start + piece - LAYER / 2}};
    swap(pooled, across);
    swap(across, pooled);
    free(across.at[0]), drop(pooled);
}

static void many_layers(void) {
    Twin layers[LAYERS];
    for (int i = 0; i < LAYERS; i++) layers[i] = twin(DEVICE, LAYER);
    for (int i = 0; i < 2 * LAYERS; i++) swap(layers[i % LAYERS], layers[(i + 7) % LAYERS]);
    for (int i = 0; i < LAYERS; i++) drop(layers[i]);
}

static size_t spare_memory(void) {
    size_t spare, total;
    MPI_Barrier(WORLD);
    CU(cuMemGetInfo_v2, AT(&spare), AT(&total));
    MPI_Barrier(WORLD);
    return spare;
}

/* The first message makes the library's own memory as large as it gets. */
static void freed_memory(void) {
    Twin kept = twin(DEVICE, HUGE), in = twin(DEVICE, HUGE);
    swap(kept, in);
    size_t before = spare_memory();
    Twin brief = twin(DEVICE, HUGE);
    swap(brief, in);
    drop(brief);
    if (spare_memory() + HUGE / 2 < before) FAIL("a buffer that was sent and freed still takes up memory");
    drop(kept), drop(in);
}

int main(void) {
    check_init();
    CHECK_EQ(world_size, 2);
    gpu_start();
    freed_memory();
    pools_and_segments();
    many_layers();
    return check_finalize();
}
