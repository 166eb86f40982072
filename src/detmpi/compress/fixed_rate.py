"""`coded`: the finest even rounding whose entropy code fits a message of fixed length.

Every message has one step, and one of a few fixed tables of chances. So it needs no length, and
almost no header, which suits vectors of a hundred values.
"""

from functools import cache
from math import ceil
from typing import Any

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.compress.bits import largest_magnitude
from detmpi.compress.ranges import (
    RangeReader,
    RangeWriter,
    uniform_bits,
    weighted_bits,
    weighted_model,
)
from detmpi.core.arrays import Array, Floats
from detmpi.jit.language import Matrix, OutIntMatrix, from_bits, stack
from detmpi.jit.load import compiled

FEWEST_BITS, MOST_BITS = 2, 6  # of a value
_SIZES = 256  # that a rounded value may have, from 0
_SHIFT = 49  # a step is the top of a float64: its exponent, and three bits of its fraction
_STEPS, _OCTAVE = 2**14, 8
_LEAST_STEP, _LARGEST_STEP, _NAN = 2 * _OCTAVE, _STEPS - 2 * _OCTAVE, _STEPS - 1
_RIDGE = 1e-4  # of a norm's diagonal, which bounds how far one error may move other values
_LANES = 4  # of counts, so that equal sizes in a row need not wait for each other
_COUNTS = _LANES * _SIZES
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


@cache
def _models() -> list[Any]:
    return [weighted_model(table) for table in _tables()]


class FixedRate(Sketch):
    """Rounds to the nearest, so it is biased. Its ω is what normal values have, and no bound."""

    unbiased = proven = False

    def __init__(self, dimension: int, bits: int) -> None:
        super().__init__(dimension, dimension)
        self.omega = 2.5 * 4.0**-bits
        self._heads = len(_models()) * _STEPS  # made here, so that no round imports the coder
        costs, head = weighted_bits(_tables())[:, _SIZES - 1 :].copy(), uniform_bits(self._heads)
        # Any vector of −1, 0 and 1 fits, so the largest value always arrives.
        least = ceil((head + dimension * costs[-1, 1]) / 8)
        self._width = max(2 + -(-bits * dimension // 8), least)
        self._room = 8 * self._width - head
        self._round = compiled(round_to_fit, costs, np.empty(dimension))
        self._last: tuple[Array, Array, Array] | None = None  # messages, their heads and values

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        return self._messages(*self._rounded(vectors, _NO_NORM))

    def encode_in_norm(self, vector: Floats, draw: Draw, norm: Floats) -> Array:
        """Flat coordinates are rounded first, and steeper ones make up for their errors.

        That widens the values, so the step may be coarser. Plain rounding goes if it does better.
        """
        plain = self._rounded(vector[None], _NO_NORM)
        with np.errstate(all="ignore"):  # whatever is not finite fails the comparisons
            norm = norm / norm.diagonal().max()
            # In float32, so that the last bits of equal entries do not decide.
            order = np.argsort(-norm.diagonal().astype(np.float32), kind="stable")
            heads, values = self._rounded(vector[order][None], _feedback(norm[order][:, order]))
            shaped, peak = (heads, values[:, order.argsort()]), np.abs(vector).max()
            new, old = ((_arrived(*each) - vector) / peak for each in (shaped, plain))
            is_less = new @ new < np.square(vector / peak).sum() and values.any()
            is_better = is_less and new @ norm @ new < old @ norm @ old
        return self._messages(*(shaped if is_better else plain))

    def _rounded(self, vectors: Floats, feedback: Floats) -> tuple[Array, Array]:
        heads, values = np.empty((len(vectors), 2), np.int64), np.empty(vectors.shape, np.int64)
        given = (np.ascontiguousarray(array, float) for array in (vectors, feedback))
        self._round(self._room, *given, heads, values)
        return heads, values

    def _messages(self, heads: Array, values: Array) -> Array:
        strings, symbols = [], np.add(values, _SIZES - 1, dtype=np.int32)
        for (step, table), own in zip(heads.tolist(), symbols, strict=True):
            writer = RangeWriter()
            writer.uniform([table * _STEPS + step], self._heads)
            writer.modelled(own, _models()[table])
            strings.append(writer.finish().ljust(self._width, b"\0"))
        joined = np.frombuffer(bytearray().join(strings), np.uint8)
        self._last = joined.reshape(len(values), self._width), heads, symbols.astype(np.int16)
        return self._last[0]

    def add(self, messages: Array, draw: Draw, rows: Floats, weight: float = 1.0) -> None:
        """A sender knows what it has just rounded, and decoding takes longer than encoding."""
        last, self._last = self._last, None
        if last and messages is last[0]:
            rows += weight * ((last[2] - (_SIZES - 1)) * _sizes_of(last[1][:, 0]))
        else:
            super().add(messages, draw, rows, weight)

    def decode(self, messages: Array, draw: Draw) -> Floats:
        if messages.shape[1] != self._width:  # a reader would pad them
            raise ValueError(f"messages of {messages.shape[1]} bytes do not fit {self._width}")
        vectors, steps = np.empty((len(messages), self.dimension)), []
        for message, vector in zip(messages, vectors, strict=True):
            reader = RangeReader(message.tobytes())
            table, step = divmod(reader.uniform(1, self._heads).item(), _STEPS)
            vector[:] = reader.modelled(self.dimension, _models()[table])
            steps.append(step)
        vectors -= _SIZES - 1
        vectors *= _sizes_of(steps)
        return vectors


def _sizes_of(steps: Any) -> Floats:
    """As a column."""
    return (np.array(steps, np.int64) << _SHIFT).view(float)[:, None]


def _arrived(heads: Array, values: Array) -> Floats:
    return (values * _sizes_of(heads[:, 0]))[0]


def _feedback(norm: Floats) -> Floats:
    """Its upper Cholesky factor with a unit diagonal, or none if it is not positive."""
    diagonal = norm.diagonal()
    try:
        factor = np.linalg.cholesky(norm + np.diag(np.where(diagonal, _RIDGE * diagonal, 1))).T
    except np.linalg.LinAlgError:
        return _NO_NORM
    return factor / factor.diagonal()[:, None]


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
    counts = stack(_COUNTS, np.int64)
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
    if len(feedback) == 0:  # a loop of its own, for vector instructions
        for j in range(len(vector)):
            values[j] = np.int32(np.rint(vector[j] * gain))
        return
    for j in range(len(vector) - 1, -1, -1):
        wanted = exact = vector[j] * gain
        for k in range(j + 1, len(feedback)):
            wanted += feedback[j, k] * errors[k]
        values[j] = np.rint(wanted) if abs(wanted) < _SIZES else _SIZES
        errors[j] = exact - values[j]


def _cheapest(values: Array, costs: Array, counts: Array, room: float) -> int:
    """The table that takes the fewest bits, or −1 if none fits the room."""
    largest, best = 0, -1
    for j in range(len(values)):
        largest = max(largest, max(values[j], -values[j]))
    if largest >= _SIZES:
        return -1
    for cell in range(_LANES * (largest + 1)):
        counts[cell] = 0
    for j in range(len(values)):
        counts[np.uint64(_LANES * max(values[j], -values[j]) + (j & _LANES - 1))] += 1
    for size in range(largest + 1):
        total = 0
        for lane in range(_LANES):
            total += counts[_LANES * size + lane]
        counts[size] = total
    for table in range(len(costs)):
        bits = 0.0
        for size in range(largest + 1):
            bits += counts[size] * costs[table, size]
        if bits <= room:
            best, room = table, bits
    return best
