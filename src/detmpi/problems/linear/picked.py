"""The kernel for batches, and for some of the small clients, on the rows as SciPy holds them."""

from typing import Any, NamedTuple

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.jit.language import IntMatrix, IntVector, Matrix, OutMatrix, copy, fused, stack
from detmpi.problems.linear import links, tasks

PICKED_TILE = 64
_FOUR = np.uint64(4)  # unsigned indices need no test for counting from the end


class CsrRows(NamedTuple):
    offsets: Array  # client i has the rows from offsets[i] up to offsets[i + 1]
    starts: Array
    columns: Array  # ascending in each row
    values: Floats  # empty if all are 1
    labels: Floats
    is_small: Array  # by client


def add_picked(
    link: links.Link,
    data: CsrRows,
    work: Any,
    thread: int,
    threads: int,
    weight: float,
    is_l2: bool,
    points: Matrix,
    clients: IntVector,
    batches: IntMatrix,
    out: OutMatrix,
) -> None:
    """Write this thread's share of the clients' gradients, at each row of `points` in turn.

    Such a row is one x, or one for each client. With empty `batches`, it takes all the rows of the
    small clients, and leaves the others alone.
    """
    count, batch, dimension = len(clients), batches.shape[1], len(work.base)
    tasks.check(clients, len(data.is_small), points.shape[1], dimension)
    assert out.shape == (len(points) * count, dimension) and (len(batches) == count or not batch)
    if not count:  # and so maybe no point
        return
    own = range(count * thread // threads, count * (thread + 1) // threads)
    stride = dimension if points.shape[1] > dimension else 0
    for point in range(len(points)):
        if not stride:
            tasks.penalise(work, weight, is_l2, points[point])
        for place in own:
            if batch or data.is_small[clients[place]]:
                if stride:
                    tasks.penalise(work, weight, is_l2, points[point, place * stride :])
                copy(work.base, out[point * count + place])

    # A tile runs across clients, so that a batch of one row is no slower for each row.
    rows, places, filled = stack(PICKED_TILE, np.int64), stack(PICKED_TILE, np.int64), 0
    weights = stack(PICKED_TILE, np.float64)
    for place in own:
        client = clients[place]
        first, size = data.offsets[client], data.offsets[client + 1] - data.offsets[client]
        taken = batch if batch else size * data.is_small[client]
        for i in range(taken):
            row = batches[place, i] if batch else i
            assert 0 <= row < size
            if filled == PICKED_TILE:
                _add_tile(link, data, work.scores, rows, places, weights, points, stride, out)
                filled = 0
            rows[filled], places[filled], weights[filled] = first + row, place, 1 / taken
            filled += 1
    _add_tile(link, data, work.scores, rows[:filled], places, weights, points, stride, out)


def _add_tile(
    link: links.Link,
    data: CsrRows,
    scores: Array,
    rows: Array,
    places: Array,
    weights: Floats,
    points: Floats,
    stride: int,
    out: Floats,
) -> None:
    starts, stops = stack(PICKED_TILE, np.uint64), stack(PICKED_TILE, np.uint64)
    labels, parts = stack(PICKED_TILE, np.float64), stack(PICKED_TILE, np.float64)
    odds, width = stack(PICKED_TILE, np.float64), out.shape[1] // len(scores)
    for i in range(len(rows)):  # apart, so that the cache misses overlap
        row = rows[i]
        starts[i], stops[i], labels[i] = data.starts[row], data.starts[row + 1], data.labels[row]
    for point in range(len(points)):
        at, gradients = points[point], out[point * (len(out) // len(points)) :]
        for output in range(len(scores)):
            for i in range(len(rows)):
                x = at[places[i] * stride + output * width :][:width]
                scores[output, i] = _product(data.columns, data.values, starts[i], stops[i], x)
        links.apply(link, scores, 0, labels[: len(rows)], parts, odds)
        for output in range(len(scores)):
            for i in range(len(rows)):
                slope, gradient = (
                    weights[i] * scores[output, i],
                    gradients[places[i], output * width :][:width],
                )
                _add_row(data.columns, data.values, starts[i], stops[i], slope, gradient)


def _entry(values: Floats, at: Any) -> float:
    return values[at] if len(values) else 1.0


@fused
def _product(columns: Array, values: Floats, at: Any, stop: Any, x: Floats) -> float:
    """In four sums, which do not wait for each other. A full row needs no `columns`."""
    sums, start = stack(4, np.float64), at
    sums[:] = 0
    while at + _FOUR <= stop and stop - start == len(x):
        for lane in range(_FOUR):
            sums[lane] += _entry(values, at + lane) * x[at - start + lane]
        at += _FOUR
    while at + _FOUR <= stop:
        for lane in range(_FOUR):
            sums[lane] += _entry(values, at + lane) * x[columns[at + lane]]
        at += _FOUR
    for lane in range(_FOUR):
        if at + lane < stop:
            sums[lane] += _entry(values, at + lane) * x[columns[at + lane]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


@fused
def _add_row(columns: Array, values: Floats, at: Any, stop: Any, slope: float, out: Floats) -> None:
    if stop - at == len(out):
        for column in range(stop - at):
            out[column] += _entry(values, at + column) * slope
        return
    while at + _FOUR <= stop:
        for lane in range(_FOUR):
            out[columns[at + lane]] += _entry(values, at + lane) * slope
        at += _FOUR
    for lane in range(_FOUR):
        if at + lane < stop:
            out[columns[at + lane]] += _entry(values, at + lane) * slope
