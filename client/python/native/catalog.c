/* Creating, finding, changing and dropping variables, and the numbers that shards derive of them.
 */
#include "client/python/native/native.h"

static const char HANDLE_NAME[] = "paramd_variable";

/* (handle, its address, its rows). The library gives one address for one variable of one size. */
static PyObject *wrap_variable(struct client *client, paramd_variable *variable)
{
    PyObject *handle = PyCapsule_New(variable, HANDLE_NAME, NULL);
    if (handle)
        PyCapsule_SetContext(handle, client);
    return Py_BuildValue("NNK", handle, PyLong_FromVoidPtr(variable),
                         paramd_variable_rows(variable));
}

const paramd_variable *variable_of(const struct client *client, PyObject *handle)
{
    /* The library checks this too, but by reading a variable that its own client may have freed. */
    if (PyCapsule_GetContext(handle) == client)
        return PyCapsule_GetPointer(handle, HANDLE_NAME);
    PyErr_SetString(PyExc_ValueError, "the variable belongs to another client");
    return NULL;
}

PyObject *client_create(struct client *self, PyObject *args)
{
    struct paramd_definition definition = {0};
    struct paramd_init *init = &definition.init;
    Py_buffer shape;
    Py_buffer values;
    PyObject *option_tuple;
    if (!PyArg_ParseTuple(args, "siy*(iddddd)z*KzO!ii:create", &definition.name, &definition.dtype,
                          &shape, &init->kind, &init->value, &init->low, &init->high, &init->mean,
                          &init->stddev, &values, &definition.seed, &definition.rule, &PyTuple_Type,
                          &option_tuple, &definition.locking, &definition.layout))
        return refuse_argument();
    definition.rank = (size_t)shape.len / sizeof *definition.shape;
    definition.shape = definition.rank ? shape.buf : NULL;
    init->values = values.buf;
    init->count = (size_t)values.len / paramd_dtype_size(definition.dtype);
    struct paramd_option *options = options_read(option_tuple, &definition.option_count);
    definition.options = options;
    paramd_variable *variable = NULL;
    bool ok =
        options && CLIENT_CALL(self, paramd_create(self->library, &definition, &variable, &error));
    PyMem_Free(options);
    PyBuffer_Release(&shape);
    PyBuffer_Release(&values);
    return ok ? wrap_variable(self, variable) : NULL;
}

PyObject *client_open(struct client *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s:open", &name))
        return refuse_argument();
    paramd_variable *variable = NULL;
    bool ok = CLIENT_CALL(self, paramd_open(self->library, name, &variable, &error));
    return ok ? wrap_variable(self, variable) : NULL;
}

PyObject *client_set(struct client *self, PyObject *args)
{
    const char *name;
    PyObject *option_tuple;
    if (!PyArg_ParseTuple(args, "sO!:set", &name, &PyTuple_Type, &option_tuple))
        return refuse_argument();
    size_t count;
    struct paramd_option *options = options_read(option_tuple, &count);
    bool ok = options && CLIENT_CALL(self, paramd_set(self->library, name, options, count, &error));
    PyMem_Free(options);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *client_set_step(struct client *self, PyObject *args)
{
    const char *name;
    unsigned long long step;
    if (!PyArg_ParseTuple(args, "sK:set_step", &name, &step))
        return refuse_argument();
    return CLIENT_CALL(self, paramd_set_step(self->library, name, step, &error))
               ? Py_NewRef(Py_None)
               : NULL;
}

PyObject *client_grow(struct client *self, PyObject *args)
{
    const char *name;
    unsigned long long rows;
    if (!PyArg_ParseTuple(args, "sK:grow", &name, &rows))
        return refuse_argument();
    return CLIENT_CALL(self, paramd_grow(self->library, name, rows, &error)) ? Py_NewRef(Py_None)
                                                                             : NULL;
}

typedef enum paramd_code naming_fn(paramd_client *, const char *, const char *,
                                   struct paramd_error *);

static PyObject *run_naming(struct client *self, PyObject *args, naming_fn *call)
{
    const char *name, *new_name;
    if (!PyArg_ParseTuple(args, "ss", &name, &new_name))
        return refuse_argument();
    return CLIENT_CALL(self, call(self->library, name, new_name, &error)) ? Py_NewRef(Py_None)
                                                                          : NULL;
}

PyObject *client_rename(struct client *self, PyObject *args)
{
    return run_naming(self, args, paramd_rename);
}

PyObject *client_copy(struct client *self, PyObject *args)
{
    return run_naming(self, args, paramd_copy);
}

PyObject *client_copy_job(struct client *self, PyObject *args)
{
    return run_naming(self, args, paramd_copy_job);
}

PyObject *client_set_rule(struct client *self, PyObject *args)
{
    const char *name;
    const char *rule;
    PyObject *option_tuple;
    int keep_slots;
    if (!PyArg_ParseTuple(args, "szO!p:set_rule", &name, &rule, &PyTuple_Type, &option_tuple,
                          &keep_slots))
        return refuse_argument();
    size_t count;
    struct paramd_option *options = options_read(option_tuple, &count);
    bool ok = options && CLIENT_CALL(self, paramd_set_rule(self->library, name, rule, options,
                                                           count, keep_slots, &error));
    PyMem_Free(options);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *client_drop(struct client *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s:drop", &name))
        return refuse_argument();
    return CLIENT_CALL(self, paramd_drop(self->library, name, &error)) ? Py_NewRef(Py_None) : NULL;
}

PyObject *client_penalty(struct client *self, PyObject *handle)
{
    const paramd_variable *variable = variable_of(self, handle);
    if (!variable)
        return refuse_argument();
    double value = 0;
    bool ok = CLIENT_CALL(self, paramd_penalty(self->library, variable, &value, &error));
    return ok ? PyFloat_FromDouble(value) : NULL;
}

PyObject *client_distribution(struct client *self, PyObject *args)
{
    PyObject *handle;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "Ow*", &handle, &out))
        return refuse_argument();
    const paramd_variable *variable = variable_of(self, handle);
    size_t count = (size_t)out.len / sizeof(double);
    if (!variable)
        refuse_argument();
    bool ok = variable && CLIENT_CALL(self, paramd_distribution(self->library, variable, out.buf,
                                                                count, &error));
    PyBuffer_Release(&out);
    return ok ? Py_NewRef(Py_None) : NULL;
}
