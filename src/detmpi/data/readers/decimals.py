"""For kernels: a decimal number in ASCII, as the double that Python's `float` gives.

The method is Eisel and Lemire's, with the powers of ten cut to 64 bits. That leaves about 1 number
in 300 too near the middle of two doubles to tell, and the caller gives those to `float`.
"""

import math
from fractions import Fraction

import numpy as np

from detmpi.jit.language import ByteVector

_ZERO, _NINE, _PLUS, _MINUS, _POINT, _SMALL_E, _CAPITAL_E = b"09+-.eE"
_LEAST_POWER, _GREATEST_POWER = -300, 280  # between these, every result is a normal double
_FULL = np.uint64(10**18)  # one more digit always fits in 64 bits only below this
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
_HUGE_INTEGER = 10**17


def _power_of_ten(power: int) -> tuple[int, float]:
    """Its first 64 bits, and the power of two that their fraction of 2⁶⁴ is multiplied by."""
    twos = math.frexp(10.0**power)[1]
    return math.floor(Fraction(10) ** power * Fraction(2) ** (64 - twos)), 2.0**twos


_POWERS = [_power_of_ten(power) for power in range(_LEAST_POWER, _GREATEST_POWER + 1)]
_LEADING_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
_SCALES = np.array([scale for _, scale in _POWERS])


def byte(text: ByteVector, at: int) -> int:
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


def integer(text: ByteVector, start: int) -> tuple[int, int]:
    """The integer there, up to about `_HUGE_INTEGER`, and its end: `start` if there is none."""
    first = at = _past_sign(text, start)
    size = 0
    while is_digit(byte(text, at)):
        if size < _HUGE_INTEGER:
            size = 10 * size + (byte(text, at) - _ZERO)
        at += 1
    return -size if byte(text, start) == _MINUS else size, at if at > first else start


def number(text: ByteVector, start: int) -> tuple[float, int]:
    """The number there, or NaN if it is too hard, and its end: `start` if there is none."""
    first = _past_sign(text, start)
    digits, power, at = _more_digits(text, first, np.uint64(0))
    count = at - first
    if byte(text, at) == _POINT:
        digits, dropped, end = _more_digits(text, at + 1, digits)
        decimals = end - (at + 1)
        count, power, at = count + decimals, power + dropped - decimals, end
    if byte(text, at) == _SMALL_E or byte(text, at) == _CAPITAL_E:
        exponent, end = integer(text, at + 1)
        if end > at + 1:
            power, at = power + exponent, end
    size = _nearest(digits, power)
    return -size if byte(text, start) == _MINUS else size, at if count else start


def is_digit(code: int) -> bool:
    return _ZERO <= code <= _NINE


def _past_sign(text: ByteVector, at: int) -> int:
    return at + 1 if byte(text, at) == _PLUS or byte(text, at) == _MINUS else at


def _more_digits(text: ByteVector, at: int, digits: np.uint64) -> tuple[np.uint64, int, int]:
    """`digits` with those at `at` appended, how many of them did not fit, and their end."""
    while is_digit(byte(text, at)) and digits < _FULL:
        digits = np.uint64(10) * digits + np.uint64(byte(text, at) - _ZERO)
        at += 1
    fitted = at
    while is_digit(byte(text, at)):
        at += 1
    return digits, at - fitted, at


def _nearest(digits: np.uint64, power: int) -> float:
    """To digits · 10^power, or NaN."""
    if digits == 0 or (power == 0 and digits < _FULL):
        return float(np.int64(digits))
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return math.nan
    highest_bit = (np.float64(digits).view(np.int64) >> 52) - 1023
    shift, place = np.uint64(63 - highest_bit), power - _LEAST_POWER
    low = _upper_product(digits << shift, _LEADING_BITS[place])
    # The exact product is less than 2 above that, and dropped digits add at most 2⁶⁴ / 10¹⁸.
    high = low + np.uint64(2 if digits < _FULL else 21)
    if float(low) != float(high):
        return math.nan
    return float(low) / float(np.uint64(1) << shift) * _SCALES[place]


def _upper_product(a: np.uint64, b: np.uint64) -> np.uint64:
    """The upper 64 bits of a · b."""
    a_high, a_low, b_high, b_low = a >> _HALF, a & _LOW_HALF, b >> _HALF, b & _LOW_HALF
    middle = a_high * b_low + (a_low * b_low >> _HALF)
    other_middle = a_low * b_high + (middle & _LOW_HALF)
    return a_high * b_high + (middle >> _HALF) + (other_middle >> _HALF)
