"""What a result of an earlier format means today. Nothing here runs for a file of this format."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.data.stored import reading_options
from detmpi.store.schema import BYTES_DOWN, BYTES_UP
from detmpi.store.summary import OverRanks

_EIGHT = ["gd", "det-gd", "dcgd", "det-cgd", "marina", "det-marina", "dasha", "det-dasha"]
_ELEVEN = [*_EIGHT, "det-dasha,whiten,sketch=dither:4,downlink=dither:4", "lbfgs", "det-qn"]
# Formats 1 and 2 do not say which options were given. Their jobs took these values for not given.
_DEFAULTS: dict[str, Any] = {
    "data": "synthetic", "scale": "none", "partition": ["shuffle"], "problem": "logistic",
    "widths": [32, 32], "device": "cpu", "precision": "float64", "condition": 1000.0,
    "heterogeneity": 0.5, "penalty": "nonconvex", "weights": "equal", "threads": 1,
    "method": _ELEVEN, "rule": ["theorem"], "whiten": [False], "sketch": ["rand"],
    "downlink": ["none"], "participation": [1.0], "eps2": [0.01], "step_multiplier": [1.0],
    "exchange": ["gather"], "wire": ["float64"], "rounds": [200], "seed": [0], "repeats": 1,
    "shape": ["inverse"], "sync": [False],
}  # fmt: skip
_FILLED_IN = "clients", "smoothness"  # by the job itself, if they were not given


def config(stored: dict[str, Any], facts: Mapping[str, Any], version: int) -> dict[str, Any]:
    """The options with which `Config` repeats the stored job. `facts` are its /data."""
    if version >= 3:
        return stored
    defaulted = {
        name: value
        for name, value in stored.items()
        if name in _FILLED_IN or (name in _DEFAULTS and value == _DEFAULTS[name])
    }
    guessed = reading_options(facts, stored) | _signs_of_targets(stored, facts)
    defaulted |= {name: value for name, value in guessed.items() if stored.get(name) != value}
    # Those jobs ignored any option that they had no use for, and in --method these keys.
    ignored = re.search(r",\s*(rule|shape|smoothness)\s*=", " ".join(stored.get("method", ())))
    excused = [name for name in stored if name != "method" or ignored]
    return stored | defaulted | {"defaulted": defaulted, "if_applicable": excused}


def _signs_of_targets(stored: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Their regressions made ±1 of two-valued targets unasked."""
    if stored.get("problem") not in ("least-squares", "torch-regression") or stored.get("positive"):
        return {}
    signs = json.loads(facts.get("label_mapping", "{}"))
    return {"positive": [label for label, sign in signs.items() if sign > 0]} if signs else {}


def run_attributes(
    stored: Mapping[str, Any], config: Mapping[str, Any], version: int
) -> dict[str, Any]:
    """`outdated`, if the run's method has been corrected since. Such a run cannot go on."""
    reason = _fault_of(stored, config) if version < 3 else None
    return {"outdated": reason} if reason else {}


def _fault_of(run: Mapping[str, Any], config: Mapping[str, Any]) -> str | None:
    method = run.get("method")
    if method in ("fedavg", "scaffold") and config.get("weights") == "rows":
        return "it scaled the clients' local steps, and not their moves, by their rows"
    if method == "det-qn":
        return "it compressed its steps back, and never checked its matrix against other clients"
    if method == "lbfgs" and (run.get("downlink"), run.get("wire")) != ("none", "float64"):
        return "its steps back did not arrive exactly"
    return None


def messages(run: Mapping[str, Any], costs: OverRanks, dimension: int) -> list[Floats]:
    """The MESSAGES of a run that did not record them, as far as its bytes tell: one each way."""
    exchange, of_a_rank = run.get("exchange"), costs.mean[:, BYTES_UP]
    is_whole = of_a_rank == dimension * np.dtype(run.get("wire", "float64")).itemsize
    if run.get("sketch") == "none":
        is_whole[:] = True
    elif is_whole[1:].all() and run.get("p") != 1:
        is_whole[1:] = False  # a rank's compressed messages just happen to add up to that
    went_down = (costs.server[:, BYTES_DOWN] > 0) & (exchange != "peers")
    summed = np.where(is_whole & (exchange in ("reduce", "peers")), of_a_rank, 0)
    return [(of_a_rank > 0).astype(float), went_down.astype(float), summed]
