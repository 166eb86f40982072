/* The compiled twin of engine/meter.py's Stopwatch, which a round calls eight times. */
#include "kernels.h"

#include <time.h>

#define PHASES 6 /* the last is observation, which no row holds */

typedef struct {
    PyObject_HEAD
    double row[PHASES + 1], mark, *rows;
    long phase;
    Py_ssize_t count, capacity;
} Stopwatch;

static void switch_to(Stopwatch *s, long phase)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = time.tv_sec + 1e-9 * time.tv_nsec;
    s->row[s->phase] += now - s->mark;
    s->mark = now, s->phase = phase;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    Stopwatch *s = (Stopwatch *)type->tp_alloc(type, 0);
    if (s)
        s->phase = PHASES - 1;
    return (PyObject *)s;
}

static void destroy(Stopwatch *s)
{
    free(s->rows);
    Py_TYPE(s)->tp_free(s);
}

static PyObject *enter(Stopwatch *s, PyObject *number)
{
    long phase = PyLong_AsLong(number);
    if (phase < 0 || phase >= PHASES)
        return PyErr_Format(PyExc_ValueError, "there is no phase %R", number);
    switch_to(s, phase);
    return Py_NewRef(Py_None);
}

static PyObject *lap(Stopwatch *s, PyObject *const *args, Py_ssize_t nargs)
{
    switch_to(s, PHASES - 1);
    if (expect_arguments(nargs, 2))
        return NULL;
    s->row[PHASES - 1] = PyFloat_AsDouble(args[0]);
    s->row[PHASES] = PyFloat_AsDouble(args[1]);
    if (PyErr_Occurred())
        return NULL;
    if (s->count == s->capacity) {
        double *rows = realloc(s->rows, (2 * s->count + 64) * sizeof s->row);
        if (!rows)
            return PyErr_NoMemory();
        s->rows = rows, s->capacity = 2 * s->count + 64;
    }
    memcpy(s->rows + s->count++ * (PHASES + 1), s->row, sizeof s->row);
    memset(s->row, 0, sizeof s->row);
    return Py_NewRef(Py_None);
}

static PyObject *take(Stopwatch *s, PyObject *unused)
{
    Py_ssize_t size = s->count * sizeof s->row;
    s->count = 0;
    return PyByteArray_FromStringAndSize((char *)s->rows, size);
}

static PyMethodDef methods[] = {
    {"enter", (PyCFunction)enter, METH_O, "Start a phase, and so end the running one."},
    {"lap", (PyCFunction)(void (*)(void))lap, METH_FASTCALL, "Close a row with two counters."},
    {"take", (PyCFunction)take, METH_NOARGS, "The rows since the last call, as float64."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject StopwatchType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "detmpi.native._kernels.Stopwatch",
    .tp_basicsize = sizeof(Stopwatch),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
};
