/* The steps of perm and top, whose messages are τ values at listed indices. `indices` is always
 * an int64 array with a row of τ for each client. */
#include "packing.h"

typedef struct {
    Py_buffer view;
    Py_ssize_t clients, tau, size; /* size: d, or the bits of an index */
} Indices;

/* The first two arguments of most functions here. */
static int borrow_indices(PyObject *const *args, Indices *out)
{
    out->size = PyLong_AsSsize_t(args[0]);
    if (PyErr_Occurred() || PyObject_GetBuffer(args[1], &out->view, PyBUF_CONTIG))
        return -1;
    if (out->view.ndim != 2 || out->view.itemsize != 8 || out->view.shape[1] < 1 || out->size < 1) {
        PyErr_SetString(PyExc_ValueError, "expected a size, and a matrix of 64-bit indices");
        return -1;
    }
    out->clients = out->view.shape[0], out->tau = out->view.shape[1];
    return 0;
}

static int refuse(const char *message)
{
    PyErr_SetString(PyExc_ValueError, message);
    return -1;
}

static PyObject *release(int failed, Py_buffer *a, Py_buffer *b, Py_buffer *c)
{
    PyBuffer_Release(a);
    PyBuffer_Release(b);
    if (c)
        PyBuffer_Release(c);
    return failed ? NULL : Py_NewRef(Py_None);
}

/* gather(d, indices, vectors, values) and scatter(d, indices, out, values, weight) */
static PyObject *move_values(PyObject *const *args, int adding)
{
    Indices at = {0};
    Py_buffer vectors = {0}, values = {0};
    double weight = adding ? PyFloat_AsDouble(args[4]) : 0;
    int failed = borrow_indices(args, &at) || borrow_doubles(args[2], &vectors, -1, adding) ||
                 borrow_doubles(args[3], &values, at.clients * at.tau, !adding);
    Py_ssize_t d = at.size, stride = adding && vectors.len == 8 * d ? 0 : d;
    if (!failed && stride && vectors.len != 8 * at.clients * d)
        failed = refuse("expected a vector for each client");
    for (Py_ssize_t c = 0; !failed && c < at.clients; c++) {
        double *vector = (double *)vectors.buf + c * stride;
        double *value = (double *)values.buf + c * at.tau;
        const uint64_t *index = (uint64_t *)at.view.buf + c * at.tau;
        for (Py_ssize_t t = 0; !failed && t < at.tau; t++) {
            if (index[t] >= (uint64_t)d)
                failed = refuse("an index is out of range");
            else if (adding)
                vector[index[t]] += weight * value[t];
            else
                value[t] = vector[index[t]];
        }
    }
    return release(failed, &at.view, &vectors, &values);
}

/* pack(bits, indices, packed) and unpack(bits, indices, packed) */
static PyObject *move_indices(PyObject *const *args, int packing)
{
    Indices at = {0};
    Py_buffer packed = {0};
    int failed = borrow_indices(args, &at) ||
                 PyObject_GetBuffer(args[2], &packed, packing ? PyBUF_WRITABLE : 0);
    Pack *pack = supported_sets() > 1 ? avx2_pack : baseline_pack;
    Unpack *unpack = supported_sets() > 1 ? avx2_unpack : baseline_unpack;
    Py_ssize_t bits = at.size, width = (bits * at.tau + 7) / 8;
    if (!failed && (bits > 32 || packed.len != at.clients * width))
        failed = refuse("expected the bytes of each client's indices");
    for (Py_ssize_t c = 0; !failed && c < at.clients; c++)
        for (Py_ssize_t first = 0; first < at.tau; first += BLOCK) {
            int64_t *index = (int64_t *)at.view.buf + c * at.tau + first;
            Py_ssize_t count = Py_MIN(at.tau - first, BLOCK), skipped = first / 8 * bits;
            uint8_t *bytes = (uint8_t *)packed.buf + c * width + skipped;
            uint32_t codes[BLOCK] = {0};
            if (packing) {
                for (int t = 0; t < count; t++)
                    codes[t] = index[t];
                pack_within(pack, codes, bits, bytes, width - skipped);
            } else {
                unpack_within(unpack, bytes, bits, codes, width - skipped);
                for (int t = 0; t < count; t++)
                    index[t] = codes[t];
            }
        }
    return release(failed, &at.view, &packed, NULL);
}

