/* The module: its types, and the functions that need no client. */
#include "client/python/native/native.h"

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyUnicode_FromString(paramd_version());
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer from;
    Py_buffer to;
    int from_dtype;
    int to_dtype;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "y*iw*in", &from, &from_dtype, &to, &to_dtype, &count))
        return refuse_argument();
    WITHOUT_GIL(paramd_convert(from.buf, from_dtype, to.buf, to_dtype, (size_t)count));
    PyBuffer_Release(&from);
    PyBuffer_Release(&to);
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    METHOD("connect", client_connect, METH_VARARGS),
    METHOD("convert", convert, METH_VARARGS),
    METHOD("string_keys", string_keys, METH_VARARGS),
    METHOD("version", version, METH_NOARGS),
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "paramd._native", NULL, -1, functions};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && !(add_type(module, &client_spec, &client_type) &&
                    add_type(module, &ticket_spec, &ticket_type) &&
                    add_type(module, &group_spec, &group_type) &&
                    add_type(module, &follower_spec, &follower_type) &&
                    add_type(module, &replica_spec, &replica_type)))
        Py_CLEAR(module);
    return module;
}
