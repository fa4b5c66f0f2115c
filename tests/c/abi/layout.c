/* Built with another MPI's header: its types and constants must mean the same to our library. */
#include "check.h"

int main(void) {
    check_init();
#include "constants.inc"

    CHECK(sizeof(MPI_Aint) == 8 && sizeof(MPI_Offset) == 8 && sizeof(MPI_Count) == 8);
    CHECK_EQ(sizeof(MPI_Fint), sizeof(int));

    /* Arrays show the sizes of a request and of a status, and that nothing beyond is touched. */
    char sent[3] = "ab", received[2][3];
    MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status statuses[4], untouched;
    memset(statuses, 0x55, sizeof statuses);
    untouched = statuses[3];
    for (int i = 0; i < 2; i++) {
        MPI_Irecv(received[i], 3, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &requests[i]);
        MPI_Send(sent, i + 1, MPI_CHAR, 0, 10 + i, MPI_COMM_SELF);
    }
    MPI_Waitall(3, requests, statuses);
    for (int i = 0; i < 2; i++) {
        int count;
        MPI_Get_count(&statuses[i], MPI_CHAR, &count);
        CHECK(count == i + 1 && statuses[i].MPI_SOURCE == 0 && statuses[i].MPI_TAG == 10 + i);
        CHECK(requests[i] == MPI_REQUEST_NULL);
    }
    CHECK(statuses[2].MPI_SOURCE == MPI_ANY_SOURCE && statuses[2].MPI_ERROR == MPI_SUCCESS);
    CHECK(memcmp(&statuses[3], &untouched, sizeof untouched) == 0);
    return check_finalize();
}
