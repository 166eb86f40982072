"""Which client gets which rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.errors import InputError
from detmpi.randomness import Purpose, child, shuffled, stream, uniforms

VERSION = 2  # 1 always rounded shares to the nearest row, and took every label as a class
MOST_SKEWED_CLASSES = 1000
BANDS = 10  # quantile bands that stand in for classes when labels are real numbers


@dataclass(frozen=True)
class Partition:
    """An order of all rows, cut into clients by `sizes`. `lined_up(start, stop)` slices it."""

    lined_up: Callable[[int, int], Array]
    sizes: Array
    note: str | None = None

    @classmethod
    def by_owners(cls, owners: Array) -> Partition:
        """`owners` holds the client of each row."""
        rows = np.argsort(owners, kind="stable")
        return cls(lambda start, stop: rows[start:stop], np.bincount(owners))

    def of(self, first: int, stop: int) -> tuple[Array, Array]:
        """The rows of a range of clients, each client's in file order, and where each begins."""
        offsets = np.cumsum([0, *self.sizes[first:stop]])
        start = int(self.sizes[:first].sum())
        rows = self.lined_up(start, start + int(offsets[-1]))
        for begin, end in pairwise(offsets):
            rows[begin:end].sort()
        return rows, offsets


def _concentration(kind: str) -> float:
    try:
        return float(kind.removeprefix("dirichlet:")) if kind.startswith("dirichlet:") else math.nan
    except ValueError:
        return math.nan


def is_partition(kind: str) -> bool:
    is_plain = kind in ("shuffle", "contiguous", "files")
    return is_plain or bool(client_column(kind)) or 0 < _concentration(kind) < math.inf


def client_column(kind: str) -> str | None:
    return kind.removeprefix("column:") if kind.startswith("column:") else None


def partition(
    count: int,
    labels: Callable[[], Floats],
    clients: int,
    kind: str,
    seed: int,
    *,
    labels_are_real: bool = False,
    version: int = VERSION,
) -> Partition:
    """Only label skew calls `labels`; the others cost no memory beyond the rows asked for."""
    if count < clients:
        raise InputError(f"the data has {count:,} rows, fewer than the {clients:,} clients")
    key = stream(seed, Purpose.PARTITION)
    sizes = count // clients + (np.arange(clients) < count % clients)
    if kind == "contiguous":
        return Partition(np.arange, sizes)
    if kind == "shuffle":
        return Partition(lambda start, stop: shuffled(key, count, start, stop), sizes)
    classes, note = labels(), None
    if version > 1 and labels_are_real and (bands := _bands(classes)) is not None:
        classes = bands
        note = f"dirichlet takes {BANDS} bands of the sorted labels as its classes"
    return replace(_skewed(classes, clients, _concentration(kind), key, version), note=note)


def is_random(kind: str) -> bool:
    return kind == "shuffle" or kind.startswith("dirichlet:")


def _bands(labels: Floats) -> Array | None:
    """Each row's decile, unless the labels repeat so often that they are classes already."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) <= BANDS or (sizes.mean() >= 10 and len(sizes) <= MOST_SKEWED_CLASSES):
        return None
    return ((np.cumsum(sizes) - sizes / 2) * BANDS // len(labels))[codes]


def _skewed(labels: Array, clients: int, alpha: float, key: int, version: int) -> Partition:
    """Each class is shared out in Dirichlet(α) proportions."""
    classes, class_sizes = np.unique(labels, return_counts=True)
    if len(classes) > MOST_SKEWED_CLASSES:
        raise InputError(
            f"dirichlet takes up to {MOST_SKEWED_CLASSES:,} classes, and the data has "
            f"{len(classes):,}"
        )
    shares = np.array([_shares(child(key, c), clients, alpha) for c in range(len(classes))])
    ends: Array = class_sizes[:, None] * np.cumsum(shares, axis=1)  # of each client in each class
    counts: Array = np.diff(np.rint(ends), prepend=0).astype(np.int64)
    if version > 1 and _is_biased(counts, class_sizes[:, None] * shares):
        # A random offset for each class makes every count right on average.
        ends += uniforms(child(key, MOST_SKEWED_CLASSES), len(classes))[:, None]
        ends[:, -1] = class_sizes
        counts = np.diff(np.minimum(ends, ends[:, -1:]).astype(np.int64), prepend=0)
    sizes = counts.sum(axis=0)
    for empty in np.flatnonzero(sizes == 0):
        donor = sizes.argmax()
        counts[counts[:, donor].argmax(), [donor, empty]] += -1, 1
        sizes[[donor, empty]] += -1, 1
    owners = np.empty(len(labels), dtype=np.int32)
    for c, size in enumerate(class_sizes.tolist()):
        members = np.flatnonzero(labels == classes[c])[shuffled(child(key, c) ^ 1, size, 0, size)]
        owners[members] = np.repeat(np.arange(clients), counts[c])
    return Partition.by_owners(owners)


def _is_biased(counts: Array, exact: Floats) -> bool:
    """Whether the rounding errors of many small classes have added up, as they do at a large α.

    Unbiased rounding of a count with the fraction f has the variance f(1 − f).
    """
    excess, fractions = (counts - exact).sum(axis=0), exact % 1
    matters = abs(excess).max() > 2 and abs(excess).sum() > 0.01 * counts.sum()
    return bool(matters and excess @ excess > 3 * np.sum(fractions * (1 - fractions)))


def _shares(key: int, clients: int, alpha: float) -> Floats:
    from scipy.special import gammaincinv, softmax

    # Gamma(α) = Gamma(α + 1)·U^(1/α), in logarithms, since a small α underflows.
    first, second = uniforms(key, 2 * clients).reshape(2, clients)
    alpha = min(max(alpha, 1e-100), 1e100)
    return softmax(np.log(gammaincinv(alpha + 1, first)) + np.log(second) / alpha)
