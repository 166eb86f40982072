"""Study files; docs/cluster.md describes them."""

from __future__ import annotations

import itertools
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from detmpi.config import OPTIONS, Config, by_name, option_name, read_toml
from detmpi.core.errors import InputError
from detmpi.core.paths import with_variables, without_variables
from detmpi.methods.catalogue import METHODS
from detmpi.report.analysis.curves import DEFAULT_VIEW, check_view
from detmpi.run.plan import Plan
from detmpi.study.choice import SLURM_KEYS, Choice, tag
from detmpi.study.claims import Claim, KnownNames
from detmpi.study.names import NameRequest, config_path, names_in

MOST_JOBS = 10_000
LONGEST_NAME = 250  # bytes; file systems allow 255, with the suffix
# The keys that are no options of a run, and where each belongs.
_STUDY_KEYS = {
    "experiment": "at the top level",
    "size": "at the top level or in an experiment",
    "slurm": "at the top level or in a size",
    **dict.fromkeys(("ranks", "rows_per_rank", "part", "plot", "log_x", "claim"), "outside a part"),
}


@dataclass(frozen=True)
class StudyJob:
    name: str
    ranks: int
    options: dict[str, Any]

    @cached_property
    def config(self) -> Any:
        """No option is refused as unused here, since it may be meant for another job."""
        options: dict[str, Any] = self.options | {"if_applicable": list(OPTIONS)}
        return Config(**options)

    @cached_property
    def _unused(self) -> set[str] | None:
        """The options that none of its runs uses; None if it has plug-ins, which are not loaded."""
        if not all(map(_is_built_in, self.config.method)):
            return None
        return set(Plan(self.config, self.ranks, {}).unused())

    def may_use(self, job: StudyJob, name: str) -> bool:
        """Whether this job has the same value of an option as `job`, and may have a use for it."""
        if self is job or self.options.get(name) != job.options[name]:
            return False
        if self._unused is None:  # a plug-in may use it, unless `job` has the same methods
            return name not in self.config.unread() and (
                self.config.method != job.config.method or name in job.config.unread()
            )
        return name not in self._unused

    def config_text(self) -> str:
        """A config file of `detmpi run`. jobs/paper.sbatch reads the first line."""
        # JSON's strings, numbers and lists are TOML too.
        return f"# ranks: {self.ranks}\n" + "".join(
            f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
            for name, value in without_variables(self.options).items()
        )


@dataclass(frozen=True)
class Experiment:
    name: str
    jobs: list[StudyJob]
    claims: list[Claim]
    views: list[tuple[str, str]]  # (measure, axis) of its figure
    log_x: bool


@dataclass(frozen=True)
class Study:
    path: Path
    size: str | None
    folder: Path
    experiments: list[Experiment]  # the chosen ones
    slurm: dict[str, Any]
    choice: Choice
    declared: list[Experiment]  # with those that --only leaves out

    @property
    def jobs(self) -> list[StudyJob]:
        """Experiments that need the same job share it."""
        return list({job.name: job for own in self.experiments for job in own.jobs}.values())

    def shared_options(self, job: StudyJob) -> list[str]:
        """The options that the job may leave unused."""
        excused = Config(if_applicable=job.options.get("if_applicable")).if_applicable or ()
        return [*excused, *(n for n in job.options if n != "method" and self._is_excused(job, n))]

    def _is_excused(self, job: StudyJob, name: str) -> bool:
        """Another job uses it, or --set may have taken its use away, as a sketch does τ's."""
        experiments = self.experiments
        if name not in self.choice.settings:
            if self.choice.folder_tag:
                return True
            experiments = self.declared
        return any(other.may_use(job, name) for own in experiments for other in own.jobs)

    def own_name(self, stem: str) -> str:
        """Of a file about all chosen experiments, so that it leaves the whole study's alone."""
        names = [experiment.name for experiment in self.experiments]
        return f"{stem}-{tag(names)}" if self.choice.only else stem

    @property
    def page(self) -> Path:
        return self.folder / f"{self.own_name('report')}.html"

    def result(self, job: StudyJob) -> Path:
        return self.folder / f"{job.name}.h5"

    def config_path(self, job: StudyJob) -> Path:
        return config_path(self.folder, job.name)


def _is_built_in(method: str) -> bool:
    """`method` is a value of --method: NAME or NAME,key=value."""
    return method.partition(",")[0] in METHODS


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.")


