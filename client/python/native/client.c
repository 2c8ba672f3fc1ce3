/* A client's life: connecting, interrupting its calls, and freeing it once nothing uses it. */
#include "client/python/native/native.h"

#include <unistd.h>

#include "common/clock.h"

static const double BRIEF_LEAVE_SECONDS = 0.5;

PyTypeObject *client_type;
_Thread_local const atomic_bool *watched_flag;

static _Thread_local double brief_leave_deadline; /* 0 outside leave_briefly */

/* What a signal handler raises stays with the thread until the cancelled call has returned. */
static bool interrupted(void *context)
{
    struct client *self = context;
    if (brief_leave_deadline > 0)
        return clock_now() > brief_leave_deadline;
    const atomic_bool *flag = watched_flag;
    if (flag ? *flag : self->closed)
        return true;
    if (!PyGILState_GetThisThreadState())
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    watched_flag = NULL; /* a handler may make calls of its own */
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    watched_flag = flag;
    PyGILState_Release(state);
    return raised;
}

void leave_briefly(paramd_group *group)
{
    brief_leave_deadline = clock_now() + BRIEF_LEAVE_SECONDS;
    WITHOUT_GIL(paramd_leave(group, NULL));
    brief_leave_deadline = 0;
}

bool client_is_inherited(const struct client *client)
{
    return client->process != getpid();
}

static void free_if_unused(struct client *self)
{
    if (!self->closed || self->uses || client_is_inherited(self))
        return;
    paramd_client *library = self->library;
    self->library = NULL;
    WITHOUT_GIL(paramd_close(library));
}

bool client_begin_use(struct client *client)
{
    if (client->closed)
        return raise_own(PARAMD_INVALID, "the client is closed");
    if (client->unreported_loss.code) {
        struct paramd_error loss = client->unreported_loss;
        client->unreported_loss.code = PARAMD_OK;
        return raise_error(&loss);
    }
    client->uses++;
    return true;
}

void client_end_use(struct client *client)
{
    client->uses--;
    free_if_unused(client);
}

void client_remember_loss(struct client *client, const struct paramd_error *error)
{
    if (error->code != PARAMD_STATE_LOST)
        return;
    client->unreported_loss = *error;
    client->unreported_loss.outcome = PARAMD_NOT_APPLIED;
}

bool client_end_call(struct client *client, enum paramd_code code, const struct paramd_error *error)
{
    client_end_use(client);
    if (!code)
        return !PyErr_Occurred();
    if (PyErr_Occurred())
        client_remember_loss(client, error);
    return raise_error(error);
}

PyObject *client_connect(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct paramd_connect_options options = {.interrupted = interrupted};
    const char *address;
    int lazy;
    if (!PyArg_ParseTuple(args, "sO&O&O&zpzzzzz:connect", &address, positive_or_none,
                          &options.timeout, positive_or_none, &options.connect_timeout,
                          positive_or_none, &options.keepalive, &options.cluster_name, &lazy,
                          &options.ca_file, &options.cert_file, &options.key_file,
                          &options.token_file, &options.transport))
        return refuse_argument();
    struct client *self = (struct client *)PyType_GenericAlloc(client_type, 0);
    if (!self)
        return NULL;
    self->process = getpid();
    options.lazy = lazy;
    options.interrupted_context = self;
    if (CLIENT_CALL(self, paramd_connect(address, &options, &self->library, &error)))
        return &self->base;
    Py_DECREF(&self->base);
    return NULL;
}

static PyObject *client_close(struct client *self, PyObject *Py_UNUSED(args))
{
    self->closed = true;
    free_if_unused(self);
    return Py_NewRef(Py_None);
}

static void client_dealloc(struct client *self)
{
    self->closed = true;
    free_if_unused(self);
    free_object(&self->base);
}

static PyMethodDef methods[] = {
    METHOD("accept_loss", client_accept_loss, METH_NOARGS),
    METHOD("cancel_scale", client_cancel_scale, METH_VARARGS),
    METHOD("checkpoints", client_checkpoints, METH_VARARGS),
    METHOD("close", client_close, METH_NOARGS),
    METHOD("compare", client_compare, METH_VARARGS),
    METHOD("copy", client_copy, METH_VARARGS),
    METHOD("copy_job", client_copy_job, METH_VARARGS),
    METHOD("create", client_create, METH_VARARGS),
    METHOD("delete", client_delete, METH_VARARGS),
    METHOD("delete_checkpoint", client_delete_checkpoint, METH_VARARGS),
    METHOD("describe", client_describe, METH_VARARGS),
    METHOD("distribution", client_distribution, METH_VARARGS),
    METHOD("drain", client_drain, METH_VARARGS),
    METHOD("drop", client_drop, METH_VARARGS),
    METHOD("drop_job", client_drop_job, METH_VARARGS),
    METHOD("export", client_export, METH_VARARGS),
    METHOD("follow", client_follow, METH_VARARGS),
    METHOD("grow", client_grow, METH_VARARGS),
    METHOD("import_", client_import, METH_VARARGS),
    METHOD("jobs", client_jobs, METH_NOARGS),
    METHOD("join", client_join, METH_VARARGS),
    METHOD("list", client_list, METH_VARARGS),
    METHOD("nodes", client_nodes, METH_NOARGS),
    METHOD("open", client_open, METH_VARARGS),
    METHOD("penalty", client_penalty, METH_O),
    METHOD("plan_scale", client_plan_scale, METH_VARARGS),
    METHOD("rebuild", client_rebuild, METH_VARARGS),
    METHOD("recover", client_recover, METH_VARARGS),
    METHOD("rename", client_rename, METH_VARARGS),
    METHOD("replicate", client_replicate, METH_VARARGS),
    METHOD("restore", client_restore, METH_VARARGS),
    METHOD("run", client_run, METH_VARARGS),
    METHOD("save", client_save, METH_VARARGS),
    METHOD("scale", client_scale, METH_VARARGS),
    METHOD("scan", client_scan, METH_VARARGS),
    METHOD("set", client_set, METH_VARARGS),
    METHOD("set_quota", client_set_quota, METH_VARARGS),
    METHOD("set_rule", client_set_rule, METH_VARARGS),
    METHOD("set_step", client_set_step, METH_VARARGS),
    METHOD("start", client_start, METH_VARARGS),
    METHOD("status", client_status, METH_NOARGS),
    METHOD("switchover", client_switchover, METH_VARARGS),
    METHOD("verify", client_verify, METH_VARARGS),
    METHOD("workers", client_workers, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, client_dealloc}, {0}};

PyType_Spec client_spec = {"paramd._native.Client", sizeof(struct client), 0, TYPE_FLAGS, slots};
