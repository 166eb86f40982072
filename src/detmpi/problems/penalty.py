"""The regulariser. Both kinds have a Hessian between −2λI and 2λI, so they share every L_i."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.options import Values

_SATURATED = 1e150  # its square is finite


class Penalty(NamedTuple):
    """λ Σ x_t²/(1 + x_t²), or λ‖x‖². The compiled kernel reads this pair as it is."""

    weight: float
    is_l2: bool = False

    @classmethod
    def of(cls, options: Values) -> Penalty:
        return cls(options.reg, options.penalty == "l2")

    def value(self, x: Floats) -> float:
        if self.is_l2:
            return float(np.sum(self.weight * x * x))
        squares = np.minimum(np.abs(x), _SATURATED) ** 2
        return self.weight * float(np.sum(squares / (1 + squares)))

    def gradient(self, x: Floats) -> Floats:
        if self.is_l2:
            return 2 * self.weight * x
        spread = 1 + np.minimum(np.abs(x), _SATURATED) ** 2
        return x / spread / spread * (2 * self.weight)
