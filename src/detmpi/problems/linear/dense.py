"""The kernel for dense blocks. A tile of rows is read from memory once, and four rows at a time."""

from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.jit.language import fused, in_any_order, stack
from detmpi.problems.linear import links
from detmpi.problems.linear.links import TILE
from detmpi.problems.linear.tasks import RowBlock, Work, begin

_CACHED_ENTRIES = 2048  # of a tile: half of an L1 cache


class DenseRows(NamedTuple):
    """The rows of a rank's dense clients."""

    rows: Floats
    labels: Floats
    weights: Floats  # by client: 1 over its rows


def add_block(
    link: links.Link,
    data: DenseRows,
    block: RowBlock,
    work: Work,
    x: Floats,
    is_new_point: bool,
    gradient: Floats,
    value: Floats,
) -> None:
    """Add the block's part of its client's mean gradient and loss."""
    parts, odds = stack(TILE, np.float64), stack(TILE, np.float64)
    width, weight, scores = data.rows.shape[1], data.weights[block.client], work.scores
    tile, stop = max(8, min(TILE, _CACHED_ENTRIES // width // 8 * 8)), block.first + block.rows
    for output in range(len(scores)):
        begin(block, work, output, gradient)
    for first in range(block.first, stop, tile):
        count = min(tile, stop - first)
        rows = data.rows[first : first + count]
        for output in range(len(scores)):
            for i in range(0, count, 4):
                _products(rows[i:], x[output * width :], scores[output, i:])
        links.apply(link, scores, 0, data.labels[first : first + count], parts, odds)
        value[0] += weight * links.total_loss(parts, odds, count)
        scores[:, count : count + 3] = 0
        for output in range(len(scores)):
            for i in range(0, count, 4):
                _add_rows(rows[i:], scores[output, i:], weight, gradient[output * width :])


@in_any_order
def _products(rows: Floats, x: Floats, out: Floats) -> None:
    """Of the first four rows. Where there are fewer, the last is repeated."""
    last = len(rows) - 1
    a, b, c, d = rows[0], rows[min(1, last)], rows[min(2, last)], rows[min(3, last)]
    of_a = of_b = of_c = of_d = 0.0
    for t in range(len(a)):
        of_a += a[t] * x[t]
        of_b += b[t] * x[t]
        of_c += c[t] * x[t]
        of_d += d[t] * x[t]
    out[0], out[1], out[2], out[3] = of_a, of_b, of_c, of_d


@fused
def _add_rows(rows: Floats, slopes: Floats, weight: float, out: Floats) -> None:
    last = len(rows) - 1
    a, b, c, d = rows[0], rows[min(1, last)], rows[min(2, last)], rows[min(3, last)]
    of_a, of_b, of_c, of_d = slopes[0], slopes[1], slopes[2], slopes[3]
    for t in range(len(a)):
        out[t] += weight * (of_a * a[t] + of_b * b[t] + of_c * c[t] + of_d * d[t])
