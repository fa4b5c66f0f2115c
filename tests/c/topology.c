/* Grids, graphs and their neighbourhood collectives. */
#include "forms.h"

#define WORLD MPI_COMM_WORLD

/* Every neighbourhood collective. Edge i comes from `from[i]`, as that rank's edge `slot[i]`. */
static void trade(MPI_Comm comm, int sources, const int *from, const int *slot, int destinations) {
    enum { MOST = 16, COUNT = 3 };
    int rank, out[MOST][COUNT], in[MOST][COUNT], counts[MOST], at[MOST];
    MPI_Aint bytes_at[MOST];
    MPI_Datatype types[MOST];
    MPI_Comm_rank(comm, &rank);
    for (int i = 0; i < MOST; i++) counts[i] = COUNT, at[i] = i * COUNT, bytes_at[i] = i * sizeof *in, types[i] = MPI_INT;
    for (int i = 0; i < destinations; i++) fill(out[i], rank, i, COUNT);
    for (int kind = 0; kind < 5; kind++)
        for (form = 0; form < FORMS; form++) {
            memset(in, 0xff, sizeof in);
            if (kind == 0) RUN(Neighbor_allgather, Ineighbor_allgather, out, COUNT, MPI_INT, in, COUNT, MPI_INT, comm);
            if (kind == 1) RUN(Neighbor_allgatherv, Ineighbor_allgatherv, out, COUNT, MPI_INT, in, counts, at, MPI_INT, comm);
            if (kind == 2) RUN(Neighbor_alltoall, Ineighbor_alltoall, out, COUNT, MPI_INT, in, COUNT, MPI_INT, comm);
            if (kind == 3) RUN(Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, at, MPI_INT, in, counts, at, MPI_INT, comm);
            if (kind == 4) RUN(Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, bytes_at, types, in, counts, bytes_at, types, comm);
            for (int i = 0; i < sources; i++) {
                if (from[i] == MPI_PROC_NULL) CHECK_EQ(in[i][0], UNTOUCHED);
                else CHECK_BLOCK(in[i], from[i], kind < 2 ? 0 : slot[i], COUNT);
            }
        }
}

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

/* Periodic dimensions of length 1 and 2 have one rank on both sides. */
static void grid(void) {
    int dims[3] = {0, 0, 1}, periods[3] = {0, 1, 1}, lengths[3], coords[3], from[6], value;
    MPI_Comm made, comm, line, point;
    MPI_Dims_create(world_size, 3, dims);
    MPI_Cart_create(WORLD, 3, dims, periods, 1, &made);
    MPI_Comm_dup(made, &comm);
    MPI_Comm_free(&made);
    CHECK_EQ(kind_of(comm), MPI_CART);
    MPI_Cart_get(comm, 3, lengths, periods, coords);
    CHECK(!memcmp(dims, lengths, sizeof dims) && !periods[0] && periods[1]);
    coords[1] -= dims[1];
    MPI_Cart_rank(comm, coords, &value);
    CHECK_EQ(value, world_rank);
    for (int d = 0; d < 3; d++) MPI_Cart_shift(comm, d, 1, &from[2 * d], &from[2 * d + 1]);
    CHECK_EQ(from[0], coords[0] ? world_rank - dims[1] : MPI_PROC_NULL);
    trade(comm, 6, from, (int[]){1, 0, 3, 2, 5, 4}, 6);

    MPI_Cart_sub(comm, (int[]){1, 0, 0}, &line);
    MPI_Comm_rank(line, &value);
    CHECK_EQ(value, coords[0]);
    MPI_Cart_sub(comm, (int[]){0, 0, 0}, &point);
    MPI_Cartdim_get(point, &value);
    CHECK_EQ(value, 0);

    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Cart_rank(comm, (int[]){-1, 0, 0}, &value), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Cart_coords(comm, world_size, 3, coords), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Graph_neighbors_count(comm, 0, &value), MPI_ERR_TOPOLOGY);
    made = comm;
    CHECK_ERROR(MPI_Cart_create(comm, 1, (int[]){world_size + 1}, periods, 0, &made), MPI_ERR_ARG);
    CHECK(made == MPI_COMM_NULL);
    MPI_Comm_free(&point), MPI_Comm_free(&line), MPI_Comm_free(&comm);
}

/* A star around rank 0, without the last rank. */
static void graph(void) {
    int nodes = world_size - 1, index[world_size], edges[2 * world_size], count = 0, from[world_size], slot[world_size];
    MPI_Comm comm;
    for (int node = 0; node < nodes; node++) {
        for (int other = 0; other < nodes; other++)
            if (!node != !other) edges[count++] = other;
        index[node] = count;
    }
    MPI_Graph_create(WORLD, nodes, index, edges, 0, &comm);
    CHECK_EQ(comm == MPI_COMM_NULL, world_rank == nodes);
    if (comm == MPI_COMM_NULL) return;
    CHECK_EQ(kind_of(comm), MPI_GRAPH);
    MPI_Graph_neighbors_count(comm, world_rank, &count);
    CHECK_EQ(count, world_rank ? 1 : nodes - 1);
    MPI_Graph_neighbors(comm, world_rank, count, from);
    for (int i = 0; i < count; i++) slot[i] = world_rank ? world_rank - 1 : 0;
    trade(comm, count, from, slot, count);
    MPI_Comm_free(&comm);
}

/* A ring with two edges on each link. Either each rank gives its own, or those of the next rank. */
static void distributed(int adjacent) {
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    int beyond = (next + 1) % world_size, weights[2] = {7, 8}, in, out, weighted, from[2], to[2], got[2][2];
    MPI_Comm comm;
    if (adjacent)
        MPI_Dist_graph_create_adjacent(WORLD, 2, (int[]){previous, previous}, weights, 2, (int[]){next, next}, weights, MPI_INFO_NULL, 0, &comm);
    else MPI_Dist_graph_create(WORLD, 1, &next, (int[]){2}, (int[]){beyond, beyond}, weights, MPI_INFO_NULL, 0, &comm);
    CHECK_EQ(kind_of(comm), MPI_DIST_GRAPH);
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    CHECK(in == 2 && out == 2 && weighted);
    MPI_Dist_graph_neighbors(comm, 2, from, got[0], 2, to, got[1]);
    for (int i = 0; i < 2; i++) CHECK(from[i] == previous && to[i] == next && got[0][i] == weights[i] && got[1][i] == weights[i]);
    trade(comm, 2, from, (int[]){0, 1}, 2);
    MPI_Comm_free(&comm);
}

int main(void) {
    check_init();
    CHECK_EQ(kind_of(WORLD), MPI_UNDEFINED);
    grid(), graph(), distributed(0), distributed(1);
    return check_finalize();
}
