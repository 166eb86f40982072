/* Rand-tau without stored indices: sender and receiver both draw them from the round's key. */
#include "sketch.h"

PyObject *child_key(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    if (expect_arguments(nargs, 2))
        return NULL;
    uint64_t key = PyLong_AsUnsignedLongLongMask(args[0]);
    uint64_t counter = PyLong_AsUnsignedLongLongMask(args[1]);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(child(key, counter));
}

/* Scratch that the GIL guards. `taken` is all zero between draws, so a draw costs O(tau). */
static unsigned char *taken;
static Py_ssize_t *drawn, capacity;

static int reserve(Py_ssize_t d)
{
    if (d <= capacity)
        return 0;
    free(taken);
    free(drawn);
    taken = calloc(d, 1);
    drawn = malloc(d * sizeof *drawn);
    capacity = taken && drawn ? d : 0;
    if (!capacity)
        PyErr_NoMemory();
    return capacity ? 0 : -1;
}

/* Floyd's algorithm: a uniform subset from exactly tau random numbers. */
static void draw(uint64_t key, Py_ssize_t tau, Py_ssize_t d)
{
    unsigned char *restrict marks = taken;
    Py_ssize_t *restrict indices = drawn;
    for (Py_ssize_t t = 0; t < tau; t++) {
        Py_ssize_t last = d - tau + t;
        double uniform = (double)(int64_t)(child(key, t) >> 11) * 0x1p-53;
        Py_ssize_t index = (Py_ssize_t)(uniform * (double)(last + 1));
        index = marks[index] ? last : index;
        marks[index] = 1;
        indices[t] = index;
    }
    for (Py_ssize_t t = 0; t < tau; t++)
        marks[indices[t]] = 0;
}

typedef struct {
    uint64_t key;
    Py_ssize_t first, tau, d;
} Draw;

static int read_draw(PyObject *const *args, Draw *out)
{
    out->key = PyLong_AsUnsignedLongLong(args[0]);
    out->first = PyLong_AsSsize_t(args[1]);
    out->tau = PyLong_AsSsize_t(args[2]);
    out->d = PyLong_AsSsize_t(args[3]);
    if (PyErr_Occurred())
        return -1;
    if (out->tau < 1 || out->tau > out->d) {
        PyErr_SetString(PyExc_ValueError, "tau must lie between 1 and d");
        return -1;
    }
    return reserve(out->d);
}

PyObject *pick(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    Draw s;
    Py_buffer vectors, values;
    if (expect_arguments(nargs, 6) || read_draw(args, &s) || borrow_doubles(args[5], &values, -1, 1))
        return NULL;
    Py_ssize_t clients = values.len / 8 / s.tau;
    int failed = borrow_doubles(args[4], &vectors, clients * s.d, 0);
    if (!failed) {
        const double *from = vectors.buf;
        double *to = values.buf;
        for (Py_ssize_t c = 0; c < clients; c++, from += s.d, to += s.tau) {
            draw(child(s.key, s.first + c), s.tau, s.d);
            for (Py_ssize_t t = 0; t < s.tau; t++)
                to[t] = from[drawn[t]];
        }
        PyBuffer_Release(&vectors);
    }
    PyBuffer_Release(&values);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* `out` has a row for each client, or is one vector that takes them all in client order. */
PyObject *spread(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    Draw s;
    Py_buffer values, out;
    if (expect_arguments(nargs, 7) || read_draw(args, &s))
        return NULL;
    double scale = PyFloat_AsDouble(args[6]);
    if (PyErr_Occurred() || borrow_doubles(args[4], &values, -1, 0))
        return NULL;
    Py_ssize_t clients = values.len / 8 / s.tau;
    int failed = borrow_doubles(args[5], &out, -1, 1);
    if (!failed) {
        Py_ssize_t stride = out.len / 8 == s.d ? 0 : s.d;
        failed = stride && out.len / 8 != clients * s.d;
        if (failed)
            PyErr_SetString(PyExc_ValueError, "expected one vector, or one for each client");
        const double *from = values.buf;
        double *to = out.buf;
        for (Py_ssize_t c = 0; c < clients && !failed; c++, from += s.tau, to += stride) {
            draw(child(s.key, s.first + c), s.tau, s.d);
            for (Py_ssize_t t = 0; t < s.tau; t++)
                to[drawn[t]] += scale * from[t];
        }
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&values);
    return failed ? NULL : Py_NewRef(Py_None);
}
