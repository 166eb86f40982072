"""Cut shards into blocks for the compiled kernel; native/gradient.h explains each field."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.problems.linear import multiples, patterns, slicing

DENSE_SHARE = 0.4  # of nonzeros, from which a client's rows count as dense
FEWEST_DENSE_ENTRIES = 256  # of a client, for it to be stored as a dense matrix
SMALL_CLIENT = 400  # clients with fewer rows than this share a block
BLOCK_ROWS = 2048  # so that a float64 for each row fills half of an L1 cache
SHARED_OUTPUT = 2**15  # the most entries in all the gradients of a shared block
WIDE_BLOCK_ROWS = 8192  # replaces BLOCK_ROWS on data with more columns than this
FACTORED_ROWS = 32_768  # the most rows that are searched for common patterns together
# A task is the blocks that one thread takes at once. Its gradient must be added to the other
# tasks', which pays only if it has this many nonzeros, in all and for each column.
TASK_ENTRIES = 2**17
ENTRIES_A_COLUMN = 16


class RowBlock(NamedTuple):
    client: int
    clients: int
    first: int
    rows: int
    opens_task: bool
    dense: Floats | None
    sparse: slicing.Sparse | None


class KernelData(NamedTuple):
    clients: int
    dimension: int
    offsets: Array
    starts: Array
    columns: Array
    values: Floats | None
    labels: Floats
    blocks: tuple[RowBlock, ...]


def arrange(shards: Shards) -> KernelData:
    """All but the blocks share their memory with `shards`."""
    matrix = shards.matrix
    return KernelData(
        shards.clients,
        matrix.shape[1],
        np.ascontiguousarray(shards.offsets, np.int64),
        np.ascontiguousarray(matrix.indptr, np.int64),
        np.ascontiguousarray(matrix.indices, np.int32),
        None if _common(matrix.data) == 1 else np.ascontiguousarray(matrix.data, float),
        np.ascontiguousarray(shards.labels, float),
        tuple(_blocks(shards)),
    )


def dense_clients(shards: Shards, share: float, fewest: int) -> Array:
    entries = np.diff(shards.matrix.indptr[shards.offsets])
    return entries >= np.maximum(share * shards.matrix.shape[1] * np.diff(shards.offsets), fewest)


def as_dense(matrix: csr_array) -> Floats:
    """The entries of a full matrix are shared, not copied."""
    if matrix.nnz == np.prod(matrix.shape) and matrix.has_canonical_format:
        return np.ascontiguousarray(matrix.data, float).reshape(matrix.shape)
    return matrix.toarray().astype(float, copy=False)


def _common(values: Floats) -> float | None:
    """The value that all have, if there is one."""
    return float(values[0]) if len(values) and values.min() == values.max() else None


def _blocks(shards: Shards) -> Iterator[RowBlock]:
    matrix, offsets = shards.matrix, shards.offsets.tolist()
    is_dense = dense_clients(shards, DENSE_SHARE, FEWEST_DENSE_ENTRIES)
    is_small = (np.diff(offsets) < SMALL_CLIENT) & ~is_dense
    client = 0
    while client < shards.clients:
        stop = client + 1
        if is_small[client]:
            while (
                stop < shards.clients
                and is_small[stop]
                and offsets[stop + 1] - offsets[client] <= BLOCK_ROWS
                and (stop + 1 - client) * matrix.shape[1] <= SHARED_OUTPUT
            ):
                stop += 1
            yield _shared_block(shards, client, stop)
        else:
            yield from _own_blocks(shards, client, bool(is_dense[client]))
        client = stop


def _shared_block(shards: Shards, client: int, stop: int) -> RowBlock:
    first, last = shards.offsets[[client, stop]].tolist()
    scales, matrix = multiples.factor(shards.rows(first, last))
    owners = shards.owners(first, last) - client
    sparse = slicing.sparse(matrix, scales, shards.labels[first:last], owners=owners)
    return RowBlock(client, stop - client, first, last - first, True, None, sparse)


def _own_blocks(shards: Shards, client: int, is_dense: bool) -> Iterator[RowBlock]:
    start, stop = shards.offsets[client : client + 2].tolist()
    whole, starts = shards.rows(start, stop), shards.matrix.indptr
    common, least = _common(whole.data), max(TASK_ENTRIES, ENTRIES_A_COLUMN * whole.shape[1])
    if is_dense and (common is None or stop - start < SMALL_CLIENT):
        for first, last in _parts(start, stop, max(1, least // whole.shape[1])):
            yield RowBlock(
                client, 1, first, last - first, True, as_dense(shards.rows(first, last)), None
            )
        return
    opened = start
    for first, last, sparse in _sparse_parts(shards, start, stop):
        if min(starts[first] - starts[opened], starts[stop] - starts[first]) >= least:
            opened = first
        yield RowBlock(client, 1, first, last - first, first == opened, None, sparse)


def _sparse_parts(
    shards: Shards, start: int, stop: int
) -> Iterator[tuple[int, int, slicing.Sparse]]:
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
