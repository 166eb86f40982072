"""A kernel gives the values and gradients of a linear model on one rank's rows.

It keeps nothing from call to call, so objectives that differ only in their penalty share one.
"""

from typing import Protocol

from detmpi import native
from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems.linear import blocks as layout
from detmpi.problems.linear import links
from detmpi.problems.linear.twin import Twin
from detmpi.problems.penalty import Penalty

COMPILED_LINKS = links.logistic, links.square  # in the order of `Loss` in native/gradient.h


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
    return native.kernels.Gradient(layout.arrange(shards), loss, threads, *instruction_set)
