"""What the files of earlier versions mean today, so that all other code knows only one format.

The readers pass what they find through the functions here, which fill in what it lacks. Only the
first format of prepared data is read elsewhere: in data/readers/prepared.py, a layer below.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.core.plugins import is_reference
from detmpi.data.messages import storable
from detmpi.data.options import READ_OPTIONS
from detmpi.data.partition import Partition, from_offsets, partition
from detmpi.data.readers import formats
from detmpi.data.table_layout import column_option, one_hot_columns
from detmpi.data.tables import cells
from detmpi.store.schema import BYTES_DOWN, BYTES_UP
from detmpi.store.summary import OverRanks

Facts = Mapping[str, Any]  # the attributes of a group, or a job's options

# ---- A job's options ----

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


def config(stored: dict[str, Any], data: Facts, version: int) -> dict[str, Any]:
    """The options with which `Config` repeats the stored job. `data` is the result's /data."""
    stored = {"tag": None} | stored
    if version >= 3:
        return stored
    defaulted = {
        name: value
        for name, value in stored.items()
        if name in _FILLED_IN or (name in _DEFAULTS and value == _DEFAULTS[name])
    }
    guessed = reading_options(data, stored) | _positive_labels(data, stored)
    defaulted |= {name: value for name, value in guessed.items() if stored.get(name) != value}
    # Those jobs ignored any option that they had no use for, and in --method these keys.
    ignored = re.search(r",\s*(rule|shape|smoothness)\s*=", " ".join(stored.get("method", ())))
    excused = [name for name in stored if name != "tag" and (name != "method" or ignored)]
    return stored | defaulted | {"defaulted": defaulted, "if_applicable": excused}


def _positive_labels(data: Facts, stored: Facts) -> dict[str, Any]:
    """A regression turned two-valued targets into ±1, which now takes --positive."""
    if stored.get("problem") not in ("least-squares", "torch-regression") or stored.get("positive"):
        return {}
    signs = json.loads(data.get("label_mapping", "{}"))
    return {"positive": [label for label, sign in signs.items() if sign > 0]} if signs else {}


def reading_options(data: Facts, stored: Facts) -> dict[str, Any]:
    """The options that read a table as the stored job did, which guessed what is now asked for."""
    given = {name: stored[name] for name in READ_OPTIONS if stored.get(name) is not None}
    path = Path(data.get("source", ""))
    has_guessed = "missing" not in data  # guessing ended when that attribute came
    is_prepared = storable(path.name) != data.get("name")  # it has the name of its source
    if is_prepared or not has_guessed:
        return given
    kind = stored.get("format") or formats.by_ending(path)
    if "label_column" not in data:  # the first release took column 1
        return {"label_column": "1"} | given if kind == "csv" else given

    number, name, line = str(data["label_column"]), data["label_name"], int(data["header_line"])
    guessed: dict[str, Any] = {"label_column": column_option(number, name)}
    is_text = line or (name == number and kind in ("csv", None) and path.is_absolute())
    # One --header holds for every file, so the files must agree. The label's name finds it too.
    test = json.loads(data.get("test_reading", "{}"))
    may_be_folder = not path.suffix or path.is_dir()
    if is_text and test.get("header_line", line) == line and not (line and may_be_folder):
        guessed["header"] = str(line or "none")
    dropped = given.get("drop_column", ())
    is_named = "1" in dropped or "column:1" in stored.get("partition", ())
    if json.loads(data["left_out_columns"]).get("1") == "1" and not (line or is_named):
        given["drop_column"] = ["1", *dropped]  # row numbers were left out unasked
    if "text" in given.get("one_hot", ()):
        given["one_hot"] = one_hot_columns(data) or None
    # A job that took NA for a class cannot go on. This lets its table load, so that the
    # comparison of the data can say why.
    if any(map(cells.is_absent, json.loads(data["label_mapping"]))):
        guessed["missing"] = "drop"
    return guessed | given


# ---- Its data and shards ----


def data_attributes(stored: Facts) -> dict[str, Any]:
    """What to add to a result's /data."""
    return {name: stored.get(name, 1) for name in ("partition_version", "synthetic_version")}


class LabelColumn(str):
    """The number of a table's column of labels, which equals other spellings of that column.

    Results store its number and its name. Those of the first release have only --label-column,
    which may be either, and took column 1 without it.
    """

    name: str | None
    has_number: bool

    @classmethod
    def of(cls, data: Facts, config: Facts) -> LabelColumn:
        column = cls(data.get("label_column") or config.get("label_column") or 1)
        column.name = data.get("label_name", config.get("label_column"))
        column.has_number = "label_column" in data
        return column

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LabelColumn) or (self.has_number and other.has_number):
            return str(self) == str(other)
        same_name = self.name and other.name and self.name.casefold() == other.name.casefold()
        return bool(same_name) or str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0  # equal ones may have nothing in common that could be hashed

    def described(self) -> str:
        return f"column {self}" + (f" {self.name!r}" if self.name not in (None, str(self)) else "")


