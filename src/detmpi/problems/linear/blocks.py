"""Cut shards into blocks, and store each in the way that its kernel reads fastest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems.linear import dense, multiples, patterns, sliced, slicing
from detmpi.problems.linear.links import TILE
from detmpi.problems.linear.picked import CsrRows
from detmpi.problems.linear.tasks import RowBlock

DENSE_SHARE = 0.4  # of nonzeros, from which a client's rows count as dense
FEWEST_DENSE_ENTRIES = 256  # of a client, for it to be stored as a dense matrix
SMALL_CLIENT = 400  # clients with fewer rows than this share a block
BLOCK_ROWS = sliced.MOST_CLIENTS  # so that a float64 for each row fills half of an L1 cache
SHARED_OUTPUT = 2**15  # the most entries in all the gradients of a shared block
WIDE_BLOCK_ROWS = 8192  # replaces BLOCK_ROWS on data with more columns than this
FACTORED_ROWS = 32_768  # the most rows that are searched for common patterns together
# A task is the blocks that one thread takes at once. Its gradient must be added to the other
# tasks', which pays only if it has this many nonzeros, in all and for each column.
TASK_ENTRIES = 2**17
ENTRIES_A_COLUMN = 16


class Cut(NamedTuple):
    client: int
    clients: int
    is_shared: bool
    opens_task: bool
    rows: int
    first_row: int  # among the rank's
    sparse: slicing.RowsOfBlock | None  # None if it is dense


class Arranged(NamedTuple):
    kinds: list[tuple[Callable[..., None], Any, Array]]  # a kernel, its rows, and their `RowBlock`s
    csr: CsrRows
    spare_owners: list[int]  # the client of each task that is not its first
    most_lanes: int  # of a block, with room for the zero after them
    is_wide: bool  # whether sparse values are in float64


def arrange(shards: Shards, outputs: int = 1, wide: bool = False) -> Arranged:
    if not shards.matrix.has_canonical_format:  # the kernels need each row's columns in order
        shards = replace(shards, matrix=shards.matrix.copy())
        shards.matrix.sum_duplicates()
    matrix, sizes = shards.matrix, np.diff(shards.offsets)
    entries = np.diff(matrix.indptr[shards.offsets])
    is_dense = entries >= np.maximum(DENSE_SHARE * matrix.shape[1] * sizes, FEWEST_DENSE_ENTRIES)
    is_small = (sizes < SMALL_CLIENT) & ~is_dense
    cuts, spare_owners = list(_cuts(shards, is_dense, is_small, outputs)), list[int]()
    kinds: list[tuple[Callable[..., None], Any, Array]] = []
    most_lanes = TILE

    if own := [cut for cut in cuts if cut.sparse is None]:
        rows = np.concatenate([cut.first_row + np.arange(cut.rows) for cut in own])
        chosen = matrix if len(rows) == matrix.shape[0] else matrix[rows]
        data = dense.DenseRows(_as_dense(chosen), shards.labels[rows].astype(float), 1 / sizes)
        kinds.append((dense.add_block, data, _table(own, [c.rows for c in own], spare_owners)))
    if own := [cut for cut in cuts if cut.sparse]:
        parts = [cut.sparse for cut in own if cut.sparse]
        lanes = [len(part.labels) for part in parts]
        most_lanes = max(
            most_lanes, *lanes, *(sliced.LANES * len(p.entries.rows.steps) for p in parts)
        )
        wide = wide or any(part.entries.rows.values.dtype == float for part in parts)
        sparse = slicing.of_rank(parts, np.float64 if wide else np.float32, 1 / sizes)
        kinds.append((sliced.add_block, sparse, _table(own, lanes, spare_owners)))

    csr = CsrRows(  # it shares its large arrays with the shards
        np.array(shards.offsets, np.int64),
        np.array(matrix.indptr, np.uint64),
        _read_only(matrix.indices, np.int32).view(np.uint32),
        _read_only(matrix.data[:0] if _common(matrix.data) == 1 else matrix.data, float),
        _read_only(shards.labels, float),
        is_small.view(np.uint8),
    )
    return Arranged(kinds, csr, spare_owners, most_lanes + sliced.LANES, wide)


def _table(cuts: list[Cut], lengths: list[int], spare_owners: list[int]) -> Array:
    """A `RowBlock` in each row. It adds to the `spare_owners`."""
    blocks, first, task, spare = list[RowBlock](), 0, -1, -1
    for number, (cut, length) in enumerate(zip(cuts, lengths, strict=True)):
        task += cut.opens_task
        if not (blocks and blocks[-1].client == cut.client):
            spare = -1
        elif cut.opens_task:
            spare = len(spare_owners)
            spare_owners.append(cut.client)
        kind = cut.client, cut.clients, cut.is_shared, cut.opens_task
        blocks.append(RowBlock(number, *kind, cut.rows, first, task, spare))
        first += length
    return np.array(blocks, np.int64)


def _read_only(values: Array, form: type) -> Array:
    """Whether an array is writable is part of a kernel's type, and so would cost a compile."""
    view = np.require(values, form, ["C", "ALIGNED"]).view()
    view.flags.writeable = False
    return view


