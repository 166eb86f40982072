"""Give each job of a study the name that it already has in the study's folder.

A fresh name, such as fig1-a9a-4ranks-2, changes when the study's lists of data, ranks or parts are
edited. So stored jobs are recognised by their options, and are not run again.
"""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from detmpi.config import OPTIONS, Config, read_toml
from detmpi.core.errors import InputError
from detmpi.core.options import Affects
from detmpi.core.paths import without_variables
from detmpi.store.reader import read


@dataclass(frozen=True)
class NameRequest:
    """A job of the study, with the names by which it may be found in the folder."""

    name: str  # that it would get in an empty folder
    stem: str  # that name without the number of its part
    other_stems: frozenset[str]  # those it would have with or without its data and ranks
    is_part: bool  # whether its experiment has several parts
    ranks: int
    options: dict[str, Any]


class _StoredJob(NamedTuple):
    name: str
    ranks: int | None
    settings: dict[str, list[Any]]


class _Match(NamedTuple):
    distance: tuple[int, int]  # the closest matches are made first
    name: str  # of the stored job
    job: int  # the index of the study's job


def config_path(folder: Path, name: str) -> Path:
    return folder / "jobs" / f"{name}.toml"


def names_in(folder: Path, jobs: Sequence[NameRequest]) -> list[str]:
    """A name for each job: that of a stored job with the same options, if there is one.

    An edited job gets its old name too, so that it is continued or the edit is refused.
    """
    unclaimed = {stored.name: stored for stored in _stored_in(folder)}
    taken = set(unclaimed)
    names: dict[int, str] = {}  # by the job's index
    for matches in _unchanged, _edited:
        unnamed = {index: job for index, job in enumerate(jobs) if index not in names}
        for _, name, index in sorted(matches(unnamed, list(unclaimed.values()), folder)):
            if index not in names and name in unclaimed:
                names[index] = unclaimed.pop(name).name
    # First the new jobs whose own name is free, so that no other takes it.
    for index, job in sorted(enumerate(jobs), key=lambda item: item[1].name in taken):
        if index not in names:
            numbered = (f"{job.stem}-{number}" for number in itertools.count(1))
            names[index] = next(n for n in itertools.chain([job.name], numbered) if n not in taken)
            taken.add(names[index])
    return [names[index] for index in range(len(jobs))]


def _unchanged(
    jobs: dict[int, NameRequest], stored: list[_StoredJob], folder: Path
) -> Iterator[_Match]:
    """Stored jobs with the same options. One with a result, or with the same name, is best."""
    alike = defaultdict(list)
    for old in stored:
        alike[_identity(old.ranks, old.settings)].append(old.name)
    for index, job in jobs.items():
        for name in alike[_identity(job.ranks, _settings(without_variables(job.options)))]:
            has_result = (folder / f"{name}.h5").exists()
            yield _Match((not has_result, name != job.name), name, index)


def _edited(jobs: dict[int, NameRequest], stored: list[_StoredJob], _: Path) -> Iterator[_Match]:
    """Stored jobs with a related name, of which each job may be an edit."""
    by_stem = defaultdict(list)
    for old in stored:
        for stem in {old.name, re.sub(r"-\d+$", "", old.name)}:
            by_stem[stem].append(old)
    for index, job in jobs.items():
        settings = _settings(without_variables(job.options))
        for stem in {job.name, job.stem, *job.other_stems}:
            for old in by_stem[stem]:
                differences = _differences(job.ranks, settings, old)
                if old.name != stem and not job.is_part and _contradicts(settings, old):
                    continue  # it was one of several parts, and not this one
                if stem not in (job.name, job.stem) and differences & {"data", "ranks"}:
                    continue  # it is another entry of the list of data or ranks
                if job.is_part and _share_no_method(settings, old.settings):
                    continue  # this is a new part
                yield _Match((len(differences), old.name != job.name), old.name, index)


def _differences(ranks: int, settings: dict[str, list[Any]], old: _StoredJob) -> set[str]:
    names = settings.keys() | old.settings.keys()
    differing = {name for name in names if settings.get(name) != old.settings.get(name)}
    return differing if ranks == old.ranks else differing | {"ranks"}


def _contradicts(settings: dict[str, list[Any]], old: _StoredJob) -> bool:
    return any(old.settings.get(name) != value for name, value in settings.items())


def _share_no_method(ours: dict[str, list[Any]], theirs: dict[str, list[Any]]) -> bool:
    default = list(Config.method)
    return not any(name in theirs.get("method", default) for name in ours.get("method", default))


def bears_on_result(name: str) -> bool:
    """A tag changes no number, but it keeps results apart."""
    return name == "tag" or (name in OPTIONS and OPTIONS[name].affects is not Affects.NOTHING)


def _settings(options: dict[str, Any]) -> dict[str, list[Any]]:
    """The options that bear on a result, each as a list."""
    return {
        name: value if isinstance(value, list) else [value]
        for name, value in ({"data": Config.data} | options).items()
        if bears_on_result(name) and value is not None
    }


def _identity(ranks: int | None, settings: dict[str, list[Any]]) -> str:
    return json.dumps([ranks, settings], sort_keys=True, default=str)


def _stored_in(folder: Path) -> Iterator[_StoredJob]:
    """From their config files. Where results were copied without those, from the results."""
    for name in sorted({path.stem for path in (*folder.glob("*.h5"), *folder.glob("jobs/*.toml"))}):
        ranks, options, config = None, {}, config_path(folder, name)
        with suppress(InputError):  # a damaged file is refused if a job needs it
            if config.exists():
                options = read_toml(config)
                if stated := re.match(rb"# ranks: (\d+)", config.read_bytes()):
                    ranks = int(stated[1])
            if ranks is None:
                with read(folder / f"{name}.h5") as result:
                    ranks = result.system["ranks"]
                    options = options or without_variables(result.config)
        yield _StoredJob(name, ranks, _settings(options))
