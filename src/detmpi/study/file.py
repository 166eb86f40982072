"""Study files; docs/studies.md describes them."""

from __future__ import annotations

import itertools
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detmpi import spec
from detmpi.config import Config, option_name, read_toml
from detmpi.errors import InputError
from detmpi.methods.catalogue import METHODS
from detmpi.report.contests import DEFAULT_VIEW, check_view
from detmpi.study.claims import Claim
from detmpi.study.selectors import Vocabulary

MOST_JOBS = 10_000
LONGEST_NAME = 250  # bytes; file systems allow 255, with the suffix
_SLURM_KEYS = ("time", "ranks_per_node", "cpus_per_task", "concurrent", "exclusive")


@dataclass(frozen=True)
class Job:
    name: str
    ranks: int
    options: dict[str, Any]

    @cached_property
    def config(self) -> Any:
        return Config(**self.options)

    def config_text(self) -> str:
        """A config file of `detmpi run`. jobs/paper.sbatch reads the first line."""
        # JSON's strings, numbers and lists are TOML too.
        return f"# ranks: {self.ranks}\n" + "".join(
            f"{n} = {json.dumps(v, ensure_ascii=False)}\n" for n, v in self.options.items()
        )


@dataclass(frozen=True)
class Experiment:
    name: str
    jobs: list[Job]
    claims: list[Claim]
    views: list[tuple[str, str]]  # (measure, axis) of its figure
    log_x: bool


@dataclass(frozen=True)
class Study:
    path: Path
    size: str | None
    folder: Path
    experiments: list[Experiment]
    slurm: dict[str, Any]

    @property
    def jobs(self) -> list[Job]:
        """Experiments that need the same job share it."""
        return list({job.name: job for part in self.experiments for job in part.jobs}.values())

    def result(self, job: Job) -> Path:
        return self.folder / f"{job.name}.h5"


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.")


