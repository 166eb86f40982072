"""What every compressor must do, tested by sampling.

A compressor claims an ω, and that it is unbiased. Each claim gets a sequential test, which is
easiest to see as a bet against it: each draw multiplies a stake by a factor whose mean is at most
1 if the claim is true. By Ville's inequality the stake then ever grows 10⁹-fold with a chance
below 10⁻⁹, however rare and large the compressor's errors are. Betting ends once it is too slow to
get there, so a true claim takes few draws.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import count, islice, tee
from math import log
from typing import NamedTuple

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.compress.stated import NormBound
from detmpi.compress.trials import ROUNDING, Trials, received
from detmpi.compress.user import UserSketch
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.operators import LowRank, Operator
from detmpi.core.prose import wrapped

# The usual size at which `check_sketch` tests a compressor.
DIMENSION, TAU, CLIENTS = 17, 4, 5
DRAWS = 1500
STANDARD_ERRORS = 5
REPEATABLE = "takes its randomness from the draw alone"
BOUNDED, UNBIASED = "has an error of at most omega", "is unbiased"
CLAIMS = REPEATABLE, BOUNDED, UNBIASED  # a run tests these too
STATED = {
    "variance": "has an error in a matrix norm of at most 1 times its variance",
    "diagonal_bound": "has an error in DASHA's norms of at most 1 times its diagonal bound",
}

_DISPROVED = log(1e9)  # the logarithm of a stake that disproves a claim
_MOST_DRAWS = 4000
_SHARES = 0.5 ** np.arange(1, 11)  # of a stake; small ones gain from errors that are rare
_FEWEST_IN_A_NORM = 256  # draws
_LARGEST_SEARCHED = 256  # dimension at which ω alone is worth d×d arrays
_LEAST_VARIANCE = 128 * ROUNDING  # so that such rounding is never taken for a bias
_UNSTATED_MARGIN = 30  # a measured ω may have missed rare errors

# For each draw: the logarithm of the stake's factor, and an estimate of its growth if the claim is
# false, from which `_wins` tells whether to go on.
Bets = Iterator[tuple[float, float]]


class Figure(NamedTuple):
    measured: float
    standard_error: float
    declared: float | None

    @classmethod
    def of_worst(cls, samples: Iterable[Floats], declared: float | None) -> "Figure":
        worst = max(samples, key=lambda sample: sample.mean())
        return cls(float(worst.mean()), float(worst.std() / len(worst) ** 0.5), declared)

    def __str__(self) -> str:
        declared = "nothing" if self.declared is None else f"{self.declared:.4g}"
        return f"measured {self.measured:.4g} +- {self.standard_error:.2g}, declared {declared}"


class Checks(dict[str, bool]):
    """{check: passed}, with the `figures` of the checks that have a number."""

    def __init__(self) -> None:
        super().__init__()
        self.figures: dict[str, Figure] = {}

    def note(self, check: str, passed: object, figure: Figure | None = None) -> None:
        self[check] = bool(passed)
        if figure:
            self.figures[check] = figure

    def include(self, name: str, others: "Checks") -> None:
        """With that name before each."""
        for check, passed in others.items():
            self.note(f"{name} {check}", passed, others.figures.get(check))

    def __str__(self) -> str:
        lines = []
        for check, passed in self.items():
            lines.append(wrapped(f"{'ok  ' if passed else 'FAIL'}  {check}", 6))
            if check in self.figures:
                lines.append(f"        {self.figures[check]}")
        return "\n".join(lines)


def check_sketch(
    build: Callable[[int, int, int], Sketch], dimension: int = DIMENSION, tau: int = TAU
) -> Checks:
    """Which checks a compressor passes. `build` makes it from the dimension, τ and the clients."""
    sketch, receiver = (build(dimension, tau, CLIENTS) for _ in range(2))
    if sketch.reads_curvature:
        learnt = build(dimension, tau, CLIENTS).learn(*_example(dimension))
        for each in sketch, receiver:
            each.adopt(deepcopy(learnt))
    vectors = (Draw(1, 0).uniforms(CLIENTS, dimension) - 0.4) * np.geomspace(0.2, 3, dimension)

    def arrived(rows: Floats, key: int, first: int = 0, by: Sketch = receiver) -> Floats:
        return by.decode(sketch.encode(rows, Draw(key, first)), Draw(key, first))

    whole, checks = arrived(vectors, 7), Checks()
    alone = [arrived(vectors[i : i + 1], 7, i)[0] for i in range(CLIENTS)]
    with np.errstate(all="ignore"):
        extremes = [arrived(vectors * scale, 7) / scale for scale in (1e-30, 1e30)]
    is_repeated = np.array_equal(whole, arrived(vectors, 7, by=sketch))
    checks.note(REPEATABLE, is_repeated and not _unrepeatable(sketch))
    checks.note(
        "treats a client the same whoever shares its rank", np.allclose(whole, alone, 1e-12, 0)
    )
    checks.note("turns zeros into zeros", not arrived(0 * vectors, 7).any())
    checks.note("stays finite on tiny and huge values", np.isfinite(extremes).all())

    draws, omega = min(DRAWS, max(2**21 // dimension, 16)), sketch.omega if sketch.proven else None
    squares = (
        np.array([e @ e for e in islice(_errors(sketch, vector), draws)])
        for vector in (*_spread_vectors(dimension), _spike(dimension))
    )
    disproof = error_above_omega(sketch) if sketch.proven else None
    checks.note(BOUNDED, not disproof, disproof or Figure.of_worst(squares, omega))
    if sketch.unbiased:
        checks.note(UNBIASED, not is_biased(sketch))
        errors = ((arrived(vectors, key) - vectors).mean(axis=0) for key in range(draws))
        pooled = np.array([e @ e for e in errors]) / np.mean(np.sum(vectors**2, axis=1))
        checks.note(
            "has errors that average out over clients",
            omega is None or _at_most(pooled, omega / CLIENTS),
            Figure.of_worst([pooled], omega and omega / CLIENTS),
        )
    if isinstance(sketch, UserSketch):
        _check_stated(sketch, checks)
    return checks


def _example(dimension: int) -> tuple[Operator, Operator]:
    """An L with correlated features of uneven scales, and W = L⁻¹."""
    basis = np.geomspace(1, 0.05, dimension)[None]
    basis /= np.linalg.norm(basis)
    smoothness = LowRank(np.geomspace(0.5, 2, dimension), basis, np.array([1.0 + dimension]), 1.0)
    return smoothness, smoothness.inverse()


def _check_stated(sketch: UserSketch, checks: Checks) -> None:
    """Each figure is the worst trial vector's error, as a share of its bound."""
    for member, check in STATED.items():
        if member not in sketch.members:
            continue
        sketch.refuse_large(member)
        use = sketch.variance_map if member == "variance" else sketch.diagonal_variance
        sketch.claims = []
        try:
            for norm in _example(sketch.dimension):
                use(norm)
        except InputError as error:
            checks.note(f"{check} ({str(error).partition(f'.{member} ')[2] or error})", False)
            continue
        claims = [claim for claim in sketch.claims if claim.member == member]
        checks.note(check, *_verdict(_trials(sketch), claims))


