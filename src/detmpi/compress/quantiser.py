"""What `natural`, `qsgd` and `dither` share: a code for every coordinate, packed by chunks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detmpi.compress.additive import Additive, can_take, divide
from detmpi.compress.base import Draw
from detmpi.compress.bits import CHUNK, unpack_chunk
from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import word
from detmpi.jit.language import ByteMatrix, Key, OutMatrix, stack
from detmpi.jit.load import compiled


class Grid(NamedTuple):
    """A message is `header` bytes of scales, then a code of `bits` bits for each coordinate."""

    dimension: int
    levels: int
    bits: int
    header: int
    width: int  # of the whole message, in bytes


class Quantiser(Additive):
    def __init__(
        self,
        dimension: int,
        levels: int,
        bits: int,
        header: int,
        encode: Callable[..., None],
        add_chunk: Callable[..., None],
    ) -> None:
        """The two kernels take the `Grid` as data, so they are compiled once for all widths."""
        super().__init__(dimension, dimension)
        self.levels, self._width = levels, header + -(-bits * dimension // 8)
        grid = Grid(dimension, levels, bits, header, self._width)
        self._encode, self._add_all = compiled(encode, grid), compiled(add_codes, add_chunk, grid)

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        messages = np.empty((len(vectors), self._width), np.uint8)
        self._encode(draw.key, draw.first_client, np.ascontiguousarray(vectors, float), messages)
        return messages

    def _add(self, messages: Array, draw: Draw, weight: float, out: Floats, divisor: int) -> None:
        messages = np.ascontiguousarray(messages)
        self._add_all(draw.key, draw.first_client, messages, weight, out, divisor)


def can_encode(grid: Grid, vectors: Floats, messages: Array) -> bool:
    return vectors.shape[1] == grid.dimension and messages.shape == (len(vectors), grid.width)


def add_codes(
    add_chunk: Callable[..., None],
    grid: Grid,
    key: Key,
    first_client: int,
    messages: ByteMatrix,
    weight: float,
    out: OutMatrix,
    divisor: int,
) -> None:
    assert can_take(out, len(messages), grid.dimension) and messages.shape[1] == grid.width
    codes = stack(CHUNK, np.int32)
    for client in range(len(messages)):
        stream, row = word(key, first_client + client), out[min(client, len(out) - 1)]
        message, packed = messages[client], messages[client, grid.header :]
        for start in range(0, grid.dimension, CHUNK):
            sums = row[start : start + CHUNK]
            unpack_chunk(codes, start, len(sums), grid.bits, packed)
            add_chunk(grid, stream, message, start, codes, weight, sums)
    divide(out, divisor)
