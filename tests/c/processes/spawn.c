/* The program spawns itself, twice, and the two broods then talk to each other. */
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static void check_size_by_counting(MPI_Comm comm, int expected) {
    int members = 1;
    MPI_Allreduce(MPI_IN_PLACE, &members, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(members, expected);
}

/* Only the parents know both broods, so the others must be told how to reach each other. */
static void link_and_count(MPI_Comm side, MPI_Comm bridge, int remote_leader, int expected) {
    MPI_Comm inter, all;
    MPI_Intercomm_create(side, 0, bridge, remote_leader, 8, &inter);
    MPI_Intercomm_merge(inter, 0, &all);
    check_size_by_counting(all, expected);
    MPI_Comm_disconnect(&all), MPI_Comm_disconnect(&inter);
}

static int child(MPI_Comm parent, char **argv) {
    int parents, *number, found;
    MPI_Comm_remote_size(parent, &parents);
    CHECK_EQ(world_size, 2);
    if (!strcmp(argv[1], "first")) {
        MPI_Comm family;
        MPI_Intercomm_merge(parent, 1, &family);
        link_and_count(family, MPI_COMM_NULL, 0, parents + 4);
        MPI_Comm_free(&family);
    } else {
        char directory[8];
        MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &found);
        CHECK(found && *number == world_rank && !strcmp(argv[2], world_rank ? "b $HOME" : "a"));
        CHECK(!world_rank || (getcwd(directory, sizeof directory) && !strcmp(directory, "/")));
        link_and_count(WORLD, parent, 0, parents + 4);
    }
    MPI_Comm_disconnect(&parent);
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL);
    return MPI_Finalize();
}

static void names(void) {
    char service[64], port[MPI_MAX_PORT_NAME];
    snprintf(service, sizeof service, "candor-spawn-test-%d", (int)getpid());
    CHECK_ERROR(MPI_Lookup_name(service, MPI_INFO_NULL, port), MPI_ERR_NAME);
    CHECK_EQ(MPI_Publish_name(service, MPI_INFO_NULL, "harbour"), MPI_SUCCESS);
    CHECK(!MPI_Lookup_name(service, MPI_INFO_NULL, port) && !strcmp(port, "harbour"));
    CHECK_EQ(MPI_Unpublish_name(service, MPI_INFO_NULL, "harbour"), MPI_SUCCESS);
    CHECK_ERROR(MPI_Unpublish_name(service, MPI_INFO_NULL, "harbour"), MPI_ERR_SERVICE);
}

int main(int argc, char **argv) {
    MPI_Comm first, second, family;
    MPI_Info infos[2] = {MPI_INFO_NULL};
    int codes[2] = {-1, -1}, last, *universe, found;
    check_init();
    MPI_Comm_get_parent(&first);
    CHECK_EQ(first != MPI_COMM_NULL, argc > 1);
    MPI_Comm_get_attr(WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
    CHECK(found && *universe > world_size);
    if (argc > 1) return child(first, argv);

    last = world_size - 1;
    MPI_Comm_spawn(argv[0], (char *[]){"first", NULL}, 2, MPI_INFO_NULL, last, WORLD, &first, codes);
    CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS);
    MPI_Intercomm_merge(first, 0, &family);

    MPI_Info_create(&infos[1]);
    MPI_Info_set(infos[1], "wdir", "/");
    char **arguments[] = {(char *[]){"second", "a", NULL}, (char *[]){"second", "b $HOME", NULL}};
    MPI_Comm_spawn_multiple(2, (char *[]){argv[0], argv[0]}, arguments, (int[]){1, 1}, infos, 0, WORLD, &second,
                            MPI_ERRCODES_IGNORE);
    link_and_count(family, second, 0, world_size + 4);
    MPI_Comm_free(&family), MPI_Comm_disconnect(&first), MPI_Comm_disconnect(&second), MPI_Info_free(&infos[1]);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Comm_spawn("/no/such/program", MPI_ARGV_NULL, 2, MPI_INFO_NULL, last, WORLD, &first, codes), MPI_ERR_SPAWN);
    CHECK(first == MPI_COMM_NULL && (world_rank != last || codes[1] == MPI_ERR_SPAWN));
    names();
    return check_finalize();
}
