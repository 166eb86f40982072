"""An intercept is the weight of a last column of ones, and is spared the penalty."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, hstack

from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems.linear.kernels import Kernel
from detmpi.problems.penalty import Penalty

_NO_PENALTY = Penalty(0.0, is_l2=True)


def with_ones(shards: Shards) -> Shards:
    ones = csr_array(np.ones((len(shards.labels), 1)))
    return replace(shards, matrix=hstack([shards.matrix, ones], "csr"))


class FreeIntercepts:
    """A kernel that leaves the last of every `width` weights out of the penalty.

    It adds the penalty itself: taking a large intercept's part out again would lose digits.
    """

    def __init__(self, kernel: Kernel, width: int) -> None:
        self._kernel, self._intercepts = kernel, slice(width - 1, None, width)

    def _penalised(self, x: Floats) -> Floats:
        """Every penalty and its gradient are zero at zero."""
        rest = x.copy()
        rest[..., self._intercepts] = 0
        return rest

    def gradients(self, penalty: Penalty, x: Floats, out: Floats, values: Floats) -> float:
        self._kernel.gradients(_NO_PENALTY, x, out, values)
        rest = self._penalised(x)
        out += penalty.gradient(rest)
        values += penalty.value(rest)
        return float(values.sum())

    def sample(
        self, penalty: Penalty, x: Floats, clients: Array, rows: Array | None, out: Floats
    ) -> None:
        self._kernel.sample(_NO_PENALTY, x, clients, rows, out)
        out += penalty.gradient(self._penalised(x))

    def sample_pair(
        self, penalty: Penalty, points: Floats, clients: Array, rows: Array | None, out: Floats
    ) -> None:
        self._kernel.sample_pair(_NO_PENALTY, points, clients, rows, out)
        out += penalty.gradient(self._penalised(points))[:, None]
