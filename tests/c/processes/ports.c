/* Two halves of a job find each other through a port, and two ranks through a socket. */
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static void greet_and_disconnect(MPI_Comm inter, int expected_remote_size, int expected_sum) {
    int remote_size, sum;
    MPI_Comm_remote_size(inter, &remote_size);
    CHECK_EQ(remote_size, expected_remote_size);
    MPI_Allreduce(&world_rank, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK_EQ(sum, expected_sum);
    MPI_Comm_disconnect(&inter);
    CHECK(inter == MPI_COMM_NULL);
}

static void through_a_port(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm side, inter;
    MPI_Info impatient;
    int serves = world_rank == 0, others = world_size - 1;
    MPI_Comm_split(WORLD, serves, 0, &side);
    MPI_Comm_set_errhandler(side, MPI_ERRORS_RETURN);
    if (serves) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);

    /* A caller that has given up does not use up the next accept. */
    MPI_Info_create(&impatient);
    MPI_Info_set(impatient, "timeout", "0");
    if (!serves) CHECK_ERROR(MPI_Comm_connect(port, impatient, 0, side, &inter), MPI_ERR_PORT);
    MPI_Info_free(&impatient);
    MPI_Barrier(WORLD);

    for (int again = 0; again < 2; again++) {
        if (serves) CHECK_EQ(MPI_Comm_accept(port, MPI_INFO_NULL, 0, side, &inter), MPI_SUCCESS);
        else CHECK_EQ(MPI_Comm_connect(port, MPI_INFO_NULL, others - 1, side, &inter), MPI_SUCCESS);
        greet_and_disconnect(inter, serves ? others : 1, serves ? others * world_size / 2 : 0);
    }

    if (serves) MPI_Close_port(port);
    if (serves) CHECK_ERROR(MPI_Comm_accept(port, MPI_INFO_NULL, 0, side, &inter), MPI_ERR_PORT);
    CHECK_ERROR(MPI_Comm_connect("no port", MPI_INFO_NULL, 0, side, &inter), MPI_ERR_PORT);
    MPI_Comm_free(&side);
}

static void through_a_socket(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct sockaddr *generic = (struct sockaddr *)&address;
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    MPI_Comm inter;
    if (world_rank == 0) {
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "candor-join-test-%d", (int)getpid());
        CHECK(!bind(fd, generic, sizeof address) && !listen(fd, 1));
        MPI_Ssend(&address, sizeof address, MPI_BYTE, 1, 0, WORLD);
        fd = accept(fd, NULL, NULL);
    } else {
        MPI_Recv(&address, sizeof address, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(!connect(fd, generic, sizeof address));
    }
    MPI_Comm_join(fd, &inter);
    /* The socket is left as it was found. */
    char letter = 0;
    CHECK(write(fd, "x", 1) == 1 && read(fd, &letter, 1) == 1 && letter == 'x');
    greet_and_disconnect(inter, 1, 1 - world_rank);
}

int main(void) {
    check_init();
    through_a_port();
    if (world_rank < 2) through_a_socket();
    return check_finalize();
}