def _at_most(samples: Floats, bound: float) -> bool:
    """Whether their mean may be within the bound, allowing for noise and an unseen rare outcome."""
    unseen = np.ptp(samples) / len(samples)
    doubt = STANDARD_ERRORS * (samples.std(axis=0) / np.sqrt(len(samples)) + unseen)
    return bool(np.all(samples.mean(axis=0) <= bound + doubt + 1e-12))


def refuse_false_claims(name: str, sketch: Sketch) -> None:
    if member := _unrepeatable(sketch):  # first, since it makes the other claims look false
        raise InputError(
            f"{name}.{member} gives different results for the same input and draw. Take all "
            "randomness from `draw.uniforms`, not from np.random or a generator of your own, and "
            "keep nothing between calls: sender and receiver share only the draw"
        )
    if sketch.proven and (found := error_above_omega(sketch)):
        raise InputError(
            f"{name} states omega = {sketch.omega:.4g}, but on a vector of {sketch.dimension:,} "
            f"values with --tau {sketch.tau} its squared error is about {found.measured:.3g} times "
            "the vector's. State a true bound, or leave omega out to have it measured"
        )
    if sketch.unbiased and is_biased(sketch):
        raise InputError(
            f"{name} claims to be unbiased, but on a vector of {sketch.dimension:,} values with "
            f"--tau {sketch.tau} its errors do not average out. Mend it, or say `unbiased = False`"
        )


