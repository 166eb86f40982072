/* The quantisers, a block at a time: draw, round and pack; or unpack, draw and add. The formulas
 * are those of sketches/quantise.py and sketches/dither.py, operation for operation. */
#include "packing.h"

#define EACH for (int t = 0; t < BLOCK; t++)

typedef enum { DITHER, NATURAL, QSGD, KINDS } Kind;
static const char *const kind_names[KINDS] = {"dither", "natural", "qsgd"};

typedef struct {
    Kind kind;
    int bits, levels;
    Py_ssize_t d, header, width; /* a message: `header` bytes of scales, then the codes */
} Format;

/* One client's part of a call. Only qsgd has a factor: its gain, or on the way back its norm. */
typedef struct {
    uint64_t key;
    double *values, factor, weight;
    uint8_t *message;
} Row;

ALWAYS_INLINE uint16_t scale_above(int64_t peak)
{
    int64_t bfloat = ((peak + ((int64_t)1 << 45) - 1) >> 45) - (896 << 7);
    if (peak == 0 || (bfloat >= 1 << 7 && bfloat < 255 << 7))
        return peak ? bfloat : 0;
    int64_t wide = (peak + ((int64_t)1 << 48) - 1) >> 48;
    return 0x8000 | (wide < 23 << 4 ? 23 << 4 : wide);
}

ALWAYS_INLINE double scale_value(int64_t scale)
{
    return from_bits(scale & 0x8000 ? (scale & 0x7FFF) << 48
                     : scale        ? (scale + (896 << 7)) << 45
                                    : 0);
}

ALWAYS_INLINE void draw_dither(uint64_t word, double *u)
{
    uint32_t counter = word, stride = word >> 32 | 1;
    EACH {
        uint32_t z = counter;
        z = (z ^ z >> 16) * 0x7FEB352Du;
        z = (z ^ z >> 15) * 0x846CA68Bu;
        u[t] = (int32_t)(z ^ z >> 16) * 0x1p-32;
        counter += stride;
    }
}

ALWAYS_INLINE void round_dither(Format f, Row row, Py_ssize_t block, const double *v, uint32_t *codes)
{
    uint32_t peak = 0; /* the upper half of a size, rounded up: a scale keeps even less */
    EACH {
        uint32_t size = ((uint64_t)(bits_of(v[t]) & MAGNITUDE) + UINT32_MAX) >> 32;
        peak = size > peak ? size : peak;
    }
    uint16_t scale = scale_above((int64_t)Py_MIN(peak, INFINITE >> 32) << 32);
    memcpy(row.message + 2 * block, &scale, 2);
    if (scale == 0 || scale == (0x8000 | INFINITE >> 48)) {
        EACH codes[t] = 0;
        return;
    }
    double u[BLOCK], gain = f.levels / scale_value(scale), centre = f.levels + 0.5;
    draw_dither(child(row.key, block), u);
    EACH codes[t] = (int32_t)(v[t] * gain + centre + u[t]);
}

ALWAYS_INLINE void add_dither(Format f, Row row, Py_ssize_t block, const uint32_t *codes, double *v)
{
    uint16_t scale;
    memcpy(&scale, row.message + 2 * block, 2);
    double u[BLOCK], step = scale_value(scale) / f.levels;
    draw_dither(child(row.key, block), u);
    EACH v[t] += row.weight * ((((int32_t)codes[t] - f.levels) - u[t]) * step);
}

ALWAYS_INLINE void round_natural(Row row, Py_ssize_t block, const double *v, uint32_t *codes)
{
    const int64_t largest = bits_of(0x1p1023);
    uint64_t counter = row.key + block * BLOCK * GOLDEN;
    EACH {
        int64_t size = bits_of(v[t]) & MAGNITUDE, sign = bits_of(v[t]) ^ size;
        uint64_t bounded = size >= INFINITE ? INFINITE : sign | (size < largest ? size : largest);
        codes[t] = (bounded + (mix(counter += GOLDEN) >> 12)) >> 52;
    }
}

ALWAYS_INLINE void add_natural(Row row, const uint32_t *codes, double *v)
{
    EACH v[t] += row.weight * from_bits((uint64_t)codes[t] << 52);
}

