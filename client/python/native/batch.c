/* Reads the tuples that _items.py makes into a batch that points at their buffers, and runs it. */
#include "client/python/native/native.h"

enum operation { PUSH, WRITE, PULL, READ_ONLY_PULL };
enum { VIEWS_PER_ITEM = 3 }; /* ids, values and a result */

/* How every item's tuple begins, after its operation. */
struct tensor {
    const paramd_variable *variable;
    struct paramd_rows rows;
    void *values;
    size_t count;
    enum paramd_dtype dtype;
};

struct item_arrays {
    struct paramd_push_item *pushes;
    struct paramd_write_item *writes;
    struct paramd_pull_item *pulls;
};

static const Py_buffer *hold(struct batch *batch, PyObject *array, int flags)
{
    Py_buffer *view = &batch->views[batch->view_count];
    if (PyObject_GetBuffer(array, view, flags) != 0)
        return NULL;
    batch->view_count++;
    return view;
}

static bool add_push(struct batch *batch, struct paramd_push_item *pushes, struct tensor tensor,
                     int wire, PyObject *lr)
{
    bool has_lr = lr != Py_None;
    pushes[batch->library.push_count++] =
        (struct paramd_push_item){tensor.variable,
                                  tensor.rows,
                                  tensor.values,
                                  tensor.count,
                                  tensor.dtype,
                                  has_lr,
                                  has_lr ? PyFloat_AsDouble(lr) : 0,
                                  wire};
    return !PyErr_Occurred();
}

static bool add_write(struct batch *batch, struct paramd_write_item *writes, struct tensor tensor,
                      int kind, PyObject *details)
{
    double decay;
    PyObject *result;
    const char *slot;
    if (!PyArg_ParseTuple(details, "dOz", &decay, &result, &slot))
        return false;
    const Py_buffer *view = result == Py_None ? NULL : hold(batch, result, PyBUF_WRITABLE);
    writes[batch->library.write_count++] = (struct paramd_write_item){tensor.variable,
                                                                      tensor.rows,
                                                                      tensor.values,
                                                                      tensor.count,
                                                                      tensor.dtype,
                                                                      kind,
                                                                      decay,
                                                                      view ? view->buf : NULL,
                                                                      slot};
    return view || result == Py_None;
}

static bool add_pull(struct batch *batch, struct paramd_pull_item *pulls, struct tensor tensor,
                     int wire, PyObject *slot, bool read_only)
{
    struct paramd_pull_item *pull = &pulls[batch->library.pull_count++];
    *pull = (struct paramd_pull_item){tensor.variable, tensor.rows, tensor.values, tensor.count,
                                      tensor.dtype,    NULL,        wire,          read_only};
    return slot == Py_None || PyArg_Parse(slot, "s", &pull->slot);
}

static bool add_item(struct batch *batch, struct item_arrays arrays, const struct client *client,
                     PyObject *item)
{
    /* PyArg_ParseTuple would take as long as all the rest. */
    enum { OPERATION, HANDLE, ROWS, VALUES, DTYPE, MODE, DETAIL, FIELD_COUNT };
    PyObject *fields[FIELD_COUNT];
    for (Py_ssize_t i = 0; i < FIELD_COUNT; i++)
        if (!(fields[i] = PyTuple_GetItem(item, i)))
            return false;
    PyObject *handle = fields[HANDLE], *rows = fields[ROWS], *values = fields[VALUES],
             *detail = fields[DETAIL];
    int operation = (int)PyLong_AsLong(fields[OPERATION]);
    int dtype = (int)PyLong_AsLong(fields[DTYPE]);
    int mode = (int)PyLong_AsLong(fields[MODE]);
    if (PyErr_Occurred())
        return false;
    struct tensor tensor = {variable_of(client, handle), .dtype = dtype};
    if (!tensor.variable || !rows_read(rows, &tensor.rows, &batch->views[batch->view_count++]))
        return false;
    const Py_buffer *view = hold(batch, values, operation >= PULL ? PyBUF_WRITABLE : PyBUF_SIMPLE);
    if (!view)
        return false;
    tensor.values = view->buf;
    tensor.count = (size_t)view->len / paramd_dtype_size(dtype);
    return operation == PUSH ? add_push(batch, arrays.pushes, tensor, mode, detail)
           : operation == WRITE
               ? add_write(batch, arrays.writes, tensor, mode, detail)
               : add_pull(batch, arrays.pulls, tensor, mode, detail, operation == READ_ONLY_PULL);
}

/* One block holds the views and then, for each kind, room for every item. */
static bool allocate(struct batch *batch, struct item_arrays *arrays, size_t count)
{
    batch->views =
        PyMem_Malloc(count * (VIEWS_PER_ITEM * sizeof *batch->views + sizeof *arrays->pushes +
                              sizeof *arrays->writes + sizeof *arrays->pulls));
    if (!batch->views)
        return PyErr_NoMemory();
    batch->library.pushes = arrays->pushes = (void *)(batch->views + count * VIEWS_PER_ITEM);
    batch->library.writes = arrays->writes = (void *)(arrays->pushes + count);
    batch->library.pulls = arrays->pulls = (void *)(arrays->writes + count);
    return true;
}

bool batch_read(struct batch *batch, const struct client *client, PyObject *args)
{
    *batch = (struct batch){0};
    PyObject *items;
    if (!PyArg_ParseTuple(args, "O!O&O&", &PyList_Type, &items, positive_or_none,
                          &batch->library.clip_global_norm, positive_or_none,
                          &batch->library.timeout))
        return refuse_argument();
    Py_ssize_t count = PyList_Size(items);
    struct item_arrays arrays = {0};
    bool ok = allocate(batch, &arrays, (size_t)count);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = add_item(batch, arrays, client, PyList_GetItem(items, i));
    if (ok)
        return true;
    refuse_argument();
    batch_release(batch);
    return false;
}

void batch_release(struct batch *batch)
{
    /* Releasing an array can run Python, so the batch is emptied first. */
    struct batch held = *batch;
    *batch = (struct batch){0};
    for (size_t i = 0; i < held.view_count; i++)
        PyBuffer_Release(&held.views[i]);
    PyMem_Free(held.views);
}

PyObject *client_run(struct client *self, PyObject *args)
{
    struct batch batch;
    if (!batch_read(&batch, self, args))
        return NULL;
    bool ok = CLIENT_CALL(self, paramd_run(self->library, &batch.library, &error));
    batch_release(&batch);
    return ok ? Py_NewRef(Py_None) : NULL;
}
