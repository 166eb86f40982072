"""Test what a compressor claims, its ω and that it is unbiased, by betting against it.

Each draw multiplies a stake by a factor whose mean is at most 1 if the claim is true. By Ville's
inequality the stake then ever grows 10⁹-fold with a chance below 10⁻⁹, however rare and large the
compressor's errors are. Betting ends once it is too slow to get there, so a true claim takes few
draws.
"""

from collections.abc import Iterator
from itertools import count, islice
from math import log

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError

_PROOF = log(1e9)
_MOST_DRAWS = 4000
_ROUNDING = 2.0**-16  # of ‖v‖²: values may travel as bfloat16 without a word in ω
_LEAST_VARIANCE = 128 * _ROUNDING  # a bet on a bias then cannot prove one of that size
_UNSTATED_MARGIN = 30  # a measured ω may have missed rare errors

Bets = Iterator[tuple[float, float]]  # the logarithm of each factor, and the pace that it suggests


def refuse_false_claims(name: str, sketch: Sketch) -> None:
    if sketch.proven and (found := error_above_omega(sketch)):
        raise InputError(
            f"{name} states omega = {sketch.omega:.4g}, but on a vector of {sketch.dimension:,} "
            f"values with --tau {sketch.tau} its squared error is about {found:.3g} times the "
            "vector's. State a true bound, or leave omega out to have it measured"
        )
    if sketch.unbiased and is_biased(sketch):
        raise InputError(
            f"{name} claims to be unbiased, but on a vector of {sketch.dimension:,} values with "
            f"--tau {sketch.tau} its errors do not average out. Mend it, or say `unbiased = False`"
        )


def error_above_omega(sketch: Sketch) -> float | None:
    """A measured E‖S(v) − v‖²/‖v‖² that disproves ω, if one is found."""
    bound = sketch.omega + _ROUNDING
    for vector in *_spread_vectors(sketch.dimension), _spike(sketch.dimension):
        factors = (log(0.5 + 0.5 * (e @ e) / bound) for e in _errors(sketch, vector))
        if _wins(((factor, factor) for factor in factors), sketch.dimension):
            sample = islice(_errors(sketch, vector), _fewest_draws(sketch.dimension))
            return float(np.mean([e @ e for e in sample]))
    return None


def is_biased(sketch: Sketch) -> bool:
    variance = max(sketch.omega * (1 if sketch.proven else _UNSTATED_MARGIN), _LEAST_VARIANCE)
    return any(
        _wins(_bets_on_bias(_errors(sketch, vector), variance), sketch.dimension)
        for vector in _spread_vectors(sketch.dimension)
    )


def _bets_on_bias(errors: Iterator[Floats], variance: float) -> Bets:
    """That each error leans the way of the earlier ones' mean.

    For z of mean 0, exp(z − z²/6) ≤ 1 + z + z²/3, so the mean of exp(z − z²/6 − E[z²]/3) is ≤ 1.
    """
    total = next(errors)
    squares = float(total @ total)
    for seen, error in enumerate(errors, 1):
        mean, bound = total / seen, max(variance, squares / seen)
        z = float(error @ mean) / bound
        yield z - z**2 / 6 - float(mean @ mean) / bound / 3, z / 2
        total, squares = total + error, squares + float(error @ error)


def _wins(bets: Bets, dimension: int) -> bool:
    stake = pace = 0.0
    fewest = _fewest_draws(dimension)
    for drawn, (factor, suggested) in enumerate(islice(bets, _MOST_DRAWS), 1):
        stake, pace = stake + factor, pace + suggested
        if not stake < _PROOF:  # NaN too
            return True
        if drawn >= fewest and pace / drawn * _MOST_DRAWS < _PROOF:
            break
    return False


def _fewest_draws(dimension: int) -> int:
    """One draw of a long vector tells as much as many of a short one."""
    return min(max(2**16 // dimension, 2), 64)


def _errors(sketch: Sketch, vector: Floats) -> Iterator[Floats]:
    for key in count(1):
        draw = Draw(key, key % sketch.clients)
        yield sketch.decode(sketch.encode(vector[None], draw), draw)[0] - vector


def _spread_vectors(dimension: int) -> Iterator[Floats]:
    """Of length 1: with equal sizes, the worst for a sparsifier, and with unequal ones."""
    uneven = (Draw(0, 0).uniforms(1, dimension)[0] - 0.4) * np.geomspace(0.2, 3, dimension)
    return (vector / np.linalg.norm(vector) for vector in (np.sign(uneven), uneven))


def _spike(dimension: int) -> Floats:
    """One value holds nine tenths of the square: the worst for a quantiser that scales by it."""
    vector = np.full(dimension, 1 / np.sqrt(9 * dimension))
    vector[0] = 1
    return vector / np.linalg.norm(vector)
