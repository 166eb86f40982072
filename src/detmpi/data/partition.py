"""Which client gets which rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.randomness import Purpose, child, shuffled, stream, uniforms

VERSION = 3  # store/migrate.py remakes the shards of earlier ones
MOST_SKEWED_CLASSES = 1000
BANDS = 10  # quantile bands that stand in for classes when labels are real numbers
# From the classes' sizes, their shares [classes, clients] and a random key, to counts of rows.
Rounding = Callable[[Array, Floats, int], Array]


@dataclass(frozen=True)
class Partition:
    """All rows in some order, of which the first client gets the first `sizes[0]`, and so on."""

    ordered_rows: Callable[[int, int], Array]  # the rows from `start` to `stop` in that order
    sizes: Array
    note: str | None = None
    is_portable: bool = False  # it follows from a formula, so a rank can find its rows itself

    @classmethod
    def by_owners(cls, owners: Array) -> Partition:
        """`owners` holds the client of each row."""
        rows = np.argsort(owners, kind="stable")
        return cls(lambda start, stop: rows[start:stop], np.bincount(owners))

    def of(self, first: int, stop: int) -> tuple[Array, Array]:
        """The rows of a range of clients, each client's in file order, and where each begins."""
        offsets = np.cumsum([0, *self.sizes[first:stop]])
        start = int(self.sizes[:first].sum())
        rows = self.ordered_rows(start, start + int(offsets[-1]))
        for begin, end in pairwise(offsets):
            rows[begin:end].sort()
        return rows, offsets


def _concentration(kind: str) -> float:
    """The α of `dirichlet:ALPHA`, or NaN."""
    try:
        return float(kind.removeprefix("dirichlet:")) if kind.startswith("dirichlet:") else math.nan
    except ValueError:
        return math.nan


def is_partition(kind: str) -> bool:
    is_plain = kind in ("shuffle", "contiguous", "files")
    return is_plain or bool(client_column(kind)) or 0 < _concentration(kind) < math.inf


def client_column(kind: str) -> str | None:
    return kind.removeprefix("column:") if kind.startswith("column:") else None


def from_offsets(class_sizes: Array, shares: Floats, key: int) -> Array:
    """Round shares to counts by systematic sampling, which makes every count right on average.

    The clients' cuts through a class are all shifted by one random offset, and then rounded down.
    """
    ends = class_sizes[:, None] * np.cumsum(shares, axis=1)  # of each client in each class
    ends += uniforms(child(key, MOST_SKEWED_CLASSES), len(class_sizes))[:, None]
    ends[:, -1] = class_sizes
    return np.diff(np.minimum(ends, ends[:, -1:]).astype(np.int64), prepend=0)


def without_bias(class_sizes: Array, shares: Floats, key: int) -> Array:
    """`from_offsets`, with the clients in another random order for each class.

    In one order, a client's rounding errors would have the same sign in many classes, and add up.
    """
    draws = uniforms(child(key, MOST_SKEWED_CLASSES + 1), shares.size).reshape(shares.shape)
    reordered = np.arange(len(shares))[:, None], draws.argsort(axis=1)
    counts = np.empty(shares.shape, np.int64)
    counts[reordered] = from_offsets(class_sizes, shares[reordered], key)
    return counts


def partition(
    count: int,
    labels: Callable[[], Floats],
    clients: int,
    kind: str,
    seed: int,
    *,
    labels_are_real: bool = False,
    rounding: Rounding = without_bias,
) -> Partition:
    """Only label skew calls `labels`; the others cost no memory beyond the rows asked for."""
    if count < clients:
        raise InputError(f"the data has {count:,} rows, fewer than the {clients:,} clients")
    key = stream(seed, Purpose.PARTITION)
    sizes = count // clients + (np.arange(clients) < count % clients)
    if kind == "contiguous":
        return Partition(np.arange, sizes, is_portable=True)
    if kind == "shuffle":
        return Partition(partial(shuffled, key, count), sizes, is_portable=True)
    classes, note = labels(), None
    if labels_are_real and (bands := _bands(classes)) is not None:
        classes = bands
        note = f"dirichlet takes {BANDS} bands of the sorted labels as its classes"
    return replace(_skewed(classes, clients, _concentration(kind), key, rounding), note=note)


def is_random(kind: str) -> bool:
    return kind == "shuffle" or kind.startswith("dirichlet:")


def _bands(labels: Floats) -> Array | None:
    """Each row's decile, unless the labels repeat so often that they are classes already."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) <= BANDS or (sizes.mean() >= 10 and len(sizes) <= MOST_SKEWED_CLASSES):
        return None
    return ((np.cumsum(sizes) - sizes / 2) * BANDS // len(labels))[codes]


def _skewed(labels: Array, clients: int, alpha: float, key: int, rounding: Rounding) -> Partition:
    """Each class is shared out in Dirichlet(α) proportions."""
    classes, class_sizes = np.unique(labels, return_counts=True)
    if len(classes) > MOST_SKEWED_CLASSES:
        raise InputError(
            f"dirichlet takes up to {MOST_SKEWED_CLASSES:,} classes, and the data has "
            f"{len(classes):,}"
        )
    shares = np.array([_shares(child(key, c), clients, alpha) for c in range(len(classes))])
    counts = rounding(class_sizes, shares, key)
    sizes = counts.sum(axis=0)
    for empty in np.flatnonzero(sizes == 0):
        donor = sizes.argmax()  # the largest client gives up one row of its commonest class
        counts[counts[:, donor].argmax(), [donor, empty]] += -1, 1
        sizes[[donor, empty]] += -1, 1
    owners = np.empty(len(labels), dtype=np.int32)
    for c, size in enumerate(class_sizes.tolist()):
        members = np.flatnonzero(labels == classes[c])[shuffled(child(key, c) ^ 1, size, 0, size)]
        owners[members] = np.repeat(np.arange(clients), counts[c])
    return Partition.by_owners(owners)


def _shares(key: int, clients: int, alpha: float) -> Floats:
    from scipy.special import gammaincinv, softmax

    # Gamma(α) = Gamma(α + 1)·U^(1/α), in logarithms, since a small α underflows.
    first, second = uniforms(key, 2 * clients).reshape(2, clients)
    alpha = min(max(alpha, 1e-100), 1e100)
    return softmax(np.log(gammaincinv(alpha + 1, first)) + np.log(second) / alpha)
