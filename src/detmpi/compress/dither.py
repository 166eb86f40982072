"""Subtractive dithering: add noise that both ends know, round, and take the noise off again."""

import numpy as np

from detmpi.compress import packing
from detmpi.compress.base import Draw
from detmpi.compress.compiled import CompiledQuantiser, Quantiser
from detmpi.core import randomness
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, Operator

BLOCK = 64
_WIDE = 0x8000  # a bfloat16's sign bit, which a scale does not need
_REBIAS = (1023 - 127) << 7  # from a float64's exponent to a bfloat16's
_INFINITE = 0x7FF << 52  # the bits of infinity


class Dither(Quantiser):
    """Each block sends r ≥ its largest |v|, and each value round(s·v/r + u), for s = 2^(b−1) − 1.

    The receiver takes (code − u)·r/s. As u is uniform in [−½, ½), so is the error in units of
    r/s, whatever v is: unbiased, independent between coordinates, and of variance r²/(12s²).
    """

    def __init__(self, dimension: int, bits: int) -> None:
        self._starts = np.arange(0, dimension, BLOCK)
        super().__init__(dimension, 2 ** (bits - 1) - 1, bits, 2 * len(self._starts))
        self._noise = (1 + 2**-7) ** 2 / (12 * self.levels**2)  # over the block's largest square
        self.omega = self._noise * min(dimension, BLOCK)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        scales = _scales_above(np.maximum.reduceat(np.abs(vectors, dtype=float), self._starts, 1))
        r = self._on_each_coordinate(_values_of(scales))
        with np.errstate(all="ignore"):
            shifted = vectors * (self.levels / r) + (self.levels + 0.5) + self._u(len(r), draw)
        codes = np.where((r > 0) & (r < np.inf), shifted, 0)  # in 0 … 2s once truncated
        return packing.join(scales, packing.pack(codes, self.bits))

    def decode(self, messages: Array, draw: Draw) -> Floats:
        scales, packed = packing.split(messages, np.dtype("<u2"), len(self._starts))
        codes = packing.unpack(packed, self.bits, self.dimension) - float(self.levels)
        steps = self._on_each_coordinate(_values_of(scales) / self.levels)
        return (codes - self._u(len(messages), draw)) * steps

    def variance(self, norm: Operator) -> Operator:
        traces = np.add.reduceat(norm.diagonal(), self._starts)
        return Diagonal(self._on_each_coordinate(self._noise * traces), self.dimension)

    def _on_each_coordinate(self, of_blocks: Floats) -> Floats:
        return np.repeat(of_blocks, BLOCK, axis=-1)[..., : self.dimension]

    def _u(self, clients: int, draw: Draw) -> Floats:
        """The noise u: a hash of a counter, which starts from one random word for each block.

        The hash is Chris Wellons's lowbias32, which is cheap in vector registers.
        """
        keys = randomness.words(draw.key, clients, draw.first_client)
        words = randomness.words(keys, len(self._starts))[..., None]
        z = (words + (words >> 32 | 1) * np.arange(BLOCK, dtype=np.uint64)).astype(np.uint32)
        z = (z ^ z >> 16) * 0x7FEB352D
        z = (z ^ z >> 15) * 0x846CA68B
        u = (z ^ z >> 16).view(np.int32).astype(float) * 2.0**-32
        return u.reshape(clients, len(self._starts) * BLOCK)[:, : self.dimension]


class CompiledDither(CompiledQuantiser, Dither):
    kind = "dither"


def _scales_above(peaks: Floats) -> Array:
    """Round up to 16 bits: a bfloat16 or, outside its range, _WIDE and the top of a float64."""
    bits = np.minimum(np.ascontiguousarray(peaks).view(np.int64), _INFINITE)  # NaN too
    bfloat = ((bits + 2**45 - 1) >> 45) - _REBIAS
    wide = _WIDE | np.maximum((bits + 2**48 - 1) >> 48, 23 << 4)  # 2⁻¹⁰⁰⁰ keeps s/r finite
    is_normal = (bfloat >= 1 << 7) & (bfloat < 255 << 7)
    return np.select([bits == 0, is_normal], [0, bfloat], wide).astype("<u2")


def _values_of(scales: Array) -> Floats:
    scales = scales.astype(np.int64)
    wide, bfloat = (scales - _WIDE) << 48, (scales + _REBIAS) << 45
    return np.select([scales == 0, scales >= _WIDE], [0, wide], bfloat).view(float)
