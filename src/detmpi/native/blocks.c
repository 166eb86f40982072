/* The arithmetic, for each way in which rows are stored.
 *
 * Rows pass in tiles that stay in the cache: first their products with x, then their slopes.
 */
#include "losses.h"

#define MOST_CLIENTS 2048 /* of a block, as in problems/linear/blocks.py */

INLINE double row_weight(const Model *m, Py_ssize_t client)
{
    return 1.0 / (m->offsets[client + 1] - m->offsets[client]);
}

/* ---- Sliced blocks ---- */

/* Loads limit these loops, so 16-bit indices are read two at a time. */
#define HALF(word, second) ((second) == PY_LITTLE_ENDIAN ? (word) >> 16 : (word) & 0xffff)

/* Where a pass over the slices has come to. */
typedef struct {
    Py_ssize_t slice, word, value; /* `word` counts 32 bits of indices */
} Cursor;

/* The sums of entry times v over the lists of the next `count` slices. Each goes to `out`, or is
 * added to out[its target]. */
#define SUMS_PARAMETERS                                                                            \
    const Sliced *lists, Cursor *cursor, Py_ssize_t count, const double *restrict v,               \
        double *restrict out, const int32_t *targets
#define SUMS_ARGUMENTS lists, cursor, count, v, out, targets
typedef void Sums(SUMS_PARAMETERS);

INLINE void typed_sums(int index_bytes, int value_bytes, int adds, SUMS_PARAMETERS)
{
    const uint32_t *words = lists->indices;
    const float *singles = lists->values;
    const double *doubles = lists->values;
#define V(lane) v[index_bytes == 2 ? HALF(words[lane / 2], lane % 2) : words[lane]]
#define GATHERED(i) (Four){V((i)), V((i + 1)), V((i + 2)), V((i + 3))}
#define WIDENED(i) (Four){singles[i], singles[i + 1], singles[i + 2], singles[i + 3]}
#define VALUES(i) (value_bytes == 8 ? FOUR(doubles + i) : WIDENED(i))
    Py_ssize_t value = cursor->value, stride = LANES * index_bytes / 4;
    words += cursor->word;
    const Steps *steps = lists->steps + cursor->slice;
    for (const Steps *end = steps + count; steps < end; steps++) {
        Four low = {0}, high = {0};
        for (Py_ssize_t left = steps->of_ones; left; left--, words += stride)
            low += GATHERED(0), high += GATHERED(4);
        for (Py_ssize_t left = value_bytes ? steps->with_values : 0; left; left--) {
            low += VALUES(value) * GATHERED(0), high += VALUES(value + 4) * GATHERED(4);
            words += stride, value += LANES;
        }
        if (adds)
            for (int lane = 0; lane < LANES; lane++)
                out[*targets++] += lane < 4 ? low[lane] : high[lane - 4];
        else
            FOUR(out) = low, FOUR(out + 4) = high, out += LANES;
    }
    *cursor = (Cursor){cursor->slice + count, words - (const uint32_t *)lists->indices, value};
}

/* The compiler makes a loop for each case. Only rows can have wide indices. */
INLINE void any_sums(SUMS_PARAMETERS)
{
#define BY_VALUE(index_bytes, adds)                                                                \
    (lists->value_bytes == 8   ? typed_sums(index_bytes, 8, adds, SUMS_ARGUMENTS)                  \
     : lists->value_bytes == 4 ? typed_sums(index_bytes, 4, adds, SUMS_ARGUMENTS)                  \
                               : typed_sums(index_bytes, 0, adds, SUMS_ARGUMENTS))
    targets ? BY_VALUE(2, 1) : lists->index_bytes == 2 ? BY_VALUE(2, 0) : BY_VALUE(4, 0);
}

/* A pattern has too few rows to gather from them. */
INLINE void scatter(const Sliced *members, const double *restrict slopes, double *restrict patterns)
{
    const uint16_t *index = members->indices;
    for (Py_ssize_t s = 0; s < members->slices; s++, slopes += LANES)
        for (Py_ssize_t j = members->steps[s].of_ones; j; j--, index += LANES)
            for (int lane = 0; lane < LANES; lane++)
                patterns[index[lane]] += slopes[lane];
}