def _unrepeatable(sketch: Sketch) -> str | None:
    """The member, if any, whose result depends on more than its arguments."""
    _, uneven = _spread_vectors(sketch.dimension)
    for key in range(_fewest_draws(sketch.dimension)):
        draw = Draw(key, key % sketch.clients)
        sent = [sketch.encode(uneven[None], draw).copy() for _ in range(2)]
        if _differ(*sent):
            return "encode"
        if _differ(*(sketch.decode(message, draw) for message in sent)):
            return "decode"
    return None


def _differ(one: Array, other: Array) -> bool:
    if one.dtype.kind != "f":
        return not np.array_equal(one, other)
    # A threaded sum may round differently each time.
    return not np.allclose(one, other, 1e-5, 1e-12, equal_nan=True)


def error_above_omega(sketch: Sketch) -> Figure | None:
    """The measured E‖S(v) − v‖²/‖v‖² that disproves ω, if one is found."""
    bound = sketch.omega + ROUNDING
    for vector in *_spread_vectors(sketch.dimension), _spike(sketch.dimension):
        squares, seen = tee(e @ e for e in _errors(sketch, vector))
        factors = (log(0.5 + 0.5 * square / bound) for square in squares)
        if drawn := _wins(((factor, factor) for factor in factors), sketch.dimension):
            sample = islice(seen, max(drawn, _fewest_draws(sketch.dimension)))
            return Figure.of_worst([np.array([*sample])], sketch.omega)
    if not (sketch.independent and sketch.omega and sketch.dimension <= _LARGEST_SEARCHED):
        return None
    identity = np.eye(sketch.dimension)
    holds, found = _verdict(
        _trials(sketch), [NormBound("omega", identity, sketch.omega * identity)]
    )
    if holds or not found:
        return None
    return Figure(found.measured * bound, found.standard_error * bound, sketch.omega)


def refuse_false_variances(name: str, sketch: Sketch, claims: Sequence[NormBound]) -> None:
    if not claims:
        return
    trials = _trials(sketch)
    for claim in claims:
        holds, found = _verdict(trials, [claim])
        if found and not holds:
            raise InputError(
                f"{name}.{claim.member} is too small: with --tau {sketch.tau}, in a norm that this "
                "run's step rests on, the squared error of one vector is about "
                f"{found.measured:.3g} times the stated bound. State a true one, or leave it out"
            )


def _trials(sketch: Sketch) -> Trials:
    return Trials(sketch, [*_spread_vectors(sketch.dimension), _spike(sketch.dimension)])


def _verdict(trials: Trials, claims: Sequence[NormBound]) -> tuple[bool, Figure | None]:
    """Whether the claims stand, and the ratio that disproves one, or else that came nearest."""
    figures = []
    for claim in claims:
        for ratios in trials.ratios(claim):
            wins, figure = _bet_on_ratios(ratios, trials.most_draws)
            if wins:
                return False, figure
            figures.append(figure)
    return True, max(figures, key=lambda f: f.measured - 2 * f.standard_error, default=None)


