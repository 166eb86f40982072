/* Gradients of the logistic objective for all of a rank's clients in one call.
 *
 * problems/layout.py cuts the rows into blocks that stay in the L1 cache and stores each block
 * twice, by rows and by columns, in slices of eight equally long lanes. Both products are then
 * eight independent sums with no branch and no store in the inner loop. Padding points at a zero,
 * so each sum has the same bits however the clients are dealt to ranks.
 *
 * A factored block (problems/patterns.py) stores its patterns that way, and each row as a list of
 * `members`. A row's slope is scattered to its patterns, since each has too few rows to gather from.
 */
#include "kernels.h"
#include <math.h>

#define LANES 8
#define MOST_LANES 65536
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

typedef struct {
    Py_ssize_t slices;
    int32_t *lengths;
    void *indices;
    double *values; /* NULL if all are equal; the common value is then folded into the signs */
} Sliced;

typedef struct {
    Sliced rows, columns, members;
    int64_t *targets;        /* where each lane of `columns` goes in the output; -1: nowhere */
    double *signs, *weights; /* label and 1/m_i of each row, by lane */
    double *margins, *tails; /* z and exp(-|z|), kept for the loss */
    int32_t *owners;         /* the client of each row, by lane */
} Block;

typedef struct Gradient Gradient;
typedef struct {
    const char *name;
    void (*gradients)(Gradient *, double *);
    void (*values)(Gradient *, double *);
    double (*loss)(Gradient *);
} InstructionSet;

struct Gradient {
    PyObject_HEAD
    Py_ssize_t d, clients, block_count;
    double reg;
    double *x, *slopes, *patterns; /* each ends in the zero that padding points at */
    Block *blocks;
    const InstructionSet *set;
};

#define DEFINE_SLICE_SUMS(name, index_type)                                                      \
    INLINE void name(const Sliced *m, Py_ssize_t at, int length, const double *v, double *out)  \
    {                                                                                            \
        const index_type *index = (const index_type *)m->indices + at;                           \
        double sum[LANES] = {0};                                                                 \
        if (m->values) {                                                                         \
            const double *value = m->values + at;                                                \
            for (int j = 0; j < length; j++, index += LANES, value += LANES)                     \
                EACH_LANE sum[lane] += value[lane] * v[index[lane]];                             \
        } else {                                                                                 \
            for (int j = 0; j < length; j++, index += LANES)                                     \
                EACH_LANE sum[lane] += v[index[lane]];                                           \
        }                                                                                        \
        EACH_LANE out[lane] = sum[lane];                                                         \
    }
DEFINE_SLICE_SUMS(narrow_sums, uint16_t)
DEFINE_SLICE_SUMS(wide_sums, uint32_t)

static int is_wide(const Gradient *g) { return g->d > UINT16_MAX; }

static Py_ssize_t row_lanes(const Block *b)
{
    return LANES * (b->members.slices ? b->members.slices : b->rows.slices);
}

INLINE void row_products(const Gradient *g, const Block *b, double *out)
{
    Py_ssize_t at = 0;
    for (Py_ssize_t s = 0; s < b->rows.slices; at += LANES * (Py_ssize_t)b->rows.lengths[s++]) {
        if (is_wide(g))
            wide_sums(&b->rows, at, b->rows.lengths[s], g->x, out + s * LANES);
        else
            narrow_sums(&b->rows, at, b->rows.lengths[s], g->x, out + s * LANES);
    }
}

INLINE void gather_members(const Sliced *m, const double *patterns, double *out)
{
    Py_ssize_t at = 0;
    for (Py_ssize_t s = 0; s < m->slices; at += LANES * m->lengths[s++])
        narrow_sums(m, at, m->lengths[s], patterns, out + s * LANES);
}

INLINE void scatter_members(const Sliced *m, const double *restrict slopes, double *restrict patterns)
{
    const uint16_t *index = m->indices;
    for (Py_ssize_t s = 0; s < m->slices; s++, slopes += LANES)
        for (int j = 0; j < m->lengths[s]; j++, index += LANES)
            EACH_LANE patterns[index[lane]] += slopes[lane];
}

