/* Puts and gets complete while their target is outside MPI, which only RDMA can do. */
#include <unistd.h>

#include "check.h"

enum { WORDS = 600000 };

static void put_and_get(MPI_Win window, int words, int offset) {
    static int out[WORDS], back[WORDS];
    for (int i = 0; i < words; i++) out[i] = i + words;
    MPI_Put(out, words, MPI_INT, 1, offset, words, MPI_INT, window);
    MPI_Win_flush(1, window);
    MPI_Get(back, words, MPI_INT, 1, offset, words, MPI_INT, window);
    MPI_Win_flush(1, window);
    CHECK(!memcmp(out, back, words * sizeof(int)));
}

int main(void) {
    check_init();
    CHECK_EQ(world_size, 2);
    static volatile int memory[1 + WORDS];
    MPI_Win window;
    MPI_Win_create((void *)memory, sizeof memory, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    /* Messages take the lock and fetch the key. */
    for (int i = 0; i < 2 && world_rank == 0; i++) put_and_get(window, 1, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) {
        usleep(300000);
        const int sizes[] = {1, 2080, 2081, 100000, WORDS}, done = 1;
        for (int i = 0; i < 5; i++) put_and_get(window, sizes[i], 1 + WORDS - sizes[i]);
        MPI_Put(&done, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    } else {
        while (!memory[0]) usleep(10000);
        MPI_Win_sync(window);
        for (int i = 0; i < WORDS; i++) CHECK_EQ(memory[1 + i], i + WORDS);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return check_finalize();
}
