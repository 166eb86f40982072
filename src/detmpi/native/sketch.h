/* What the compressors share: random numbers, and the bits of a double. */
#ifndef DETMPI_SKETCH_H
#define DETMPI_SKETCH_H

/* A message must have the same bits as its twin's, so no flag may reorder or fuse arithmetic. */
#ifdef __clang__
#pragma float_control(precise, on)
#pragma clang fp contract(off)
#else
#pragma GCC optimize("no-fast-math", "no-trapping-math", "fp-contract=off")
#endif

#include "kernels.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define GOLDEN 0x9E3779B97F4A7C15u
#define MAGNITUDE 0x7FFFFFFFFFFFFFFF
#define INFINITE 0x7FF0000000000000

ALWAYS_INLINE uint64_t mix(uint64_t z)
{
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

/* randomness.child */
ALWAYS_INLINE uint64_t child(uint64_t key, uint64_t counter)
{
    return mix(key + (counter + 1) * GOLDEN);
}

ALWAYS_INLINE int64_t bits_of(double value)
{
    return (union { double real; int64_t bits; }){.real = value}.bits;
}

ALWAYS_INLINE double from_bits(int64_t bits)
{
    return (union { double real; int64_t bits; }){.bits = bits}.real;
}

#endif
