/* Export and import of safetensors files. */
#include "client/python/native/native.h"

typedef enum paramd_code file_fn(paramd_client *, const char *, const struct paramd_file_options *,
                                 struct paramd_file_report **, struct paramd_error *);

static PyObject *axis_at(const void *shape, size_t i)
{
    return PyLong_FromLongLong(((const int64_t *)shape)[i]);
}

static PyObject *tensor_at(const void *tensors, size_t i)
{
    const struct paramd_file_tensor *one = ((const struct paramd_file_tensor *const *)tensors)[i];
    return Py_BuildValue("szNzNK", one->name, one->variable,
                         list_of(one->shape, one->rank, axis_at), one->skipped,
                         PyBool_FromLong(one->created), one->not_finite);
}

static PyObject *run(struct client *self, PyObject *args, file_fn *call)
{
    struct paramd_file_options options = {0};
    const char *path;
    PyObject *name_tuple, *skip_tuple, *option_tuple;
    int average;
    if (!PyArg_ParseTuple(args, "yO!zsspO!zO!", &path, &PyTuple_Type, &name_tuple, &options.job,
                          &options.strip_prefix, &options.add_prefix, &average, &PyTuple_Type,
                          &skip_tuple, &options.rule, &PyTuple_Type, &option_tuple))
        return refuse_argument();
    options.average = average;
    options.name_count = (size_t)PyTuple_Size(name_tuple);
    options.skip_count = (size_t)PyTuple_Size(skip_tuple);
    const char **names = names_read(name_tuple, options.name_count);
    const char **skip = names ? names_read(skip_tuple, options.skip_count) : NULL;
    struct paramd_option *given = skip ? options_read(option_tuple, &options.option_count) : NULL;
    if (!skip)
        refuse_argument();
    options.names = names;
    options.skip = skip;
    options.options = given;
    struct paramd_file_report *report = NULL;
    bool ok = given && CLIENT_CALL(self, call(self->library, path, &options, &report, &error));
    PyObject *result = ok ? list_of(report->tensors, report->count, tensor_at) : NULL;
    paramd_free(report);
    PyMem_Free(given);
    PyMem_Free(skip);
    PyMem_Free(names);
    return result;
}

PyObject *client_export(struct client *self, PyObject *args)
{
    return run(self, args, paramd_export);
}

PyObject *client_import(struct client *self, PyObject *args)
{
    return run(self, args, paramd_import);
}
