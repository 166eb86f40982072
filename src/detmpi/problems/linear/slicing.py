"""Store a block's entries as the kernel in sliced.py reads them: once by rows, once by columns.

A slice interleaves LANES rows (or columns) of about one length, so that one instruction takes the
next entry of each.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.problems.linear.patterns import Factors, positions
from detmpi.problems.linear.sliced import LANES, Lists, Product, SparseRows

SEGMENT = 128  # long columns are cut, so that the lanes of a slice are about equally long
WINDOW = 16_384  # columns sorted by length together, so that their outputs stay in the L2 cache

Keys = tuple[Array | int, Array | int]


class ListsOfBlock(NamedTuple):
    """One block's part of `Lists`."""

    steps: Array = np.empty((0, 2), np.uint32)
    pairs: Array = np.empty((0, LANES // 2), np.uint32)
    values: Array = np.empty((0, LANES), np.float32)


class ProductOfBlock(NamedTuple):
    """One block's part of a `Product`."""

    rows: ListsOfBlock = ListsOfBlock()
    columns: ListsOfBlock = ListsOfBlock()
    targets: Array = np.empty(0, np.uint32)


class RowsOfBlock(NamedTuple):
    """One block's part of `SparseRows`."""

    entries: ProductOfBlock
    members: ProductOfBlock
    labels: Floats
    scales: Floats | None
    owners: Array


def sparse(
    matrix: csr_array,
    scales: Floats | None,
    labels: Floats,
    factors: Factors | None = None,
    owners: Array | None = None,
    apart: int = 0,
) -> RowsOfBlock:
    """The rows are those of `matrix`, each times its scale.

    Small clients' rows have `owners`, whose gradients begin that far `apart`.
    """
    values = None if (matrix.data == 1).all() else _narrowest(matrix.data)
    lengths, indices = factors[2:] if factors else (np.diff(matrix.indptr), matrix.indices)
    outputs = indices
    turns: Array | int = 0
    if owners is not None:
        outputs = np.repeat(owners, lengths) * apart + indices
        # Clients take turns within a slice, so that successive losses go to different sums.
        turns = positions(np.bincount(owners))
    entries, lanes = _both_ways(lengths, indices, values, matrix.shape[1], outputs, turns)
    members = ProductOfBlock()
    if factors:
        patterns, zero = lanes[factors.members], LANES * len(entries.rows.steps)
        members, lanes = _both_ways(factors.member_lengths, patterns, None, zero, patterns, 0)
    return RowsOfBlock(
        entries,
        members,
        _by_lane(labels, lanes, float),
        None if scales is None else _by_lane(scales, lanes, float),
        _by_lane(0 if owners is None else owners, lanes, np.uint16),
    )


def of_rank(blocks: list[RowsOfBlock], form: type, weights: Floats) -> SparseRows:
    """Its blocks, one after another, with values of the type `form`."""
    entries, members, labels, scales, owners = zip(*blocks, strict=True)

    def lists(parts: tuple[ListsOfBlock, ...]) -> Lists:
        starts = np.cumsum([(0, 0, 0), *(tuple(map(len, part)) for part in parts)], 0, np.uint64)
        assert len({part.pairs.dtype for part in parts if len(part.pairs)}) < 2
        steps, pairs, values = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Lists(starts, steps, pairs.ravel(), values.astype(form, copy=False).ravel())

    def product(matrices: tuple[ProductOfBlock, ...]) -> Product:
        rows, columns, targets = zip(*matrices, strict=True)
        return Product(lists(rows), lists(columns), np.concatenate(targets))

    factors = np.empty(0)
    if any(own is not None for own in scales):
        each = zip(scales, labels, strict=True)
        factors = np.concatenate(
            [np.ones(len(lanes)) if own is None else own for own, lanes in each]
        )
    by_lane = np.concatenate(labels), factors, np.concatenate(owners)
    return SparseRows(product(entries), product(members), *by_lane, weights)


def _both_ways(
    lengths: Array,
    indices: Array,
    values: Array | None,
    zero: int,
    outputs: Array,
    turns: Array | int,
) -> tuple[ProductOfBlock, Array]:
    """A matrix, and each row's lane. On the way back, an entry adds to its one of `outputs`."""
    rows, lanes = _slice(lengths, indices, values, zero, (0, turns))
    # NumPy sorts 16-bit numbers in linear time.
    order = np.argsort(outputs.astype(np.min_scalar_type(outputs.max(initial=0))), kind="stable")
    outputs = outputs[order]
    column_starts = np.flatnonzero(np.diff(outputs, prepend=-1))
    segments = np.flatnonzero(positions(np.diff(column_starts, append=len(outputs))) % SEGMENT == 0)
    columns, segment_lanes = _slice(
        np.diff(segments, append=len(outputs)),
        np.repeat(lanes, lengths)[order],
        None if values is None else values[order],
        zero=LANES * len(rows.steps),
        keys=(outputs[segments] // WINDOW, 0),
    )
    return ProductOfBlock(
        rows, columns, _by_lane(outputs[segments], segment_lanes, np.uint32)
    ), lanes


def _narrowest(values: Floats) -> Array:
    """Counts and the like are exact in half the memory."""
    singles = np.clip(values, -1e38, 1e38).astype(np.float32)
    return singles if np.array_equal(singles, values) else values.astype(float, copy=False)


def _by_lane(items: Array | int, lanes: Array, dtype: type) -> Array:
    placed: Array = np.zeros(len(lanes) + -len(lanes) % LANES, dtype)
    placed[lanes] = items
    return placed


def _slice(
    lengths: Array, indices: Array, values: Array | None, zero: int, keys: Keys
) -> tuple[ListsOfBlock, Array]:
    """Interleave consecutive lists, and tell the lane that each one got.

    They are ordered by keys[0], then longest first, then most ones first, then by keys[1].
    Padding has the index `zero`.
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

    index_type = "<u2" if zero < 2**16 else "<u4"
    sliced_indices = np.full(LANES * int(longest.sum()), zero, index_type)
    sliced_indices[places(longest, 0)] = indices
    sliced_values, with_values = ListsOfBlock().values, longest - of_ones
    if values is not None:
        stored = steps >= np.repeat(of_ones[slices], lengths)
        sliced_values = np.zeros(LANES * int(with_values.sum()), values.dtype)
        sliced_values[places(with_values, of_ones)[stored]] = values[stored]
    slice_steps = np.column_stack([of_ones, with_values]).astype(np.uint32)
    pairs = sliced_indices.view(f"<u{2 * sliced_indices.itemsize}").reshape(-1, LANES // 2)
    return ListsOfBlock(slice_steps, pairs, sliced_values.reshape(-1, LANES)), lanes


def _by_slice(counts: Array, lanes: Array) -> Array:
    return _by_lane(counts, lanes, np.int32).reshape(-1, LANES)


def _ones_first(lengths: Array, is_one: Array, steps: Array) -> tuple[Array, Array]:
    """Each list's number of ones, and each entry's step once they are moved to the front."""
    seen, stops = np.append(0, np.cumsum(is_one)), np.cumsum(lengths)
    ones = seen[stops] - seen[stops - lengths]
    ones_before = seen[:-1] - np.repeat(seen[stops - lengths], lengths)
    return ones, np.where(is_one, ones_before, np.repeat(ones, lengths) + steps - ones_before)
