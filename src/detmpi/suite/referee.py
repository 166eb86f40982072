"""What the suite's ranks do: identify an entrant, check it, and run it on a workload.

Each errand's answer is plain data, and holds a `fault` if the entrant is to score nothing.
"""

import json
import re
import tempfile
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from detmpi.comm.group import AgreedError, Group
from detmpi.config import OPTIONS, Config
from detmpi.core import plugins
from detmpi.core.errors import InputError
from detmpi.core.fingerprint import sha256_of
from detmpi.core.options import flag
from detmpi.data.options import DataOptions
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.analysis.curves import Curves, is_sampled
from detmpi.report.analysis.traffic import TrafficModel
from detmpi.run.conformance import Quiet, keeps_clients_apart, stays_apart
from detmpi.run.job import Job
from detmpi.run.rounds.audit import UnsentError
from detmpi.run.setup.code import fingerprint, references
from detmpi.run.signals import StopRequest
from detmpi.run.spec import entries
from detmpi.store.reader import Run, read
from detmpi.store.schema import MESSAGES
from detmpi.suite.frontier import Answer, curve_of

_CHECKED_ROUNDS, _CHECKED_TRIALS = 40, 4
_SOLVED = 1e-12  # of the first squared gradient norm; beyond it, rounding may steer a method
_PASSING = re.compile("memory|cannot (write|read|open)")  # the machine's fault, not the entry's
_NEVER = 10**9  # an --observe-every that leaves the first and the last round
_STAND_IN = "synthetic:400"
_PEEKS = (
    "caught: its iterates change when each client has a rank of its own, so it reads other "
    "clients' state without a message"
)
_STARTS_ELSEWHERE = (
    "caught: its start changes x, which would move the target; move in the first round instead"
)


def answer(errand: dict[str, Any], group: Group, stop: StopRequest) -> Answer | None:
    """Call it on all ranks. None if the job has stopped at a checkpoint."""
    entry = errand["entry"]
    try:
        with group.agreeing():
            codes = [
                _identity(one, errand.get("fixed", [])) for one in errand.get("settings", [entry])
            ]
            if len({*codes}) > 1:
                raise InputError(f"--method {entry}: all settings must name the same plug-ins")
        code = codes[0]
        if errand["kind"] == "identify":
            with group.agreeing():
                return {"code": code, "objective": _objective_code(errand.get("objective", {}))}
        if code != errand["code"]:
            return {"fault": "failed: it was edited while the suite ran", "may_pass": True}
        if errand["kind"] == "apart":
            return _check_network(errand["options"], group)
        if errand["kind"] == "tune":
            return _tune(errand, group, stop)
        if errand["kind"] == "heat":
            return _heat(errand, group, stop)
        if errand["kind"] == "check":
            return _check(entry, errand["workloads"], group)
        if errand["kind"] == "recheck":
            return _recheck(errand["longest"], group)
        if errand["kind"] == "origin":
            return _origin(entry, errand["options"], group)
        return _race(errand, group, stop)
    except UnsentError as error:
        return {"fault": f"caught: {error}"}
    except AgreedError as error:
        return {"fault": f"refused: {error}", "may_pass": bool(_PASSING.search(str(error)))}


def _identity(entry: str, fixed: list[str]) -> str:
    """The fingerprint of its plug-ins; empty without any. Refuses one that alters a workload."""
    config = Config(method=entry, if_applicable=list(OPTIONS))
    [parsed] = entries(config)
    if taken := {*parsed.options, *parsed.algorithm.traits.defaults} & {*fixed}:
        raise InputError(f"--method {entry} sets {flag(min(taken))}, which the workloads fix")
    parts = [sorted(plugins.parts_of(reference).items()) for reference in references(config)]
    return sha256_of(parts) if parts else ""


def _objective_code(named: dict[str, str]) -> list[str]:
    return [fingerprint(*pair, plugins.parts_of(pair[1])) for pair in named.items()]


def _briefly(options: dict[str, Any], entry: str, rounds: int, tune: int | None) -> dict[str, Any]:
    brief = options | {"method": entry, "rounds": rounds, "repeats": 1, "tune": tune}
    return brief if tune else brief | {"tune_for": None}


def _for_any_clients(options: dict[str, Any]) -> dict[str, Any]:
    """Data that brings its own clients cannot be dealt to the check's, so other rows stand in."""
    is_folder = Path(str(options.get("data", Config.data))).is_dir()
    if not (is_folder or "column:" in str(options.get("partition"))):
        return options
    of_data = {entry.name for entry in fields(DataOptions)}
    return {name: options[name] for name in options.keys() - of_data} | {"data": _STAND_IN}


def _as_checked(options: dict[str, Any], entry: str, rounds: int) -> dict[str, Any]:
    # Tuning may take a parameter to where the method does something else.
    trials = _CHECKED_TRIALS if "=tune" in entry else None
    options = _briefly(_for_any_clients(options), entry, rounds, trials)
    # Of so few clients, several must often meet.
    return options | {"participation": 0.6} if "participation" in options else options


