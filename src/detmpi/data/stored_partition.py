"""The partitions of stored jobs, which resume on their own shards. New jobs never come here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.data.partition import Partition, from_offsets, partition


def _to_nearest(class_sizes: Array, shares: Floats, key: int) -> Array:
    ends = class_sizes[:, None] * np.cumsum(shares, axis=1)
    return np.diff(np.rint(ends), prepend=0).astype(np.int64)


def _to_nearest_unless_far_off(class_sizes: Array, shares: Floats, key: int) -> Array:
    counts, exact = _to_nearest(class_sizes, shares, key), class_sizes[:, None] * shares
    excess, fractions = (counts - exact).sum(axis=0), exact % 1
    matters = abs(excess).max() > 2 and abs(excess).sum() > 0.01 * counts.sum()
    beyond_chance = excess @ excess > 3 * np.sum(fractions * (1 - fractions))
    return from_offsets(class_sizes, shares, key) if matters and beyond_chance else counts


def _first_version(*arguments: Any, labels_are_real: bool) -> Partition:
    """It took every label as a class, real numbers too."""
    return partition(*arguments, rounding=_to_nearest)


BY_VERSION: dict[int, Callable[..., Partition]] = {
    1: _first_version,
    2: partial(partition, rounding=_to_nearest_unless_far_off),
}
