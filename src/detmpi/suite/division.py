"""A division: a study file whose experiments are the workloads, with a table [suite]."""

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from detmpi.config import Config, read_toml
from detmpi.core.errors import InputError, did_you_mean
from detmpi.core.plugins import reference_in
from detmpi.data import known
from detmpi.run.setup import code
from detmpi.run.spec import OF_OBJECTIVE, PER_RUN
from detmpi.store.calibration import Link
from detmpi.study.choice import Choice
from detmpi.study.file import Experiment, study_of

_SHIPPED = {
    path.stem: path for path in sorted(Path(__file__).with_name("divisions").glob("*.toml"))
}
# What no entrant may choose, even where a workload leaves it at its default.
_ALWAYS_FIXED = *OF_OBJECTIVE, "target", "rounds", "passes", "participation", "exchange"
_ALWAYS_FIXED += "steps", "target_metric"
_OF_FRONTIERS = {"steps", "batch", "tune", "validation"}
SCORED = "bytes", "rounds", "rows"  # besides the seconds on each network
# Keys of the records in which each network's name is a key too.
_BESIDE_SCORES = "entrant", "entry", "reached", "caught", "setup_share", "traffic"


@dataclass(frozen=True)
class Workload:
    name: str
    options: dict[str, Any]  # of `detmpi run`, all but the method

    @property
    def data(self) -> str:
        """A --dataset stands for itself, unless it reads a set that can be fetched."""
        if dataset := self.options.get("dataset"):
            return known.needed_by(dataset) or dataset
        return str(self.options.get("data", Config.data))

    @property
    def plugins(self) -> dict[str, str]:
        """The options that name users' code."""
        values = {
            name: str(self.options.get(name, "")) for name in (*code.OF_OBJECTIVE, *code.OF_RUN)
        }
        return {name: found for name, text in values.items() if (found := reference_in(text))}

    @property
    def single(self) -> dict[str, Any]:
        """The options of one run of a frontier, which goes to its end whatever the target."""
        left_out = "tune", "repeats", "target_metric"
        return {name: value for name, value in self.options.items() if name not in left_out}

    @property
    def clients(self) -> int:
        return int(np.ravel(self.options["clients"])[0])


@dataclass(frozen=True)
class Division:
    name: str
    version: int
    size: str | None
    is_whole: bool  # whether it has the workloads of its size
    folder: Path
    workloads: list[Workload]
    entrants: list[str]
    networks: dict[str, Link]

    @property
    def has_frontiers(self) -> bool:
        """Whether its workloads are networks' runs of so many steps."""
        return "steps" in self.workloads[0].options

    @property
    def fixed(self) -> list[str]:
        """The options of a run that are the workloads' to set."""
        given = (name for workload in self.workloads for name in workload.options)
        looks = ["observe_every"] * self.has_frontiers  # more would see the target sooner
        return sorted({*_ALWAYS_FIXED, *looks, *(name for name in given if name in PER_RUN)})


def read_division(name: str, size: str | None, folder: Path | None, only: list[str]) -> Division:
    """`name` is one of detmpi's own, or a path. `only` names workloads."""
    path = _located(name)
    table = read_toml(path)
    own = table.pop("suite", None)
    try:
        version, entrants = own["version"], own["entrants"]
        networks = {name: _link(**link) for name, link in own.get("networks", {}).items()}
        of_sizes = {name: t.pop("workloads", []) for name, t in table.get("size", {}).items()}
    except (TypeError, KeyError, AttributeError, ValueError):
        raise InputError(
            f"{path} is no division: it needs a table [suite] with a version and a list of "
            "entrants, and each of [suite.networks] a positive bandwidth and a latency"
        ) from None
    _check_suite(own, path)
    entrants = [compact(entry) for entry in entrants]
    of_size = of_sizes.get(size or next(iter(of_sizes), ""), [])
    study = study_of(table, path, size, folder, Choice(only or of_size))
    folder = folder or study.folder.with_name(f"suite-{study.folder.name}")
    workloads = [_workload(experiment, path) for experiment in study.experiments]
    if any("steps" in workload.options for workload in workloads):
        _check_frontiers(workloads, networks, path)
    return Division(path.stem, version, study.size, not only, folder, workloads, entrants, networks)


def compact(entry: str) -> str:
    """Without spaces, so that an entrant has one name however it was typed."""
    return "".join(entry.split())


def _check_frontiers(workloads: list[Workload], networks: dict[str, Link], path: Path) -> None:
    for workload in workloads:
        options = workload.options
        has_target = str(options.get("target_metric")).startswith("test_loss=")
        if not has_target or _OF_FRONTIERS - options.keys():
            raise InputError(
                f"{path}: in a division with `steps`, the workload {workload.name} needs "
                f'{", ".join(sorted(_OF_FRONTIERS))} and target_metric = "test_loss=VALUE"'
            )
    if networks:
        raise InputError(f"{path}: a division with `steps` models no [suite.networks]")


def _check_suite(own: dict[str, Any], path: Path) -> None:
    entrants, keys = own["entrants"], ("version", "entrants", "networks")
    if unknown := min(own.keys() - {*keys}, default=None):
        raise InputError(f"{path}: [suite] has no key {unknown!r}{did_you_mean(unknown, keys)}")
    if not isinstance(own["version"], int | float | str):
        raise InputError(f"{path}: the version must be a number, such as 1")
    if not (isinstance(entrants, list) and all(isinstance(entry, str) for entry in entrants)):
        raise InputError(f'{path}: entrants must be a list of methods, such as ["gd", "dane"]')
    if taken := own.get("networks", {}).keys() & {*SCORED, *_BESIDE_SCORES}:
        raise InputError(f"{path}: a network cannot be named {min(taken)}")


def _located(name: str) -> Path:
    """A file cannot take the name of a standard division, lest its standings pass for those."""
    if name in _SHIPPED:
        return _SHIPPED[name]
    if not Path(name).is_file():
        advice = did_you_mean(name, _SHIPPED) or f", which are {', '.join(_SHIPPED)}"
        raise InputError(f"{name!r} is neither a file nor one of detmpi's divisions{advice}")
    if Path(name).stem in _SHIPPED:
        raise InputError(f"{name} has the name of a standard division; rename it")
    return Path(name)


def _link(bandwidth: float, latency: float) -> Link:
    if not (0 < bandwidth < inf and 0 <= latency < inf):
        raise ValueError
    return Link(latency, bandwidth / 8, bandwidth / 8)


def _workload(experiment: Experiment, path: Path) -> Workload:
    job, *more = experiment.jobs
    values = [getattr(job.config, name) for name in PER_RUN if name in job.options]
    is_swept = any(isinstance(value, tuple) and len(value) > 1 for value in values)
    needed = {"clients", "steps" if "steps" in job.options else "target"}
    if more or is_swept or "method" in job.options or needed - job.options.keys():
        raise InputError(
            f"{path}: the workload {experiment.name} must be one job with `clients` and a "
            "`target`, and with neither a method nor a sweep"
        )
    return Workload(experiment.name, job.options)