INLINE void column_products(const Block *b, double *slopes, double *out)
{
    Py_ssize_t at = 0;
    slopes[b->rows.slices * LANES] = 0;
    for (Py_ssize_t s = 0; s < b->columns.slices; at += LANES * b->columns.lengths[s++]) {
        double sum[LANES];
        const int64_t *target = b->targets + s * LANES;
        narrow_sums(&b->columns, at, b->columns.lengths[s], slopes, sum);
        EACH_LANE if (target[lane] >= 0) out[target[lane]] += sum[lane];
    }
}

/* exp(-a) for a >= 0, to about one ulp, in a form that vectorises. */
INLINE double exp_minus(double a)
{
    a = a > 600 ? 600 : a; /* far below any sum's rounding, and clear of slow subnormals */
    union { double real; uint64_t bits; } k = {0x1.8p52 - a * 1.4426950408889634};
    double n = k.real - 0x1.8p52;
    double r = (-a - n * 0x1.62e42feep-1) - n * 0x1.a39ef35793c76p-33;
    double r2 = r * r, r4 = r2 * r2;
    double low = (1 / 2. + r * (1 / 6.)) + r2 * (1 / 24. + r * (1 / 120.));
    double middle = (1 / 720. + r * (1 / 5040.)) + r2 * (1 / 40320. + r * (1 / 362880.));
    double high = (1 / 3628800. + r * (1 / 39916800.)) + r2 * (1 / 479001600. + r * (1 / 6227020800.));
    k.bits = (k.bits + 1023) << 52;
    return (1 + (r + r2 * (low + r4 * (middle + r4 * high)))) * k.real;
}

/* log(1 + e) for 0 <= e <= 1, as 2 atanh(s) around 1 or 2, so that |s| < 0.172. */
INLINE double log_one_plus(double e)
{
    int upper = e > 0.41421356237309503;
    double s = (upper ? e - 1 : e) / (upper ? e + 3 : e + 2);
    double t = s * s, t2 = t * t, t4 = t2 * t2;
    double low = (2 / 3. + t * (2 / 5.)) + t2 * (2 / 7. + t * (2 / 9.));
    double high = (2 / 11. + t * (2 / 13.)) + t2 * (2 / 15. + t * (2 / 17.));
    double series = low + t4 * (high + t4 * (2 / 19. + t * (2 / 21.)));
    return (upper ? 0.6931471805599453 : 0) + s * (2 + t * series);
}

INLINE void compute_gradients(Gradient *g, double *restrict out)
{
    const double *restrict x = g->x;
    double twice_reg = 2 * g->reg;
#pragma omp simd
    for (Py_ssize_t t = 0; t < g->d; t++) {
        double q = 1 / (1 + x[t] * x[t]);
        out[t] = x[t] * q * q * twice_reg;
    }
    for (Py_ssize_t c = 1; c < g->clients; c++)
        memcpy(out + c * g->d, out, g->d * sizeof *out);
    for (Block *b = g->blocks; b < g->blocks + g->block_count; b++) {
        double *margins = b->margins, *tails = b->tails, *slopes = g->slopes;
        const double *signs = b->signs, *weights = b->weights;
        Py_ssize_t lanes = row_lanes(b), patterns = b->members.slices ? b->rows.slices * LANES : 0;
        row_products(g, b, patterns ? g->patterns : margins);
        g->patterns[patterns] = 0;
        gather_members(&b->members, g->patterns, margins);
#pragma omp simd
        for (Py_ssize_t i = 0; i < lanes; i++) {
            double z = signs[i] * margins[i], e = exp_minus(fabs(z));
            margins[i] = z;
            tails[i] = e;
            slopes[i] = -signs[i] * weights[i] * (z > 0 ? e : 1) / (1 + e);
        }
        memset(g->patterns, 0, patterns * sizeof(double));
        scatter_members(&b->members, slopes, g->patterns);
        column_products(b, patterns ? g->patterns : slopes, out);
    }
}

