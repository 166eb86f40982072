"""Factor a 0/1 matrix as members · patterns, so that sums which rows share are added up once.

The columns are cut into a few ranges, and what a row has within one range is a pattern. One-hot
data has few distinct patterns: on a9a the two factors hold under a third of the entries.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.core import randomness
from detmpi.core.arrays import Array

MOST_PATTERNS = 60_000  # they are numbered in 16 bits
_RANGES = (2, 3, 4, 6, 10, 16)  # the numbers of column ranges that are tried
_PATTERN_COST = 2  # the overhead of a pattern, as a number of entries


class Factors(NamedTuple):
    member_lengths: Array
    members: Array  # the patterns of each row, one row after another
    pattern_lengths: Array
    columns: Array  # the columns of each pattern, likewise

    def cost(self) -> float:
        if len(self.pattern_lengths) > MOST_PATTERNS:
            return np.inf
        return len(self.members) + len(self.columns) + _PATTERN_COST * len(self.pattern_lengths)


def best_ranges(matrix: csr_array) -> int | None:
    """The number of column ranges that saves most; None if none saves a sixth of the entries."""
    costs = {}
    for ranges in _RANGES:
        costs[ranges] = factor(matrix, ranges).cost()
        if costs[ranges] > 1.2 * min(costs.values()):
            break
    best = min(costs, key=costs.__getitem__)
    return best if costs[best] < matrix.nnz / 1.2 else None


def factor(matrix: csr_array, ranges: int) -> Factors:
    columns, rows = matrix.indices, matrix.shape[0]
    counts = np.bincount(columns)
    range_of = (np.cumsum(counts) - counts) * ranges // matrix.nnz
    cells = np.repeat(np.arange(rows) * ranges, np.diff(matrix.indptr)) + range_of[columns]
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    lengths = np.diff(starts, append=len(cells))
    # A sum of random 64-bit words names a pattern; two collide with a chance of 2⁻⁶⁴.
    words = randomness.words(0, len(counts))[columns]
    _, firsts, members = np.unique(
        np.add.reduceat(words, starts), return_index=True, return_inverse=True
    )
    entries = np.repeat(starts[firsts], lengths[firsts]) + positions(lengths[firsts])
    member_lengths = np.bincount(cells[starts] // ranges, minlength=rows)
    return Factors(member_lengths, members, lengths[firsts], columns[entries])


def positions(lengths: Array) -> Array:
    """0, 1, … within each of consecutive groups."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
