"""Kernels for tests/jit. The compiler's process must be able to import them."""

from typing import NamedTuple

import numpy as np

from detmpi.jit.language import Key, OutMatrix, Vector, stack
from detmpi.problems.linear.tasks import penalise

SHIFT = 60


class Terms(NamedTuple):
    offsets: object
    missing: None
    factor: float


def squared(number):
    return number * number


def mixed(function, terms, power, x: Vector, out: OutMatrix, key: Key, w: float, adds: bool):
    assert out.shape[1] == len(x)
    sums = stack(2, np.float64)
    sums[:] = 0
    for i in range(len(x)):
        sums[i % 2] += function(x[i]) * w + terms.offsets[i] * terms.factor**power
        out[-1, i] = sums[i % 2] + adds
    return sums[0] + (key >> np.uint64(SHIFT))


def penalty_at(work, x: Vector):
    return penalise(work, 0.1, False, x)


def allocating(x: Vector):
    return (x + 1).sum()
