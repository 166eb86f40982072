"""Rearrange shards for the compiled kernel; native/gradient.c explains the layout."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems import patterns
from detmpi.problems.patterns import positions

LANES = 8
BLOCK_ROWS = 2048  # their slopes take half of an L1 cache
FACTORED_ROWS = 32_768
FEWEST_ROWS_TO_FACTOR = 400
SEGMENT = 128  # long columns are cut, so that the lanes of a slice are about equally long


class Sliced(NamedTuple):
    lengths: Array
    indices: Array
    values: Floats


class Block(NamedTuple):
    """If there are `members`, `rows` and `columns` hold the patterns that they point at."""

    rows: Sliced
    columns: Sliced
    members: Sliced
    targets: Array
    signs: Floats
    weights: Floats
    owners: Array


def blocks(shards: Shards) -> Iterator[Block]:
    """How a client is cut and factored depends on its own rows, whatever its neighbours are."""
    data = shards.matrix.data
    common = float(data[0]) if len(data) and data.min() == data.max() else None
    waiting = 0  # small clients share a block
    for start, stop in pairwise(shards.offsets.tolist()):
        ranges = None
        if common is not None and stop - start >= FEWEST_ROWS_TO_FACTOR:
            sample = shards.rows(start, min(stop, start + FACTORED_ROWS))
            ranges = patterns.best_ranges(sample) if sample.nnz else None
        if waiting < start and (ranges or stop - waiting > BLOCK_ROWS):
            yield _block(shards, waiting, start, common)
            waiting = start
        if ranges or stop - start > BLOCK_ROWS:
            yield from _pieces(shards, start, stop, common, ranges)
            waiting = stop
    if waiting < len(shards.labels):
        yield _block(shards, waiting, len(shards.labels), common)


def _pieces(
    shards: Shards, start: int, stop: int, common: float | None, ranges: int | None
) -> Iterator[Block]:
    for first, last in pairwise(
        [*range(start, stop, FACTORED_ROWS if ranges else BLOCK_ROWS), stop]
    ):
        matrix = shards.rows(first, last)
        factors = patterns.factor(matrix, ranges) if ranges and matrix.nnz else None
        if factors and factors.cost() < matrix.nnz:
            yield _block(shards, first, last, common, factors)
        elif ranges:
            yield from _pieces(shards, first, last, common, None)
        else:
            yield _block(shards, first, last, common)


def _block(
    shards: Shards,
    start: int,
    stop: int,
    common: float | None,
    factors: patterns.Factors | None = None,
) -> Block:
    matrix = shards.rows(start, stop)
    dimension = matrix.shape[1]
    owners = shards.owners(start, stop)
    lengths, indices = factors[2:] if factors else (np.diff(matrix.indptr), matrix.indices)
    values = matrix.data if common is None else None
    rows, lanes = _slice(lengths, indices, values, padding=dimension)
    past_rows = LANES * len(rows.lengths)

    outputs = (owners[0] if factors else np.repeat(owners, lengths)) * dimension + indices
    by_output = np.argsort(outputs, kind="stable")
    outputs = outputs[by_output]
    column_starts = np.flatnonzero(np.diff(outputs, prepend=-1))
    segments = np.flatnonzero(positions(np.diff(column_starts, append=len(outputs))) % SEGMENT == 0)
    columns, segment_lanes = _slice(
        np.diff(segments, append=len(outputs)),
        np.repeat(lanes, lengths)[by_output],
        None if values is None else values[by_output],
        padding=past_rows,
    )
    targets = np.full(LANES * len(columns.lengths), -1, dtype=np.int64)
    targets[segment_lanes] = outputs[segments]

    members = Sliced(*np.empty((3, 0)))
    if factors:
        members, lanes = _slice(factors.member_lengths, lanes[factors.members], None, past_rows)
    signs, weights = np.zeros((2, LANES * len((members if factors else rows).lengths)))
    signs[lanes] = shards.labels[start:stop] * (1.0 if common is None else common)
    weights[lanes] = 1 / np.diff(shards.offsets)[owners]
    lane_owners = np.full(len(signs), owners[0], np.int32)
    lane_owners[lanes] = owners
    return Block(rows, columns, members, targets, signs, weights, lane_owners)


def _slice(
    lengths: Array, indices: Array, values: Floats | None, padding: int
) -> tuple[Sliced, Array]:
    """Interleave consecutive lists, longest first, and tell the lane that each one got."""
    order = np.argsort(-lengths, kind="stable")
    lanes = np.argsort(order)
    slice_lengths = lengths[order[::LANES]].astype(np.int32)
    slice_starts = LANES * (np.cumsum(slice_lengths, dtype=np.int64) - slice_lengths)
    places = np.repeat(slice_starts[lanes // LANES] + lanes % LANES, lengths)
    places += LANES * positions(lengths)

    size = LANES * int(slice_lengths.sum())
    sliced_indices = np.full(size, padding, dtype=np.uint16 if padding < 2**16 else np.uint32)
    sliced_indices[places] = indices
    sliced_values = np.zeros(0 if values is None else size)
    if values is not None:
        sliced_values[places] = values
    return Sliced(slice_lengths, sliced_indices, sliced_values), lanes
