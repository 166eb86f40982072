"""Dg for a dense step D = γW. The product is bound by memory, so it reads one triangle alone."""

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.operators.base import Map
from detmpi.core.operators.explicit import Dense
from detmpi.jit.language import OutVector, Vector, in_any_order
from detmpi.jit.load import compiled

_LINE = 8  # numbers in a cache line


def compile_dense_step() -> None:
    """Ahead of `dense_step`, which is timed as set-up."""
    compiled(symmetric_product, *np.empty((3, 0)))


def dense_step(gamma: float, w: Dense) -> Map:
    d, size = w.dimension, _whole_lines(w.dimension)
    multiply = compiled(symmetric_product, _panels(gamma, w.matrix), _zeros(size), _zeros(size))

    def apply(g: Floats) -> Floats:
        try:
            multiply(g, out := np.empty(d))
        except TypeError:  # a kernel takes only a contiguous vector of float64
            return gamma * w.apply(g)
        return out

    return apply


def symmetric_product(panels: Array, v: Array, sums: Array, g: Vector, out: OutVector) -> None:
    """out = Tg + Tᵀg, from the `_panels` of T. `v` and `sums` are scratch, filled up with zeros."""
    assert len(g) == len(out) and _whole_lines(len(g)) == len(v) == len(sums)
    for j in range(len(g)):
        v[j] = g[j]
    for j in range(len(sums)):
        sums[j] = 0.0
    start = 0
    for top in range(0, len(g), 4):
        width = _whole_lines(top + 4)
        _add_panel(panels[start : start + 4 * width], top, width, v, sums)
        start += 4 * width
    for j in range(len(out)):
        out[j] = sums[j]


@in_any_order
def _add_panel(panel: Array, top: int, width: int, v: Array, sums: Array) -> None:
    a, b, c, d = panel[:width], panel[width:], panel[2 * width :], panel[3 * width :]
    v_a, v_b, v_c, v_d = v[top], v[top + 1], v[top + 2], v[top + 3]
    a_v = b_v = c_v = d_v = 0.0
    for j in range(width):
        a_v += a[j] * v[j]
        b_v += b[j] * v[j]
        c_v += c[j] * v[j]
        d_v += d[j] * v[j]
        sums[j] += v_a * a[j] + v_b * b[j] + v_c * c[j] + v_d * d[j]
    sums[top] += a_v
    sums[top + 1] += b_v
    sums[top + 2] += c_v
    sums[top + 3] += d_v


def _panels(gamma: float, matrix: Floats) -> Floats:
    """The lower triangle T with T + Tᵀ = γ·matrix, by four rows of equal width at a time."""
    widths = {top: _whole_lines(top + 4) for top in range(0, len(matrix), 4)}
    panels, start = _zeros(4 * sum(widths.values())), 0
    for top, width in widths.items():
        for i, row in enumerate(panels[start : start + 4 * width].reshape(4, width), top):
            if i < len(matrix):
                row[:i], row[i] = gamma * matrix[i, :i], gamma * matrix[i, i] / 2
        start += 4 * width
    return panels


def _whole_lines(count: int) -> int:
    return (count + _LINE - 1) // _LINE * _LINE


def _zeros(count: int) -> Floats:
    """They begin on a cache line, so that no load straddles two.

    The room after them keeps the next array so far away that `_add_panel` has only one order.
    """
    room = np.zeros(count + 16 * _LINE)
    return room[-room.ctypes.data // 8 % _LINE :][:count]