INLINE void rescale(const double *restrict scales, Py_ssize_t first, Py_ssize_t count,
                    double *restrict rows)
{
    for (Py_ssize_t i = first; scales && i < first + count; i++)
        rows[i] *= scales[i];
}

/* Small clients share a block, so their losses are added row by row, as total_loss would. */
typedef struct {
    double weight, direct, kept, lost;
} Tally;

/* From x to patterns, if there are any, to the rows' slopes, and back the same way. */
INLINE void add_sparse(Sums *sums, const Model *m, const Block *block, const double *x,
                       double *gradients, double *values, double *scratch)
{
    const Sparse *b = &block->sparse;
    const Sliced *rows = b->members.slices ? &b->members : &b->rows;
    double *slopes = scratch, *patterns = scratch + SCRATCH, weight = row_weight(m, block->client);
    Py_ssize_t padding = b->rows.slices * LANES;
    Cursor cursor = {0};
    if (b->members.slices) {
        sums(&b->rows, &(Cursor){0}, b->rows.slices, x, patterns, NULL);
        patterns[padding] = 0, x = patterns;
    }
    Tally small[MOST_CLIENTS];
    for (Py_ssize_t c = 0; b->owners && c < block->clients; c++)
        small[c] = (Tally){row_weight(m, block->client + c), .kept = 1};
    for (Py_ssize_t done = 0; done < block->count; done += TILE) {
        Py_ssize_t count = Py_MIN(TILE, block->count - done);
        Losses losses;
        sums(rows, &cursor, (count + LANES - 1) / LANES, x, slopes + done, NULL);
        rescale(b->scales, done, count, slopes);
        link_rows(m->loss, count, slopes + done, b->labels + done, b->owners ? 1 : weight, &losses);
        rescale(b->scales, done, count, slopes);
        if (!b->owners)
            *values += weight * total_loss(&losses, count);
        for (Py_ssize_t i = 0; b->owners && i < count; i++) {
            Tally *own = small + b->owners[done + i];
            slopes[done + i] *= own->weight, own->direct += losses.direct[i];
            MULTIPLY_IN(own->kept, own->lost, losses.doubt[i]);
        }
    }
    for (Py_ssize_t c = 0; b->owners && c < block->clients; c++)
        values[c] += small[c].weight * (small[c].direct + log1p(small[c].lost / small[c].kept));
    if (b->members.slices) {
        memset(patterns, 0, padding * sizeof *patterns);
        scatter(rows, slopes, patterns);
        slopes = patterns;
    }
    slopes[padding] = 0;
    sums(&b->columns, &(Cursor){0}, b->columns.slices, slopes, gradients, b->targets);
}

/* ---- Dense blocks, four rows at a time ---- */

INLINE void dense_products(const double *const *rows, Py_ssize_t d, const double *x, double *out)
{
    Four sum[4] = {0};
    Py_ssize_t t = 0;
    for (; t + 4 <= d; t += 4)
        for (int i = 0; i < 4; i++)
            sum[i] += FOUR(rows[i] + t) * FOUR(x + t);
    Four total = {ADD_FOUR(sum[0]), ADD_FOUR(sum[1]), ADD_FOUR(sum[2]), ADD_FOUR(sum[3])};
    for (; t < d; t++)
        total += (Four){rows[0][t], rows[1][t], rows[2][t], rows[3][t]} * x[t];
    FOUR(out) = total;
}

INLINE void dense_add(const double *const *rows, Py_ssize_t d, const double *slopes,
                      double *restrict out)
{
    const double *a = rows[0], *b = rows[1], *c = rows[2], *e = rows[3];
    Four s = FOUR(slopes);
    Py_ssize_t t = 0;
    for (; t + 4 <= d; t += 4)
        FOUR(out + t) +=
            s[0] * FOUR(a + t) + s[1] * FOUR(b + t) + s[2] * FOUR(c + t) + s[3] * FOUR(e + t);
    for (; t < d; t++)
        out[t] += s[0] * a[t] + s[1] * b[t] + s[2] * c[t] + s[3] * e[t];
}

