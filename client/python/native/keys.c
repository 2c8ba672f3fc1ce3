/* The keys of a keyed variable: deleting and scanning them, and making them from strings. */
#include "client/python/native/native.h"

PyObject *client_delete(struct client *self, PyObject *args)
{
    PyObject *handle;
    PyObject *array;
    if (!PyArg_ParseTuple(args, "OO", &handle, &array))
        return refuse_argument();
    const paramd_variable *variable = variable_of(self, handle);
    struct paramd_rows keys;
    Py_buffer view;
    if (!variable || !rows_read(array, &keys, &view))
        return refuse_argument();
    bool ok = CLIENT_CALL(self, paramd_delete(self->library, variable, keys, &error));
    PyBuffer_Release(&view);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *client_scan(struct client *self, PyObject *args)
{
    PyObject *handle;
    uint64_t cursor;
    Py_buffer keys;
    if (!PyArg_ParseTuple(args, "OKw*", &handle, &cursor, &keys))
        return refuse_argument();
    const paramd_variable *variable = variable_of(self, handle);
    if (!variable)
        refuse_argument();
    size_t room = (size_t)keys.len / sizeof(int64_t);
    size_t count = 0;
    bool ok = variable && CLIENT_CALL(self, paramd_scan(self->library, variable, &cursor, keys.buf,
                                                        room, &count, &error));
    PyBuffer_Release(&keys);
    return ok ? Py_BuildValue("Kn", cursor, count) : NULL;
}

/* NULL if it has raised. */
static const char *bytes_of(PyObject *string, Py_ssize_t position, Py_ssize_t *length)
{
    char *bytes;
    if (PyUnicode_Check(string))
        return PyUnicode_AsUTF8AndSize(string, length);
    if (PyBytes_Check(string))
        return PyBytes_AsStringAndSize(string, &bytes, length) == 0 ? bytes : NULL;
    PyErr_Format(PyExc_TypeError, "string number %zd is not a str or bytes: %.100R", position,
                 string);
    return NULL;
}

PyObject *string_keys(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *strings;
    Py_buffer keys;
    if (!PyArg_ParseTuple(args, "O!w*", &PyList_Type, &strings, &keys))
        return refuse_argument();
    bool ok = true;
    for (Py_ssize_t i = 0, length; ok && i < keys.len / (Py_ssize_t)sizeof(int64_t); i++) {
        PyObject *string = PyList_GetItem(strings, i);
        const char *bytes = string ? bytes_of(string, i, &length) : NULL;
        if ((ok = bytes))
            paramd_string_keys(&bytes, &(size_t){(size_t)length}, 1, (int64_t *)keys.buf + i);
    }
    PyBuffer_Release(&keys);
    return ok ? Py_NewRef(Py_None) : refuse_argument();
}