def _as_dense(matrix: csr_array) -> Floats:
    """The entries of a full matrix are shared, not copied."""
    is_full = matrix.nnz == np.prod(matrix.shape)
    return _read_only(matrix.data.reshape(matrix.shape) if is_full else matrix.toarray(), float)


def _common(values: Floats) -> float | None:
    """The value that all have, if there is one."""
    return float(values[0]) if len(values) and values.min() == values.max() else None


def _cuts(shards: Shards, is_dense: Array, is_small: Array, outputs: int) -> Iterator[Cut]:
    offsets, dimension = shards.offsets.tolist(), outputs * shards.matrix.shape[1]
    client = 0
    while client < shards.clients:
        stop = client + 1
        if is_small[client]:
            while (
                stop < shards.clients
                and is_small[stop]
                and offsets[stop + 1] - offsets[client] <= BLOCK_ROWS
                and (stop + 1 - client) * dimension <= SHARED_OUTPUT
            ):
                stop += 1
            yield _shared_block(shards, client, stop, dimension)
        else:
            yield from _own_blocks(shards, client, bool(is_dense[client]))
        client = stop


def _shared_block(shards: Shards, client: int, stop: int, dimension: int) -> Cut:
    first, last = shards.offsets[[client, stop]].tolist()
    scales, matrix = multiples.factor(shards.rows(first, last))
    owners = shards.owners(first, last) - client
    sparse = slicing.sparse(matrix, scales, shards.labels[first:last], None, owners, dimension)
    return Cut(client, stop - client, True, True, last - first, first, sparse)


def task_entries(columns: int) -> int:
    return max(TASK_ENTRIES, ENTRIES_A_COLUMN * columns)


def _own_blocks(shards: Shards, client: int, is_dense: bool) -> Iterator[Cut]:
    start, stop = shards.offsets[client : client + 2].tolist()
    whole, starts = shards.rows(start, stop), shards.matrix.indptr
    common, least = _common(whole.data), task_entries(whole.shape[1])
    if is_dense and (common is None or stop - start < SMALL_CLIENT):
        for first, last in _parts(start, stop, max(1, least // whole.shape[1])):
            yield Cut(client, 1, False, True, last - first, first, None)
        return
    opened = start
    for first, last, sparse in _sparse_parts(shards, start, stop):
        if min(starts[first] - starts[opened], starts[stop] - starts[first]) >= least:
            opened = first
        yield Cut(client, 1, False, first == opened, last - first, first, sparse)


def _sparse_parts(
    shards: Shards, start: int, stop: int
) -> Iterator[tuple[int, int, slicing.RowsOfBlock]]:
    ranges = None
    block_rows = WIDE_BLOCK_ROWS if shards.matrix.shape[1] > WIDE_BLOCK_ROWS else BLOCK_ROWS
    for first, last in _parts(start, stop, FACTORED_ROWS):
        scales, matrix = multiples.factor(shards.rows(first, last))
        is_one_hot = _common(matrix.data) == 1
        if first == start and is_one_hot:
            ranges = patterns.best_ranges(matrix)
        factors = patterns.factor(matrix, ranges) if ranges and is_one_hot else None
        if factors and factors.cost() < matrix.nnz:
            yield first, last, slicing.sparse(matrix, scales, shards.labels[first:last], factors)
            continue
        rest = Shards(matrix, shards.labels[first:last], np.array([0, last - first]))
        for low, high in _parts(0, last - first, block_rows):
            own_scales = None if scales is None else scales[low:high]
            sparse = slicing.sparse(rest.rows(low, high), own_scales, rest.labels[low:high])
            yield first + low, first + high, sparse


def _parts(start: int, stop: int, most: int) -> Iterator[tuple[int, int]]:
    """The fewest even parts of a range that are at most that long."""
    count = -((start - stop) // most)
    return pairwise(start + (stop - start) * part // count for part in range(count + 1))