class _Jobs:
    """One job for each set of options, under a name that no other has."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._by_identity: dict[str, Job] = {}

    def add(self, wanted_name: str, ranks: int, options: dict[str, Any]) -> Job:
        identity = json.dumps([ranks, options], sort_keys=True, default=str)
        if identity not in self._by_identity:
            name = file_stem(wanted_name) or "job"
            while name in self.names:
                name += f"-{len(self.names)}"
            if len(name.encode()) > LONGEST_NAME:
                raise InputError(f"{name!r} is too long to name a file")
            self.names.add(name)
            self._by_identity[identity] = Job(name, ranks, options)
        return self._by_identity[identity]


def read_study(path: Path, size: str | None, folder: Path | None) -> Study:
    table = read_toml(path)
    try:
        sizes = _tables(table.pop("size", {}), "size")
        if size is not None and size not in sizes:
            raise InputError(
                f"it has no size {size!r}" + f", only {', '.join(sizes)}" * bool(sizes)
            )
        size = size or next(iter(sizes), None)
        parts = _tables(table.pop("experiment", {path.stem: {}}), "experiment")
        common = table | (sizes[size] if size else {})
        slurm = _slurm(table.get("slurm", {}), common.pop("slurm", {}))
        known = _Jobs()
        experiments = []
        for name, own in parts.items():
            sized = _tables(own.pop("size", {}), "size")
            if unknown := sized.keys() - sizes.keys():
                raise InputError(f"experiment {name}: the study has no size {min(unknown)!r}")
            try:
                experiments.append(
                    _experiment(name, common | own | sized.get(size or "", {}), known)
                )
            except InputError as error:
                raise InputError(
                    f"experiment {name}: {error}" if len(parts) > 1 else error
                ) from None
        if not experiments:
            raise InputError("[experiment] is empty")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    folder = folder or Path("results", "-".join(filter(None, [path.stem, size])))
    return Study(path, size, folder, experiments, slurm)


def _tables(value: Any, name: str) -> dict[str, dict[str, Any]]:
    if not (isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())):
        raise InputError(f"write each {name} as a table, [{name}.NAME]")
    return value


def _slurm(*tables: Any) -> dict[str, Any]:
    if not all(isinstance(table, dict) for table in tables):
        raise InputError("write SLURM's settings as a table, [slurm]")
    settings = {name.replace("-", "_"): value for table in tables for name, value in table.items()}
    for name, value in settings.items():
        if name not in _SLURM_KEYS:
            raise InputError(f"[slurm] takes {', '.join(_SLURM_KEYS)}, not {name!r}")
        if name == "exclusive":
            if not isinstance(value, bool):
                raise InputError(f"exclusive must be true or false, not {value!r}")
        elif name != "time":
            _count(value, name)
        elif not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(value)):
            raise InputError(f"time must be as sbatch takes it, such as '2:00:00', not {value!r}")
    return settings


def _count(value: Any, name: str) -> int:
    if type(value) is not int or not 1 <= value <= 1_000_000:
        raise InputError(f"{name} must be a whole number between 1 and 1,000,000, not {value!r}")
    return value


def _listed(value: Any, name: str) -> list[Any]:
    if value == []:
        raise InputError(f"{name} needs at least one value")
    return value if isinstance(value, list) else [value]


def _experiment(name: str, table: dict[str, Any], known: _Jobs) -> Experiment:
    table = {key.replace("-", "_"): value for key, value in table.items()}
    claims = _listed(table.pop("claim"), "claim") if "claim" in table else []
    views = [_view(view) for view in _listed(table.pop("plot", " by ".join(DEFAULT_VIEW)), "plot")]
    log_x = table.pop("log_x", False) is True
    all_ranks = [_count(ranks, "ranks") for ranks in _listed(table.pop("ranks", 1), "ranks")]
    rows_per_rank = table.pop("rows_per_rank", None)
    if rows_per_rank is not None and "data" in table:
        raise InputError("rows_per_rank generates the data, so it cannot go with `data`")
    all_data = _listed(table.pop("data", "synthetic"), "data")
    parts = _listed(table.pop("part", {}), "part")
    if len(known.names) + len(all_ranks) * len(all_data) * len(parts) > MOST_JOBS:
        raise InputError(f"a study has at most {MOST_JOBS:,} jobs")
    jobs = []
    for data, ranks, (number, part) in itertools.product(all_data, all_ranks, enumerate(parts, 1)):
        if not isinstance(part, dict):
            raise InputError("write each part as a table of options")
        source = (
            data
            if rows_per_rank is None
            else f"synthetic:{_count(rows_per_rank, 'rows_per_rank') * ranks}"
        )
        options = _options({"data": source} | table | part)
        varying = [
            (Path(str(data)).name, all_data),
            (f"{ranks}ranks", all_ranks),
            (str(number), parts),
        ]
        tags = [tag for tag, values in varying if len(values) > 1]
        job = known.add("-".join([name, *tags]), ranks, options)
        _check(job)
        jobs.append(job)
    vocabulary = Vocabulary(method for job in jobs for method in job.config.method)
    return Experiment(name, jobs, [Claim.of(claim, vocabulary) for claim in claims], views, log_x)


def _check(job: Job) -> None:
    """What a run would refuse, as far as that shows without data or the user's own code."""
    if (clients := min(job.config.clients or [job.ranks])) < job.ranks:
        raise InputError(f"{clients} clients are fewer than the {job.ranks} ranks")
    built_in = [text for text in job.config.method if text.partition(",")[0] in METHODS]
    if built_in:
        spec.entries(Config(method=built_in, tune=job.config.tune))


def _options(table: dict[str, Any]) -> dict[str, Any]:
    options = {option_name(key): value for key, value in table.items()}
    if taken := options.keys() & {"out", "force", "resume"}:
        raise InputError(f"a study sets `{min(taken)}` itself; its folder is the command's --out")
    return options


def _view(text: Any) -> tuple[str, str]:
    measure, by, axis = str(text).partition(" by ")
    if not by:
        raise InputError(f"a plot is written as 'MEASURE by AXIS', not {text!r}")
    check_view(measure, axis)
    return measure, axis
