/* The tool interface. */
// ranks: 2
#include "check.h"

static int events, event_code;

static void on_error(MPI_T_event_instance event, MPI_T_event_registration registration,
                     MPI_T_cb_safety safety, void *data) {
    (void)registration, (void)safety;
    CHECK(data == &events);
    events++;
    MPI_T_event_read(event, 0, &event_code);
}

static void control_variables(void) {
    int index, count, length = 4, value = -1;
    char name[4];
    MPI_Datatype type;
    MPI_T_cvar_handle handle;
    CHECK_EQ(MPI_T_cvar_get_index("no_such", &index), MPI_T_ERR_INVALID_NAME);
    MPI_T_cvar_get_index("single_copy", &index);
    MPI_T_cvar_get_info(index, name, &length, NULL, &type, NULL, NULL, NULL, NULL, NULL);
    CHECK(type == MPI_INT && strcmp(name, "sin") == 0);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    MPI_T_cvar_read(handle, &value);
    CHECK(count == 1 && value == 1);
    CHECK_EQ(MPI_T_cvar_write(handle, &value), MPI_T_ERR_CVAR_SET_NEVER);
    MPI_T_cvar_handle_free(&handle);
    CHECK_EQ(MPI_T_cvar_read(handle, &value), MPI_T_ERR_INVALID_HANDLE);
}

static MPI_T_pvar_handle variable(MPI_T_pvar_session session, const char *name, int class) {
    int index, count;
    MPI_T_pvar_handle handle;
    CHECK_EQ(MPI_T_pvar_get_index(name, class, &index), MPI_SUCCESS);
    CHECK_EQ(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count), MPI_SUCCESS);
    return handle;
}

static unsigned long long reading(MPI_T_pvar_session session, MPI_T_pvar_handle handle) {
    unsigned long long value;
    CHECK_EQ(MPI_T_pvar_read(session, handle, &value), MPI_SUCCESS);
    return value;
}

static void performance_variables(void) {
    MPI_T_pvar_session session;
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle sent = variable(session, "packets_sent", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle handles = variable(session, "request_handles", MPI_T_PVAR_CLASS_LEVEL);

    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(reading(session, sent), 0);
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_INT, 1 - world_rank, 0, MPI_COMM_WORLD, &request);
    CHECK_EQ(reading(session, handles), 1);
    MPI_Send(NULL, 0, MPI_INT, 1 - world_rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_T_pvar_stop(session, sent);
    unsigned long long counted = reading(session, sent);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(counted > 0 && reading(session, sent) == counted && reading(session, handles) == 0);
    MPI_T_pvar_reset(session, sent);
    CHECK_EQ(reading(session, sent), 0);
    CHECK_EQ(MPI_T_pvar_stop(session, handles), MPI_T_ERR_PVAR_NO_STARTSTOP);
    MPI_T_pvar_session_free(&session);
}

static void error_event(void) {
    int index;
    MPI_T_event_registration registration;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_T_event_get_index("error_raised", &index);
    MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration);
    MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, &events, on_error);
    MPI_Send(NULL, 0, MPI_INT, 0, -7, MPI_COMM_WORLD);
    MPI_T_event_handle_free(registration, NULL, NULL);
    MPI_Send(NULL, 0, MPI_INT, 0, -7, MPI_COMM_WORLD);
    CHECK(events == 1 && event_code == MPI_ERR_TAG);
}

int main(void) {
    int number;
    CHECK_EQ(MPI_T_cvar_get_num(&number), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    control_variables();
    check_init();
    control_variables();
    performance_variables();
    error_event();
    CHECK_EQ(MPI_T_finalize(), MPI_SUCCESS);
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    return check_finalize();
}
