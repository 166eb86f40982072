"""Subtractive dithering: add noise that both ends know, round, and take the noise off again."""

from typing import Any

import numpy as np

from detmpi.compress.bits import BLOCK, INFINITE, from_bits, largest_magnitude, pack_block
from detmpi.compress.quantiser import Grid, Quantiser, can_encode
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, Operator
from detmpi.core.randomness import word
from detmpi.jit.language import Key, Matrix, OutByteMatrix, stack

_WIDE = 0x8000  # a bfloat16's sign bit, which a scale does not need
_REBIAS = (1023 - 127) << 7  # from a float64's exponent to a bfloat16's


class Dither(Quantiser):
    """Each block sends r ≥ its largest |v|, and each value round(s·v/r + u), for s = 2^(b−1) − 1.

    The receiver takes (code − u)·r/s. As u is uniform in [−½, ½), so is the error in units of
    r/s, whatever v is: unbiased, independent between coordinates, and of variance r²/(12s²).
    """

    def __init__(self, dimension: int, bits: int) -> None:
        header = 2 * -(-dimension // BLOCK)
        super().__init__(dimension, 2 ** (bits - 1) - 1, bits, header, encode_dither, add_dither)
        self._noise = (1 + 2**-7) ** 2 / (12 * self.levels**2)  # over the block's largest square
        self.omega = self._noise * min(dimension, BLOCK)

    def variance(self, norm: Operator) -> Operator:
        traces = np.add.reduceat(norm.diagonal(), np.arange(0, self.dimension, BLOCK))
        return Diagonal(np.repeat(self._noise * traces, BLOCK)[: self.dimension], self.dimension)


def encode_dither(
    grid: Grid, key: Key, first_client: int, vectors: Matrix, messages: OutByteMatrix
) -> None:
    assert can_encode(grid, vectors, messages)
    s, blocks, codes = grid.levels, grid.header // 2, stack(BLOCK, np.int32)
    for client in range(len(vectors)):
        stream, message = word(key, first_client + client), messages[client]
        for block in range(blocks):
            scale = _scale_above(largest_magnitude(vectors[client, block * BLOCK :][:BLOCK]))
            message[2 * block], message[2 * block + 1] = scale & 255, scale >> 8
        for block in range(blocks):
            v, r = vectors[client, block * BLOCK :][:BLOCK], _read_scale(message, block)
            gain, seed = s / r, word(stream, block)
            for t in range(len(v)):
                shifted = v[t] * gain + (s + 0.5) + _noise(seed, t)  # in 0 … 2s once truncated
                codes[t] = np.int32(shifted if 0 < r < np.inf else 0.0)
            pack_block(codes, len(v), grid.bits, message[grid.header :], block)


def add_dither(
    grid: Grid, stream: Key, message: Array, block: int, codes: Array, weight: float, sums: Floats
) -> None:
    s, seed = float(grid.levels), word(stream, block)
    step = _read_scale(message, block) / s
    for t in range(len(sums)):
        sums[t] += weight * ((codes[t] - s - _noise(seed, t)) * step)


def _noise(seed: Key, t: int) -> Any:
    """u: a hash of a counter, whose start and stride are the halves of the block's random word.

    The hash is Chris Wellons's lowbias32, which is cheap in vector registers.
    """
    z = np.uint32(seed + np.uint64((seed >> 32) | 1) * np.uint64(t))
    z = np.uint32((z ^ z >> 16) * 0x7FEB352D)
    z = np.uint32((z ^ z >> 15) * 0x846CA68B)
    return np.int32(z ^ z >> 16) * 2.0**-32


def _scale_above(peak: int) -> int:
    """Round a magnitude up to a bfloat16 or, outside its range, _WIDE and the top of a float64."""
    peak = min(peak, INFINITE)  # NaN too
    bfloat = ((peak + (1 << 45) - 1) >> 45) - _REBIAS
    if 1 << 7 <= bfloat < 255 << 7:
        return bfloat
    wide = max((peak + (1 << 48) - 1) >> 48, 23 << 4)  # 2⁻¹⁰⁰⁰ keeps s/r finite
    return _WIDE | wide if peak else 0


def _read_scale(message: Array, block: int) -> Any:
    scale = np.int64(message[2 * block]) | np.int64(message[2 * block + 1]) << 8
    if scale >= _WIDE:
        return from_bits((scale - _WIDE) << 48)
    return from_bits((scale + _REBIAS) << 45) if scale else 0.0
