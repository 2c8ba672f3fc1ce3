/* A follower. It holds on to its latest changes until they are taken, so no exception loses any. */
#include "client/python/native/native.h"

struct follower {
    PyObject base;
    struct client *client;    /* the context of its interrupt hook */
    paramd_follower *library; /* NULL once freed */
    const struct paramd_changes *untaken;
    PyObject *cursor; /* from a moment when all that the library had given was taken */
    bool busy;
    atomic_bool closed;
};

PyTypeObject *follower_type;

bool follow_options_read(struct paramd_follow_options *options, PyObject *args)
{
    *options = (struct paramd_follow_options){0};
    PyObject *tuple;
    int average;
    if (!PyArg_ParseTuple(args, "O!O&piz:follow", &PyTuple_Type, &tuple, positive_or_none,
                          &options->interval, &average, &options->wire, &options->cursor))
        return refuse_argument();
    options->average = average;
    options->variable_count = (size_t)PyTuple_Size(tuple);
    const char **names = (const char **)PyMem_Calloc(options->variable_count, sizeof *names);
    if (!names)
        return PyErr_NoMemory();
    options->variables = names;
    for (size_t i = 0; i < options->variable_count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &names[i])) {
            follow_options_release(options);
            return refuse_argument();
        }
    }
    return true;
}

void follow_options_release(struct paramd_follow_options *options)
{
    PyMem_Free((void *)options->variables);
}

/* If it cannot, the older cursor stays, which only makes some changes come again. */
static void note_cursor(struct follower *self)
{
    if (!self->library || self->busy || self->untaken || PyErr_Occurred())
        return;
    PyObject *cursor = PyUnicode_FromString(paramd_follower_cursor(self->library));
    if (!cursor) {
        PyErr_Clear();
        return;
    }
    Py_XDECREF(self->cursor);
    self->cursor = cursor;
}

static void free_if_unused(struct follower *self)
{
    if (!self->closed || self->busy || client_is_inherited(self->client))
        return;
    note_cursor(self);
    paramd_follower *library = self->library;
    self->library = NULL;
    self->untaken = NULL;
    WITHOUT_GIL(paramd_follower_close(library));
}

static bool check_usable(const struct follower *self)
{
    if (client_is_inherited(self->client))
        return raise_own(PARAMD_UNSUPPORTED, "this process was forked from one that had connected "
                                             "to paramd, and followers do not survive that");
    if (self->closed)
        return raise_own(PARAMD_INVALID, "the follower is closed");
    return !self->busy || raise_own(PARAMD_INVALID, "only one call at a time may use a follower");
}

static bool receive(struct follower *self)
{
    struct paramd_error error;
    const struct paramd_changes *changes;
    enum paramd_code code;
    self->busy = true;
    UNTIL_CLOSED(&self->closed, code = paramd_follower_next(self->library, &changes, &error));
    self->busy = false;
    self->untaken = changes;
    note_cursor(self);
    if (self->closed) {
        free_if_unused(self);
        return !PyErr_Occurred() && raise_own(PARAMD_CANCELLED, "the follower was closed");
    }
    return code ? (bool)raise_error(&error) : !PyErr_Occurred();
}

static PyObject *copy_of(const void *elements, size_t count, size_t element_bytes)
{
    return PyByteArray_FromStringAndSize(elements, (Py_ssize_t)(count * element_bytes));
}

static PyObject *follower_peek(struct follower *self, PyObject *Py_UNUSED(args))
{
    if (!check_usable(self) || (!self->untaken && !receive(self)))
        return NULL;
    const struct paramd_changes *changes = self->untaken;
    if (!changes)
        return Py_NewRef(Py_None);
    size_t row_bytes = changes->width * paramd_dtype_size(changes->dtype);
    return Py_BuildValue("nNNNNiN", changes->variable, PyBool_FromLong(changes->starts_over),
                         copy_of(changes->deleted, changes->deleted_count, sizeof(int64_t)),
                         copy_of(changes->ids, changes->id_count, sizeof(int64_t)),
                         copy_of(changes->values, changes->id_count, row_bytes), changes->dtype,
                         PyBool_FromLong(changes->ends_snapshot));
}

static PyObject *follower_take(struct follower *self, PyObject *Py_UNUSED(args))
{
    self->untaken = NULL;
    return Py_NewRef(Py_None);
}

static PyObject *follower_cursor(struct follower *self, PyObject *Py_UNUSED(args))
{
    note_cursor(self);
    return self->cursor ? Py_NewRef(self->cursor) : PyErr_NoMemory();
}

static PyObject *follower_close(struct follower *self, PyObject *Py_UNUSED(args))
{
    self->closed = true;
    free_if_unused(self);
    return Py_NewRef(Py_None);
}

static void follower_dealloc(struct follower *self)
{
    self->closed = true;
    free_if_unused(self);
    Py_XDECREF(self->cursor);
    Py_DECREF(&self->client->base);
    free_object(&self->base);
}

PyObject *client_follow(struct client *self, PyObject *args)
{
    struct paramd_follow_options options;
    if (!follow_options_read(&options, args))
        return NULL;
    struct follower *follower = (struct follower *)PyType_GenericAlloc(follower_type, 0);
    if (follower) {
        follower->client = (struct client *)Py_NewRef(&self->base);
        if (CLIENT_CALL(self, paramd_follow(self->library, &options, &follower->library, &error)))
            note_cursor(follower);
        else
            Py_CLEAR(follower);
    }
    follow_options_release(&options);
    return (PyObject *)follower;
}

static PyMethodDef methods[] = {
    METHOD("close", follower_close, METH_NOARGS),
    METHOD("cursor", follower_cursor, METH_NOARGS),
    METHOD("peek", follower_peek, METH_NOARGS),
    METHOD("take", follower_take, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, follower_dealloc}, {0}};

PyType_Spec follower_spec = {"paramd._native.Follower", sizeof(struct follower), 0, TYPE_FLAGS,
                             slots};
