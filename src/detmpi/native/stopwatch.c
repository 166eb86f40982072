/* The compiled twin of engine/meter.py's Stopwatch, which a round calls eight times. */
#include "kernels.h"

#include <time.h>

#define PHASES 7 /* the last is observation, which no row holds */

typedef struct {
    double *values;
    Py_ssize_t count, capacity;
} List;

typedef struct {
    PyObject_HEAD
    double row[PHASES + 1], mark;
    long phase;
    List rows, events;
} Stopwatch;

static int extend(List *list, const double *values, Py_ssize_t count)
{
    if (list->count + count > list->capacity) {
        Py_ssize_t capacity = 2 * list->capacity + 512;
        double *larger = realloc(list->values, capacity * sizeof *values);
        if (!larger) {
            PyErr_NoMemory();
            return -1;
        }
        list->values = larger, list->capacity = capacity;
    }
    memcpy(list->values + list->count, values, count * sizeof *values);
    list->count += count;
    return 0;
}

static PyObject *drain(List *list)
{
    Py_ssize_t size = list->count * sizeof *list->values;
    list->count = 0;
    return PyByteArray_FromStringAndSize((char *)list->values, size);
}

static int switch_to(Stopwatch *s, long phase)
{
    if (phase == s->phase)
        return 0;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = time.tv_sec + 1e-9 * time.tv_nsec;
    s->row[s->phase] += now - s->mark;
    s->mark = now, s->phase = phase;
    return extend(&s->events, (double[]){now, phase}, 2);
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
    free(s->rows.values);
    free(s->events.values);
    Py_TYPE(s)->tp_free(s);
}

static PyObject *enter(Stopwatch *s, PyObject *number)
{
    long phase = PyLong_AsLong(number);
    if (phase < 0 || phase >= PHASES)
        return PyErr_Format(PyExc_ValueError, "there is no phase %R", number);
    return switch_to(s, phase) ? NULL : Py_NewRef(Py_None);
}

static PyObject *lap(Stopwatch *s, PyObject *const *args, Py_ssize_t nargs)
{
    if (switch_to(s, PHASES - 1) || expect_arguments(nargs, 2))
        return NULL;
    s->row[PHASES - 1] = PyFloat_AsDouble(args[0]);
    s->row[PHASES] = PyFloat_AsDouble(args[1]);
    if (PyErr_Occurred() || extend(&s->rows, s->row, PHASES + 1))
        return NULL;
    memset(s->row, 0, sizeof s->row);
    return PyFloat_FromDouble(s->mark);
}

static PyObject *take(Stopwatch *s, PyObject *unused)
{
    return Py_BuildValue("NN", drain(&s->rows), drain(&s->events));
}

static PyMethodDef methods[] = {
    {"enter", (PyCFunction)enter, METH_O, "Start a phase, and so end the running one."},
    {"lap", (PyCFunction)(void (*)(void))lap, METH_FASTCALL, "Close a row, and tell the time."},
    {"take", (PyCFunction)take, METH_NOARGS, "The rows and events since the last call."},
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
