/* A replica, which threads may share. A closed one is freed when its last call ends. */
#include "client/python/native/native.h"

/* A lookup of up to this takes microseconds, and getting the GIL back can take milliseconds. */
enum { BRIEF_LOOKUP_ELEMENTS = 4096 };

struct replica {
    PyObject base;
    struct client *client;   /* the context of its interrupt hook */
    paramd_replica *library; /* NULL once freed */
    size_t uses;
    atomic_bool closed;
};

PyTypeObject *replica_type;

static void free_if_unused(struct replica *self)
{
    if (!self->closed || self->uses)
        return;
    paramd_replica *library = self->library;
    self->library = NULL;
    WITHOUT_GIL(paramd_replica_close(library));
}

static bool begin_use(struct replica *self)
{
    if (self->closed)
        return raise_own(PARAMD_INVALID, "the replica is closed");
    self->uses++;
    return true;
}

static PyObject *end_call(struct replica *self, enum paramd_code code,
                          const struct paramd_error *error)
{
    self->uses--;
    free_if_unused(self);
    if (code)
        return raise_error(error);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *look_up(struct replica *self, const struct paramd_lookup *lookup)
{
    if (!begin_use(self))
        return NULL;
    struct paramd_error error;
    enum paramd_code code;
    if (lookup->count <= BRIEF_LOOKUP_ELEMENTS)
        code = paramd_replica_lookup(self->library, lookup, &error);
    else
        WITHOUT_GIL(code = paramd_replica_lookup(self->library, lookup, &error));
    return end_call(self, code, &error);
}

static PyObject *replica_lookup(struct replica *self, PyObject *args)
{
    struct paramd_lookup lookup = {0};
    PyObject *rows;
    PyObject *mask;
    Py_buffer values;
    if (!PyArg_ParseTuple(args, "sOw*iO", &lookup.variable, &rows, &values, &lookup.dtype, &mask))
        return refuse_argument();
    Py_buffer ids;
    Py_buffer found = {0};
    bool ok = rows_read(rows, &lookup.rows, &ids) &&
              (mask == Py_None || PyObject_GetBuffer(mask, &found, PyBUF_WRITABLE) == 0);
    lookup.values = values.buf;
    lookup.count = (size_t)values.len / paramd_dtype_size(lookup.dtype);
    lookup.found = found.buf;
    PyObject *result = ok ? look_up(self, &lookup) : refuse_argument();
    PyBuffer_Release(&found);
    PyBuffer_Release(&ids);
    PyBuffer_Release(&values);
    return result;
}

static PyObject *replica_sync(struct replica *self, PyObject *argument)
{
    double timeout;
    if (!positive_or_none(argument, &timeout))
        return refuse_argument();
    if (!begin_use(self))
        return NULL;
    struct paramd_error error;
    enum paramd_code code;
    UNTIL_CLOSED(&self->closed, code = paramd_replica_sync(self->library, timeout, &error));
    return end_call(self, code, &error);
}

static PyObject *replica_rows(struct replica *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s:rows", &name))
        return refuse_argument();
    return self->closed ? raise_own(PARAMD_INVALID, "the replica is closed")
                        : PyLong_FromUnsignedLongLong(paramd_replica_rows(self->library, name));
}

static PyObject *replica_status(struct replica *self, PyObject *Py_UNUSED(args))
{
    if (self->closed)
        return raise_own(PARAMD_INVALID, "the replica is closed");
    struct paramd_replica_status status;
    paramd_replica_status(self->library, &status);
    return Py_BuildValue("dKKKKKN", status.age, status.rows, status.rounds, status.snapshots,
                         status.rows_received, status.rows_deleted,
                         status.problem.code ? exception_of(&status.problem) : Py_NewRef(Py_None));
}

static PyObject *replica_close(struct replica *self, PyObject *Py_UNUSED(args))
{
    self->closed = true;
    free_if_unused(self);
    return Py_NewRef(Py_None);
}

static void replica_dealloc(struct replica *self)
{
    self->closed = true;
    free_if_unused(self);
    Py_DECREF(&self->client->base);
    free_object(&self->base);
}

PyObject *client_replicate(struct client *self, PyObject *args)
{
    struct paramd_follow_options options;
    if (!follow_options_read(&options, args))
        return NULL;
    struct replica *replica = (struct replica *)PyType_GenericAlloc(replica_type, 0);
    if (replica) {
        replica->client = (struct client *)Py_NewRef(&self->base);
        if (!CLIENT_CALL(self,
                         paramd_replicate(self->library, &options, &replica->library, &error)))
            Py_CLEAR(replica);
    }
    follow_options_release(&options);
    return (PyObject *)replica;
}

static PyMethodDef methods[] = {
    METHOD("close", replica_close, METH_NOARGS), METHOD("lookup", replica_lookup, METH_VARARGS),
    METHOD("rows", replica_rows, METH_VARARGS),  METHOD("status", replica_status, METH_NOARGS),
    METHOD("sync", replica_sync, METH_O),        {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, replica_dealloc}, {0}};

PyType_Spec replica_spec = {"paramd._native.Replica", sizeof(struct replica), 0, TYPE_FLAGS, slots};
