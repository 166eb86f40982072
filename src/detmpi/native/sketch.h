/* What the compressors share: their random numbers, and rows of small numbers as bytes. */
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

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "messages are packed as little-endian words"
#endif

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

/* packing.pack and packing.unpack, for BLOCK codes of up to 32 bits. Both touch up to SLACK
 * bytes past the codes. A field is as many codes as always fit one word after a shift. */
enum { BLOCK = 64, SLACK = 8 };

ALWAYS_INLINE void pack_fields(const uint32_t *codes, int bits, int in_field, uint8_t *to)
{
    uint64_t fields[BLOCK], pending = 0;
    for (int f = 0; f < BLOCK / in_field; f++) {
        fields[f] = 0;
        for (int k = 0; k < in_field; k++)
            fields[f] |= (uint64_t)codes[f * in_field + k] << k * bits;
    }
    for (int f = 0, filled = 0; f < BLOCK / in_field; f++) {
        pending |= fields[f] << filled;
        filled += in_field * bits;
        memcpy(to, &pending, 8);
        to += filled >> 3;
        pending >>= filled & ~7;
        filled &= 7;
    }
}

ALWAYS_INLINE void unpack_fields(const uint8_t *from, int bits, int in_field, uint32_t *codes)
{
    uint32_t mask = UINT32_MAX >> (32 - bits);
    for (int f = 0, at = 0; f < BLOCK / in_field; f++, at += in_field * bits) {
        uint64_t field;
        memcpy(&field, from + (at >> 3), 8);
        field >>= at & 7;
        for (int k = 0; k < in_field; k++)
            codes[f * in_field + k] = (field >> k * bits) & mask;
    }
}

ALWAYS_INLINE void pack(const uint32_t *codes, int bits, uint8_t *to)
{
    bits <= 14 ? pack_fields(codes, bits, 4, to) : pack_fields(codes, bits, 1, to);
}

ALWAYS_INLINE void unpack(const uint8_t *from, int bits, uint32_t *codes)
{
    bits <= 14 ? unpack_fields(from, bits, 4, codes) : unpack_fields(from, bits, 1, codes);
}

#endif