def misreadings(stored: Facts, now: Facts, differences: list[str]) -> list[str]:
    """What to add to the `differences` between a result's /data and the same table read today."""
    if "encoding" in stored or "encoding" not in now:  # today's reader made it, or it is no table
        return []
    found = []
    if now["encoding"] == "cp1252" and one_hot_columns(now):
        found.append("its categories were not read as cp1252, which may order them otherwise")
    if found or differences:
        found.append("if you changed no option, the table was misread then: run the job anew")
    return found


def _to_nearest(class_sizes: Array, shares: Floats, key: int) -> Array:
    ends = class_sizes[:, None] * np.cumsum(shares, axis=1)
    return np.diff(np.rint(ends), prepend=0).astype(np.int64)


def _to_nearest_unless_far_off(class_sizes: Array, shares: Floats, key: int) -> Array:
    counts, exact = _to_nearest(class_sizes, shares, key), class_sizes[:, None] * shares
    excess, fractions = (counts - exact).sum(axis=0), exact % 1
    matters = abs(excess).max() > 2 and abs(excess).sum() > 0.01 * counts.sum()
    beyond_chance = excess @ excess > 3 * np.sum(fractions * (1 - fractions))
    return from_offsets(class_sizes, shares, key) if matters and beyond_chance else counts


def _first_partition(*arguments: Any, labels_are_real: bool) -> Partition:
    """It took every label as a class, real numbers too."""
    return partition(*arguments, rounding=_to_nearest)


# By /data's partition_version. A stored job resumes on the shards that it had.
PARTITIONS: dict[int, Callable[..., Partition]] = {
    1: _first_partition,
    2: partial(partition, rounding=_to_nearest_unless_far_off),
}

# ---- A run's attributes and checkpoint ----

# The first release's methods whose every rule, up to the theorem's step, proves the bound on G.
_BOUNDED = "gd", "det-gd", "marina", "det-marina", "det-cgd2-vr", "dasha", "det-dasha", "ef21"


def run_attributes(stored: Facts, config: Facts, version: int) -> dict[str, Any]:
    """What to add to a run's attributes. One that becomes `outdated` cannot go on."""
    method = stored.get("method")
    usual = {
        "parameters": "{}",
        "tuned": "",
        "downlink": "none",
        "billing": 1,
        "bounded": method in _BOUNDED or (method, stored.get("rule")) == ("diana", "sharp"),
    }
    added = {name: value for name, value in usual.items() if name not in stored}
    fault = version < 3 and _corrected_fault(stored, config)
    if fault := fault or _earlier_coding(stored) or _overbilled(stored):
        added["outdated"] = fault
    return added


def _earlier_coding(run: Facts) -> str | None:
    """Today's messages came with the parameter `in_norm`, and det-qn's damping with `fading`."""
    method, sketch = run.get("method"), run.get("sketch", "none")
    if method not in ("det-qn", "lbfgs", "dane", "giant"):
        return None
    if ("fading" if method == "det-qn" else "in_norm") in json.loads(run.get("parameters", "{}")):
        return None
    if method == "det-qn":
        return "it planned other moves, and sent other messages"
    if method == "lbfgs":
        is_coded = sketch != "none" or run.get("wire") in ("float16", "bfloat16")
        return "it sent each gradient a round earlier" if is_coded else None
    is_coded = (sketch, run.get("downlink", "none")) != ("none", "none")
    return "its messages had other scales" if is_coded else None


def _overbilled(run: Facts) -> str | None:
    if run.get("billing", 1) > 1:
        return None
    if run.get("participation", 1) < 1:
        return "its absent clients were billed for every broadcast"
    if run.get("method") == "scaffold" and run.get("downlink", "none") != "none":
        return "it sent c whole"
    return None


def _corrected_fault(run: Facts, config: Facts) -> str | None:
    method = run.get("method")
    if method in ("fedavg", "scaffold") and config.get("weights") == "rows":
        return "it scaled the clients' local steps, and not their moves, by their rows"
    if method == "lbfgs" and (run.get("downlink"), run.get("wire")) != ("none", "float64"):
        return "its steps back did not arrive exactly"
    return None


def checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """A run's arrays, with a layout for a checkpoint that has none.

    Each dataset was one attribute of the method. Matrices were the clients', the rest the server's.
    """
    prefix, layout_path = "checkpoint/state/", "checkpoint/layout"
    state = {path: value for path, value in arrays.items() if path.startswith(prefix)}
    if layout_path in arrays or not state:
        return arrays
    layout = {
        path.removeprefix(prefix): (
            "client" if len(value.shape) > 1 else "server",
            {"array": path} if value.shape else value.item(),
        )
        for path, value in state.items()
    }
    return arrays | {layout_path: np.frombuffer(json.dumps(layout).encode(), np.uint8)}


# ---- A run's datasets ----


class StoredRun(Protocol):
    """What the derivations below use of `store.run.Run`."""

    attributes: dict[str, Any]
    rounds: int
    ranks: int

    def __contains__(self, path: str) -> bool: ...
    def __getitem__(self, path: str) -> Array: ...
    def spans(self) -> list[tuple[int, int, int, int]]: ...
    def over_ranks(self) -> OverRanks: ...


def _vector_bytes(run: StoredRun) -> int:
    return len(run["x"]) * np.dtype(run.attributes.get("wire", "float64")).itemsize


def _client_bytes(run: StoredRun) -> Floats:
    facts, costs = run.attributes, run.over_ranks()
    uplink = costs.total[:, BYTES_UP]
    whole = _vector_bytes(run)
    # Under `reduce`, a rank sent one sum for the whole vectors of all its clients.
    added_up = (facts.get("exchange") == "reduce") & (uplink == costs.ranks * whole)
    return np.where(added_up, whole, uplink / facts["clients"]) + costs.server[:, BYTES_DOWN]


def _rows_read(run: StoredRun) -> Floats:
    """Built-in methods read all rows once a round. What a user's read is unknown."""
    is_known = "rows_per_client" in run and not is_reference(run.attributes["method"])
    return np.full(run.rounds + 1, run["rows_per_client"].sum() if is_known else np.nan, float)


def _setup_sent(run: StoredRun) -> float:
    return run["setup/uplink"].sum() / run.attributes["clients"]


def _setup_client_bytes(run: StoredRun) -> float:
    _, first_ranks, _, _ = run.spans()[0]
    return _setup_sent(run) + run["setup/downlink"][:first_ranks].min()


def _setup_round_trips(run: StoredRun) -> float:
    """An estimate: most trips carry one vector of float64 each way."""
    sent = _setup_sent(run)
    received = max(float(run["setup/client_bytes"]) - sent, 0)
    return 1 + min(sent, received) // (8 * len(run["x"]))


def _messages_up(run: StoredRun) -> Floats:
    """As far as the bytes tell, a round had at most one message each way."""
    return (run.over_ranks().total[:, BYTES_UP] > 0).astype(float)


def _messages_down(run: StoredRun) -> Floats:
    has_server = run.attributes.get("exchange") != "peers"
    return (has_server & (run.over_ranks().server[:, BYTES_DOWN] > 0)).astype(float)


def _summed_bytes(run: StoredRun) -> Floats:
    """Whole vectors were added on their way, under the exchanges that can do that."""
    facts, of_a_rank = run.attributes, run.over_ranks().mean[:, BYTES_UP]
    is_whole = of_a_rank == _vector_bytes(run)
    if facts.get("sketch") == "none":
        is_whole[:] = True
    elif is_whole[1:].all() and facts.get("p") != 1:
        is_whole[1:] = False  # a rank's compressed messages just happen to add up to that
    return np.where(is_whole & (facts.get("exchange") in ("reduce", "peers")), of_a_rank, 0)


# The datasets that a run may lack, each with a function that makes it from the others.
DERIVED: dict[str, Callable[[StoredRun], Any]] = {
    "allocations": lambda run: np.array([[0, run.ranks, 0]]),
    "seconds/wait": lambda run: np.broadcast_to(0.0, (run.ranks, run.rounds + 1)),
    "client_bytes": _client_bytes,
    "rows_read": _rows_read,
    "messages/up": _messages_up,
    "messages/down": _messages_down,
    "messages/summed_bytes": _summed_bytes,
    "setup/client_bytes": _setup_client_bytes,
    "setup/round_trips": _setup_round_trips,
}


def stages(runs: Collection[StoredRun]) -> dict[str, float]:
    """What the runs tell of a job whose stages were not timed."""
    rounds = sum(run.over_ranks().seconds.sum() for run in runs)
    wall = sum(run["loop_seconds"][0] if "loop_seconds" in run else np.nan for run in runs)
    return {"rounds": float(rounds), "observation": float(np.maximum(wall - rounds, 0))}


# ---- Calibrations ----


def answer_seconds(stored: Facts, seconds: Floats) -> float:
    """The first release took the answer of a round trip to last as long as the smallest message."""
    return stored.get("answer_seconds", seconds[0])
