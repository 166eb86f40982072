"""Rows of small whole numbers as rows of bytes, with no gaps and the lowest bit first.

These functions take whole arrays, and need nothing compiled, so a method may call them in any
round. A compressor's kernels write the same layout a block at a time, with bits.py.
"""

import numpy as np

from detmpi.core.arrays import Array


def pack(codes: Array, bits: int) -> Array:
    narrow = codes.astype(_smallest_type(bits), order="C")
    as_bits = np.unpackbits(narrow.view(np.uint8), bitorder="little")
    rows, count = codes.shape
    kept = as_bits.reshape(rows, count, 8 * narrow.itemsize)[..., :bits]
    return np.packbits(kept.reshape(rows, count * bits), axis=1, bitorder="little")


def unpack(packed: Array, bits: int, count: int) -> Array:
    dtype = _smallest_type(bits)
    as_bits = np.zeros((len(packed), count, 8 * dtype.itemsize), np.uint8)
    flat = np.unpackbits(packed, axis=1, count=count * bits, bitorder="little")
    as_bits[..., :bits] = flat.reshape(-1, count, bits)
    return np.packbits(as_bits, bitorder="little").view(dtype).reshape(-1, count)


def _smallest_type(bits: int) -> np.dtype:
    return np.dtype("<u1" if bits <= 8 else "<u2" if bits <= 16 else "<u4")


def join(floats: Array, packed: Array) -> Array:
    """Messages of bytes: in each row, some numbers and then the packed codes."""
    return np.concatenate([np.ascontiguousarray(floats).view(np.uint8), packed], axis=1)