def _check(entry: str, workloads: list[dict[str, Any]], group: Group) -> Answer:
    """On the first workload that it accepts with every client present, and the first without."""
    workloads = [_as_checked(options, entry, _CHECKED_ROUNDS) for options in workloads]
    present = [options for options in workloads if "participation" not in options]
    absent = [options for options in workloads if "participation" in options]
    refusals, is_checked = [], False
    for candidates in present, absent:
        for options in candidates:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    if not keeps_clients_apart(group, Config(**options), Path(folder)):
                        return {"fault": _PEEKS}
            except UnsentError:
                raise
            except AgreedError as error:
                refusals.append(error)
            else:
                is_checked = True
                break
    if not is_checked:
        raise refusals[0]
    return {}


def _check_network(options: dict[str, Any], group: Group) -> Answer:
    """For all its steps, and with as few looks as can be."""
    with tempfile.TemporaryDirectory() as folder:
        is_apart = keeps_clients_apart(group, Config(**options, observe_every=_NEVER), Path(folder))
    return {} if is_apart else {"fault": _PEEKS}


def _recheck(longest: list[dict[str, Any]], group: Group) -> Answer:
    """For as long as these ranked runs took, and with their tuned parameters."""
    for run in longest:
        options = _as_checked(run["options"], run["entry"], run["rounds"])
        options["target"] = min(*np.ravel(options["target"]).tolist(), _SOLVED)
        if "participation" in options:  # more of its clients work, and would spend them early
            options["passes"] = None
        with tempfile.TemporaryDirectory() as folder:
            if not stays_apart(group, Config(**options), Path(folder)):
                return {"fault": _PEEKS}
    return {}


def _origin(entry: str, options: dict[str, Any], group: Group) -> Answer:
    """What iterate 0 has on this workload, from a method that leaves it alone. On one rank."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "origin.h5")
        options = _briefly(options, entry, 1, None) | {"out": path, "if_applicable": list(OPTIONS)}
        options |= {"steps": 1} if "steps" in options else {}
        Job(Config(**options), group, Quiet(), StopRequest()).run()
        with read(path) as result:
            return {"origin": _at_start(*result.runs.values())}


def _at_start(run: Run) -> list[float]:
    names = ["loss"] if is_sampled(run) else ["loss", "grad_norm2"]
    return [float(run[name][0]) for name in names]


def _job(errand: dict[str, Any], group: Group, stop: StopRequest, **more: Any) -> Job:
    own = {"method": errand["entry"], "out": errand["result"], "resume": True, "keep_state": 0}
    return Job(Config(**errand["options"] | own | more), group, Quiet(), stop)


def _tune(errand: dict[str, Any], group: Group, stop: StopRequest) -> Answer | None:
    if not (best := _job(errand, group, stop, observe_every=_NEVER).search()):
        return None
    found = {name: best.parameters[name] for name in best.tuned.split()}
    return {"tuned": {"parameters": found, "multiplier": best.step_multiplier}}


def _heat(errand: dict[str, Any], group: Group, stop: StopRequest) -> Answer | None:
    if _job(errand, group, stop).run().status != "finished":
        return None
    return group.on_server(lambda: _within_its_rows(Path(errand["result"]), errand["options"]))


def _within_its_rows(path: Path, options: dict[str, Any]) -> Answer:
    with read(path) as result:
        [run] = result.runs.values()
        if "test_loss" not in run:
            return {"fault": "refused: the workload gives no test loss"}
        # The start may take a step's rows too.
        steps = run["rows_read"].sum() / run.attributes["batch"] / run.attributes["clients"]
        if steps > options["steps"] + 1:
            return {"fault": f"refused: it read the rows of {steps:,.0f} steps"}
        return {"curve": curve_of(run)}


def _race(errand: dict[str, Any], group: Group, stop: StopRequest) -> Answer | None:
    path = Path(errand["result"])
    if _job(errand, group, stop).run().status != "finished":
        return None
    return group.on_server(lambda: _costs(path, errand["entry"], errand["origin"]))


def _costs(path: Path, entry: str, origin: list[float]) -> Answer:
    with read(path) as result:
        [comparison] = comparisons([result])
        if not all(np.allclose(_at_start(run.stored), origin, 1e-9, 0) for run in comparison.runs):
            return {"fault": _STARTS_ELSEWHERE}
        longest = max(comparison.runs, key=lambda run: run.reached or 0)
        return {
            "repeats": [_cost(run) for run in comparison.runs],
            "longest": {"rounds": longest.reached or 0, "entry": _as_tuned(entry, longest)},
        }


def _as_tuned(entry: str, run: Curves) -> str:
    found = json.loads(run.attributes["parameters"])
    values = {f"{name}=tune": f"{name}={value}" for name, value in found.items()}
    return ",".join(values.get(part, part) for part in entry.split(","))


def _cost(run: Curves) -> Answer:
    """What one repeat spent until the target."""
    rows = run.stored["rows_per_client"].sum() or 1  # a generated problem has none
    if run.reached is None:
        spent = f"{run.rounds:,} rounds and {run.totals['rows_read'] / rows:,.0f} passes"
        return {"miss": "diverged" if run.has_failed else f"missed the target in {spent}"}
    model = TrafficModel(run, run.clients, None)
    trips = run.stored[MESSAGES[0]][: run.reached + 1].sum() + run.stored["setup/round_trips"]
    return {
        "bytes": run.to_target["client_bytes"],
        "setup_share": run.stored.setup_client_bytes() / (run.to_target["client_bytes"] or 1),
        "rounds": float(trips),
        "rows": float(run.to_target["rows_read"] / rows),
        "traffic": {name: float(n) for name, n in asdict(model.rounds + model.setup).items()},
    }
