"""The names and units of the result file; docs/file-format.md describes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detmpi.store.spool import Series

FORMAT_VERSION = 1
OBSERVED = ("loss", "grad_norm2", "grad_norm2_d")
TALLIES = ("client_bytes", "rows_read")  # of a round, and the same on any number of ranks
VALUES = (*OBSERVED, *TALLIES)
PHASES = ("gradient", "compress", "uplink", "server", "downlink")
COSTS = (*(f"seconds/{phase}" for phase in PHASES), "bytes/uplink", "bytes/downlink")
GRADIENT, COMPRESS, UPLINK, SERVER, DOWNLINK, BYTES_UP, BYTES_DOWN = range(len(COSTS))


@dataclass(frozen=True)
class Node:
    """An HDF5 group that is yet to be written."""

    attributes: dict[str, Any]
    arrays: dict[str, Any]
    series: Series | None = None


def unit(path: str) -> str:
    if "seconds" in path:
        return "s"
    if path.endswith(("uplink", "downlink", "memory", "bytes")):
        return "B"
    return "1"


def layer_multipliers(run: dict[str, Any]) -> tuple[float, ...] | None:
    """From a run's attributes, where NaN stands for none."""
    stored = run.get("layer_multipliers")
    return tuple(stored) if isinstance(stored, list | tuple) else None


def multipliers(run: dict[str, Any]) -> str:
    """The factors on the rule's step: one, or one for each layer."""
    overall = run.get("step_multiplier", 1)
    return " ".join(f"{overall * factor:.3g}" for factor in layer_multipliers(run) or [1])
