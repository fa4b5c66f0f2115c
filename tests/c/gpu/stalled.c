/* The default stream is held up for a second, as by a kernel that waits for a peer. Rank 0 meanwhile
 * polls a send, and rank 1 is in a call that copies. Under a short stall_report, both must say so. */
#include <pthread.h>
#include <unistd.h>

#include "gpu.h"

enum { SIZE = 1000 };

static void *let_go(void *gate) {
    sleep(1);
    *(volatile uint32_t *)gate = 1;
    return NULL;
}

int main(void) {
    check_init();
    CHECK_EQ(world_size, 2);
    gpu_start();
    Twin data = twin(DEVICE, SIZE);
    char packed[SIZE];
    void *gate = memset(allocate(PINNED, 4), 0, 4);
    MPI_Bcast(data.at[1], SIZE, MPI_BYTE, 0, MPI_COMM_WORLD);

    pthread_t thread;
    pthread_create(&thread, NULL, let_go, gate);
    CU(cuStreamWaitValue32_v2, 0, AT(gate), 1, 0);
    if (world_rank == 0) {
        MPI_Send(data.at[1], SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Pack(data.at[1], SIZE, MPI_BYTE, packed, SIZE, &(int){0}, MPI_COMM_WORLD);
        MPI_Recv(data.at[0], SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(packed, data.at[0], SIZE));
    }
    pthread_join(thread, NULL);
    return check_finalize();
}
