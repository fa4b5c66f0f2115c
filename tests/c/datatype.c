/* Derived datatypes: their bounds, their decoding, and the data that they carry in messages. */
// ranks: 1 3
#include "check.h"

#include <stddef.h>

static int next, previous;

static void check_bounds(MPI_Datatype type, MPI_Count size, MPI_Count lb, MPI_Count extent) {
    MPI_Count found_size, found_lb, found_extent;
    MPI_Type_size_c(type, &found_size);
    MPI_Type_get_extent_c(type, &found_lb, &found_extent);
    CHECK_EQ(found_size, size);
    CHECK_EQ(found_lb, lb);
    CHECK_EQ(found_extent, extent);
}

static void pass_on(const void *out, int out_count, MPI_Datatype out_type, void *in, int in_count,
                    MPI_Datatype in_type, MPI_Status *status) {
    MPI_Sendrecv(out, out_count, out_type, next, 0, in, in_count, in_type, previous, 0,
                 MPI_COMM_WORLD, status);
}

/* Rows go out and columns come in, small enough to be sent at once and too large for that. */
static void transpose(int n) {
    double *out = malloc(sizeof(double) * n * n), *in = malloc(sizeof(double) * n * n);
    MPI_Datatype column, columns;
    MPI_Type_vector(n, 1, n, MPI_DOUBLE, &column);
    MPI_Type_create_resized(column, 0, sizeof(double), &columns);
    MPI_Type_free(&column); /* A type lives on in those that are made of it. */
    MPI_Type_commit(&columns);
    for (int i = 0; i < n * n; i++) out[i] = i + world_rank;
    pass_on(out, n * n, MPI_DOUBLE, in, n, columns, MPI_STATUS_IGNORE);
    for (int i = 0; i < n * n; i++) CHECK(in[i] == i % n * n + i / n + previous);
    pass_on(in, n, columns, out, n * n, MPI_DOUBLE, MPI_STATUS_IGNORE);
    for (int i = 0; i < n * n; i++) CHECK(out[i] == i + (previous + world_size - 1) % world_size);
    MPI_Type_free(&columns);
    free(out);
    free(in);
}

static void structs_and_partial_receives(void) {
    struct particle {
        double mass;
        int cell[2];
        char kind;
    } out[2] = {{1.5, {2, 3}, 'a'}, {4.5, {5, 6}, 'b'}}, in[3];
    MPI_Aint offsets[] = {0, offsetof(struct particle, cell), offsetof(struct particle, kind)};
    MPI_Datatype particle;
    MPI_Status status;
    int count;
    MPI_Type_create_struct(3, (int[]){1, 2, 1}, offsets,
                           (MPI_Datatype[]){MPI_DOUBLE, MPI_INT, MPI_CHAR}, &particle);
    MPI_Type_commit(&particle);
    check_bounds(particle, 17, 0, sizeof(struct particle));
    pass_on(out, 2, particle, in, 3, particle, &status);
    CHECK(in[1].mass == 4.5 && in[1].cell[1] == 6 && in[1].kind == 'b');
    MPI_Get_count(&status, particle, &count);
    CHECK_EQ(count, 2);

    MPI_Status_set_elements(&status, particle, 6);
    MPI_Get_count(&status, particle, &count);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Get_elements(&status, particle, &count);
    CHECK_EQ(count, 6);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_EQ(count, 17 + 8 + 4);
    MPI_Type_free(&particle);
}

