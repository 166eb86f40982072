"""A matrix in a few bits an entry, rounded upwards: what arrives is ⪰ what was meant.

With A = DUUᵀD for a diagonal D and a unit lower triangular U, the message holds D, U rounded to
Û, and ρ = ‖Û⁻¹U‖². The receiver's ρ·DÛÛᵀD is then at least A, however coarse Û is.
Rounding the factor errs in proportion to √cond(A); rounding A itself would, to cond(A).
"""

from __future__ import annotations

import math

import numpy as np

from detmpi.compress import packing
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Dense

FLOOR = 1e-10  # of the diagonal; added so that a singular matrix has a factor too
FEWEST_BITS, MOST_BITS = 2, 32
_HEADROOM = 1.15  # of a column's range, since making up for earlier errors enlarges entries


class Factor:
    """The sender's D and U."""

    def __init__(self, matrix: Floats) -> None:
        scales = np.sqrt(matrix.diagonal())
        safe = np.where(scales > 0, scales, 1)
        unit = matrix / safe / safe[:, None]
        np.fill_diagonal(unit, 1 + FLOOR)
        try:
            lower = np.linalg.cholesky(unit)
        except np.linalg.LinAlgError:  # a user's matrix may be a hair below semidefinite
            np.fill_diagonal(unit, 1 + FLOOR - np.linalg.eigvalsh(unit)[0])
            lower = np.linalg.cholesky(unit)
        self._diagonal = _high_words(scales * lower.diagonal())
        rows = np.where(scales > 0, _from_high_words(self._diagonal) / safe, 1)
        self._unit = lower / rows[:, None]
        self._ranges = _high_words(_HEADROOM * np.abs(np.tril(self._unit, -1)).max(axis=0))

    def coarseness(self) -> float:
        """A number c that predicts ρ ≈ 1 + c/s, if entries are rounded to the levels −s … s.

        It follows since Û⁻¹U − I has independent entries, each uniform within half a level.
        """
        steps = _from_high_words(self._ranges)
        return float((np.linalg.norm(steps) + np.sqrt(len(steps)) * steps.max()) / np.sqrt(12))

    def message(self, bits: int) -> Array:
        unit, d, levels = self._unit, len(self._unit), _levels(bits)
        steps = _from_high_words(self._ranges) / levels
        divisors = np.where(steps > 0, steps, np.inf)
        # Nearest-plane rounding: each row makes up for the errors before it, so that they stay
        # small in U's own coordinates.
        codes, errors = np.zeros((2, d, d))
        for k in range(1, d):
            wanted = unit[k, :k] + unit[k, :k] @ errors[:k, :k]
            codes[k, :k] = np.clip(np.rint(wanted / divisors[:k]), -levels, levels)
            errors[k, :k] = codes[k, :k] * steps[:k] - wanted
        ratio = np.linalg.solve(codes * steps + np.eye(d), unit)
        rho = np.linalg.eigvalsh(ratio @ ratio.T)[-1:]
        numbers = np.concatenate([_high_words(rho), self._diagonal, self._ranges])
        below = codes[np.tri(d, k=-1, dtype=bool)] + levels
        return packing.join(numbers[None], packing.pack(below[None], bits))[0]


def _levels(bits: int) -> int:
    """The s for which entries of so many bits are rounded to the levels −s … s."""
    return 2 ** (bits - 1) - 1


def bits_for(coarseness: float, excess: float) -> int:
    """The bits an entry at which ρ is about 1 + `excess`, or less."""
    return int(np.clip(1 + np.ceil(np.log2(1 + coarseness / excess)), FEWEST_BITS, MOST_BITS))


def message_bytes(dimension: int, bits: int) -> int:
    below_diagonal = dimension * (dimension - 1) // 2
    return _header_bytes(dimension) + math.ceil(bits * below_diagonal / 8)


def _header_bytes(dimension: int) -> int:
    """A message begins with ρ, D's diagonal and the range of each column of U, in 4 bytes each."""
    return 4 * (2 * dimension + 1)


class Rounded(Dense):
    """The matrix that a message stands for. It keeps the message, so as to be sent on cheaply."""

    def __init__(self, message: Array, dimension: int, bits: int) -> None:
        d, levels = dimension, _levels(bits)
        numbers, packed = np.split(message[: message_bytes(d, bits)], [_header_bytes(d)])
        header = _from_high_words(numbers.copy().view("<u4"))
        rho, diagonal, ranges = np.split(header, [1, d + 1])
        codes = np.zeros((d, d))
        below = packing.unpack(packed[None], bits, d * (d - 1) // 2)[0] if d > 1 else np.empty(0)
        codes[np.tri(d, k=-1, dtype=bool)] = below - float(levels)
        factor = diagonal[:, None] * (codes * (ranges / levels) + np.eye(d))
        super().__init__(rho * (factor @ factor.T))
        self._message, self._bits = message, bits

    @classmethod
    def of(cls, matrix: Floats, excess: float) -> Rounded:
        factor = Factor(matrix)
        bits = bits_for(factor.coarseness(), excess)
        return cls(factor.message(bits), len(matrix), bits)

    def as_floats(self) -> Floats:
        """The bits an entry and the message, padded to whole floats."""
        as_bytes = np.append(np.uint8(self._bits), self._message)
        return np.pad(as_bytes, (0, -len(as_bytes) % 8)).view(float)

    @classmethod
    def from_floats(cls, packed: Floats, dimension: int) -> Rounded:
        as_bytes = packed.view(np.uint8)
        return cls(as_bytes[1:], dimension, int(as_bytes[0]))


def _high_words(numbers: Floats) -> Array:
    """The high 32 bits of float64s ≥ 0, rounded up. Unlike float32, they keep the whole range."""
    return ((np.ascontiguousarray(numbers).view(np.uint64) + (2**32 - 1)) >> 32).astype("<u4")


def _from_high_words(words: Array) -> Floats:
    return (words.astype(np.uint64) << 32).view(float)
