/* Deleting and scanning the keys of a keyed variable. */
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
