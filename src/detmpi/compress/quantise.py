"""Unbiased rounding of each coordinate to one of its two neighbours on a grid."""

import numpy as np

from detmpi.compress import packing
from detmpi.compress.base import Draw
from detmpi.compress.compiled import CompiledQuantiser, Quantiser
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Diagonal, Operator

_MANTISSA = 52
_LARGEST_POWER = 2.0**1023


class Natural(Quantiser):
    """To one of the two nearest powers of two. A message is a sign and 11 exponent bits each."""

    omega = 1 / 8

    def __init__(self, dimension: int) -> None:
        super().__init__(dimension, levels=0, bits=12, header=0)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        # Beyond the largest power of two there is only one to round to.
        bounded = np.where(
            np.isfinite(vectors), np.clip(vectors, -_LARGEST_POWER, _LARGEST_POWER), np.inf
        )
        noise = (draw.uniforms(*vectors.shape) * 2.0**_MANTISSA).astype(np.uint64)
        # The mantissa carries into the exponent with just the right probability.
        return packing.pack((bounded.view(np.uint64) + noise) >> _MANTISSA, self.bits)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        codes = packing.unpack(messages, self.bits, self.dimension)
        return (codes.astype(np.uint64) << _MANTISSA).view(float)

    def variance(self, norm: Operator) -> Operator:
        entries = norm.entries if isinstance(norm, Diagonal) else norm.diagonal()
        return Diagonal(self.omega * entries, self.dimension)


class CompiledNatural(CompiledQuantiser, Natural):
    kind = "natural"


class Qsgd(Quantiser):
    """To a multiple of ‖v‖/s. A message is the norm, and one of 2s + 1 levels for each."""

    def __init__(self, dimension: int, levels: int, wire: str = "float64") -> None:
        self._wire = np.dtype(wire)
        super().__init__(dimension, levels, (2 * levels).bit_length(), self._wire.itemsize)
        self.omega = self._bound(np.ones(dimension))

    def _bound(self, diagonal: Floats) -> float:
        """Coordinate t has a variance of at most min(1/(4s²), |v_t|/(s‖v‖))·‖v‖²."""
        s = self.levels
        return float(min(diagonal.sum() / (4 * s**2), np.linalg.norm(diagonal) / s))

    def _over_peaks(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Divide each row by its largest magnitude, so that squares neither overflow nor vanish."""
        peaks = np.abs(vectors).max(axis=1, keepdims=True)
        peaks[peaks == 0] = 1
        return vectors / peaks, peaks

    def _measure(self, vectors: Floats) -> tuple[Floats, Floats, Array]:
        """(unit, gains, norms), where gains·unit is s·v/‖v‖."""
        unit, peaks = self._over_peaks(vectors)
        lengths = np.sqrt(np.einsum("ct,ct->c", unit, unit))[:, None]
        return unit, self.levels / np.maximum(lengths, 1), (peaks * lengths).astype(self._wire)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        unit, gains, norms = self._measure(vectors)
        codes = np.floor(unit * gains + self.levels + draw.uniforms(*vectors.shape))
        return packing.join(norms, packing.pack(np.fmin(codes, 2 * self.levels), self.bits))

    def decode(self, messages: Array, draw: Draw) -> Floats:
        norms, packed = packing.split(messages, self._wire, 1)
        codes = packing.unpack(packed, self.bits, self.dimension)
        return (codes - float(self.levels)) / self.levels * norms

    def variance(self, norm: Operator) -> Operator:
        return Diagonal(self._bound(norm.diagonal()), self.dimension)


class CompiledQsgd(CompiledQuantiser, Qsgd):
    """The norm is left to NumPy, since another order of summing would change its last bit."""

    kind = "qsgd"

    def _over_peaks(self, vectors: Floats) -> tuple[Floats, Floats]:
        unit, peaks = np.empty(vectors.shape), np.empty((len(vectors), 1))
        self._kernel.over_peaks(np.ascontiguousarray(vectors, float), unit, peaks)
        return unit, peaks

    def encode(self, vectors: Floats, draw: Draw, factors: Floats | None = None) -> Array:
        unit, gains, norms = self._measure(vectors)
        messages = super().encode(unit, draw, gains)
        messages[:, : self.header] = norms.view(np.uint8)
        return messages

    def _factors(self, messages: Array) -> Floats:
        return packing.split(messages, self._wire, 1)[0]
