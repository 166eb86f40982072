"""What a job tells its caller when it ends."""

from dataclasses import dataclass
from math import nan
from pathlib import Path

from detmpi.store.schema import BYTES_DOWN, BYTES_UP, Node


@dataclass(frozen=True)
class RunSummary:
    """One line of the closing table. Bytes are summed over ranks; G is the paper's G_K."""

    name: str
    method: str
    status: str
    rounds: int
    loss: float
    grad_norm2: float
    g: float
    uplink_bytes: int
    downlink_bytes: int
    setup_bytes: int
    seconds: float
    setup_seconds: float
    test_accuracy: float | None
    client_bytes: float = nan  # in both directions, with set-up
    wall_seconds: float = nan  # of the rounds with their observation
    first_loss: float = nan


@dataclass(frozen=True)
class Outcome:
    """What `train` returns, the same on every rank."""

    path: Path
    status: str
    data: str
    runs: tuple[RunSummary, ...]

    def _repr_html_(self) -> str:
        """In a notebook, its ranking."""
        from detmpi.report import closing

        return closing.html(self.path)


def summarise(name: str, run: Node) -> RunSummary:
    facts, arrays, series = run.attributes, run.arrays, run.series
    assert series is not None
    rounds, (loss, norm, _, last_bytes, *_) = facts["rounds"], series.last_values
    if facts["status"] == "interrupted":
        loss, norm, *_ = series.last_observed
    total, count = series.totals_before_last[2], series.counts_before_last[2]
    return RunSummary(
        name=name,
        method=facts["method"],
        status=facts["status"],
        rounds=rounds,
        loss=float(loss),
        grad_norm2=float(norm),
        g=float(total / count) if count else nan,
        uplink_bytes=int(series.cost_totals[:, BYTES_UP].sum()),
        downlink_bytes=int(series.cost_totals[:, BYTES_DOWN].sum()),
        setup_bytes=int(arrays["setup/uplink"].sum() + arrays["setup/downlink"].sum()),
        seconds=float(facts["seconds"]),
        setup_seconds=float(arrays["setup/seconds"].max()),
        test_accuracy=float(arrays["test_accuracy"][-1]) if "test_accuracy" in arrays else None,
        client_bytes=float(
            series.totals_before_last[3] + last_bytes + arrays["setup/client_bytes"]
        ),
        wall_seconds=float(arrays["loop_seconds"][0]),
        first_loss=float(series.first_values[0]),
    )
