"""For kernels: the bits of a float, and numbers in the bytes of a message, as packing.py lays out.

Nothing here reads or writes past a message's end. But a write may clear the bytes that follow its
own, so a message is written from front to back.
"""

from typing import Any

import numpy as np

from detmpi.core.arrays import Array
from detmpi.jit.language import stack

CHUNK = 512  # codes that are packed at once. They fill whole bytes at any width, and fit a cache
INFINITE = 0x7FF << 52  # the `magnitude` of infinity. That of NaN is larger


def bits_of(value: float) -> Any:
    return np.float64(value).view(np.int64)


def from_bits(bits: Any) -> Any:
    return np.int64(bits).view(np.float64)


def magnitude(value: float) -> Any:
    """The bits of |value|. They are in the same order, and unlike floats they compare with NaN."""
    return bits_of(abs(value))


def largest_magnitude(values: Array) -> Any:
    largest = 0
    for t in range(len(values)):
        largest = max(largest, magnitude(values[t]))
    return largest


def write_float(message: Array, at: int, size: int, value: float) -> None:
    """In 4 or 8 bytes."""
    _write_word(
        message, at, np.int64(np.float32(value).view(np.uint32)) if size == 4 else bits_of(value)
    )


def read_float(message: Array, at: int, size: int) -> Any:
    word = _read_word(message, at)
    return np.float64(np.uint32(word).view(np.float32)) if size == 4 else from_bits(word)


def pack_chunk(codes: Array, start: int, count: int, bits: int, packed: Array) -> None:
    """Write the first `count` of the CHUNK `codes`, as those from number `start` on."""
    for t in range(count, (count + 7) // 8 * 8):
        codes[np.uint64(t)] = 0
    # As many codes at once as fit a word. Each call is compiled for its own number.
    if bits <= 8:
        _pack_groups(codes, start, count, bits, packed, 8)
    elif bits <= 16:
        _pack_groups(codes, start, count, bits, packed, 4)
    else:
        _pack_groups(codes, start, count, bits, packed, 1)


def unpack_chunk(codes: Array, start: int, count: int, bits: int, packed: Array) -> None:
    """The inverse of `pack_chunk`."""
    if bits <= 8:
        _unpack_groups(codes, start, count, bits, packed, 8)
    elif bits <= 16:
        _unpack_groups(codes, start, count, bits, packed, 4)
    else:
        _unpack_groups(codes, start, count, bits, packed, 1)


def _pack_groups(codes: Array, start: int, count: int, bits: int, packed: Array, size: int) -> None:
    words, groups = stack(CHUNK, np.uint64), (count + size - 1) // size
    for group in range(groups):  # a loop of its own, for vector instructions
        word = np.uint64(0)
        for k in range(size):
            word |= np.uint64(codes[np.uint64(group * size + k)]) << k * bits
        words[group] = word
    place, width, unfinished = start * bits, size * bits, np.uint64(0)
    for group in range(groups):
        _write_word(packed, place >> 3, np.int64(unfinished | words[group] << (place & 7)))
        place += width
        # The bits in a last byte that is not yet full. One shift by 64 would be undefined.
        unfinished = words[group] >> 1 >> (width - 1 - (place & 7))


def _unpack_groups(
    codes: Array, start: int, count: int, bits: int, packed: Array, size: int
) -> None:
    words, groups = stack(CHUNK, np.uint64), (count + size - 1) // size
    for group in range(groups):
        place = (start + group * size) * bits
        words[group] = _read_word(packed, place >> 3) >> (place & 7)
    for group in range(groups):
        for k in range(size):
            codes[np.uint64(group * size + k)] = words[group] >> k * bits & (1 << bits) - 1


def _write_word(message: Array, at: int, word: Any) -> None:
    if at + 8 <= len(message):
        for k in range(8):  # one instruction
            message[np.uint64(at + k)] = word >> 8 * k & 255
    else:
        for k in range(min(len(message) - at, 7)):
            message[np.uint64(at + k)] = word >> 8 * k & 255


def _read_word(message: Array, at: int) -> Any:
    word = np.int64(0)
    if at + 8 <= len(message):
        for k in range(8):  # one instruction
            word |= np.int64(message[np.uint64(at + k)]) << 8 * k
    else:
        for k in range(min(len(message) - at, 7)):
            word = word << 8 | message[np.uint64(len(message) - 1 - k)]
    return word