INLINE double compute_penalty(Gradient *g)
{
    double penalty = 0;
#pragma omp simd reduction(+ : penalty)
    for (Py_ssize_t t = 0; t < g->d; t++) {
        double square = g->x[t] * g->x[t];
        square = square > 1e300 ? 1e300 : square;
        penalty += square / (1 + square);
    }
    return g->reg * penalty;
}

INLINE void compute_values(Gradient *g, double *out)
{
    double penalty = compute_penalty(g), *losses = g->slopes;
    for (Py_ssize_t c = 0; c < g->clients; c++)
        out[c] = penalty;
    for (Block *b = g->blocks; b < g->blocks + g->block_count; b++) {
        const double *margins = b->margins, *tails = b->tails, *weights = b->weights;
        Py_ssize_t lanes = row_lanes(b);
#pragma omp simd
        for (Py_ssize_t i = 0; i < lanes; i++)
            losses[i] = weights[i] * ((margins[i] < 0 ? -margins[i] : 0) + log_one_plus(tails[i]));
        for (Py_ssize_t i = 0; i < lanes; i++)
            out[b->owners[i]] += losses[i];
    }
}

INLINE double compute_loss(Gradient *g)
{
    double total = 0;
    for (Block *b = g->blocks; b < g->blocks + g->block_count; b++) {
        const double *margins = b->margins, *tails = b->tails, *weights = b->weights;
        Py_ssize_t lanes = row_lanes(b);
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (Py_ssize_t i = 0; i < lanes; i++)
            sum += weights[i] * ((margins[i] < 0 ? -margins[i] : 0) + log_one_plus(tails[i]));
        total += sum;
    }
    return total + g->clients * compute_penalty(g);
}

/* Chosen at run time: a cluster's login and compute nodes differ. */
#define DEFINE_SET(name, attribute)                                                              \
    attribute static void name##_gradients(Gradient *g, double *out) { compute_gradients(g, out); } \
    attribute static void name##_values(Gradient *g, double *out) { compute_values(g, out); } \
    attribute static double name##_loss(Gradient *g) { return compute_loss(g); }
DEFINE_SET(baseline, )
#ifdef __x86_64__
DEFINE_SET(avx2, __attribute__((target("avx2,fma"))))
DEFINE_SET(avx512, __attribute__((target("avx512f,avx2,fma"))))
#endif

static const InstructionSet sets[] = {
    {"baseline", baseline_gradients, baseline_values, baseline_loss},
#ifdef __x86_64__
    {"avx2", avx2_gradients, avx2_values, avx2_loss},
    {"avx512", avx512_gradients, avx512_values, avx512_loss},
#endif
};

static int supported_sets(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") ? 3 : 2;
#endif
    return 1;
}

PyObject *instruction_sets(PyObject *module, PyObject *unused)
{
    PyObject *names = PyTuple_New(supported_sets());
    for (int i = 0; names && i < supported_sets(); i++)
        PyTuple_SET_ITEM(names, i, PyUnicode_FromString(sets[i].name));
    return names;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    Py_ssize_t d, clients;
    double reg;
    int set = supported_sets() - 1;
    if (!PyArg_ParseTuple(args, "nnd|i", &d, &clients, &reg, &set))
        return NULL;
    if (set < 0 || set >= supported_sets())
        return PyErr_Format(PyExc_ValueError, "this CPU lacks instruction set %d", set);
    Gradient *g = (Gradient *)type->tp_alloc(type, 0);
    if (!g)
        return NULL;
    g->d = d, g->clients = clients, g->reg = reg, g->set = sets + set;
    g->x = calloc(d + 1, sizeof(double));
    g->slopes = calloc(MOST_LANES, sizeof(double));
    g->patterns = calloc(MOST_LANES, sizeof(double));
    if (g->x && g->slopes && g->patterns)
        return (PyObject *)g;
    Py_DECREF(g);
    return PyErr_NoMemory();
}

