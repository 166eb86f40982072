/* packing.pack and packing.unpack, for BLOCK codes of up to 32 bits. */
#ifndef DETMPI_PACKING_H
#define DETMPI_PACKING_H

#include "sketch.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "messages are packed as little-endian words"
#endif

enum { BLOCK = 64, SLACK = 16 };

/* Both may touch SLACK bytes past the codes. */
typedef void Pack(const uint32_t *codes, int bits, uint8_t *to);
typedef void Unpack(const uint8_t *from, int bits, uint32_t *codes);

static inline void baseline_pack(const uint32_t *codes, int bits, uint8_t *to)
{
    uint64_t pending = 0;
    for (int t = 0, filled = 0; t < BLOCK; t++) {
        pending |= (uint64_t)codes[t] << filled;
        filled += bits;
        memcpy(to, &pending, 8);
        to += filled >> 3;
        pending >>= filled & ~7;
        filled &= 7;
    }
}

static inline void baseline_unpack(const uint8_t *from, int bits, uint32_t *codes)
{
    for (int t = 0; t < BLOCK; t++) {
        uint64_t word;
        memcpy(&word, from + (t * bits >> 3), 8);
        codes[t] = word >> (t * bits & 7) & UINT32_MAX >> (32 - bits);
    }
}

#ifdef __x86_64__
#include <immintrin.h>

/* Eight codes fill exactly `bits` bytes. Neighbours join into pairs, fours and then eights. */
__attribute__((target("avx2"))) static inline void avx2_pack(const uint32_t *codes, int bits,
                                                             uint8_t *to)
{
    if (bits > 16) {
        baseline_pack(codes, bits, to);
        return;
    }
    __m256i one = _mm256_set1_epi64x(bits), two = _mm256_set1_epi64x(2 * bits);
    __m128i four = _mm_set1_epi64x(4 * bits), rest = _mm_set1_epi64x(64 - 4 * bits);
    for (int t = 0; t < BLOCK; t += 8, to += bits) {
        __m256i z = _mm256_loadu_si256((const __m256i *)(codes + t));
        z = (z & _mm256_set1_epi64x(UINT32_MAX)) | _mm256_sllv_epi64(_mm256_srli_epi64(z, 32), one);
        z |= _mm256_sllv_epi64(_mm256_bsrli_epi128(z, 8), two);
        __m128i low = _mm256_castsi256_si128(z), high = _mm256_extracti128_si256(z, 1);
        low |= _mm_sllv_epi64(high, four);
        _mm_storeu_si128((__m128i *)to, _mm_unpacklo_epi64(low, _mm_srlv_epi64(high, rest)));
    }
}

/* Each of eight lanes picks the four bytes in which its code starts, and shifts it down. */
__attribute__((target("avx2"))) static inline void avx2_unpack(const uint8_t *from, int bits,
                                                               uint32_t *codes)
{
    if (bits > 16) {
        baseline_unpack(from, bits, codes);
        return;
    }
    typedef uint32_t Lanes __attribute__((vector_size(32)));
    Lanes starts = (Lanes){0, 1, 2, 3, 4, 5, 6, 7} * bits;
    __m256i bytes = (__m256i)((starts >> 3) * 0x01010101 + 0x03020100);
    for (int t = 0; t < BLOCK; t += 8, from += bits) {
        __m256i eight = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from));
        Lanes own = (Lanes)_mm256_shuffle_epi8(eight, bytes) >> (starts & 7) & ((1u << bits) - 1);
        memcpy(codes + t, &own, sizeof own);
    }
}
#else
#define avx2_pack baseline_pack
#define avx2_unpack baseline_unpack
#endif

/* For a block that starts `room` bytes before its row's end. Near there a copy takes the slack. */
ALWAYS_INLINE void pack_within(Pack pack, const uint32_t *codes, int bits, uint8_t *to,
                               Py_ssize_t room)
{
    uint8_t padded[4 * BLOCK + SLACK];
    int near_end = room < 8 * bits + SLACK;
    pack(codes, bits, near_end ? padded : to);
    if (near_end)
        memcpy(to, padded, Py_MIN(room, 8 * bits));
}

ALWAYS_INLINE void unpack_within(Unpack unpack, const uint8_t *from, int bits, uint32_t *codes,
                                 Py_ssize_t room)
{
    uint8_t padded[4 * BLOCK + SLACK];
    if (room < 8 * bits + SLACK)
        from = memcpy(memset(padded, 0, sizeof padded), from, room);
    unpack(from, bits, codes);
}

#endif
