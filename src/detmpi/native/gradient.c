/* The type Gradient, which borrows the arrays of a layout.Layout. See gradient.h. */
#include "gradient.h"

typedef struct {
    PyObject_HEAD
    Kernel kernel;
    PyObject *owner; /* of all that is borrowed */
} Gradient;

static int parse_penalty(PyObject *given, Penalty *penalty)
{
    return PyArg_Parse(given, "(dp)", &penalty->weight, &penalty->is_l2) ? 0 : -1;
}

static PyObject *gradients(Gradient *g, PyObject *const *args, Py_ssize_t nargs)
{
    const Model *m = &g->kernel.model;
    Py_buffer x = {0}, out = {0}, values = {0};
    Request r = {.points = SHARED, .picks.count = m->clients};
    PyObject *result = NULL;
    if (!(expect_arguments(nargs, 4) || parse_penalty(args[0], &r.penalty) ||
          borrow_doubles(args[1], &x, m->d, 0) ||
          borrow_doubles(args[2], &out, m->clients * m->d, 1) ||
          borrow_doubles(args[3], &values, m->clients, 1))) {
        r.x = x.buf, r.gradients = out.buf, r.values = values.buf;
        evaluate(&g->kernel, &r);
        double total = 0;
        for (Py_ssize_t client = 0; client < m->clients; client++)
            total += r.values[client];
        result = PyFloat_FromDouble(total);
    }
    PyBuffer_Release(&x), PyBuffer_Release(&out), PyBuffer_Release(&values);
    return result;
}

/* The numbers come from methods, which users write. */
static const char *fault_in(const Model *m, const Picks *p)
{
    for (Py_ssize_t place = 0; place < p->count; place++) {
        int64_t client = p->clients[place];
        if (client < (place ? p->clients[place - 1] + 1 : 0) || client >= m->clients)
            return "clients must be ascending numbers of this rank's clients";
        for (Py_ssize_t i = place * p->batch; i < (place + 1) * p->batch; i++)
            if (p->rows[i] < 0 || p->rows[i] >= m->offsets[client + 1] - m->offsets[client])
                return "a batch names a row that its client does not have";
    }
    return NULL;
}

/* At one point (or one for each client), or at two. */
static PyObject *sample_at(int points, Gradient *g, PyObject *const *args, Py_ssize_t nargs)
{
    const Model *m = &g->kernel.model;
    Py_buffer x = {0}, clients = {0}, rows = {0}, out = {0};
    Request r = {0};
    PyObject *result = NULL;
    if (!(expect_arguments(nargs, 5) || parse_penalty(args[0], &r.penalty) ||
          borrow_doubles(args[1], &x, points == 2 ? 2 * m->d : -1, 0) ||
          PyObject_GetBuffer(args[2], &clients, PyBUF_SIMPLE) ||
          (args[3] != Py_None && PyObject_GetBuffer(args[3], &rows, PyBUF_SIMPLE)) ||
          borrow_doubles(args[4], &out, points * clients.len / 8 * m->d, 1))) {
        Py_ssize_t count = clients.len / 8;
        r.points = points == 2 ? PAIR : x.len == 8 * m->d ? SHARED : EACH;
        r.picks = (Picks){count, count ? rows.len / 8 / count : 0, clients.buf, rows.buf};
        r.x = x.buf, r.gradients = out.buf;
        const char *fault = r.points == EACH && x.len != out.len
                                ? "x must be one point, or one for each client"
                                : fault_in(m, &r.picks);
        if (fault)
            PyErr_SetString(PyExc_ValueError, fault);
        else
            evaluate(&g->kernel, &r), result = Py_NewRef(Py_None);
    }
    PyBuffer_Release(&x), PyBuffer_Release(&clients), PyBuffer_Release(&rows),
        PyBuffer_Release(&out);
    return result;
}

