/* The losses of a row and the penalties, in forms that vectorise. */
#include "gradient.h"
#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define TILE 256 /* rows that are linked at once: 2^-TILE must not underflow */

/* Sums use this type, so that their order is fixed and they stay in registers. */
typedef double Four __attribute__((vector_size(32), aligned(8), may_alias));
#define FOUR(pointer) (*(Four *)(pointer))
#define ADD_FOUR(v) (((v)[0] + (v)[2]) + ((v)[1] + (v)[3]))

/* Row i's loss is direct[i] - log(1 - doubt[i]). */
typedef struct {
    double direct[TILE], doubt[TILE];
} Losses;

/* 1 / (1 + exp(a)) = numerator / denominator for a >= 0, to two ulps or so. exp(-a) = 2^n exp(r),
 * and exp(r) is its Pade approximant of degree 6, whose division merges with the caller's.
 * Adding 1.5 * 2^52 rounds to a whole number, which -ffast-math would undo: see setup.py. */
INLINE void tail_of_sigmoid(double a, double *numerator, double *denominator)
{
    a = a > 600 ? 600 : a; /* far below any sum's rounding, and clear of slow subnormals */
    union { double real; uint64_t bits; } k = {(0x1.8p52 + 1023) - a * 1.4426950408889634};
    double n = k.real - (0x1.8p52 + 1023);
    double r = (-a - n * 0x1.62e42feep-1) - n * 0x1.a39ef35793c76p-33, r2 = r * r;
    double even = 665280 + r2 * (75600 + r2 * (840 + r2));
    double odd = 332640 + r2 * (10080 + r2 * 42);
    k.bits <<= 52;
    *numerator = (even + r * odd) * k.real;
    *denominator = (even - r * odd) + *numerator;
}

/* Turn each row's <a, x> into `weight` times its loss's derivative by that number. The
 * arrays are read up to the next multiple of LANES. Short loops keep more rows in flight. */
INLINE void link_rows(Loss loss, Py_ssize_t count, double *restrict rows,
                      const double *restrict labels, double weight, Losses *restrict losses)
{
    Py_ssize_t padded = (count + LANES - 1) & -LANES;
    double *direct = losses->direct, *doubt = losses->doubt, denominators[TILE];
    if (loss == SQUARE) {
#pragma omp simd
        for (Py_ssize_t i = 0; i < padded; i++) {
            double residual = rows[i] - labels[i];
            direct[i] = residual * residual / 2, doubt[i] = 0;
            rows[i] = residual * weight;
        }
    } else {
#pragma omp simd
        for (Py_ssize_t i = 0; i < padded; i++)
            tail_of_sigmoid(fabs(rows[i]), doubt + i, denominators + i);
#pragma omp simd
        for (Py_ssize_t i = 0; i < padded; i++) {
            double sign = -labels[i], miss = sign * rows[i], tail = doubt[i] / denominators[i];
            direct[i] = miss > 0 ? miss : 0, doubt[i] = tail;
            rows[i] = sign * weight * (miss > 0 ? 1 - tail : tail);
        }
    }
    for (Py_ssize_t i = count; i < padded; i++)
        rows[i] = direct[i] = doubt[i] = 0;
}

/* The logarithms add up to that of one product, `kept`. Its complement `lost` is summed apart, so
 * that small losses keep their digits: -log(kept) = log1p(lost / kept). */
#define MULTIPLY_IN(kept, lost, doubt) (lost += kept * (doubt), kept -= kept * (doubt))

INLINE double total_loss(const Losses *losses, Py_ssize_t count)
{
    Four direct[2] = {0}, lost[2] = {0}, kept[2] = {{1, 1, 1, 1}, {1, 1, 1, 1}};
    for (Py_ssize_t i = 0; i < count; i += LANES)
        for (int half = 0; half < 2; half++) {
            direct[half] += FOUR(losses->direct + i + 4 * half);
            MULTIPLY_IN(kept[half], lost[half], FOUR(losses->doubt + i + 4 * half));
        }
    Four k = kept[0] * kept[1], l = lost[0] + kept[0] * lost[1];
    double odds =
        (l[0] + k[0] * (l[1] + k[1] * (l[2] + k[2] * l[3]))) / (k[0] * k[1] * k[2] * k[3]);
    return ADD_FOUR(direct[0] + direct[1]) + log1p(odds);
}

INLINE double penalise(Penalty penalty, Py_ssize_t d, const double *restrict x,
                       double *restrict out)
{
    Four total = {0};
    for (Py_ssize_t done = 0; done < d; done += TILE, x += TILE, out += TILE) {
        Py_ssize_t count = Py_MIN(TILE, d - done);
        double terms[TILE + 4];
        if (penalty.is_l2) {
#pragma omp simd
            for (Py_ssize_t t = 0; t < count; t++)
                out[t] = 2 * penalty.weight * x[t], terms[t] = penalty.weight * x[t] * x[t];
        } else {
#pragma omp simd
            for (Py_ssize_t t = 0; t < count; t++) {
                double square = x[t] * x[t] > 1e300 ? 1e300 : x[t] * x[t], q = 1 / (1 + square);
                out[t] = x[t] * q * q * (2 * penalty.weight),
                terms[t] = square * q * penalty.weight;
            }
        }
        FOUR(terms + count) = (Four){0};
        for (Py_ssize_t t = 0; t < count; t += 4)
            total += FOUR(terms + t);
    }
    return ADD_FOUR(total);
}