static void destroy(Gradient *g)
{
    for (Block *b = g->blocks; b < g->blocks + g->block_count; b++) {
        void *owned[] = {b->rows.lengths, b->rows.indices, b->rows.values, b->columns.lengths,
                         b->columns.indices, b->columns.values, b->targets, b->signs, b->weights,
                         b->margins, b->tails, b->members.lengths, b->members.indices, b->owners};
        for (size_t i = 0; i < sizeof owned / sizeof *owned; i++)
            free(owned[i]);
    }
    free(g->blocks);
    free(g->x);
    free(g->slopes);
    free(g->patterns);
    Py_TYPE(g)->tp_free(g);
}

/* A copy on a cache line's boundary; NULL for an empty array. */
static void *copy(const Py_buffer *view, int *failed)
{
    void *memory = NULL;
    if (view->len && posix_memalign(&memory, 64, view->len))
        *failed = 1;
    return memory ? memcpy(memory, view->buf, view->len) : NULL;
}

static PyObject *add_block(Gradient *g, PyObject *args)
{
    Py_buffer v[13];
    if (!PyArg_ParseTuple(args, "(y*y*y*)(y*y*y*)(y*y*y*)y*y*y*y*", v, v + 1, v + 2, v + 3, v + 4,
                          v + 5, v + 6, v + 7, v + 8, v + 9, v + 10, v + 11, v + 12))
        return NULL;
    Block *blocks = realloc(g->blocks, (g->block_count + 1) * sizeof *blocks);
    int failed = !blocks;
    if (blocks) {
        g->blocks = blocks;
        blocks[g->block_count++] = (Block){
            {v[0].len / 4, copy(v, &failed), copy(v + 1, &failed), copy(v + 2, &failed)},
            {v[3].len / 4, copy(v + 3, &failed), copy(v + 4, &failed), copy(v + 5, &failed)},
            {v[6].len / 4, copy(v + 6, &failed), copy(v + 7, &failed), NULL},
            copy(v + 9, &failed), copy(v + 10, &failed), copy(v + 11, &failed),
            copy(v + 11, &failed), copy(v + 11, &failed), copy(v + 12, &failed),
        };
    }
    for (int i = 0; i < 13; i++)
        PyBuffer_Release(v + i);
    return failed ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

static PyObject *gradients(Gradient *g, PyObject *const *args, Py_ssize_t nargs)
{
    Py_buffer x, out;
    if (expect_arguments(nargs, 2) || borrow_doubles(args[0], &x, g->d, 0))
        return NULL;
    memcpy(g->x, x.buf, x.len);
    PyBuffer_Release(&x);
    if (borrow_doubles(args[1], &out, g->clients * g->d, 1))
        return NULL;
    g->set->gradients(g, out.buf);
    PyBuffer_Release(&out);
    return Py_NewRef(Py_None);
}

static PyObject *values(Gradient *g, PyObject *array)
{
    Py_buffer out;
    if (borrow_doubles(array, &out, g->clients, 1))
        return NULL;
    g->set->values(g, out.buf);
    PyBuffer_Release(&out);
    return Py_NewRef(Py_None);
}

static PyObject *loss(Gradient *g, PyObject *unused) { return PyFloat_FromDouble(g->set->loss(g)); }

static PyMethodDef methods[] = {
    {"add_block", (PyCFunction)add_block, METH_VARARGS, "Take a copy of a layout.Block."},
    {"gradients", (PyCFunction)(void (*)(void))gradients, METH_FASTCALL,
     "gradients(x, out): one row for each client."},
    {"values", (PyCFunction)values, METH_O, "values(out): each client's value at the last x."},
    {"loss", (PyCFunction)loss, METH_NOARGS, "The sum of the clients' values at the last x."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject GradientType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "detmpi.native._kernels.Gradient",
    .tp_doc = "Gradient(d, clients, reg[, instruction_set])",
    .tp_basicsize = sizeof(Gradient),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = methods,
};
