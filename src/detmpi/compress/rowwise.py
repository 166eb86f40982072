"""MuLoCo's rounding: a few bits a value, about each row's mean and in units of its deviation σ.

The codes are entropy coded, and so is what describes a row. That is rounded too, at little cost
in error: σ to a power of 2^¼, and the mean to σ/4.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from detmpi.compress import sections
from detmpi.compress.entropy import IntegerCoder
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import PluginError
from detmpi.core.tensors import Layout

LEVELS = "even", "bins"
# In σ, for 1 to 8 bits: how far apart the even levels lie that serve Gaussian values best.
_EVEN_WIDTHS = 1.596, 1.0, 0.586, 0.335, 0.188, 0.104, 0.057, 0.031
_QUARTER_OCTAVES = np.array([1.0, 1.189207115, 1.414213562, 1.681792831])  # `**` may differ by CPU
_LARGEST = float(np.finfo(np.float32).max)


def check_rounding(bits: int, levels: str) -> None:
    if bits not in range(1, len(_EVEN_WIDTHS) + 1):
        raise PluginError(f"bits must be a whole number from 1 to {len(_EVEN_WIDTHS)}, not {bits}")
    if levels not in LEVELS:
        raise PluginError(f"levels must be {' or '.join(LEVELS)}, not {levels!r}")


def is_codable(flat: Array) -> bool:
    """Anything else travels as no bytes and arrives as NaN, so that the run ends as diverged."""
    return bool(flat.min(initial=0) >= -_LARGEST and flat.max(initial=0) <= _LARGEST)


def as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    """Outputs by everything else. A vector is one row."""
    return (shape[0], prod(shape[1:])) if len(shape) > 1 else (1, prod(shape))


class RowRounding:
    """Of matrices with these shapes.

    With `fractions`, a code decodes to the mean of the row's values that have it, to the nearest
    such fraction of a bin. Without, it decodes to the middle of its bin.
    """

    def __init__(
        self, shapes: Sequence[tuple[int, int]], bits: int, levels: str, fractions: int
    ) -> None:
        self._shapes = np.array(shapes, np.int64).reshape(-1, 2)
        self._codes, self._fractions = 2 ** int(bits), fractions
        is_even = levels == "even"
        self._width = _EVEN_WIDTHS[int(bits) - 1] if is_even else 6 / self._codes
        self._middle = (self._codes - is_even) / 2  # the code of a row's mean
        self._matrix_of_row = np.repeat(np.arange(len(shapes)), self._shapes[:, 0])
        # The coder's tables are for small numbers, so codes are numbered from the middle out.
        distances = np.abs(np.arange(self._codes) - self._middle)
        self._outwards = distances.argsort(kind="stable").astype(np.uint8)
        self._ranks = self._outwards.argsort().astype(np.uint8)

    def encode(self, matrices: Sequence[Array]) -> bytes:
        if not matrices:
            return b""
        # Rows of zeros, such as those of unused tokens, are only named.
        live = [matrix.any(axis=1) for matrix in matrices]
        is_live = np.concatenate(live)
        rounded = [
            self._round(m[rows].astype(float)) for m, rows in zip(matrices, live, strict=True)
        ]
        scales, means, offsets, codes = zip(*rounded, strict=True)
        usual = [int(np.median(own)) if len(own) else 0 for own in scales]
        relative = [own - centre for own, centre in zip(scales, usual, strict=True)]
        of_rows, of_codes = self._coders(is_live)
        described = [usual, *relative, *means, np.concatenate(offsets).T.ravel()]
        return sections.join(
            IntegerCoder(len(is_live)).encode(~is_live),
            of_rows.encode(np.concatenate(described)),
            of_codes.encode(np.concatenate(codes)),
        )

    def decode(self, data: bytes, matrices: Sequence[Array]) -> None:
        """Into these, which hold zeros."""
        if not matrices:
            return
        named, described, coded = sections.split(data, 3)
        is_live = IntegerCoder(len(self._matrix_of_row)).decode(named) == 0
        of_rows, of_codes = self._coders(is_live)
        usual, by_row = np.split(of_rows.decode(described), [len(matrices)])
        by_row = by_row.reshape(2 + self._codes * bool(self._fractions), -1)
        deviations = _deviations(by_row[0] + usual[self._matrix_of_row[is_live]])[:, None]
        places = np.arange(self._codes) - self._middle
        if self._fractions:
            places = places + by_row[2:].T / self._fractions
        tables = deviations * (by_row[1, :, None] / 4 + self._width * places)
        tables = tables.clip(-_LARGEST, _LARGEST)[:, self._outwards].astype(np.float32)

        codes = of_codes.decode(coded)
        for matrix in matrices:
            rows, is_live = np.split(is_live, [len(matrix)])
            table, tables = np.split(tables, [count := int(rows.sum())])
            own, codes = np.split(codes, [count * matrix.shape[1]])
            matrix[rows] = np.take_along_axis(table, own.reshape(count, matrix.shape[1]), 1)

    def _round(self, rows: Floats) -> tuple[Array, Array, Array, Array]:
        """Each row's scale, mean and levels, and all codes. It overwrites the rows."""
        mean = rows.mean(axis=1)
        # A constant row needs a scale too.
        deviation = np.maximum(rows.std(axis=1), np.abs(mean) / 256).clip(2.0**-160)
        scales = np.rint(4 * np.log2(deviation)).astype(np.int64)
        deviation = _deviations(scales)
        means = np.rint(4 * mean / deviation)
        rows /= (self._width * deviation)[:, None]
        rows += (self._middle - means / 4 / self._width)[:, None]
        codes = np.rint(rows).clip(0, self._codes - 1).astype(np.uint8)
        offsets = np.empty((len(rows), 0))
        if self._fractions:
            cells = (codes + self._codes * np.arange(len(rows))[:, None]).ravel()
            rows -= codes
            sums = np.bincount(cells, rows.ravel(), size := len(rows) * self._codes)
            members = np.bincount(cells, minlength=size).clip(1)
            offsets = np.rint(self._fractions * sums / members).reshape(-1, self._codes)
        return scales, means.astype(np.int64), offsets.astype(np.int64), self._ranks[codes].ravel()

    def _coders(self, is_live: Array) -> tuple[IntegerCoder, IntegerCoder]:
        """For what describes the rows, with a class for each kind of number; and for the codes."""
        count, kinds = len(self._shapes), 2 + self._codes * bool(self._fractions)
        rows = np.bincount(self._matrix_of_row[is_live], minlength=count)
        by_kind = np.repeat(np.arange(1 + kinds), [count] + [rows.sum()] * kinds)
        # A small matrix would not earn a table of its own.
        sizes = rows * self._shapes[:, 1]
        classes = np.where(sizes < 256 * self._codes, 0, 1 + np.arange(count) % 255)
        return IntegerCoder(by_kind), IntegerCoder(np.repeat(classes.astype(np.uint8), sizes))


def _deviations(scales: Array) -> Floats:
    return np.ldexp(_QUARTER_OCTAVES[scales % 4], (scales // 4).astype(np.int32))


class RowCodec:
    """For a flat vector of tensors with these shapes, and one of the `LEVELS`."""

    def __init__(
        self, shapes: Sequence[Sequence[int]], bits: int = 2, levels: str = "even"
    ) -> None:
        check_rounding(bits, levels)
        matrices = [as_matrix(shape) for shape in shapes if prod(shape)]
        self._layout = Layout.of_shapes(*matrices)
        self._rounding = RowRounding(matrices, bits, levels, 8 if levels == "bins" else 0)

    def encode(self, flat: Array) -> bytes:
        return self._rounding.encode(self._layout.views(flat)) if is_codable(flat) else b""

    def decode(self, data: bytes) -> Array:
        """A flat vector of float32."""
        if not data:
            return np.full(self._layout.size, np.nan, np.float32)
        flat = np.zeros(self._layout.size, np.float32)
        self._rounding.decode(data, self._layout.views(flat))
        return flat