ALWAYS_INLINE void round_qsgd(Format f, Row row, Py_ssize_t block, const double *v, uint32_t *codes)
{
    uint64_t counter = row.key + block * BLOCK * GOLDEN;
    double most = 2.0 * f.levels;
    EACH {
        /* (word >> 11)·2⁻⁵³ exactly, without a conversion that only AVX-512 has. */
        uint64_t word = mix(counter += GOLDEN);
        double last_bit = from_bits(-(word >> 11 & 1) & bits_of(0x1p-53));
        double uniform = (from_bits(word >> 12 | bits_of(1)) - 1) + last_bit;
        double level = v[t] * row.factor + f.levels + uniform;
        codes[t] = (int32_t)(level < most ? level : most);
    }
}

ALWAYS_INLINE void add_qsgd(Format f, Row row, const uint32_t *codes, double *v)
{
    EACH v[t] += row.weight * ((double)((int32_t)codes[t] - f.levels) / f.levels * row.factor);
}

/* A padded copy stands in for the last block's values. */
ALWAYS_INLINE void encode_row(Format f, Row row, Pack pack)
{
    for (Py_ssize_t block = 0; block * BLOCK < f.d; block++) {
        Py_ssize_t left = f.d - block * BLOCK, at = f.header + block * 8 * f.bits;
        double padded[BLOCK], *v = row.values + block * BLOCK;
        uint32_t codes[BLOCK];
        if (left < BLOCK)
            v = memcpy(memset(padded, 0, sizeof padded), v, left * sizeof *v);
        f.kind == DITHER    ? round_dither(f, row, block, v, codes)
        : f.kind == NATURAL ? round_natural(row, block, v, codes)
                            : round_qsgd(f, row, block, v, codes);
        for (Py_ssize_t t = left; t < BLOCK; t++)
            codes[t] = 0;
        pack_within(pack, codes, f.bits, row.message + at, f.width - at);
    }
}

ALWAYS_INLINE void add_row(Format f, Row row, Unpack unpack)
{
    for (Py_ssize_t block = 0; block * BLOCK < f.d; block++) {
        Py_ssize_t left = f.d - block * BLOCK, at = f.header + block * 8 * f.bits;
        double padded[BLOCK], *v = row.values + block * BLOCK;
        uint32_t codes[BLOCK];
        unpack_within(unpack, row.message + at, f.bits, codes, f.width - at);
        if (left < BLOCK)
            v = memcpy(memset(padded, 0, sizeof padded), v, left * sizeof *v);
        f.kind == DITHER    ? add_dither(f, row, block, codes, v)
        : f.kind == NATURAL ? add_natural(row, codes, v)
                            : add_qsgd(f, row, codes, v);
        if (left < BLOCK)
            memcpy(row.values + block * BLOCK, padded, left * sizeof *v);
    }
}

ALWAYS_INLINE double over_peak(const double *v, double *unit, Py_ssize_t d)
{
    int64_t most = 0;
    for (Py_ssize_t t = 0; t < d; t++)
        most = Py_MAX(most, bits_of(v[t]) & MAGNITUDE);
    double peak = most ? from_bits(most) : 1;
    for (Py_ssize_t t = 0; t < d; t++)
        unit[t] = v[t] / peak;
    return peak;
}

typedef struct {
    const char *name;
    void (*encode)(Format, Row), (*add)(Format, Row);
    double (*over_peak)(const double *, double *, Py_ssize_t);
} Loops;

#define DEFINE_LOOPS(name, packer, attribute)                                                     \
    attribute static void name##_encode(Format f, Row row) { encode_row(f, row, packer##_pack); } \
    attribute static void name##_add(Format f, Row row) { add_row(f, row, packer##_unpack); }   \
    attribute static double name##_over_peak(const double *v, double *unit, Py_ssize_t d)         \
    {                                                                                             \
        return over_peak(v, unit, d);                                                             \
    }
DEFINE_LOOPS(baseline, baseline, )
#ifdef __x86_64__
DEFINE_LOOPS(avx2, avx2, __attribute__((target("avx2"))))
DEFINE_LOOPS(avx512, avx2, __attribute__((target("avx512f,avx2"))))
#endif

static const Loops all_loops[] = {
    {"baseline", baseline_encode, baseline_add, baseline_over_peak},
#ifdef __x86_64__
    {"avx2", avx2_encode, avx2_add, avx2_over_peak},
    {"avx512", avx512_encode, avx512_add, avx512_over_peak},
#endif
};

