"""For kernels: the bits of a float, and numbers in the bytes of a message, as packing.py lays out.

Nothing here reads or writes past a message's end. But a write may clear the bytes that follow its
own, so a message is written from front to back.
"""

from typing import Any

import numpy as np

from detmpi.core.arrays import Array
from detmpi.jit.language import bits_of, from_bits, stack

CHUNK = 512  # codes that are packed at once. They fill whole bytes at any width, and fit a cache
INFINITE = 0x7FF << 52  # the `magnitude` of infinity. That of NaN is larger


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
    rest = packed[start // 8 * bits :]
    # As many codes at once as fit a word. Each call is compiled for its own number.
    if bits <= 8:
        _pack_groups(codes, count, bits, rest, 8)
    elif bits <= 16:
        _pack_groups(codes, count, bits, rest, 4)
    else:
        _pack_groups(codes, count, bits, rest, 1)


def unpack_chunk(codes: Array, start: int, count: int, bits: int, packed: Array) -> None:
    """The inverse of `pack_chunk`."""
    rest = packed[start // 8 * bits :]
    if bits <= 8:
        _unpack_groups(codes, count, bits, rest, 8)
    elif bits <= 16:
        _unpack_groups(codes, count, bits, rest, 4)
    else:
        _unpack_groups(codes, count, bits, rest, 1)


def _pack_groups(codes: Array, count: int, bits: int, packed: Array, size: int) -> None:
    words, groups = stack(CHUNK, np.uint64), (count + size - 1) // size
    for group in range(groups):  # a loop of its own, for vector instructions
        word = np.uint64(0)
        for k in range(size):
            word |= np.uint64(codes[np.uint64(group * size + k)]) << k * bits
        words[group] = word
    width, unfinished = size * bits, np.uint64(0)
    for group in range(groups):
        place = group * width
        _write_word(packed, place >> 3, np.int64(unfinished | words[group] << (place & 7)))
        left_over = (place + width) & 7  # bits in a last byte that is not yet full
        unfinished = words[group] >> width - left_over if left_over else np.uint64(0)


def _unpack_groups(codes: Array, count: int, bits: int, packed: Array, size: int) -> None:
    words, groups = stack(CHUNK, np.uint64), (count + size - 1) // size
    for group in range(groups):
        place = group * size * bits
        words[group] = _read_word(packed, place >> 3) >> (place & 7)
    for group in range(groups):
        for k in range(size):
            codes[np.uint64(group * size + k)] = words[group] >> k * bits & (1 << bits) - 1


def _write_word(message: Array, at: int, word: Any) -> None:
    if at <= len(message) - 8:
        for k in range(8):  # with no test inside, this compiles to one store
            message[np.uint64(at + k)] = word >> 8 * k & 255
    else:
        for k in range(7):
            if at + k < len(message):
                message[np.uint64(at + k)] = word >> 8 * k & 255


def _read_word(message: Array, at: int) -> Any:
    word = np.int64(0)
    if at <= len(message) - 8:
        for k in range(8):  # and this to one load
            word |= np.int64(message[np.uint64(at + k)]) << 8 * k
    else:
        for k in range(7):
            if at + k < len(message):
                word |= np.int64(message[np.uint64(at + k)]) << 8 * k
    return word
