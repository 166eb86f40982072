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

typedef struct {
    uint64_t key;
    Py_ssize_t first, tau, d;
} Draw;

/* A round needs the same indices up to three times: to send, to remember what was sent, and on the
 * server. So the last are kept, in memory that the GIL guards. */
static struct {
    Draw draw;
    Py_ssize_t clients, capacity, flags;
    uint32_t *indices;
    unsigned char *taken; /* all zero between draws, so that one costs O(tau) */
} last;

/* Floyd's algorithm: a uniform subset from exactly tau random numbers. */
static void floyd(uint64_t key, Py_ssize_t tau, Py_ssize_t d, uint32_t *restrict indices,
                  unsigned char *restrict taken)
{
    for (Py_ssize_t t = 0; t < tau; t++) {
        double uniform = (double)(int64_t)(child(key, t) >> 11) * 0x1p-53;
        indices[t] = (Py_ssize_t)(uniform * (double)(d - tau + t + 1));
    }
    for (Py_ssize_t t = 0; t < tau; t++) { /* both are marked, so no address waits for a load */
        uint32_t index = indices[t], highest = d - tau + t;
        unsigned char is_taken = taken[index];
        taken[highest] = is_taken, taken[index] = 1;
        indices[t] = index + (-(uint32_t)is_taken & (highest - index));
    }
    for (Py_ssize_t t = 0; t < tau; t++)
        taken[indices[t]] = 0;
}

/* tau indices for each of these clients; NULL if memory is short. */
static const uint32_t *indices_of(Draw s, Py_ssize_t clients)
{
    if (memcmp(&s, &last.draw, sizeof s))
        last.draw = s, last.clients = 0;
    if (s.d > last.flags || clients * s.tau >= last.capacity) {
        free(last.indices), free(last.taken);
        last.flags = Py_MAX(last.flags, s.d);
        last.capacity = Py_MAX(last.capacity, clients * s.tau + 1);
        last.indices = malloc(last.capacity * sizeof *last.indices);
        last.taken = calloc(last.flags, 1), last.clients = 0;
        if (!last.indices || !last.taken)
            return last.flags = last.capacity = 0, PyErr_NoMemory(), NULL;
    }
    for (; last.clients < clients; last.clients++)
        floyd(child(s.key, s.first + last.clients), s.tau, s.d,
              last.indices + last.clients * s.tau, last.taken);
    return last.indices;
}

static int read_draw(PyObject *const *args, Draw *out)
{
    out->key = PyLong_AsUnsignedLongLong(args[0]);
    out->first = PyLong_AsSsize_t(args[1]);
    out->tau = PyLong_AsSsize_t(args[2]);
    out->d = PyLong_AsSsize_t(args[3]);
    if (PyErr_Occurred())
        return -1;
    if (out->tau < 1 || out->tau > out->d || out->d > UINT32_MAX) {
        PyErr_SetString(PyExc_ValueError, "expected 1 <= tau <= d < 2^32");
        return -1;
    }
    return 0;
}

PyObject *pick(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    Draw s;
    Py_buffer vectors, values;
    if (expect_arguments(nargs, 6) || read_draw(args, &s) || borrow_doubles(args[5], &values, -1, 1))
        return NULL;
    Py_ssize_t clients = values.len / 8 / s.tau;
    const uint32_t *drawn = indices_of(s, clients);
    int failed = !drawn || borrow_doubles(args[4], &vectors, clients * s.d, 0);
    if (!failed) {
        const double *from = vectors.buf;
        double *to = values.buf;
        for (Py_ssize_t c = 0; c < clients; c++, from += s.d, to += s.tau)
            for (Py_ssize_t t = 0; t < s.tau; t++)
                to[t] = from[*drawn++];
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
    const uint32_t *drawn = indices_of(s, clients);
    int failed = !drawn || borrow_doubles(args[5], &out, -1, 1);
    if (!failed) {
        Py_ssize_t stride = out.len / 8 == s.d ? 0 : s.d;
        failed = stride && out.len / 8 != clients * s.d;
        if (failed)
            PyErr_SetString(PyExc_ValueError, "expected one vector, or one for each client");
        const double *from = values.buf;
        double *to = out.buf;
        for (Py_ssize_t c = 0; c < clients && !failed; c++, from += s.tau, to += stride)
            for (Py_ssize_t t = 0; t < s.tau; t++)
                to[*drawn++] += scale * from[t];
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&values);
    return failed ? NULL : Py_NewRef(Py_None);
}