/* Quickselect for the k-th largest, from k = 1. It overwrites both arrays, and its loop has no
 * branch, which on random sizes would be mispredicted half the time. */
static int64_t kth_largest(int64_t *sizes, int64_t *spare, Py_ssize_t count, Py_ssize_t k)
{
    for (;;) {
        enum { SAMPLE = 64, MARGIN = 5 };
        int64_t pivot = sizes[mix(count) % count], sample[2 * SAMPLE];
        if (count > 8 * SAMPLE) { /* aim just past the k-th, so that the longer side is dropped */
            for (int t = 0; t < SAMPLE; t++)
                sample[t] = sizes[(mix(count + t) >> 32) * count >> 32];
            Py_ssize_t place = SAMPLE * k / count + (2 * k < count ? MARGIN : -MARGIN);
            pivot = kth_largest(sample, sample + SAMPLE, SAMPLE, place);
        }
        Py_ssize_t above = 0, below = 0;
        for (Py_ssize_t t = 0; t < count; t++) {
            int64_t size = sizes[t];
            sizes[above] = spare[below] = size;
            above += size > pivot, below += size < pivot;
        }
        if (k <= above) {
            count = above;
        } else if (k > count - below) {
            int64_t *smaller = spare;
            k -= count - below, count = below, spare = sizes, sizes = smaller;
        } else {
            return pivot;
        }
    }
}

/* List the places and sizes of the values that reach `least`, and count them. A mask of 64 at a
 * time vectorises, and only its set bits cost more. */
#define REACHING_PARAMETERS                                                                        \
    const double *v, Py_ssize_t d, int64_t least, int64_t *restrict places, int64_t *restrict sizes
ALWAYS_INLINE Py_ssize_t reaching(REACHING_PARAMETERS)
{
    Py_ssize_t count = 0;
    for (Py_ssize_t first = 0; first < d; first += BLOCK) {
        uint64_t mask = 0, length = Py_MIN(BLOCK, d - first);
        for (uint64_t t = 0; t < length; t++)
            mask |= (uint64_t)((bits_of(v[first + t]) & MAGNITUDE) >= least) << t;
        for (; mask; mask &= mask - 1, count++) {
            places[count] = first + __builtin_ctzll(mask);
            sizes[count] = bits_of(v[places[count]]) & MAGNITUDE;
        }
    }
    return count;
}

#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
static Py_ssize_t wide_reaching(REACHING_PARAMETERS)
{
    return reaching(v, d, least, places, sizes);
}

/* Fill `index` unless sizes tie for the last place. A sample tells which are worth a look. */
static int find_largest(const double *v, Py_ssize_t d, Py_ssize_t tau, int64_t *index,
                        int64_t *scratch)
{
    enum { SAMPLE = 1024 };
    int64_t *near = scratch, *sizes = scratch + d, *spare = scratch + 2 * d, least = 0;
    Py_ssize_t count = 0, place = 1.2 * SAMPLE * tau / d + 12;
    if (d >= 4 * SAMPLE && place < SAMPLE) {
        for (Py_ssize_t t = 0; t < SAMPLE; t++)
            sizes[t] = bits_of(v[(mix(t) >> 32) * d >> 32]) & MAGNITUDE;
        least = kth_largest(sizes, spare, SAMPLE, place);
    }
    for (; count < tau; least = 0) /* again, if the sample misled */
        count = supported_sets() > 1 ? wide_reaching(v, d, least, near, sizes)
                                     : reaching(v, d, least, near, sizes);
    least = kth_largest(sizes, spare, count, tau);
    Py_ssize_t kept = 0;
    for (Py_ssize_t t = 0; t < count; t++) {
        near[kept] = near[t];
        kept += (bits_of(v[near[t]]) & MAGNITUDE) >= least;
    }
    memcpy(index, near, tau * sizeof *index);
    return kept == tau;
}

