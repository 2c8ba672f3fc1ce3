/* A worker's place in a group. It holds a use of its client until it leaves. */
#include "client/python/native/native.h"

struct group {
    PyObject base;
    struct client *client;
    paramd_group *library; /* NULL once it has left */
    bool busy;
};

PyTypeObject *group_type;

static paramd_group *take_membership(struct group *self)
{
    paramd_group *library = self->busy || client_is_inherited(self->client) ? NULL : self->library;
    if (library)
        self->library = NULL;
    return library;
}

static void abandon(struct group *self)
{
    paramd_group *library = take_membership(self);
    if (!library)
        return;
    leave_briefly(library);
    client_end_use(self->client);
}

static bool check_idle(const struct group *self)
{
    return !self->busy || raise_own(PARAMD_INVALID, "only one call at a time may use a group");
}

static bool begin_call(struct group *self)
{
    if (!self->library)
        return raise_own(PARAMD_INVALID, "the worker has left its group");
    if (!check_idle(self))
        return false;
    self->busy = true;
    return true;
}

/* A client that was closed meanwhile could not leave the group then. */
static void end_call(struct group *self)
{
    self->busy = false;
    if (self->client->closed)
        abandon(self);
}

static PyObject *group_run(struct group *self, PyObject *args)
{
    struct batch batch;
    if (!batch_read(&batch, self->client, args))
        return NULL;
    struct paramd_step step = {0};
    bool ok = begin_call(self);
    if (ok) {
        ok = CLIENT_CALL(self->client,
                         paramd_group_run(self->library, &batch.library, &step, &error));
        end_call(self);
    }
    batch_release(&batch);
    return ok ? Py_BuildValue("KIN", step.number, step.workers, PyBool_FromLong(step.counted))
              : NULL;
}

static PyObject *group_barrier(struct group *self, PyObject *argument)
{
    double timeout;
    if (!positive_or_none(argument, &timeout))
        return refuse_argument();
    if (!begin_call(self))
        return NULL;
    unsigned workers = 0;
    bool ok = CLIENT_CALL(self->client, paramd_barrier(self->library, timeout, &workers, &error));
    end_call(self);
    return ok ? PyLong_FromUnsignedLong(workers) : NULL;
}

static PyObject *group_leave(struct group *self, PyObject *Py_UNUSED(args))
{
    if (!check_idle(self))
        return NULL;
    paramd_group *library = take_membership(self);
    if (!library)
        return Py_NewRef(Py_None);
    struct paramd_error error;
    enum paramd_code code;
    WITHOUT_GIL(code = paramd_leave(library, &error));
    return client_end_call(self->client, code, &error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *group_abandon(struct group *self, PyObject *Py_UNUSED(args))
{
    abandon(self);
    return Py_NewRef(Py_None);
}

static void group_dealloc(struct group *self)
{
    abandon(self);
    Py_DECREF(&self->client->base);
    free_object(&self->base);
}

PyObject *client_join(struct client *self, PyObject *args)
{
    struct paramd_group_options options = {0};
    if (!PyArg_ParseTuple(args, "sIIiIO&O&:join", &options.name, &options.rank, &options.size,
                          &options.mode, &options.staleness, positive_or_none, &options.lease,
                          positive_or_none, &options.step_timeout))
        return refuse_argument();
    struct group *group = (struct group *)PyType_GenericAlloc(group_type, 0);
    if (!group)
        return NULL;
    group->client = (struct client *)Py_NewRef(&self->base);
    if (CLIENT_CALL_MAKING(self, group->library,
                           paramd_join(self->library, &options, &group->library, &error)))
        return &group->base;
    Py_DECREF(&group->base);
    return NULL;
}

static PyMethodDef methods[] = {
    METHOD("abandon", group_abandon, METH_NOARGS),
    METHOD("barrier", group_barrier, METH_O),
    METHOD("leave", group_leave, METH_NOARGS),
    METHOD("run", group_run, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, group_dealloc}, {0}};

PyType_Spec group_spec = {"paramd._native.Group", sizeof(struct group), 0, TYPE_FLAGS, slots};
