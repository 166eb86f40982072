"""A matrix in a few bits an entry, rounded upwards: what arrives is ⪰ what was meant.

With A = DUUᵀD for a diagonal D and a unit lower triangular U, the message holds D, U rounded to
Û, and ρ = ‖Û⁻¹U‖². The receiver's ρ·DÛÛᵀD is then at least A, however coarse Û is.
Rounding the factor errs in proportion to √cond(A); rounding A itself would, to cond(A).
"""

from __future__ import annotations

import numpy as np

from detmpi.compress import packing
from detmpi.core.arrays import Array, Floats
from detmpi.core.operators import Dense

FLOOR = 1e-10  # of the diagonal; added so that a singular matrix has a factor too
FEWEST_BITS, MOST_BITS = 2, 32
_HEADROOM = 1.15  # making up for errors moves entries past their column's largest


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
        self._diagonal = _narrowed(scales * lower.diagonal())
        rows = np.where(scales > 0, _widened(self._diagonal) / safe, 1)
        self._unit = lower / rows[:, None]
        self._ranges = _narrowed(_HEADROOM * np.abs(np.tril(self._unit, -1)).max(axis=0))

    def coarseness(self) -> float:
        """About s·(ρ − 1), if each column's range is cut into s steps either way.

        Û⁻¹U − I then has independent entries, uniform within half a step of their column.
        """
        steps = _widened(self._ranges)
        return float((np.linalg.norm(steps) + np.sqrt(len(steps)) * steps.max()) / np.sqrt(12))

    def message(self, bits: int) -> Array:
        unit, d, levels = self._unit, len(self._unit), 2 ** (bits - 1) - 1
        steps = _widened(self._ranges) / levels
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
        numbers = np.concatenate([_narrowed(rho), self._diagonal, self._ranges])
        below = codes[np.tri(d, k=-1, dtype=bool)] + levels
        return packing.join(numbers[None], packing.pack(below[None], bits))[0]


def bits_for(coarseness: float, excess: float) -> int:
    """The width at which ρ is about 1 + `excess`, or less."""
    return int(np.clip(1 + np.ceil(np.log2(1 + coarseness / excess)), FEWEST_BITS, MOST_BITS))


def message_bytes(dimension: int, bits: int) -> int:
    return 4 * (2 * dimension + 1) + -(-bits * dimension * (dimension - 1) // 16)


class Rounded(Dense):
    """The matrix of a message. It travels on as that message."""

    def __init__(self, message: Array, dimension: int, bits: int) -> None:
        d, levels = dimension, 2 ** (bits - 1) - 1
        numbers, packed = np.split(message[: message_bytes(d, bits)], [4 * (2 * d + 1)])
        rho, diagonal, ranges = np.split(_widened(numbers.copy().view("<u4")), [1, d + 1])
        codes = np.zeros((d, d))
        below = packing.unpack(packed[None], bits, d * (d - 1) // 2)[0] if d > 1 else np.empty(0)
        codes[np.tri(d, k=-1, dtype=bool)] = below - float(levels)
        half = diagonal[:, None] * (codes * (ranges / levels) + np.eye(d))
        super().__init__(rho * (half @ half.T))
        self._message, self._bits = message, bits

    @classmethod
    def of(cls, matrix: Floats, excess: float) -> Rounded:
        factor = Factor(matrix)
        bits = bits_for(factor.coarseness(), excess)
        return cls(factor.message(bits), len(matrix), bits)

    def as_floats(self) -> Floats:
        """The width and the message, padded to whole floats."""
        spelled = np.append(np.uint8(self._bits), self._message)
        return np.pad(spelled, (0, -len(spelled) % 8)).view(float)

    @classmethod
    def from_floats(cls, packed: Floats, dimension: int) -> Rounded:
        spelled = packed.view(np.uint8)
        return cls(spelled[1:], dimension, int(spelled[0]))


def _narrowed(numbers: Floats) -> Array:
    """The upper halves of float64s ≥ 0, rounded up. Unlike float32, they keep the whole range."""
    return ((np.ascontiguousarray(numbers).view(np.uint64) + (2**32 - 1)) >> 32).astype("<u4")


def _widened(halves: Array) -> Floats:
    return (halves.astype(np.uint64) << 32).view(float)