static PyObject *largest(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    Indices at = {0};
    Py_buffer vectors = {0};
    int failed = expect_arguments(nargs, 3) || borrow_indices(args, &at) ||
                 borrow_doubles(args[2], &vectors, at.clients * at.size, 0) ||
                 (at.tau > at.size && refuse("tau must lie between 1 and d"));
    int64_t *scratch = failed ? NULL : malloc(3 * at.size * sizeof *scratch);
    PyObject *tied = failed ? NULL : scratch ? PyList_New(0) : PyErr_NoMemory();
    for (Py_ssize_t c = 0; tied && c < at.clients; c++)
        if (!find_largest((double *)vectors.buf + c * at.size, at.size, at.tau,
                          (int64_t *)at.view.buf + c * at.tau, scratch)) {
            PyObject *client = PyLong_FromSsize_t(c);
            if (!client || PyList_Append(tied, client))
                Py_CLEAR(tied);
            Py_XDECREF(client);
        }
    free(scratch);
    PyBuffer_Release(&at.view);
    PyBuffer_Release(&vectors);
    return tied;
}

/* Perm._order. An entry is a word with its number in place of its last bits. Uniform words are
 * nearly sorted once they are dealt out by their first bits. Two passes without branches leave few
 * pairs to insertion, which alone needs to tell words apart by their last bits. */
static void sort_words(uint64_t key, Py_ssize_t count, uint64_t *order, int bits, uint32_t *starts)
{
    uint64_t numbers = ((uint64_t)1 << bits) - 1;
    for (Py_ssize_t t = 0; t < count; t++)
        starts[1 + (child(key, t) >> (64 - bits))]++;
    for (uint32_t bucket = 0, total = 0; bucket < numbers; bucket++)
        starts[bucket + 1] = total += starts[bucket + 1];
    for (Py_ssize_t t = 0; t < count; t++) {
        uint64_t word = child(key, t);
        order[starts[word >> (64 - bits)]++] = (word & ~numbers) | t;
    }
    for (int pass = 0; pass < 2; pass++) {
        uint64_t highest = order[0];
        for (Py_ssize_t t = 1; t < count; t++) {
            uint64_t entry = order[t], lower = Py_MIN(entry, highest);
            order[t - 1] = lower, highest ^= entry ^ lower;
        }
        order[count - 1] = highest;
    }
    for (Py_ssize_t t = 1; t < count; t++) {
        uint64_t entry = order[t];
        Py_ssize_t place = t;
        for (; place && (order[place - 1] | numbers) >= entry &&
               child(key, order[place - 1] & numbers) > child(key, entry & numbers);
             place--)
            order[place] = order[place - 1];
        order[place] = entry;
    }
    for (Py_ssize_t t = 0; t < count; t++)
        order[t] &= numbers;
}

static PyObject *order(PyObject *module, PyObject *args)
{
    unsigned long long key, first;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "KKw*", &key, &first, &out))
        return NULL;
    Py_ssize_t count = out.len / 8;
    int bits = 1;
    while ((Py_ssize_t)1 << bits < count)
        bits++;
    uint32_t *starts = calloc(((size_t)1 << bits) + 1, sizeof *starts);
    if (starts && count)
        sort_words(key + first * GOLDEN, count, out.buf, bits, starts);
    PyObject *answer = starts ? Py_NewRef(Py_None) : PyErr_NoMemory();
    free(starts);
    PyBuffer_Release(&out);
    return answer;
}

#define DEFINE_CALL(name, arguments, function, direction)                             \
    static PyObject *name(PyObject *module, PyObject *const *args, Py_ssize_t nargs)  \
    {                                                                                 \
        return expect_arguments(nargs, arguments) ? NULL : function(args, direction); \
    }
DEFINE_CALL(gather, 4, move_values, 0)
DEFINE_CALL(scatter, 5, move_values, 1)
DEFINE_CALL(pack, 3, move_indices, 1)
DEFINE_CALL(unpack, 3, move_indices, 0)

#define FAST(name) #name, (PyCFunction)(void (*)(void))name, METH_FASTCALL
PyMethodDef sparse_functions[] = {
    {FAST(gather), "gather(d, indices, vectors, values): fill the values."},
    {FAST(scatter), "scatter(d, indices, out, values, weight): add to a row each, or all to one."},
    {FAST(pack), "pack(bits, indices, packed): packing.pack."},
    {FAST(unpack), "unpack(bits, indices, packed): packing.unpack."},
    {FAST(largest), "largest(d, indices, vectors): fill the indices, but for the rows returned."},
    {"order", order, METH_VARARGS, "order(key, first, out): argsort of randomness.words."},
    {NULL, NULL, 0, NULL},
};