typedef struct {
    PyObject_HEAD
    Format format;
    const Loops *loops;
} Quantiser;

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *unused)
{
    const char *kind, *instructions;
    Format f = {0};
    if (!PyArg_ParseTuple(args, "sniins", &kind, &f.d, &f.levels, &f.bits, &f.header, &instructions))
        return NULL;
    while (f.kind < KINDS && strcmp(kind, kind_names[f.kind]))
        f.kind++;
    const Loops *loops = all_loops + Py_ARRAY_LENGTH(all_loops) - 1;
    while (loops > all_loops && strcmp(instructions, loops->name))
        loops--;
    Py_ssize_t scales = f.kind == DITHER ? 2 * ((f.d + BLOCK - 1) / BLOCK) : 0;
    if (f.kind == KINDS || f.d < 1 || f.bits < 1 || f.bits > 31 || f.header < scales)
        return PyErr_Format(PyExc_ValueError, "no such quantiser: %R", args);
    f.width = f.header + (f.d * f.bits + 7) / 8;
    Quantiser *self = (Quantiser *)type->tp_alloc(type, 0);
    if (self)
        self->format = f, self->loops = loops;
    return (PyObject *)self;
}

/* The arguments: key, first_client, values, messages, factors or None, and for adding a weight. */
static PyObject *each_row(Quantiser *self, PyObject *const *args, int adding)
{
    Format f = self->format;
    uint64_t key = PyLong_AsUnsignedLongLong(args[0]);
    Py_ssize_t first = PyLong_AsSsize_t(args[1]);
    double weight = adding ? PyFloat_AsDouble(args[5]) : 0;
    Py_buffer values = {0}, messages = {0}, factors = {0};
    if (PyErr_Occurred() || PyObject_GetBuffer(args[3], &messages, adding ? 0 : PyBUF_WRITABLE))
        return NULL;
    Py_ssize_t clients = messages.len / f.width;
    int failed = borrow_doubles(args[2], &values, -1, adding) ||
                 (args[4] != Py_None && borrow_doubles(args[4], &factors, clients, 0));
    Py_ssize_t stride = adding && values.len == 8 * f.d ? 0 : f.d;
    if (!failed && (messages.len % f.width || (stride && values.len != 8 * clients * f.d))) {
        PyErr_SetString(PyExc_ValueError, "expected a message for each vector");
        failed = 1;
    }
    for (Py_ssize_t c = 0; c < clients && !failed; c++) {
        Row row = {child(key, first + c), (double *)values.buf + c * stride,
                   factors.buf ? ((double *)factors.buf)[c] : 1, weight,
                   (uint8_t *)messages.buf + c * f.width};
        (adding ? self->loops->add : self->loops->encode)(f, row);
    }
    PyBuffer_Release(&values);
    PyBuffer_Release(&messages);
    PyBuffer_Release(&factors);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *encode(Quantiser *self, PyObject *const *args, Py_ssize_t nargs)
{
    return expect_arguments(nargs, 5) ? NULL : each_row(self, args, 0);
}

static PyObject *add(Quantiser *self, PyObject *const *args, Py_ssize_t nargs)
{
    return expect_arguments(nargs, 6) ? NULL : each_row(self, args, 1);
}

/* Qsgd._over_peaks */
static PyObject *over_peaks(Quantiser *self, PyObject *const *args, Py_ssize_t nargs)
{
    Py_buffer vectors = {0}, unit = {0}, peaks = {0};
    Py_ssize_t d = self->format.d;
    int failed = expect_arguments(nargs, 3) || borrow_doubles(args[2], &peaks, -1, 1) ||
                 borrow_doubles(args[0], &vectors, peaks.len / 8 * d, 0) ||
                 borrow_doubles(args[1], &unit, peaks.len / 8 * d, 1);
    for (Py_ssize_t c = 0; !failed && c < peaks.len / 8; c++)
        ((double *)peaks.buf)[c] =
            self->loops->over_peak((double *)vectors.buf + c * d, (double *)unit.buf + c * d, d);
    PyBuffer_Release(&vectors);
    PyBuffer_Release(&unit);
    PyBuffer_Release(&peaks);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"over_peaks", (PyCFunction)(void (*)(void))over_peaks, METH_FASTCALL,
     "over_peaks(vectors, unit, peaks): divide each row by its largest size, or by 1."},
    {"encode", (PyCFunction)(void (*)(void))encode, METH_FASTCALL,
     "encode(key, first_client, vectors, messages, factors): fill the messages."},
    {"add", (PyCFunction)(void (*)(void))add, METH_FASTCALL,
     "add(key, first_client, out, messages, factors, weight): to a row each, or all to one."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject QuantiserType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "detmpi.native._kernels.Quantiser",
    .tp_doc = "Quantiser(kind, d, levels, bits, header_bytes, one of instruction_sets())",
    .tp_basicsize = sizeof(Quantiser),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_methods = methods,
};
