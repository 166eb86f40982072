"""The file that `detmpi calibrate` writes: times of round trips, and the line fitted to them."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.formatting import size
from detmpi.store import migrate
from detmpi.store.files import attributes_of, explained, open_ours
from detmpi.store.schema import Node

MOST_SCATTER = 2  # a size's median trip over its 10th percentile
LEAST_GROWTH = 1.5  # the largest size's trip over the smallest's
MOST_RESIDUAL = 0.5
PERCENTILES = {"seconds_p10": 10, "seconds": 50, "seconds_p90": 90}


@dataclass(frozen=True)
class Link:
    """Seconds for one hop, and bytes a second towards the server and away from it."""

    latency: float
    uplink: float
    downlink: float


class Fit(NamedTuple):
    """A round trip takes `fixed` + `per_byte`·size seconds."""

    fixed: float
    per_byte: float
    residual: float  # the root mean square of log(fitted/measured)


def fit(sizes: Array, trips: Floats) -> Fit:
    """Least squares on logarithms, so that all sizes count alike and no term is negative."""
    from scipy.optimize import least_squares

    def errors(logs: Floats) -> Floats:
        return np.logaddexp(logs[0], logs[1] + np.log(sizes)) - np.log(trips)

    found = least_squares(errors, np.log([trips[0], trips[-1] / sizes[-1]]))
    fixed, per_byte = np.exp(found.x)
    return Fit(fixed, per_byte, float(np.sqrt(np.mean(found.fun**2))))


def doubt(sizes: Array, fastest: Floats, trips: Floats) -> str | None:
    """Why no latency and bandwidth follow from these 10th and 50th percentiles; None if they do."""
    if not ((fastest > 0) & (trips > 0) & (trips < inf)).all():
        return "some times are not positive"
    if (scattered := trips > MOST_SCATTER * fastest).any():
        return f"the times at {size(sizes[scattered][0])} scatter, as on a busy machine"
    if trips[-1] < LEAST_GROWTH * trips[0]:
        return (
            f"{size(sizes[-1])} takes hardly longer than {size(sizes[0])}, so the bandwidth is "
            "unknown; raise --largest"
        )
    if (residual := fit(sizes, trips).residual) > MOST_RESIDUAL:
        return f"no latency and bandwidth fit the times (residual {residual:.0%})"
    return None


def record(sizes: Array, trips: list[Floats], hops: int, copies: int) -> Node:
    """One collective, from each size's trips. It puts `copies` messages on the server's link."""
    spread = np.array([np.percentile(times, list(PERCENTILES.values())) for times in trips]).T
    if reason := doubt(sizes, spread[0], spread[1]):
        raise InputError(reason)
    line, answer = fit(sizes, spread[1]), spread[0].min() / 2
    return Node(
        {
            "latency": line.fixed / (2 * hops),
            "bandwidth": copies / line.per_byte,
            "residual": line.residual,
            "answer_seconds": answer,
        },
        {
            "bytes": sizes,
            **dict(zip(PERCENTILES, spread - answer, strict=True)),
            "trips": [len(times) for times in trips],
            "trip_seconds": np.concatenate(trips),
        },
    )


def read_link(path: Path) -> Link:
    with explained(path), open_ours(path) as file:
        if "runs" in file:
            raise InputError(f"{path} is no calibration; make one with `detmpi calibrate`")
        found = []
        for name in "gather", "broadcast":
            group = file["collectives"][name]
            facts = attributes_of(group)
            sizes, fastest, seconds = (group[n][()] for n in ("bytes", "seconds_p10", "seconds"))
            if not sizes.shape == fastest.shape == seconds.shape or len(sizes) < 2:
                raise ValueError(f"the times of {name} do not match its sizes")
            answer = migrate.answer_seconds(facts, seconds)
            reason = doubt(sizes, fastest + answer, seconds + answer)
            if not (0 < facts["latency"] < inf and 0 < facts["bandwidth"] < inf):
                reason = "its latency or bandwidth is not positive"
            if reason:
                raise InputError(f"{path} is no sound calibration. Of {name}, {reason}")
            found.append(facts)
        return Link(found[0]["latency"], found[0]["bandwidth"], found[1]["bandwidth"])
