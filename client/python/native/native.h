/*
 * paramd._native: libparamd's calls on Python objects. _native.pyi gives the signatures.
 *
 * The GIL guards every object here, and is released around each call that can block. Whatever needs
 * the library's client holds a use of it, and a closed client is freed when its last use ends.
 */
#ifndef CLIENT_PYTHON_NATIVE_NATIVE_H
#define CLIENT_PYTHON_NATIVE_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <paramd.h>
#include <stdatomic.h>

/*
 * One build serves 3.11 and later, but later headers do not always honour Py_LIMITED_API. In 3.12
 * and early 3.13 these macros take no reference, which 3.11 needs: use Py_NewRef. From 3.13
 * PY_SSIZE_T_CLEAN does nothing, so no format may have a '#'.
 */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE
#pragma GCC poison Py_RETURN_NONE Py_RETURN_TRUE Py_RETURN_FALSE
#pragma GCC poison Py_RETURN_NOTIMPLEMENTED Py_RETURN_RICHCOMPARE

#define WITHOUT_GIL(statement)                       \
    do {                                             \
        PyThreadState *thread = PyEval_SaveThread(); \
        statement;                                   \
        PyEval_RestoreThread(thread);                \
    } while (0)

/* ---- boundary.c */

/* A str, even if the message was cut inside a character. */
PyObject *message_text(const char *message);

/* The paramd.Error for it, which is not raised. */
PyObject *exception_of(const struct paramd_error *error);

/* These raise a paramd.Error, unless a signal handler has already raised, and return NULL. */
PyObject *raise_error(const struct paramd_error *error);
PyObject *raise_own(enum paramd_code code, const char *message);

/* Turns the exception for a bad argument into a paramd.InvalidError, and returns NULL. */
PyObject *refuse_argument(void);

/* An "O&" converter to a double for which the library takes 0, here None, as "the default". */
int positive_or_none(PyObject *object, void *number);

/* From None, (first, count), or an array of int32 or int64. Release `view`, even on failure. */
bool rows_read(PyObject *object, struct paramd_rows *rows, Py_buffer *view);

/* From a tuple of texts, or of (name, number, text). They borrow the texts. Use PyMem_Free. */
const char **names_read(PyObject *tuple, size_t count);
struct paramd_option *options_read(PyObject *tuple, size_t *count);

/* A list of `convert(source, i)` for each i below `count`. */
PyObject *list_of(const void *source, size_t count, PyObject *(*convert)(const void *, size_t));

/* The callbacks of a long call, whose context is a watch. Its `progress` may be None. */
struct watch {
    PyObject *progress, *warn;
};
void watch_progress(void *context, const char *phase, uint64_t done, uint64_t total);
void watch_warning(void *context, const char *message);

/* Frees an object whose own members have been released. */
void free_object(PyObject *object);

/* ---- client.c */

struct client {
    PyObject base;
    paramd_client *library;
    pid_t process; /* that connected */
    size_t uses;
    atomic_bool closed;
    struct paramd_error unreported_loss; /* from a call that raised something else, or to no one */
};

extern PyType_Spec client_spec;
extern PyTypeObject *client_type;

PyObject *client_connect(PyObject *module, PyObject *args);

/* A forked child must leave alone all that its parent got from the library. */
bool client_is_inherited(const struct client *client);

bool client_begin_use(struct client *client);
void client_end_use(struct client *client);

/* Keeps a lost state, which the library reports only once, for the next call to raise. */
void client_remember_loss(struct client *client, const struct paramd_error *error);

/* Ends a use, and raises if its call failed or a signal handler raised during it. */
bool client_end_call(struct client *client, enum paramd_code code,
                     const struct paramd_error *error);

/*
 * Runs `call`, which reports to `error`, as one use without the GIL. False if it has raised. If the
 * call sets `made`, that ticket or group gets a use of its own.
 */
#define CLIENT_CALL_MAKING(client, made, call)                 \
    ({                                                         \
        struct paramd_error error;                             \
        bool ok_so_far = client_begin_use(client);             \
        if (ok_so_far) {                                       \
            enum paramd_code code;                             \
            WITHOUT_GIL(code = (call));                        \
            (client)->uses += (made) != NULL;                  \
            ok_so_far = client_end_call(client, code, &error); \
        }                                                      \
        ok_so_far;                                             \
    })
#define CLIENT_CALL(client, call) CLIENT_CALL_MAKING(client, NULL, call)

/*
 * Followers and replicas inherit their client's interrupt hook, but outlive the client. So a call
 * of theirs runs without the GIL until its own flag is set, whatever becomes of the client.
 */
extern _Thread_local const atomic_bool *watched_flag;
#define UNTIL_CLOSED(flag, statement) \
    do {                              \
        watched_flag = (flag);        \
        WITHOUT_GIL(statement);       \
        watched_flag = NULL;          \
    } while (0)