class _JobRegistry:
    """One job for each set of options, under a name that no other has."""

    def __init__(self) -> None:
        self.requests: dict[str, NameRequest] = {}
        self._by_identity: dict[str, StudyJob] = {}

    def add(
        self, stems: list[str], part: int | None, ranks: int, options: dict[str, Any]
    ) -> StudyJob:
        """The job with these ranks and options. A new one is named after the first of `stems`.

        The other stems are those that it may have had before the study file was edited.
        """
        identity = json.dumps([ranks, {"data": Config.data} | options], sort_keys=True, default=str)
        if identity not in self._by_identity:
            stem, *others = (file_stem(stem) or "job" for stem in stems)
            name = file_stem(f"{stems[0]}-{part}") if part else stem
            while name in self.requests:
                name += f"-{len(self.requests)}"
            if len(name.encode()) > LONGEST_NAME:
                raise InputError(f"{name!r} is too long to name a file")
            self.requests[name] = NameRequest(
                name, stem, frozenset(others), bool(part), ranks, options
            )
            self._by_identity[identity] = StudyJob(name, ranks, options)
        return self._by_identity[identity]

    def named_as_in(self, folder: Path, experiments: list[Experiment]) -> list[Experiment]:
        """With each job under the name that it already has in this folder, if any."""
        names = names_in(folder, list(self.requests.values()))
        jobs = {
            job.name: replace(job, name=name)
            for job, name in zip(self._by_identity.values(), names, strict=True)
        }
        return [replace(e, jobs=[jobs[job.name] for job in e.jobs]) for e in experiments]


def read_study(
    path: Path, size: str | None, folder: Path | None, choice: Choice | None = None
) -> Study:
    return study_of(read_toml(path), path, size, folder, choice or Choice())


def study_of(
    table: dict[str, Any], path: Path, size: str | None, folder: Path | None, choice: Choice
) -> Study:
    """`table` is what the file at `path` holds."""
    try:
        table = by_name(table)
        sizes = _tables(table.pop("size", {}), "size")
        size = _chosen_size(size, sizes)
        declared = _tables(table.pop("experiment", {path.stem: {}}), "experiment")
        common = table | (sizes[size] if size else {})
        slurm = _slurm(table.get("slurm", {}), common.pop("slurm", {}), choice.slurm)
        chosen = choice.experiments(declared)
        registry = _JobRegistry()
        experiments = []
        for name, own in declared.items():
            by_size = _tables(own.pop("size", {}), "size")
            if unknown := by_size.keys() - sizes.keys():
                raise InputError(f"experiment {name}: the study has no size {min(unknown)!r}")
            settings = choice.applied_to(common | own | by_size.get(size or "", {}))
            try:
                experiments.append(_experiment(name, settings, registry, choice))
            except InputError as error:
                if name not in chosen:
                    continue
                where = f"experiment {name}: " if len(declared) > 1 else ""
                raise InputError(f"{where}{error}") from None
        if not experiments:
            raise InputError("[experiment] is empty")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    folder = folder or Path("results", "-".join(filter(None, [path.stem, size, choice.folder_tag])))
    # All are named, so that a chosen job takes neither the name nor the result of another.
    named = registry.named_as_in(folder, experiments)
    experiments = [experiment for experiment in named if experiment.name in chosen]
    return Study(path, size, folder, experiments, slurm, choice, named)


def _chosen_size(wanted: str | None, sizes: dict[str, Any]) -> str | None:
    """By default the file's first, if it has any."""
    if wanted is not None and wanted not in sizes:
        only = f", only {', '.join(sizes)}" if sizes else ""
        raise InputError(f"it has no size {wanted!r}{only}")
    return wanted or next(iter(sizes), None)


def _tables(value: Any, name: str) -> dict[str, dict[str, Any]]:
    if not (isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())):
        raise InputError(f"write each {name} as a table, [{name}.NAME]")
    return {own_name: by_name(table) for own_name, table in value.items()}


def _slurm(*tables: Any) -> dict[str, Any]:
    if not all(isinstance(table, dict) for table in tables):
        raise InputError("write SLURM's settings as a table, [slurm]")
    settings = {name: value for table in tables for name, value in by_name(table).items()}
    settings = {name: value for name, value in settings.items() if value is not None}
    for name, value in settings.items():
        if name not in SLURM_KEYS:
            raise InputError(f"[slurm] takes {', '.join(SLURM_KEYS)}, not {name!r}")
        if name == "exclusive":
            _boolean(value, name)
        elif name != "time":
            _count(value, name)
        elif not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(value)):
            raise InputError(f"time must be as sbatch takes it, such as '2:00:00', not {value!r}")
    return settings


