"""Store a block's entries for vector instructions, once by rows and once by columns.

A slice interleaves LANES rows (or columns) of about one length, so that one instruction takes the
next entry of each. A row's place among all slices is its lane. native/gradient.h has the fields.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.core import randomness
from detmpi.core.arrays import Array, Floats
from detmpi.problems.linear.patterns import Factors, positions

LANES = 8
SEGMENT = 128  # long columns are cut, so that the lanes of a slice are about equally long
WINDOW = 16_384  # columns sorted by length together, so that their outputs stay in the L2 cache

Keys = tuple[Array | int, Array | int]


class Sliced(NamedTuple):
    slices: int
    steps: Array
    indices: Array
    values: Array | None
    index_bytes: int
    value_bytes: int


class Sparse(NamedTuple):
    rows: Sliced
    columns: Sliced
    members: Sliced | None
    scales: Floats | None
    targets: Array
    labels: Floats
    owners: Array | None


def sparse(
    matrix: csr_array,
    scales: Floats | None,
    labels: Floats,
    factors: Factors | None = None,
    owners: Array | None = None,
) -> Sparse:
    """The rows are those of `matrix`, each times its scale."""
    dimension = matrix.shape[1]
    values = None if (matrix.data == 1).all() else _narrowest(matrix.data)
    lengths, indices = factors[2:] if factors else (np.diff(matrix.indptr), matrix.indices)
    # Clients take turns within a slice, so that successive losses go to different sums.
    turns = 0 if owners is None else positions(np.bincount(owners))
    rows, lanes = _slice(lengths, indices, values, dimension, (0, turns))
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
        keys=(outputs[segments] // WINDOW, 0),
    )

    members = None
    if factors:
        # Neighbouring rows often share a pattern. Shuffled, they do not queue to add to one sum.
        scrambled = randomness.words(0, matrix.shape[0])
        members, lanes = _slice(
            factors.member_lengths, lanes[factors.members], None, past_rows, (0, scrambled)
        )
    return Sparse(
        rows,
        columns,
        members,
        None if scales is None else _by_lane(scales, lanes, float),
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
    lengths: Array, indices: Array, values: Array | None, padding: int, keys: Keys = (0, 0)
) -> tuple[Sliced, Array]:
    """Interleave consecutive lists, and tell the lane that each one got.

    They are ordered by keys[0], then longest first, then most ones first, then by keys[1].
    """
    ones, steps = lengths, positions(lengths)
    if values is not None:
        ones, steps = _ones_first(lengths, values == 1, steps)
    lanes = np.argsort(np.lexsort(np.broadcast_arrays(keys[1], -ones, -lengths, keys[0])))
    of_ones, longest = _by_slice(ones, lanes).min(axis=1), _by_slice(lengths, lanes).max(axis=1)
    if values is None:
        of_ones = longest  # padding needs no value either
    slices, lane = np.divmod(lanes, LANES)

    def places(sizes: Array, skipped: Array | int) -> Array:
        """Each entry's index, in slices of `sizes` steps without their first `skipped`."""
        firsts = np.cumsum(sizes, dtype=np.int64) - sizes - skipped
        return np.repeat(LANES * firsts[slices] + lane, lengths) + LANES * steps

    index_type = np.uint16 if padding < 2**16 else np.uint32
    sliced_indices = np.full(LANES * int(longest.sum()), padding, index_type)
    sliced_indices[places(longest, 0)] = indices
    sliced_values, with_values = None, longest - of_ones
    if values is not None:
        stored = steps >= np.repeat(of_ones[slices], lengths)
        sliced_values = np.zeros(LANES * int(with_values.sum()), values.dtype)
        sliced_values[places(with_values, of_ones)[stored]] = values[stored]
    sizes = sliced_indices.itemsize, 0 if values is None else values.itemsize
    slice_steps = np.column_stack([of_ones, with_values])
    return Sliced(len(longest), slice_steps, sliced_indices, sliced_values, *sizes), lanes


def _by_slice(counts: Array, lanes: Array) -> Array:
    return _by_lane(counts, lanes, np.int32).reshape(-1, LANES)


def _ones_first(lengths: Array, is_one: Array, steps: Array) -> tuple[Array, Array]:
    """Each list's number of ones, and each entry's step once they are moved to the front."""
    seen, stops = np.append(0, np.cumsum(is_one)), np.cumsum(lengths)
    ones = seen[stops] - seen[stops - lengths]
    ones_before = seen[:-1] - np.repeat(seen[stops - lengths], lengths)
    return ones, np.where(is_one, ones_before, np.repeat(ones, lengths) + steps - ones_before)
