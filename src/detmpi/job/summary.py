"""What a job tells its caller when it ends."""

from dataclasses import dataclass
from math import nan
from pathlib import Path

from detmpi.store.layout import BYTES_DOWN, BYTES_UP, Node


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


@dataclass(frozen=True)
class Outcome:
    """What `train` returns, the same on every rank."""

    path: Path
    status: str
    data: str
    runs: tuple[RunSummary, ...]


def summarise(name: str, run: Node) -> RunSummary:
    facts, arrays, series = run.attributes, run.arrays, run.series
    assert series is not None
    rounds = facts["rounds"]
    return RunSummary(
        name=name,
        method=facts["method"],
        status=facts["status"],
        rounds=rounds,
        loss=float(series.last_values[0]),
        grad_norm2=float(series.last_values[1]),
        g=float(series.value_totals_before_last[2] / rounds) if rounds else nan,
        uplink_bytes=int(series.cost_totals[:, BYTES_UP].sum()),
        downlink_bytes=int(series.cost_totals[:, BYTES_DOWN].sum()),
        setup_bytes=int(arrays["setup/uplink"].sum() + arrays["setup/downlink"].sum()),
        seconds=float(facts["seconds"]),
        setup_seconds=float(arrays["setup/seconds"].max()),
        test_accuracy=float(arrays["test_accuracy"][-1]) if "test_accuracy" in arrays else None,
    )