static PyObject *sample(Gradient *g, PyObject *const *args, Py_ssize_t nargs)
{
    return sample_at(1, g, args, nargs);
}

static PyObject *sample_pair(Gradient *g, PyObject *const *args, Py_ssize_t nargs)
{
    return sample_at(2, g, args, nargs);
}

/* For "O&": the memory of a contiguous array, or NULL for None. `owner` keeps the array alive. */
static int address(PyObject *array, void *pointer)
{
    Py_buffer view = {0};
    if (array != Py_None && PyObject_GetBuffer(array, &view, PyBUF_SIMPLE))
        return 0;
    memcpy(pointer, &view.buf, sizeof view.buf);
    PyBuffer_Release(&view);
    return 1;
}

static int parse_sliced(PyObject *given, void *pointer)
{
    Sliced *s = pointer;
    return given == Py_None ||
           PyArg_ParseTuple(given, "nO&O&O&ii", &s->slices, address, &s->steps, address,
                            &s->indices, address, &s->values, &s->index_bytes, &s->value_bytes);
}

static int parse_sparse(PyObject *given, void *pointer)
{
    Sparse *s = pointer;
    return given == Py_None ||
           PyArg_ParseTuple(given, "O&O&O&O&O&O&O&", parse_sliced, &s->rows, parse_sliced,
                            &s->columns, parse_sliced, &s->members, address, &s->scales, address,
                            &s->targets, address, &s->labels, address, &s->owners);
}

static int fill(Gradient *g, PyObject *args)
{
    Kernel *k = &g->kernel;
    Model *m = &k->model;
    PyObject *blocks;
    int set = supported_sets() - 1;
    if (!PyArg_ParseTuple(args, "(nnO&O&O&O&O&O!)in|i", &m->clients, &m->d, address, &m->offsets,
                          address, &m->starts, address, &m->columns, address, &m->values, address,
                          &m->labels, &PyTuple_Type, &blocks, &m->loss, &k->threads, &set))
        return -1;
    if (set < 0 || set >= supported_sets())
        return PyErr_Format(PyExc_ValueError, "this CPU lacks instruction set %d", set), -1;
    g->owner = Py_NewRef(args);
    k->set = gradient_sets + set, k->block_count = PyTuple_GET_SIZE(blocks);
    if (!(k->blocks = calloc(k->block_count, sizeof(Block))))
        return PyErr_NoMemory(), -1;
    for (Block *b = k->blocks; b < k->blocks + k->block_count; b++)
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(blocks, b - k->blocks), "nnnnpO&O&", &b->client,
                              &b->clients, &b->first, &b->count, &b->opens_task, address, &b->dense,
                              parse_sparse, &b->sparse))
            return -1;
    return prepare_kernel(k) ? PyErr_NoMemory(), -1 : 0;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *self = type->tp_alloc(type, 0);
    if (self && fill((Gradient *)self, args))
        Py_CLEAR(self);
    return self;
}

static void destroy(Gradient *g)
{
    release_kernel(&g->kernel);
    Py_XDECREF(g->owner);
    Py_TYPE(g)->tp_free(g);
}

static PyMethodDef methods[] = {
    {"gradients", (PyCFunction)(void (*)(void))gradients, METH_FASTCALL,
     "gradients(penalty, x, out, values): of every client. Returns the sum of the values."},
    {"sample", (PyCFunction)(void (*)(void))sample, METH_FASTCALL,
     "sample(penalty, x, clients, rows or None, out): Problem.sampled_gradients, from int64s."},
    {"sample_pair", (PyCFunction)(void (*)(void))sample_pair, METH_FASTCALL,
     "sample_pair(penalty, [2, d] points, clients, rows or None, [2, k, d] out)."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject GradientType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "detmpi.native._kernels.Gradient",
    .tp_doc = "Gradient(layout.Layout, loss, threads[, instruction_set])",
    .tp_basicsize = sizeof(Gradient),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
};
