"""Store a block's entries in slices, by rows and by columns; native/gradient.h explains them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.arrays import Array, Floats
from detmpi.problems.patterns import Factors, positions

LANES = 8
SEGMENT = 128  # long columns are cut, so that the lanes of a slice are about equally long
WINDOW = 2048  # columns that are sorted by length together, so that their outputs stay in the cache


class Sliced(NamedTuple):
    slices: int
    lengths: Array
    indices: Array
    values: Array | None
    index_bytes: int
    value_bytes: int


class Sparse(NamedTuple):
    rows: Sliced
    columns: Sliced
    members: Sliced | None
    scale: float
    targets: Array
    labels: Floats
    owners: Array | None


def sparse(
    matrix: csr_array,
    labels: Floats,
    common: float | None,
    factors: Factors | None = None,
    owners: Array | None = None,
) -> Sparse:
    """`common` is the value of every entry, if there is one."""
    dimension, values = matrix.shape[1], _narrowest(matrix.data) if common is None else None
    lengths, indices = factors[2:] if factors else (np.diff(matrix.indptr), matrix.indices)
    # Neighbours in a slice are of different clients, so that their losses are added in parallel.
    turns = np.zeros(len(lengths)) if owners is None else positions(np.bincount(owners))
    rows, lanes = _slice(lengths, indices, values, dimension, np.lexsort((turns, -lengths)))
    past_rows = LANES * rows.slices

    outputs = indices if owners is None else np.repeat(owners, lengths) * dimension + indices
    # NumPy sorts 16-bit numbers in linear time.
    by_output = np.argsort(
        outputs.astype(np.min_scalar_type(outputs.max(initial=0))), kind="stable"
    )
    outputs = outputs[by_output]
    column_starts = np.flatnonzero(np.diff(outputs, prepend=-1))
    segments = np.flatnonzero(positions(np.diff(column_starts, append=len(outputs))) % SEGMENT == 0)
    sizes = np.diff(segments, append=len(outputs))
    columns, segment_lanes = _slice(
        sizes,
        np.repeat(lanes, lengths)[by_output],
        None if values is None else values[by_output],
        padding=past_rows,
        order=np.lexsort((-sizes, outputs[segments] // WINDOW)),
    )

    members = None
    if factors:
        members, lanes = _slice(factors.member_lengths, lanes[factors.members], None, past_rows)
    return Sparse(
        rows,
        columns,
        members,
        1.0 if common is None else common,
        _by_lane(outputs[segments], segment_lanes, np.int32),
        _by_lane(labels, lanes, float),
        None if owners is None else _by_lane(owners, lanes, np.uint16),
    )


def _narrowest(values: Floats) -> Array:
    """Counts and the like are exact in half the memory."""
    singles = np.clip(values, -1e38, 1e38).astype(np.float32)
    return singles if np.array_equal(singles, values) else values.astype(float, copy=False)


def _by_lane(items: Array, lanes: Array, dtype: type) -> Array:
    placed: Array = np.zeros(len(lanes) + -len(lanes) % LANES, dtype)
    placed[lanes] = items
    return placed


def _slice(
    lengths: Array, indices: Array, values: Array | None, padding: int, order: Array | None = None
) -> tuple[Sliced, Array]:
    """Interleave consecutive lists, longest first, and tell the lane that each one got."""
    order = np.argsort(-lengths, kind="stable") if order is None else order
    lanes = np.argsort(order)
    slice_lengths = _by_lane(lengths, lanes, np.int32).reshape(-1, LANES).max(axis=1)
    slice_starts = LANES * (np.cumsum(slice_lengths, dtype=np.int64) - slice_lengths)
    places = np.repeat(slice_starts[lanes // LANES] + lanes % LANES, lengths)
    places += LANES * positions(lengths)

    size = LANES * int(slice_lengths.sum())
    sliced_indices = np.full(size, padding, dtype=np.uint16 if padding < 2**16 else np.uint32)
    sliced_indices[places] = indices
    sliced_values = None
    if values is not None:
        sliced_values = np.zeros(size, values.dtype)
        sliced_values[places] = values
    sizes = sliced_indices.itemsize, 0 if values is None else values.itemsize
    return Sliced(len(slice_lengths), slice_lengths, sliced_indices, sliced_values, *sizes), lanes
