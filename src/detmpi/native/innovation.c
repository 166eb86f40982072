/* sketches/innovation.py in one pass. It is bound by memory, so wider vectors would gain nothing. */
#include "sketch.h"

PyObject *innovation(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    if (expect_arguments(nargs, 4))
        return NULL;
    double a = PyFloat_AsDouble(args[3]);
    Py_buffer views[3] = {0};
    int failed = PyErr_Occurred() || borrow_doubles(args[0], views, -1, 0);
    Py_ssize_t count = views[0].len / 8;
    for (int i = 1; i < 3 && !failed; i++)
        failed = borrow_doubles(args[i], views + i, count, i == 1);
    if (!failed) {
        const double *now = views[0].buf, *believed = views[2].buf;
        double *before = views[1].buf;
        for (Py_ssize_t t = 0; t < count; t++)
            before[t] = now[t] - before[t] - a * (believed[t] - before[t]);
    }
    for (int i = 0; i < 3; i++)
        PyBuffer_Release(views + i);
    return failed ? NULL : Py_NewRef(Py_None);
}
