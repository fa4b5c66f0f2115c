/* Attributes: their callbacks, their order, failures, and the predefined ones. */
// ranks: 1 2
#include <stdint.h>

#include "check.h"

/* The values that were deleted, as decimal digits in order. */
static intptr_t deleted;
static int refuses;

static int copy_plus_one(MPI_Comm comm, int key, void *extra, void *in, void *out, int *flag) {
    (void)comm, (void)key;
    *(void **)out = (char *)in + 1;
    *flag = 1;
    return *(int *)extra ? MPI_ERR_IO : MPI_SUCCESS;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *extra) {
    int size;
    (void)key;
    CHECK_EQ(MPI_Comm_size(comm, &size), MPI_SUCCESS);
    if (extra && *(int *)extra) return MPI_ERR_IO;
    deleted = deleted * 10 + (intptr_t)value;
    return MPI_SUCCESS;
}

static intptr_t value_of(MPI_Comm comm, int key) {
    void *value;
    int flag;
    CHECK_EQ(MPI_Comm_get_attr(comm, key, &value, &flag), MPI_SUCCESS);
    return flag ? (intptr_t)value : -1;
}

static void callbacks(void) {
    int changed, same, dropped;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &same, NULL);
    MPI_Comm_create_keyval(copy_plus_one, note_deletion, &changed, &refuses);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_attr(comm, same, (void *)9);
    MPI_Comm_set_attr(comm, same, (void *)1);
    CHECK_EQ(deleted, 9);
    MPI_Comm_set_attr(comm, changed, (void *)2);
    MPI_Comm_set_attr(comm, dropped, (void *)7);

    MPI_Comm_dup(comm, &copy);
    CHECK(value_of(copy, same) == 1 && value_of(copy, changed) == 3 && value_of(copy, dropped) == -1);
    MPI_Comm_free(&copy);
    CHECK_EQ(deleted, 931);

    refuses = 1;
    CHECK_ERROR(MPI_Comm_dup(comm, &copy), MPI_ERR_IO);
    CHECK(copy == MPI_COMM_NULL && deleted == 9311);
    CHECK_ERROR(MPI_Comm_free(&comm), MPI_ERR_IO);
    refuses = 0;

    int stale = changed;
    MPI_Comm_free_keyval(&changed);
    CHECK_EQ(changed, MPI_KEYVAL_INVALID);
    CHECK_ERROR(MPI_Comm_set_attr(comm, stale, NULL), MPI_ERR_KEYVAL);
    CHECK_EQ(MPI_Comm_free_keyval(&stale), MPI_SUCCESS);
    CHECK_ERROR(MPI_Type_set_attr(MPI_INT, same, NULL), MPI_ERR_KEYVAL);
    MPI_Comm_free(&comm);
    CHECK_EQ(deleted, 931121);
}

static void datatypes(void) {
    int key, flag;
    void *value;
    MPI_Datatype copy;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    MPI_Type_set_attr(MPI_INT, key, &key);
    MPI_Type_dup(MPI_INT, &copy);
    MPI_Type_delete_attr(MPI_INT, key);
    MPI_Type_get_attr(MPI_INT, key, &value, &flag);
    CHECK(!flag);
    MPI_Type_get_attr(copy, key, &value, &flag);
    CHECK(flag && value == &key);
    MPI_Type_free(&copy);
}

/* The window's own handler is still the fatal one. */
static void key_of_another_kind(void) {
    int key;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &win);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    CHECK_ERROR(MPI_Win_set_attr(win, key, NULL), MPI_ERR_KEYVAL);
    MPI_Win_free(&win);
}

static void predefined(void) {
    CHECK(*(int *)value_of(MPI_COMM_WORLD, MPI_TAG_UB) >= 32767);
    CHECK_EQ(*(int *)value_of(MPI_COMM_WORLD, MPI_APPNUM), 0);
    CHECK_EQ(*(int *)value_of(MPI_COMM_WORLD, MPI_IO), MPI_ANY_SOURCE);
    CHECK_ERROR(MPI_Comm_set_attr(MPI_COMM_WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    CHECK_ERROR(MPI_Comm_delete_attr(MPI_COMM_WORLD, MPI_TAG_UB), MPI_ERR_KEYVAL);
}

int main(void) {
    check_init();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    callbacks();
    datatypes();
    key_of_another_kind();
    predefined();

    MPI_Comm holders[] = {MPI_COMM_WORLD, MPI_COMM_SELF, MPI_COMM_SELF};
    for (intptr_t i = 0; i < 3; i++) {
        int key;
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &key, NULL);
        MPI_Comm_set_attr(holders[i], key, (void *)(i + 1));
    }
    deleted = 0;
    MPI_Finalize();
    CHECK_EQ(deleted, 321);
    return check_passed();
}