INLINE void add_dense(const Model *m, const Block *block, const double *x, double *gradient,
                      double *value)
{
    Py_ssize_t d = m->d, tile = Py_MAX(LANES, Py_MIN(TILE, 2048 / d & -LANES));
    double weight = row_weight(m, block->client), slopes[TILE], labels[TILE];
    for (Py_ssize_t done = 0; done < block->count; done += tile) {
        Py_ssize_t count = Py_MIN(tile, block->count - done);
        const double *rows[TILE];
        Losses losses;
        for (Py_ssize_t i = 0; i < count || i % LANES; i++) { /* padding repeats a row */
            Py_ssize_t row = done + (i < count ? i : 0);
            rows[i] = block->dense + row * d, labels[i] = m->labels[block->first + row],
            slopes[i] = 0;
        }
        for (Py_ssize_t i = 0; i < count; i += 4)
            dense_products(rows + i, d, x, slopes + i);
        link_rows(m->loss, count, slopes, labels, weight, &losses);
        *value += weight * total_loss(&losses, count);
        for (Py_ssize_t i = 0; i < count; i += 4)
            dense_add(rows + i, d, slopes + i, gradient);
    }
}

/* ---- Batches and cohorts ---- */

#define PICKED_TILE 64
typedef struct {
    int64_t row, start, stop, place; /* `place` is its client's, among those picked */
    double weight;
} PickedRow;
typedef double Two __attribute__((vector_size(16), aligned(8), may_alias));

#define NUMBER double
#define NAMED(name) name
#include "picked.h"
#define NUMBER Two
#define NAMED(name) name##_twice
#include "picked.h"

/* ---- Instruction sets, chosen at run time: a cluster's login and compute nodes differ ---- */

#define DEFINE_ROWS(attribute, name, add)                                                          \
    attribute static void name(const Model *m, const Picks *picks, const double *x,                \
                               Py_ssize_t x_stride, double *gradients)                             \
    {                                                                                              \
        m->values ? add(m, 1, picks, x, x_stride, gradients)                                       \
                  : add(m, 0, picks, x, x_stride, gradients);                                      \
    }
#define DEFINE_SET(name, attribute)                                                                \
    attribute __attribute__((noinline)) static void name##_sums(SUMS_PARAMETERS)                   \
    {                                                                                              \
        any_sums(SUMS_ARGUMENTS); /* inlined, it runs out of registers */                          \
    }                                                                                              \
    attribute static void name##_block(const Model *m, const Block *block, const double *x,        \
                                       double *gradients, double *values, double *scratch)         \
    {                                                                                              \
        block->dense ? add_dense(m, block, x, gradients, values)                                   \
                     : add_sparse(name##_sums, m, block, x, gradients, values, scratch);           \
    }                                                                                              \
    DEFINE_ROWS(attribute, name##_rows, add_rows)                                                  \
    DEFINE_ROWS(attribute, name##_rows_twice, add_rows_twice)                                      \
    attribute static double name##_penalise(Penalty p, Py_ssize_t d, const double *x, double *out) \
    {                                                                                              \
        return penalise(p, d, x, out);                                                             \
    }
DEFINE_SET(baseline, )
#ifdef __x86_64__
DEFINE_SET(avx2, __attribute__((target("avx2,fma"))))
DEFINE_SET(avx512, __attribute__((target("avx512f,avx2,fma"))))
#endif

const InstructionSet gradient_sets[] = {
    {"baseline", baseline_block, baseline_rows, baseline_rows_twice, baseline_penalise},
#ifdef __x86_64__
    {"avx2", avx2_block, avx2_rows, avx2_rows_twice, avx2_penalise},
    {"avx512", avx512_block, avx512_rows, avx512_rows_twice, avx512_penalise},
#endif
};

int supported_sets(void)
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
        PyTuple_SET_ITEM(names, i, PyUnicode_FromString(gradient_sets[i].name));
    return names;
}
