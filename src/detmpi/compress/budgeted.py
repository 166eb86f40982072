"""Rounding in a weighted norm, as finely as a budget of bytes allows."""

import struct
from functools import cached_property

import numpy as np

from detmpi.compress.entropy import IntegerCoder
from detmpi.core.arrays import Array

HEADER = struct.Struct("<ff")  # s, and the size that ±1 decodes to
ROUND_UP = 0.35  # below a half, since a zero is cheaper to send than a one
LEAST_BUDGET = 96  # bytes, so that a tiny model has room beside the coder's tables
_OCTAVES, _BISECTIONS = 14, 12  # s lies that far below the largest entry, at most
_SAMPLE = 2**17  # of a longer vector, s is sought on at least this many entries


class BudgetCodec:
    """With t = w ∘ values, it sends q = sign(t)·⌊|t|/s + 0.35⌋, for the least s that fits."""

    def __init__(self, weights: Array, classes: Array) -> None:
        self._weights, self._classes, self._coder = weights, classes, IntegerCoder(classes)

    @cached_property
    def _sample(self) -> tuple[Array | slice, IntegerCoder]:
        count = len(self._classes)
        if count < 2 * _SAMPLE:
            return slice(None), self._coder
        # Steps of the golden ratio fall in with no matrix's width.
        places = np.sort((np.arange(_SAMPLE) * 0.6180339887498949 % 1 * count).astype(np.int64))
        return places, IntegerCoder(self._classes[places])

    def encode(self, values: Array, budget: float, finest: float = 0) -> tuple[bytes, Array]:
        """A message of at most `budget` bytes, with s ≥ `finest`, and what it decodes to."""
        t, room = values * self._weights, max(budget, LEAST_BUDGET) - HEADER.size
        peak = float(np.abs(t).max())
        if not 1e-30 < peak < 1e30:  # nothing to send, or the run has diverged
            message = HEADER.pack(0 if peak < 1 else np.nan, 0)
            return message, self.decode(message)
        s = self._step(t, peak, room, finest)
        # The search only estimates the length. Once s is twice the peak, all q are zero.
        while len(code := self._coder.encode(q := _rounded(t, s))) > room and s < 2 * peak:
            s = float(np.float32(s * min(1.002 * (len(code) / room) ** 0.5, 2)))
        ones = np.abs(t[np.abs(q) == 1])
        header = HEADER.pack(s, ones.mean(dtype=float) if len(ones) else s)
        return header + code, self._values(q, *HEADER.unpack(header))

    def _step(self, t: Array, peak: float, room: float, finest: float) -> float:
        places, coder = self._sample
        some = t[places]
        room *= len(some) / len(t)
        fine, coarse = peak / 2**_OCTAVES, 2 * peak
        if finest > fine:
            if coder.length(_rounded(some, finest)) <= room:
                return float(np.float32(finest))
            fine = finest
        for _ in range(_BISECTIONS):
            s = (fine * coarse) ** 0.5
            fine, coarse = (fine, s) if coder.length(_rounded(some, s)) <= room else (s, coarse)
        return float(np.float32(coarse))

    def decode(self, message: bytes) -> Array:
        s, one = HEADER.unpack_from(message)
        if not s > 0:
            return np.full_like(self._weights, s)
        return self._values(self._coder.decode(message[HEADER.size :]), s, one)

    def _values(self, q: Array, s: float, one: float) -> Array:
        values, sent = np.zeros_like(self._weights), np.flatnonzero(q)
        q = q[sent]
        values[sent] = q * np.where(np.abs(q) == 1, one, s) / self._weights[sent]
        return values


def step_of_mean(messages: list[bytes]) -> float:
    """The mean of n messages with like s lies near multiples of s/n, so a finer step is wasted."""
    return float(sum(HEADER.unpack_from(own)[0] for own in messages) / len(messages) ** 2)


def _rounded(t: Array, s: float) -> Array:
    scaled = t / s
    scaled += np.copysign(t.dtype.type(ROUND_UP), t)
    return scaled.astype(np.int32)
