"""`coded`: the finest even rounding whose entropy code fits a message of fixed length.

Every message has one step, and one of a few fixed tables of chances. So it needs no length, and
almost no header, which suits vectors of a hundred values.
"""

from functools import cache

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.compress.bits import largest_magnitude
from detmpi.compress.ranges import RangeReader, RangeWriter
from detmpi.core.arrays import Array, Floats
from detmpi.jit.language import Matrix, OutIntMatrix, from_bits, stack
from detmpi.jit.load import compiled

FEWEST_BITS, MOST_BITS = 2, 6  # of a value. Two fit any vector of −1, 0 and 1
_SIZES = 256  # that a rounded value may have, from 0
_SHIFT = 49  # a step is the top of a float64: its exponent, and three bits of its fraction
_STEPS, _OCTAVE = 2**14, 8
_LEAST_STEP, _LARGEST_STEP, _NAN = 2 * _OCTAVE, _STEPS - 2 * _OCTAVE, _STEPS - 1
_RIDGE = 1e-4  # of a norm's diagonal, which bounds how far one error may move other values
_NO_NORM = np.empty((0, 0))


@cache
def _tables() -> Floats:
    """Chances of −255 to 255: Student's and Lomax's laws of many widths, and one for −1, 0 and 1.

    They take only +, × and ÷, which every processor rounds alike.
    """
    sizes = np.abs(np.arange(1.0 - _SIZES, _SIZES))
    widths = np.outer(np.ldexp(1.0, np.arange(-3, 5)), [0.75, 1.0]).reshape(-1, 1)
    light, heavy = 1 + np.square(sizes / widths) / 9, 1 + sizes / widths / 3
    laws = 1 / (light * light * light * light * light), 1 / (heavy * heavy * heavy), sizes < 2
    return np.vstack(laws) + 1e-6


class FixedRate(Sketch):
    """Rounds to the nearest, so it is biased. Its ω is what normal values have, and no bound."""

    unbiased = proven = False

    def __init__(self, dimension: int, bits: int) -> None:
        super().__init__(dimension, dimension)
        self.omega, self._width = 2.5 * 4.0**-bits, 2 + -(-bits * dimension // 8)
        tables = _tables()
        costs = -np.log2(tables / tables.sum(axis=1, keepdims=True))[:, _SIZES - 1 :]
        self._round = compiled(round_to_fit, np.ascontiguousarray(costs), np.empty(dimension))
        self._room = 8 * self._width - np.log2(_STEPS * len(tables))
        self.encode(np.zeros((1, dimension)), Draw(0, 0))  # so that no round imports the coder

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        return self._messages(*self._rounded(vectors, _NO_NORM))

    def encode_in_norm(self, vector: Floats, draw: Draw, norm: Floats) -> Array:
        """Flat coordinates are rounded first, and steeper ones make up for their errors."""
        order, units = np.argsort(-norm.diagonal(), kind="stable"), np.diag(norm.diagonal())
        try:
            factor = np.linalg.cholesky((norm + _RIDGE * units)[np.ix_(order, order)]).T
        except np.linalg.LinAlgError:
            return self.encode(vector[None], draw)
        heads, values = self._rounded(vector[order][None], factor / factor.diagonal()[:, None])
        return self._messages(heads, values[:, order.argsort()])

    def _rounded(self, vectors: Floats, feedback: Floats) -> tuple[Array, Array]:
        heads, values = np.empty((len(vectors), 2), np.int64), np.empty(vectors.shape, np.int64)
        given = (np.ascontiguousarray(array, float) for array in (vectors, feedback))
        self._round(_usable(self._room, self.dimension), *given, heads, values)
        return heads, values

    def _messages(self, heads: Array, values: Array) -> Array:
        tables, strings = _tables(), []
        for (step, table), own in zip(heads.tolist(), values + (_SIZES - 1), strict=True):
            writer = RangeWriter()
            writer.uniform([table * _STEPS + step], len(tables) * _STEPS)
            writer.weighted(own, tables[table])
            strings.append(writer.finish().ljust(self._width, b"\0"))
        joined = np.frombuffer(bytearray().join(strings), np.uint8)
        return joined.reshape(len(values), self._width)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        tables, vectors = _tables(), np.empty((len(messages), self.dimension))
        for message, vector in zip(messages, vectors, strict=True):
            reader = RangeReader(message.tobytes())
            table, step = divmod(int(reader.uniform(1, len(tables) * _STEPS)[0]), _STEPS)
            values = reader.weighted(self.dimension, tables[table]) - (_SIZES - 1)
            np.multiply(values, from_bits(step << _SHIFT), vector)
        return vectors


def _usable(bits: float, count: int) -> float:
    """What the coder may lose by rounding its chances and its interval is kept back."""
    return bits - 0.1 - 0.006 * count


def round_to_fit(
    costs: Array,
    errors: Array,
    room: float,
    vectors: Matrix,
    feedback: Matrix,
    heads: OutIntMatrix,
    values: OutIntMatrix,
) -> None:
    """Each vector's step and table, by bisection, and its values in steps.

    `costs` are the bits of each size under each table. `feedback` is empty, or a norm's Cholesky
    factor with a unit diagonal.
    """
    assert values.shape == vectors.shape and heads.shape == (len(vectors), 2)
    assert vectors.shape[1] == len(errors) and costs.shape[1] == _SIZES
    assert len(feedback) == 0 or feedback.shape == (len(errors), len(errors))
    counts = stack(_SIZES, np.int64)
    for i in range(len(vectors)):
        coarse = max((largest_magnitude(vectors[i]) >> _SHIFT) + _OCTAVE + 1, _LEAST_STEP)
        fine, best, table = max(coarse - 9 * _OCTAVE, _LEAST_STEP), _NAN, 0
        while fine < coarse <= _LARGEST_STEP:
            step = (fine + coarse) // 2
            _round(vectors[i], from_bits(step << _SHIFT), feedback, errors, values[i])
            found = _cheapest(values[i], costs, counts, room)
            if found >= 0:
                coarse, best, table = step, step, found
            else:
                fine = step + 1
        if best != _NAN:
            _round(vectors[i], from_bits(best << _SHIFT), feedback, errors, values[i])
        else:  # zeros, which arrive as NaN if the vector was not finite
            best = _NAN if coarse > _LARGEST_STEP else 0
            for j in range(len(errors)):
                values[i, j] = 0
        heads[i, 0], heads[i, 1] = best, table


def _round(vector: Floats, step: float, feedback: Floats, errors: Floats, values: Array) -> None:
    """With feedback, this is Babai's nearest plane."""
    gain = 1 / step
    for j in range(len(vector) - 1, -1, -1):
        wanted = exact = vector[j] * gain
        for k in range(j + 1, len(feedback)):
            wanted += feedback[j, k] * errors[k]
        values[j] = np.rint(wanted) if abs(wanted) < _SIZES else _SIZES
        errors[j] = exact - values[j]


def _cheapest(values: Array, costs: Array, counts: Array, room: float) -> int:
    """The table that takes the fewest bits, or −1 if none fits the room."""
    largest, best = 0, -1
    for size in range(_SIZES):
        counts[size] = 0
    for j in range(len(values)):
        own = max(values[j], -values[j])
        if own >= _SIZES:
            return -1
        counts[own] += 1
        largest = max(largest, own)
    for table in range(len(costs)):
        bits = 0.0
        for size in range(largest + 1):
            bits += counts[size] * costs[table, size]
        if bits <= room:
            best, room = table, bits
    return best
