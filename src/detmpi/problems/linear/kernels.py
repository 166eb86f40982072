"""A kernel gives the values and gradients of a linear model on one rank's rows.

It keeps nothing from call to call, so objectives that differ only in their penalty share one.
"""

from typing import Protocol

from detmpi import native
from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems.linear import blocks, links
from detmpi.problems.linear.twin import Twin
from detmpi.problems.penalty import Penalty

COMPILED_LINKS = links.logistic, links.square  # in the order of `Loss` in native/gradient.h
_NO_PENALTY = Penalty(0.0, is_l2=True)


class Kernel(Protocol):
    def gradients(self, penalty: Penalty, x: Floats, out: Floats, values: Floats) -> float:
        """Write every client's gradient and value, and give the sum of the values."""

    def sample(
        self, penalty: Penalty, x: Floats, clients: Array, rows: Array | None, out: Floats
    ) -> None:
        """Write these clients' gradients. The arrays are contiguous, of float64 and int64."""

    def sample_pair(
        self, penalty: Penalty, points: Floats, clients: Array, rows: Array | None, out: Floats
    ) -> None:
        """`sample` at each of two points, into out[0] and out[1]."""


def fastest(shards: Shards, link: links.Link, outputs: int = 1, threads: int = 1) -> Kernel:
    if native.kernels and link in COMPILED_LINKS:
        return compiled(shards, link, threads)
    return Twin(shards, link, outputs)


def compiled(shards: Shards, link: links.Link, threads: int = 1, *instruction_set: int) -> Kernel:
    loss = COMPILED_LINKS.index(link)
    return native.kernels.Gradient(blocks.arrange(shards), loss, threads, *instruction_set)


class FreeIntercepts:
    """A kernel that leaves the last of every `width` weights out of the penalty.

    It adds the penalty itself: taking a large intercept's part out again would lose digits.
    """

    def __init__(self, kernel: Kernel, width: int) -> None:
        self._kernel, self._intercepts = kernel, slice(width - 1, None, width)

    def _penalised(self, x: Floats) -> Floats:
        """x with zeros for the intercepts, since a zero adds nothing to any penalty."""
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