static void addresses_from_the_bottom(void) {
    static int far = 7;
    int near = world_rank, in[2];
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(&near, &addresses[0]);
    MPI_Get_address(&far, &addresses[1]);
    CHECK_EQ(MPI_Aint_add(addresses[0], MPI_Aint_diff(addresses[1], addresses[0])), addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    pass_on(MPI_BOTTOM, 1, both, in, 2, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(in[0] == previous && in[1] == 7);
    MPI_Type_free(&both);
}

static void decoding(void) {
    int ints[12], n_ints, n_addresses, n_types, combiner;
    MPI_Count counts[4], n[4];
    MPI_Datatype large, darray, part;
    MPI_Type_create_hvector_c(3LL << 30, 2, 16, MPI_FLOAT, &large);
    check_bounds(large, 24LL << 30, 0, (48LL << 30) - 8);
    MPI_Type_size(large, &n_ints);
    CHECK_EQ(n_ints, MPI_UNDEFINED);
    CHECK_ERROR(MPI_Type_get_envelope(large, &n_ints, &n_addresses, &n_types, &combiner), MPI_ERR_TYPE);

    int given[] = {4, 3, 2, 6, 5, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK,
                   2, MPI_DISTRIBUTE_DFLT_DARG, 2, 2, MPI_ORDER_FORTRAN};
    MPI_Type_create_darray(4, 3, 2, given + 3, given + 5, given + 7, given + 9, given[11], large, &darray);
    MPI_Type_free(&large);
    MPI_Type_get_envelope(darray, &n_ints, &n_addresses, &n_types, &combiner);
    CHECK(combiner == MPI_COMBINER_DARRAY && n_ints == 12 && n_addresses == 0 && n_types == 1);
    CHECK_ERROR(MPI_Type_get_contents(darray, 11, 0, 1, ints, NULL, &part), MPI_ERR_ARG);
    MPI_Type_get_contents(darray, 12, 0, 1, ints, NULL, &large);
    CHECK(memcmp(ints, given, sizeof given) == 0);

    MPI_Type_get_envelope_c(large, &n[0], &n[1], &n[2], &n[3], &combiner);
    CHECK(combiner == MPI_COMBINER_HVECTOR && n[0] == 0 && n[1] == 0 && n[2] == 3 && n[3] == 1);
    MPI_Type_get_contents_c(large, 0, 0, 3, 1, NULL, NULL, counts, &part);
    CHECK(counts[0] == 3LL << 30 && counts[1] == 2 && counts[2] == 16 && part == MPI_FLOAT);
    MPI_Type_free(&large);
    MPI_Type_free(&darray);
}

static void predefined_types_and_names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Datatype type, again;
    check_bounds(MPI_SHORT_INT, 6, 0, 8);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_INT, MPI_FLOAT, &type);
    CHECK(type == MPI_DATATYPE_NULL);
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
    CHECK(type == MPI_COMPLEX16);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    CHECK(type == again);
    check_bounds(type, 8, 0, 8);
    CHECK_ERROR(MPI_Type_free(&type), MPI_ERR_TYPE);

    MPI_Type_get_name(MPI_UINT16_T, name, &length);
    CHECK(strcmp(name, "MPI_UINT16_T") == 0 && length == 12);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_set_name(type, " cell  ");
    MPI_Type_get_name(type, name, &length);
    CHECK(strcmp(name, " cell") == 0);
    MPI_Type_dup(type, &again);
    MPI_Type_get_name(again, name, &length);
    CHECK_EQ(length, 0);
    MPI_Type_free(&type);
    MPI_Type_free(&again);
}

static void packing(void) {
    long numbers[] = {1, 0, -2}, back[3] = {0, 9, 0};
    unsigned char packed[24];
    int position = 1, size;
    MPI_Aint external = 0;
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &ends);
    CHECK_ERROR(MPI_Pack(numbers, 1, ends, packed, 24, &position, MPI_COMM_SELF), MPI_ERR_TYPE);
    MPI_Type_commit(&ends);
    MPI_Pack_size(1, ends, MPI_COMM_SELF, &size);
    CHECK_ERROR(MPI_Pack(numbers, 1, ends, packed, size, &position, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    MPI_Pack(numbers, 1, ends, packed, 24, &position, MPI_COMM_SELF);
    CHECK_EQ(position, 1 + size);
    position = 1;
    MPI_Unpack(packed, 1 + size, &position, back, 2, MPI_LONG, MPI_COMM_SELF);
    CHECK(back[0] == 1 && back[1] == -2);

    MPI_Pack_external("external32", numbers, 1, ends, packed, 8, &external);
    CHECK(external == 8 && memcmp(packed, "\0\0\0\1\xff\xff\xff\xfe", 8) == 0);
    external = back[0] = back[1] = 0;
    MPI_Unpack_external("external32", packed, 8, &external, back, 1, ends);
    CHECK(memcmp(back, numbers, sizeof back) == 0);
    MPI_Pack_external_size("external32", 5, ends, &external);
    CHECK_EQ(external, 40);
    CHECK_ERROR(MPI_Pack_external_size("ebcdic", 1, ends, &external), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_Type_free(&ends);
}

static void mistakes(void) {
    MPI_Datatype type = MPI_INT, stale;
    CHECK_ERROR(MPI_Type_free(&type), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Type_contiguous_c(1LL << 62, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Type_indexed(2, NULL, NULL, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Type_create_subarray(1, (int[]){4}, (int[]){2}, (int[]){0}, -5, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Send(NULL, 1, MPI_INT, 0, 0, MPI_COMM_SELF), MPI_ERR_BUFFER);
    MPI_Type_dup(MPI_INT, &type);
    stale = type;
    MPI_Type_free(&type);
    CHECK_ERROR(MPI_Type_commit(&stale), MPI_ERR_TYPE);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    next = (world_rank + 1) % world_size;
    previous = (world_rank + world_size - 1) % world_size;
    transpose(7);
    transpose(301);
    structs_and_partial_receives();
    addresses_from_the_bottom();
    decoding();
    predefined_types_and_names();
    packing();
    mistakes();
    return check_finalize();
}