/* Leaves a group with no one to tell of a failure, so it waits only briefly. */
void leave_briefly(paramd_group *group);

/* ---- catalog.c and reports.c: methods of a client */

PyObject *client_create(struct client *self, PyObject *args);
PyObject *client_open(struct client *self, PyObject *args);
PyObject *client_describe(struct client *self, PyObject *args);
PyObject *client_list(struct client *self, PyObject *args);
PyObject *client_set(struct client *self, PyObject *args);
PyObject *client_set_step(struct client *self, PyObject *args);
PyObject *client_grow(struct client *self, PyObject *args);
PyObject *client_rename(struct client *self, PyObject *args);
PyObject *client_copy(struct client *self, PyObject *args);
PyObject *client_copy_job(struct client *self, PyObject *args);
PyObject *client_set_rule(struct client *self, PyObject *args);
PyObject *client_drop(struct client *self, PyObject *args);
PyObject *client_penalty(struct client *self, PyObject *handle);
PyObject *client_distribution(struct client *self, PyObject *args);
PyObject *client_accept_loss(struct client *self, PyObject *Py_UNUSED(args));
PyObject *client_status(struct client *self, PyObject *Py_UNUSED(args));
PyObject *client_workers(struct client *self, PyObject *Py_UNUSED(args));

/* The variable behind a handle. Raises if another client made the handle. */
const paramd_variable *variable_of(const struct client *client, PyObject *handle);

/* ---- checkpoints.c: methods of a client */

PyObject *client_save(struct client *self, PyObject *args);
PyObject *client_restore(struct client *self, PyObject *args);
PyObject *client_verify(struct client *self, PyObject *args);
PyObject *client_checkpoints(struct client *self, PyObject *args);
PyObject *client_delete_checkpoint(struct client *self, PyObject *args);

/* ---- files.c: methods of a client */

PyObject *client_export(struct client *self, PyObject *args);
PyObject *client_import(struct client *self, PyObject *args);

/* ---- jobs.c: methods of a client */

PyObject *client_jobs(struct client *self, PyObject *Py_UNUSED(args));
PyObject *client_drop_job(struct client *self, PyObject *args);
PyObject *client_set_quota(struct client *self, PyObject *args);

/* ---- keys.c: methods of a client */

PyObject *client_delete(struct client *self, PyObject *args);
PyObject *client_scan(struct client *self, PyObject *args);
PyObject *string_keys(PyObject *module, PyObject *args);

/* ---- managed.c: methods of a client */

PyObject *client_nodes(struct client *self, PyObject *Py_UNUSED(args));
PyObject *client_scale(struct client *self, PyObject *args);
PyObject *client_plan_scale(struct client *self, PyObject *args);
PyObject *client_cancel_scale(struct client *self, PyObject *args);
PyObject *client_switchover(struct client *self, PyObject *args);
PyObject *client_drain(struct client *self, PyObject *args);
PyObject *client_recover(struct client *self, PyObject *args);
PyObject *client_rebuild(struct client *self, PyObject *args);
PyObject *client_compare(struct client *self, PyObject *args);

/* A tuple, or None for NULL. */
PyObject *replication_of(const struct paramd_replication *replication);

/* ---- batch.c */

/* A batch for the library, with a hold on each buffer that it points to. */
struct batch {
    struct paramd_batch library;
    Py_buffer *views;
    size_t view_count;
};

/* Reads (items, clip_global_norm, timeout). Only a batch that was read needs releasing. */
bool batch_read(struct batch *batch, const struct client *client, PyObject *args);
void batch_release(struct batch *batch);

PyObject *client_run(struct client *self, PyObject *args);

/* ---- ticket.c */

extern PyType_Spec ticket_spec;
extern PyTypeObject *ticket_type;

PyObject *client_start(struct client *self, PyObject *args);

/* ---- group.c */

extern PyType_Spec group_spec;
extern PyTypeObject *group_type;

PyObject *client_join(struct client *self, PyObject *args);

/* ---- follower.c */

extern PyType_Spec follower_spec;
extern PyTypeObject *follower_type;

/* Reads (names, interval, average, wire, cursor). Only options that were read need releasing. */
bool follow_options_read(struct paramd_follow_options *options, PyObject *args);
void follow_options_release(struct paramd_follow_options *options);

PyObject *client_follow(struct client *self, PyObject *args);

/* ---- replica.c */

extern PyType_Spec replica_spec;
extern PyTypeObject *replica_type;

PyObject *client_replicate(struct client *self, PyObject *args);

#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)
#define METHOD(name, function, flags)              \
    {                                              \
        name, (PyCFunction)(function), flags, NULL \
    }

#endif
