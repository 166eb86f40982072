"""Whether two sets of timings differ by more than a shared machine's noise.

Noise only adds time, so a side counts by its fastest repeat. docs/comparing.md has the rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, inf, nan
from statistics import median_high, median_low
from typing import NamedTuple

SLOWER, FASTER, NOISE, SAME = "slower", "faster", "within noise", "same"
SIGNIFICANCE = 0.05
ENOUGH_REPEATS = 3  # fewer cannot reach that
MANY_REPEATS = 5  # whose median swings no more than the faster of two


class Margin(NamedTuple):
    """A difference must exceed both."""

    factor: float
    seconds: float

    def parts(self, shorter: float, longer: float) -> bool:
        return longer > self.factor * shorter and longer > shorter + self.seconds


# The factor, from so many repeats on. A single timing swings by up to a half.
FACTORS = {1: 2, 2: 1.5, 3: 1.2, 5: 1.15}
# A short job can fall wholly within a noisy spell, so its repeats together must lose this much,
SECONDS_IN_ALL = 0.1
TIME_SLICE = 0.005  # and each this


def _margin(repeats: int) -> Margin:
    factor = FACTORS[max(count for count in FACTORS if count <= repeats)]
    return Margin(factor, max(SECONDS_IN_ALL / repeats, TIME_SLICE))


@dataclass(frozen=True)
class TimeChange:
    word: str
    old: float
    new: float

    @property
    def ratio(self) -> float:
        return self.new / self.old if self.old else inf if self.new else nan


def judge(old: Sequence[float], new: Sequence[float], slower: float | None = None) -> TimeChange:
    """`slower` replaces the margin's factor. One below 1 demands a speed-up, whatever the noise."""
    repeats = min(len(old), len(new))
    margin, of_medians = _margin(repeats), _margin(2 if repeats >= MANY_REPEATS else 1)
    if slower is not None:
        if slower < 1 and min(new) > slower * min(old):
            return TimeChange(SLOWER, min(old), min(new))
        margin = margin._replace(factor=max(slower, 1))
        of_medians = of_medians._replace(factor=max(slower, of_medians.factor))
    for word, quick, slow, order in (SLOWER, old, new, 1), (FASTER, new, old, -1):
        fastest, typical = (min(quick), min(slow)), (median_high(quick), median_low(slow))
        if margin.parts(*fastest) and _is_significant(quick, slow):
            return TimeChange(word, *fastest[::order])
        if of_medians.parts(*typical):  # stalls that spare a few repeats
            return TimeChange(word, *typical[::order])
    notable = Margin(slower or min(FACTORS.values()), 0)
    for pair in (min(old), min(new)), (median_low(old), median_low(new)):
        if notable.parts(*sorted(pair)):
            return TimeChange(NOISE, *pair)
    return TimeChange(SAME, min(old), min(new))


def judge_once(old: float, new: float, slower: float | None, seconds: float = 0) -> TimeChange:
    """Of what a job does once, however many repeats it has. `seconds` raises the margin's."""
    factor, floor = _margin(1)
    margin = Margin(max(factor, slower or 0), max(floor, seconds))
    if margin.parts(*sorted([old, new])):
        return TimeChange(SLOWER if new > old else FASTER, old, new)
    notable = margin._replace(factor=slower or min(FACTORS.values()))
    return TimeChange(NOISE if notable.parts(*sorted([old, new])) else SAME, old, new)


def _is_significant(quick: Sequence[float], slow: Sequence[float]) -> bool:
    """By the precedence test, which outliers do not weaken, or by the sum of ranks."""
    if min(len(quick), len(slow)) < ENOUGH_REPEATS:
        return True  # the wider margin stands in for it
    ahead = sum(seconds < min(slow) for seconds in quick)
    if comb(len(quick), ahead) / comb(len(quick) + len(slow), ahead) <= SIGNIFICANCE:
        return True
    from scipy.stats import mannwhitneyu  # slow to import

    return bool(mannwhitneyu(quick, slow, alternative="less").pvalue <= SIGNIFICANCE)
