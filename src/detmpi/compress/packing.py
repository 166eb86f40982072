"""Rows of small whole numbers as rows of bytes, with no gaps."""

import numpy as np

from detmpi.core.arrays import Array


def pack(codes: Array, bits: int) -> Array:
    narrow = codes.astype(_holder(bits), order="C")
    spelled = np.unpackbits(narrow.view(np.uint8), bitorder="little")
    rows, count = codes.shape
    kept = spelled.reshape(rows, count, 8 * narrow.itemsize)[..., :bits]
    return np.packbits(kept.reshape(rows, count * bits), axis=1, bitorder="little")


def unpack(packed: Array, bits: int, count: int) -> Array:
    holder = _holder(bits)
    spelled = np.zeros((len(packed), count, 8 * holder.itemsize), np.uint8)
    flat = np.unpackbits(packed, axis=1, count=count * bits, bitorder="little")
    spelled[..., :bits] = flat.reshape(-1, count, bits)
    return np.packbits(spelled, bitorder="little").view(holder).reshape(-1, count)


def _holder(bits: int) -> np.dtype:
    return np.dtype("<u1" if bits <= 8 else "<u2" if bits <= 16 else "<u4")


def join(floats: Array, packed: Array) -> Array:
    return np.concatenate([np.ascontiguousarray(floats).view(np.uint8), packed], axis=1)


def part(messages: Array, dtype: np.dtype, count: int) -> tuple[Array, Array]:
    """The inverse of `join`."""
    cut = count * dtype.itemsize
    return np.ascontiguousarray(messages[:, :cut]).view(dtype).astype(float), messages[:, cut:]