def _boolean(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def _count(value: Any, name: str) -> int:
    if type(value) is not int or not 1 <= value <= 1_000_000:
        raise InputError(f"{name} must be a whole number between 1 and 1,000,000, not {value!r}")
    return value


def _listed(value: Any, name: str) -> list[Any]:
    if value == []:
        raise InputError(f"{name} needs at least one value")
    return value if isinstance(value, list) else [value]


def _experiment(
    name: str, table: dict[str, Any], registry: _JobRegistry, choice: Choice
) -> Experiment:
    claims = _listed(table.pop("claim"), "claim") if "claim" in table else []
    views = [_view(view) for view in _listed(table.pop("plot", " by ".join(DEFAULT_VIEW)), "plot")]
    log_x = _boolean(table.pop("log_x", False), "log_x")
    all_ranks = [_count(ranks, "ranks") for ranks in _listed(table.pop("ranks", 1), "ranks")]
    rows_per_rank = table.pop("rows_per_rank", None)
    all_data = _listed(table.pop("data", None), "data")
    parts = _listed(table.pop("part", {}), "part")
    if not all(isinstance(part, dict) for part in parts):
        raise InputError("write each part as a table of options")
    parts = [choice.left_of(by_name(part)) for part in parts]
    if choice.folder_tag:
        parts = _distinct(parts, table)
    if len(registry.requests) + len(all_ranks) * len(all_data) * len(parts) > MOST_JOBS:
        raise InputError(f"a study has at most {MOST_JOBS:,} jobs")
    jobs = []
    for data, ranks, (number, part) in itertools.product(all_data, all_ranks, enumerate(parts, 1)):
        options = _options(({} if data is None else {"data": data}) | table | part)
        if rows_per_rank is not None:
            if "data" in options:
                raise InputError("rows_per_rank generates the data, so it cannot go with `data`")
            options["data"] = f"synthetic:{_count(rows_per_rank, 'rows_per_rank') * ranks}"
        # A job's name shows its data and its ranks only where the experiment has several.
        data_tag, ranks_tag = f"-{Path(str(data or Config.data)).name}", f"-{ranks}ranks"
        stem = name
        if len(all_data) > 1:
            stem += data_tag
        if len(all_ranks) > 1:
            stem += ranks_tag
        stems = [stem, name, name + data_tag, name + ranks_tag, name + data_tag + ranks_tag]
        job = registry.add(stems, number if len(parts) > 1 else None, ranks, options)
        _check(job)
        jobs.append(job)
    names = KnownNames(method for job in jobs for method in job.config.method)
    found = [own for claim in claims for own in Claim.of(claim, names).following(choice.settings)]
    distinct = [claim for place, claim in enumerate(found) if claim not in found[:place]]
    return Experiment(name, jobs, distinct, views, log_x)


def _distinct(parts: list[dict[str, Any]], common: dict[str, Any]) -> list[dict[str, Any]]:
    """Without the runs that --set has made copies of an earlier part's."""
    kept: list[dict[str, Any]] = []
    for part in parts:
        own = common | part
        alike = [common | other for other in kept]
        alike = [other for other in alike if other | {"method": 0} == own | {"method": 0}]
        done = [method for other in alike for method in _listed(other.get("method"), "method")]
        methods = _listed(own.get("method"), "method")
        if new := [method for method in methods if method not in done]:
            kept.append(part if new == methods else part | {"method": new})
    return kept


def _check(job: StudyJob) -> None:
    """What a run would refuse, as far as that shows without data or the user's own code."""
    if (clients := min(job.config.clients or [job.ranks])) < job.ranks:
        raise InputError(f"{clients} clients are fewer than the {job.ranks} ranks")
    if built_in := list(filter(_is_built_in, job.config.method)):
        Plan(Config(method=built_in, tune=job.config.tune), job.ranks, {})


def _options(table: dict[str, Any]) -> dict[str, Any]:
    if misplaced := table.keys() & _STUDY_KEYS.keys():
        raise InputError(f"`{min(misplaced)}` belongs {_STUDY_KEYS[min(misplaced)]}")
    options = {option_name(key): value for key, value in table.items()}
    if taken := options.keys() & {"out", "force", "resume"}:
        raise InputError(f"a study sets `{min(taken)}` itself; its folder is the command's --out")
    return with_variables(options)


def _view(text: Any) -> tuple[str, str]:
    measure, by, axis = str(text).partition(" by ")
    if not by:
        raise InputError(f"a plot is written as 'MEASURE by AXIS', not {text!r}")
    check_view(measure, axis)
    return measure, axis
