"""The regulariser. Both kinds have a Hessian between −2λI and 2λI, so they share every L_i."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.options import Values


def _squares(x: Floats) -> Floats:
    """Capped, so that they stay finite where the penalty has long been flat."""
    return np.minimum(np.abs(x), 1e18 if x.itemsize == 4 else 1e150) ** 2


class Penalty(NamedTuple):
    """λ Σ x_t²/(1 + x_t²), or λ‖x‖². The compiled kernel reads this pair as it is."""

    weight: float
    is_l2: bool = False

    @classmethod
    def of(cls, options: Values) -> Penalty:
        return cls(options.reg, options.penalty == "l2")

    def value(self, x: Floats) -> float:
        if self.is_l2:
            return float(np.sum(self.weight * x * x, dtype=float))
        squares = _squares(x)
        return self.weight * float(np.sum(squares / (1 + squares), dtype=float))

    def gradient(self, x: Floats) -> Floats:
        if self.is_l2:
            return 2 * self.weight * x
        spread = 1 + _squares(x)
        return x / spread / spread * (2 * self.weight)
