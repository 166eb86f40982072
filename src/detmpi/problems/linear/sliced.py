"""The kernel for sparse blocks: from x to the rows' scores, and from their slopes back.

Both ways are sums over lists of entries: the rows, and then the columns. slicing.py stores the
lists, LANES at a time, so that a slice of them is LANES independent sums with no branch.
"""

from typing import Any, NamedTuple

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.jit.language import copy, fused, stack
from detmpi.problems.linear import links
from detmpi.problems.linear.links import TILE
from detmpi.problems.linear.tasks import RowBlock, Work, begin

LANES = 8
MOST_CLIENTS = 2048  # of a block
# Unsigned, so that an index needs no test for counting from the end.
_LANES, _ONE = np.uint64(LANES), np.uint64(1)


class Lists(NamedTuple):
    """A step holds the next entry of each of a slice's lists. Padding points at a zero."""

    starts: Array  # [blocks + 1, 3]: each block's first slice, step, and step with values
    steps: Array  # [slices, 2]: how many of nothing but ones come first, and how many others
    pairs: Array  # of indices, two in a word, since loads limit the sums
    values: Array  # of those other steps


class Product(NamedTuple):
    """A matrix for each block. A list's place in its block's slices is its lane."""

    rows: Lists
    columns: Lists  # cut into segments
    targets: Array  # the column of each of those lanes


class SparseRows(NamedTuple):
    """A rank's sparse blocks. Each is `entries`, or else `members` times that (patterns.py)."""

    entries: Product
    members: Product
    # These are by the lane of a row.
    labels: Floats
    scales: Floats  # a factor of the row; empty if all are 1
    owners: Array  # its client, counted from the block's first
    weights: Floats  # by client: 1 over its rows


def add_block(
    link: links.Link,
    data: SparseRows,
    block: RowBlock,
    work: Work,
    x: Floats,
    is_new_point: bool,
    gradients: Floats,
    values: Floats,
) -> None:
    """Add to each of the block's clients its part of the mean gradient and loss."""
    entries, members, number = data.entries, data.members, block.number
    scores, patterns = work.scores, work.patterns
    inner, outer = _lanes(entries.rows, number), _lanes(members.rows, number)
    for output in range(len(scores)):
        if is_new_point or len(scores) > 1:
            copy(x[output * work.width :], work.point[:-1])
        _sums(entries.rows, number, work.point, patterns if outer else scores[output])
        if outer:
            patterns[inner] = 0
            _sums(members.rows, number, patterns, scores[output])

    _link_rows(link, data, block, scores, values)

    weight = 1.0 if block.is_shared else data.weights[block.client]
    for output in range(len(scores)):
        slopes, out = scores[output], gradients[output * work.width :]
        if outer:
            slopes[outer] = patterns[:inner] = 0
            _sums(members.columns, number, slopes, patterns, members.targets, 1.0)
            slopes = patterns
        slopes[inner] = 0
        begin(block, work, output, gradients)
        _sums(entries.columns, number, slopes, out, entries.targets, weight)


def _lanes(lists: Lists, block: int) -> Any:
    return LANES * np.int64(lists.starts[block + 1, 0] - lists.starts[block, 0])


def _link_rows(
    link: links.Link, data: SparseRows, block: RowBlock, scores: Array, values: Floats
) -> None:
    parts, odds = stack(TILE, np.float64), stack(TILE, np.float64)
    parts_of, odds_of = stack(MOST_CLIENTS, np.float64), stack(MOST_CLIENTS, np.float64)
    weights, clients = data.weights[block.client :], block.clients
    parts_of[:clients] = odds_of[:clients] = 0
    for done in range(0, block.rows, TILE):
        first, count = block.first + done, min(TILE, block.rows - done)
        _rescale(scores, done, data.scales[first : first + count])
        links.apply(link, scores, done, data.labels[first : first + count], parts, odds)
        _rescale(scores, done, data.scales[first : first + count])
        if not block.is_shared:
            parts_of[0] += links.total_loss(parts, odds, count)
            continue
        owners, row_weights = data.owners[first:], stack(TILE, np.float64)
        for i in range(count):
            owner = owners[i]
            parts_of[owner] += parts[i]
            odds_of[owner] = links.joined(odds_of[owner], odds[i])
            row_weights[i] = weights[owner]
        _rescale(scores, done, row_weights[:count])
    for client in range(clients):
        values[client] += weights[client] * (parts_of[client] + np.log1p(odds_of[client]))


def _rescale(scores: Array, first: int, factors: Floats) -> None:
    for output in range(len(scores)):
        own = scores[output, first:]
        for i in range(len(factors)):
            own[i] *= factors[i]


@fused
def _sums(
    lists: Lists, block: int, v: Floats, out: Floats, targets: Any = None, weight: float = 1.0
) -> None:
    """Σ entry·v over each list of a block: to its lane of `out`, or added there at its target."""
    first, step, valued = lists.starts[block, 0], lists.starts[block, 1], lists.starts[block, 2]
    sums, pairs, values = stack(LANES, np.float64), lists.pairs, lists.values
    for number in range(first, lists.starts[block + 1, 0]):
        for lane in range(_LANES):
            sums[lane] = 0
        for _ in range(lists.steps[number, 0]):
            for lane in range(_LANES):
                sums[lane] += v[_index(pairs, step, lane)]
            step += _ONE
        for _ in range(lists.steps[number, 1]):
            for lane in range(_LANES):
                sums[lane] += values[valued * _LANES + lane] * v[_index(pairs, step, lane)]
            step, valued = step + _ONE, valued + _ONE
        for lane in range(_LANES):
            if targets is None:
                out[(number - first) * _LANES + lane] = sums[lane]
            else:
                out[targets[number * _LANES + lane]] += weight * sums[lane]


def _index(pairs: Array, step: Any, lane: Any) -> Any:
    word, bits = pairs[step * (_LANES >> _ONE) + (lane >> _ONE)], np.uint64(4 * pairs.itemsize)
    return word >> bits if lane & _ONE else word & ((_ONE << bits) - _ONE)
