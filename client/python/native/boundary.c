/* What crosses between Python and C in every call: errors, defaults, rows, lists, progress. */
#include "client/python/native/native.h"

#include <string.h>

PyObject *message_text(const char *message)
{
    return PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace");
}

static PyObject *exception_with(enum paramd_code code, enum paramd_outcome outcome, int shard,
                                PyObject *message)
{
    PyObject *errors = message ? PyImport_ImportModule("paramd._errors") : NULL;
    PyObject *exception = errors
                              ? PyObject_CallMethod(errors, "from_library", "siiO",
                                                    paramd_code_name(code), outcome, shard, message)
                              : NULL;
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return exception;
}

PyObject *exception_of(const struct paramd_error *error)
{
    return exception_with(error->code, error->outcome, error->shard, message_text(error->message));
}

static PyObject *raise_exception(PyObject *exception)
{
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *raise_error(const struct paramd_error *error)
{
    if (PyErr_Occurred())
        return NULL;
    return raise_exception(exception_of(error));
}

PyObject *raise_own(enum paramd_code code, const char *message)
{
    return raise_exception(
        exception_with(code, PARAMD_NOT_APPLIED, -1, PyUnicode_FromString(message)));
}

PyObject *refuse_argument(void)
{
    if (!PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_ValueError) &&
        !PyErr_ExceptionMatches(PyExc_OverflowError))
        return NULL;
    PyObject *type;
    PyObject *value;
    PyObject *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *message = PyObject_Str(value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return raise_exception(exception_with(PARAMD_INVALID, PARAMD_NOT_APPLIED, -1, message));
}

int positive_or_none(PyObject *object, void *number)
{
    double value = object == Py_None ? 0 : PyFloat_AsDouble(object);
    *(double *)number = value;
    if (object == Py_None || value > 0)
        return true;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "a time or a norm must be None or above 0, not %R", object);
    return false;
}

bool rows_read(PyObject *object, struct paramd_rows *rows, Py_buffer *view)
{
    *rows = (struct paramd_rows){PARAMD_ALL_ROWS};
    view->obj = NULL;
    if (object == Py_None)
        return true;
    if (PyTuple_CheckExact(object)) {
        rows->kind = PARAMD_ROW_RANGE;
        return PyArg_ParseTuple(object, "Ln", &rows->first, &rows->count);
    }
    if (PyObject_GetBuffer(object, view, PyBUF_ND) != 0)
        return false;
    size_t count = (size_t)(view->len / view->itemsize);
    *rows = view->itemsize == sizeof(int32_t) ? paramd_ids32(view->buf, count)
                                              : paramd_ids64(view->buf, count);
    return true;
}

const char **names_read(PyObject *tuple, size_t count)
{
    const char **names = PyMem_Calloc(count + 1, sizeof *names);
    if (!names)
        PyErr_NoMemory();
    for (size_t i = 0; names && i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &names[i])) {
            PyMem_Free(names);
            return NULL;
        }
    }
    return names;
}

struct paramd_option *options_read(PyObject *tuple, size_t *count)
{
    *count = (size_t)PyTuple_Size(tuple);
    struct paramd_option *options = PyMem_Calloc(*count, sizeof *options);
    if (!options)
        return (void *)PyErr_NoMemory();
    for (size_t i = 0; i < *count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "sdz", &options[i].name,
                              &options[i].number, &options[i].text)) {
            PyMem_Free(options);
            return (void *)refuse_argument();
        }
    }
    return options;
}

PyObject *list_of(const void *source, size_t count, PyObject *(*convert)(const void *, size_t))
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = convert(source, i);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

/* What it raises stays with the thread, which then finds itself interrupted. */
void watch_progress(void *context, const char *phase, uint64_t done, uint64_t total)
{
    PyObject *progress = ((struct watch *)context)->progress;
    if (progress == Py_None)
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(progress, "sKK", phase, done, total));
    PyGILState_Release(state);
}

void watch_warning(void *context, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(
            PyObject_CallFunction(((struct watch *)context)->warn, "N", message_text(message)));
    PyGILState_Release(state);
}

void free_object(PyObject *object)
{
    PyObject *type = (PyObject *)Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}
