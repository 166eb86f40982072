"""What if the network were another: measured computing, and traffic on a modelled link."""

from dataclasses import dataclass
from math import inf
from typing import Any

from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Curves
from detmpi.report.analysis.traffic import Traffic, TrafficModel, placement
from detmpi.report.analysis.variants import Variant
from detmpi.store.calibration import Link

NEVER, ALWAYS = (0.0, 0.0), (0.0, inf)  # as ranges of bandwidths


@dataclass(frozen=True)
class Scenario:
    link: Link
    clients: int | None = None  # each on a rank of its own; None keeps the measured ranks
    ranks_per_node: int | None = None  # None keeps the measured hosts, if there were several


@dataclass(frozen=True)
class ModelledTime:
    seconds: float  # on the scenario's link
    fixed_seconds: float  # the part of those that no bandwidth saves
    link_bytes: float

    @classmethod
    def of(cls, traffic: Traffic, link: Link) -> "ModelledTime":
        return cls(
            float(traffic.seconds(link)),
            float(traffic.fixed(link.latency)),
            float(traffic.up + traffic.down),
        )


@dataclass(frozen=True)
class Prediction:
    """A variant's time to the target, which is infinite if it missed the target."""

    variant: Variant
    rounds: ModelledTime
    with_setup: ModelledTime
    hosts: int
    # If it compresses: the most similar variant that does not, and the range of bandwidths in
    # which it beats that twin, with and without set-up.
    twin: Variant | None = None
    pays: tuple[float, float] = NEVER
    pays_in_rounds: tuple[float, float] = NEVER

    @property
    def has_link(self) -> bool:
        return self.hosts > 1


def predictions(comparison: Comparison, scenario: Scenario) -> list[Prediction]:
    """The fastest first."""
    link, ranked = scenario.link, comparison.ranked()
    models = {v: _model(v, scenario) for v in ranked if v.to_target["seconds"] < inf}

    def predicted(variant: Variant) -> Prediction:
        if variant not in models:
            never = ModelledTime(inf, inf, 0.0)
            host_of = placement(variant.timed[0], scenario.clients, scenario.ranks_per_node)
            return Prediction(variant, never, never, len(set(host_of)))
        ours = models[variant]
        in_all = ours.rounds + ours.setup
        times = ModelledTime.of(ours.rounds, link), ModelledTime.of(in_all, link)
        alike = [
            v for v in models if (models[v].ranks, models[v].hosts) == (ours.ranks, ours.hosts)
        ]
        rivals = [v for v in alike if not _is_compressed(v)]
        if not (ours.hosts > 1 and _is_compressed(variant) and rivals):
            return Prediction(variant, *times, ours.hosts)
        twin = min(rivals, key=lambda rival: _differences(variant, rival))
        theirs = models[twin]
        pays = paying_bandwidths(in_all, theirs.rounds + theirs.setup, link.latency)
        pays_in_rounds = paying_bandwidths(ours.rounds, theirs.rounds, link.latency)
        return Prediction(variant, *times, ours.hosts, twin, pays, pays_in_rounds)

    return sorted(map(predicted, ranked), key=lambda prediction: prediction.with_setup.seconds)


def _model(variant: Variant, scenario: Scenario) -> TrafficModel:
    """Of the repeat with the median number of rounds."""
    runs = sorted(variant.timed, key=lambda run: run.to_target["rounds"])
    return TrafficModel(runs[len(runs) // 2], scenario.clients, scenario.ranks_per_node)


def _is_compressed(variant: Variant) -> bool:
    stored = variant.runs[0].attributes
    return "aggregated" in stored or any(stored[way] != "none" for way in ("sketch", "downlink"))


def _differences(variant: Variant, rival: Variant) -> list[bool]:
    """A sort key, most important trait first, for finding the most similar uncompressed run."""

    def traits(run: Curves) -> list[Any]:
        names = "exchange", "wire", "method", "shape", "participation", "batch", "step_multiplier"
        has_setup, is_scalar = run.setup_uplink > 0, run.attributes["shape"] == "identity"
        return [has_setup, is_scalar, *(str(run.attributes.get(name)) for name in names)]

    pairs = zip(traits(variant.runs[0]), traits(rival.runs[0]), strict=True)
    # Among equals, plain descent: a method with momentum has no proven step.
    return [*(ours != theirs for ours, theirs in pairs), not rival.runs[0].is_proven]


def paying_bandwidths(compressed: Traffic, whole: Traffic, latency: float) -> tuple[float, float]:
    """The lowest and the highest bandwidth, in bytes a second, at which `compressed` is faster."""
    saved_bytes = whole.up + whole.down - compressed.up - compressed.down
    lost_seconds = compressed.fixed(latency) - whole.fixed(latency)
    if saved_bytes * lost_seconds <= 0:
        return ALWAYS if saved_bytes > 0 or lost_seconds < 0 else NEVER
    break_even = saved_bytes / lost_seconds
    return (0.0, break_even) if saved_bytes > 0 else (break_even, inf)
