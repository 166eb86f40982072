"""The losses of linear models, as kernels.

A link takes a tile of rows: `scores[c, first + i]` is row i's product ⟨a, x_c⟩ with output c. It
turns each into the derivative of the row's loss by it, its slope. The loss itself is
parts[i] + log(1 + odds[i]), so that many rows can share one logarithm.
"""

from math import factorial

import numpy as np

from detmpi.core.arrays import Array
from detmpi.jit.language import bits_of, from_bits, fused, stack

# A link goes by a number, so that one compiled kernel serves them all.
Link = int
LOGISTIC, SQUARE, SOFTMAX = range(3)
TILE = 256  # rows at most; their odds, each up to 1, must not overflow when they are joined

_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a float64's exponent in the last bits
_LOG2_HIGH, _LOG2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_TAYLOR = tuple(1 / factorial(power) for power in range(12, -1, -1))


def apply(link: Link, scores: Array, first: int, labels: Array, parts: Array, odds: Array) -> None:
    if link == LOGISTIC:
        logistic(scores, first, labels, parts, odds)
    elif link == SQUARE:
        square(scores, first, labels, parts, odds)
    else:
        softmax(scores, first, labels, parts, odds)


@fused
def logistic(scores: Array, first: int, labels: Array, parts: Array, odds: Array) -> None:
    """log(1 + exp(−m)) = max(−m, 0) + log(1 + exp(−|m|)), for the margin m = b⟨a, x⟩."""
    products = scores[0, first:]
    for i in range(len(labels)):
        odds[i] = _exp_of_minus(abs(products[i]))
    for i in range(len(labels)):
        margin = labels[i] * products[i]
        parts[i] = 0.0 if margin > 0 else -margin
        products[i] = -labels[i] * (odds[i] if margin > 0 else 1.0) / (1 + odds[i])


def square(scores: Array, first: int, labels: Array, parts: Array, odds: Array) -> None:
    """½(⟨a, x⟩ − b)²."""
    products = scores[0, first:]
    for i in range(len(labels)):
        products[i] -= labels[i]
        parts[i], odds[i] = products[i] * products[i] / 2, 0.0


def softmax(scores: Array, first: int, labels: Array, parts: Array, odds: Array) -> None:
    """log Σ_c exp⟨a, x_c⟩ − ⟨a, x_b⟩."""
    peaks, totals, count = stack(TILE, np.float64), stack(TILE, np.float64), len(labels)
    for i in range(count):
        peaks[i], totals[i] = -np.inf, 0.0
    for c in range(len(scores)):
        products = scores[c, first:]
        for i in range(count):
            peaks[i] = max(peaks[i], products[i])
    for c in range(len(scores)):
        products = scores[c, first:]
        for i in range(count):
            if labels[i] == c:
                parts[i] = peaks[i] - products[i]
            products[i] = _exp_of_minus(peaks[i] - products[i])
            totals[i] += products[i]
    for c in range(len(scores)):
        shares = scores[c, first:]
        for i in range(count):
            shares[i] = shares[i] / totals[i] - (labels[i] == c)
    for i in range(count):
        # A total is 2ⁿ·(1 + odds) with odds below 1, so it needs no logarithm of its own.
        n = (bits_of(totals[i]) >> 52) - 1023
        parts[i] += n * np.log(2.0)
        odds[i] = totals[i] * from_bits((1023 - n) << 52) - 1


@fused
def _exp_of_minus(a: float) -> float:
    """For a ≥ 0, to about an ulp. Unlike the C library's, it works on a vector at once.

    exp(−a) = 2ⁿ·exp(r), where n is whole and |r| ≤ ½·log 2.
    """
    a = 600.0 if a > 600 else a  # far below any sum's rounding, and clear of slow subnormals
    shifted = _ROUNDER - a * (1 / np.log(2.0))
    n = shifted - _ROUNDER
    r, series = (-a - n * _LOG2_HIGH) - n * _LOG2_LOW, 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    return series * from_bits(bits_of(shifted) << 52)


def joined(odds: float, more: float) -> float:
    """log(1 + joined) = log(1 + odds) + log(1 + more), and small odds keep their digits."""
    return odds + more + odds * more


def total_loss(parts: Array, odds: Array, count: int) -> float:
    """Of a tile's first `count` rows, which it overwrites. It adds them up in halves."""
    while count > 1:
        half = count // 2
        count -= half
        later_parts, later_odds = parts[count:], odds[count:]
        for i in range(half):
            parts[i] += later_parts[i]
            odds[i] = joined(odds[i], later_odds[i])
    return parts[0] + np.log1p(odds[0])