def _bet_on_ratios(ratios: Iterator[Floats], most_draws: int) -> tuple[bool, Figure]:
    """Bet that their mean is above 1. The stake is split among bets, whose mean is fair too."""
    stakes, goal = np.zeros(len(_SHARES)), _DISPROVED + log(len(_SHARES))
    drawn, total, squares = 0, 0.0, 0.0
    while True:
        gains = next(ratios) - 1
        stakes += np.log1p(np.outer(_SHARES, gains)).sum(axis=1)
        drawn, total, squares = drawn + len(gains), total + gains.sum(), squares + np.sum(gains**2)
        excess = total / drawn
        spread = max(squares / drawn - excess**2, 0) ** 0.5
        figure = Figure(float(1 + excess), float(spread / drawn**0.5), 1.0)
        if not stakes.max() < goal:  # NaN too
            return True, figure
        # The least excess that the best of the bets would win on in time.
        visible = max(spread * (2 * goal / most_draws) ** 0.5, goal / most_draws / _SHARES[0])
        is_hopeless = excess + 2 * figure.standard_error < visible
        if drawn >= most_draws or (drawn >= _FEWEST_IN_A_NORM and is_hopeless):
            return False, figure


def is_biased(sketch: Sketch) -> bool:
    variance = max(sketch.omega * (1 if sketch.proven else _UNSTATED_MARGIN), _LEAST_VARIANCE)
    return any(
        _wins(_bets_on_bias(_errors(sketch, vector), variance), sketch.dimension)
        for vector in _spread_vectors(sketch.dimension)
    )


def _bets_on_bias(errors: Iterator[Floats], variance: float) -> Bets:
    """Bet that each error points the same way as the mean of the earlier ones.

    For z of mean 0, exp(z − z²/6) ≤ 1 + z + z²/3, so the mean of exp(z − z²/6 − E[z²]/3) is ≤ 1.
    """
    total = next(errors)
    squares = float(total @ total)
    for seen, error in enumerate(errors, 1):
        mean, bound = total / seen, max(variance, squares / seen)
        z = float(error @ mean) / bound
        yield z - z**2 / 6 - float(mean @ mean) / bound / 3, z / 2
        total, squares = total + error, squares + float(error @ error)


def _wins(bets: Bets, dimension: int) -> int:
    """After how many draws the bets disprove the claim, or 0 if they do not."""
    stake = growth = 0.0
    fewest = _fewest_draws(dimension)
    for drawn, (factor, expected) in enumerate(islice(bets, _MOST_DRAWS), 1):
        stake, growth = stake + factor, growth + expected
        if not stake < _DISPROVED:  # NaN too
            return drawn
        if drawn >= fewest and growth / drawn * _MOST_DRAWS < _DISPROVED:
            break
    return 0


def _fewest_draws(dimension: int) -> int:
    """One draw of a long vector tells as much as many of a short one."""
    return min(max(2**16 // dimension, 2), 64)


def _errors(sketch: Sketch, vector: Floats) -> Iterator[Floats]:
    for key in count(1):
        draw = Draw(key, key % sketch.clients)
        yield received(sketch, vector[None], draw)[0] - vector


def _spread_vectors(dimension: int) -> Iterator[Floats]:
    """Two unit vectors: one of equal entries, the worst for a sparsifier, and an uneven one."""
    uneven = (Draw(0, 0).uniforms(1, dimension)[0] - 0.4) * np.geomspace(0.2, 3, dimension)
    return (vector / np.linalg.norm(vector) for vector in (np.sign(uneven), uneven))


def _spike(dimension: int) -> Floats:
    """A unit vector with one dominant entry: the worst for a quantiser that scales by it."""
    vector = np.full(dimension, 1 / np.sqrt(9 * dimension))
    vector[0] = 1
    return vector / np.linalg.norm(vector)
