"""The default data set: generated, with the look of one-hot census records.

Hidden traits correlate the attributes and the label. A row follows from its number and from a few
thresholds, which the first rows decide. So each rank can make its own rows.
"""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.randomness import Purpose, child, stream, uniforms_at
from detmpi.data.rows import Rows, RowsInMemory, Source, compact_csr

VERSION = 2  # in 1, all rows decided the thresholds
ROWS = 16_384  # by default; and at most so many decide the thresholds
MOST_ROWS, MOST_IN_ONE_PLACE = 10**10, 10**7
LEVELS = (5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 38)  # of each categorical attribute
TRAITS = 3
_AT_A_TIME = 2048  # rows, whose scores fit a cache


def requested_rows(data: str) -> int | None:
    """The size that `synthetic` or `synthetic:ROWS` names; None for other data."""
    name, colon, rows = data.partition(":")
    if name != "synthetic":
        return None
    if colon and not (rows.isdecimal() and len(rows) < 20 and 2 <= int(rows) <= MOST_ROWS):
        raise InputError(f"--data {data}: write synthetic:ROWS, with 2 to {MOST_ROWS:,} rows")
    return int(rows) if colon else ROWS


def source(name: str, count: int, features: int | None, version: int, is_dealt: bool) -> Source:
    """If the rows are to be dealt to ranks, those beyond the first are not yet made."""
    deciding = _in_one_place(count) if version == 1 else min(count, ROWS)
    thresholds = Thresholds.of(deciding)
    matrix, labels = thresholds.rows(np.arange(deciding))
    digest = hashlib.sha256(matrix.indices.tobytes() + labels.tobytes())
    rows: Rows = RowsInMemory(matrix, labels)
    if count > deciding:
        digest.update(str(count).encode())
        if is_dealt:
            rows = UnmadeRows(count, thresholds)
        else:
            rows = RowsInMemory(*thresholds.rows(np.arange(_in_one_place(count))))
    return Source.of(name, Path("synthetic"), "synthetic", digest.hexdigest(), rows, features)


def generate(count: int) -> tuple[csr_array, Floats]:
    return Thresholds.of(min(count, ROWS)).rows(np.arange(count))


def _in_one_place(count: int) -> int:
    if count > MOST_IN_ONE_PLACE:
        raise InputError(
            f"one process would make all {count:,} synthetic rows, and it makes at most "
            f"{MOST_IN_ONE_PLACE:,}. More can only be a job's --data, under --partition shuffle "
            "or contiguous"
        )
    return count


class Thresholds(NamedTuple):
    """Level j of an attribute gets a share ∝ j^−1.5 of the rows, and the label 1 a quarter."""

    of_levels: list[Floats]  # between the scores of each attribute's levels
    of_label: float

    @classmethod
    def of(cls, count: int) -> "Thresholds":
        """From the first `count` rows."""
        numbers, quantiles = np.arange(count), (np.arange(count) + 0.5) / count
        of_levels = []
        for scores, levels in zip(_scores(numbers).T, LEVELS, strict=True):
            shares = np.cumsum(np.arange(1, levels + 1) ** -1.5)
            below = np.searchsorted(quantiles, shares[:-1] / shares[-1], "right")
            of_levels.append(_between(scores, below))
        scores = _label_scores(numbers, _columns(numbers, of_levels))
        return cls(of_levels, float(_between(scores, (count - 1) * 3 // 4 + 1)))

    def rows(self, numbers: Array) -> tuple[csr_array, Floats]:
        columns, labels = np.empty((len(numbers), len(LEVELS)), np.int32), np.empty(len(numbers))
        for start in range(0, len(numbers), _AT_A_TIME):
            some = slice(start, start + _AT_A_TIME)
            columns[some] = _columns(numbers[some], self.of_levels)
            is_high = _label_scores(numbers[some], columns[some]) > self.of_label
            labels[some] = np.where(is_high, 1.0, -1.0)
        pointers = np.arange(len(numbers) + 1) * len(LEVELS)
        return compact_csr(np.ones(columns.size), columns.ravel(), pointers, sum(LEVELS)), labels


class UnmadeRows(Rows):
    """They are made as they are taken."""

    is_portable, index_base, column_names = True, None, ()

    def __init__(self, count: int, thresholds: Thresholds) -> None:
        self.shape, self.nonzeros = (count, sum(LEVELS)), count * len(LEVELS)
        self.classes, self.first_lines = np.array([-1.0, 1.0]), np.zeros(2, int)
        self._thresholds = thresholds
        self._last: tuple[Array | None, Floats] = None, np.empty(0)  # rows taken, and their labels

    def take(self, rows: Array) -> csr_array:
        matrix, labels = self._thresholds.rows(rows)
        self._last = rows, labels
        return matrix

    def codes(self, rows: Array | slice) -> Array:
        (taken, labels), self._last = self._last, (None, np.empty(0))
        if rows is not taken:
            numbers = np.arange(_in_one_place(self.shape[0]))[rows]
            labels = self._thresholds.rows(numbers)[1]
        return np.searchsorted(self.classes, labels)

    def peaks(self) -> Floats:
        return np.ones(self.shape[1])


def _noise(part: int, numbers: Array, width: int) -> Floats:
    """Logistic draws, `width` for each of these rows. Each `part` is a stream of its own."""
    places = numbers[:, None] * width + np.arange(width)
    draws = uniforms_at(child(stream(0, Purpose.DATA), part), places)
    return np.log(draws / (1 - draws))


def _scores(numbers: Array) -> Floats:
    """[rows, attributes]"""
    loadings = _noise(1, np.arange(TRAITS), len(LEVELS))
    return _noise(0, numbers, TRAITS) @ loadings + 2 * _noise(2, numbers, len(LEVELS))


def _columns(numbers: Array, of_levels: list[Floats]) -> Array:
    levels = list(map(np.searchsorted, of_levels, _scores(numbers).T))
    return np.transpose(levels) + np.cumsum([0, *LEVELS[:-1]])


def _label_scores(numbers: Array, columns: Array) -> Floats:
    weights = 0.4 * _noise(3, np.arange(sum(LEVELS)), 1).ravel()
    return weights[columns].sum(axis=1) + _noise(4, numbers, 1).ravel()


def _between(scores: Floats, below: Array | int) -> Floats:
    """What so many scores lie below. It is halfway to the next, so that rounding moves no row."""
    ordered = np.concatenate([[-np.inf], np.sort(scores), [np.inf]])
    return (ordered[below] + ordered[below + 1]) / 2
