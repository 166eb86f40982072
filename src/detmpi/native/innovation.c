/* sketches/innovation.py in one pass. It is bound by memory, so wider vectors would gain nothing. */
#include "sketch.h"

PyObject *innovation(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    if (expect_arguments(nargs, 5))
        return NULL;
    double a = PyFloat_AsDouble(args[4]);
    Py_buffer views[4] = {0};
    int failed = PyErr_Occurred() || borrow_doubles(args[0], views, -1, 1);
    Py_ssize_t count = views[0].len / 8;
    for (int i = 1; i < 4 && !failed; i++)
        failed = borrow_doubles(args[i], views + i, count, 0);
    if (!failed) {
        double *restrict out = views[0].buf;
        const double *now = views[1].buf, *before = views[2].buf, *believed = views[3].buf;
        for (Py_ssize_t t = 0; t < count; t++)
            out[t] = now[t] - before[t] - a * (believed[t] - before[t]);
    }
    for (int i = 0; i < 4; i++)
        PyBuffer_Release(views + i);
    return failed ? NULL : Py_NewRef(Py_None);
}
