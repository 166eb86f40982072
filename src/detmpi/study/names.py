"""Give each job of a study the name that it already has in the study's folder.

A name's number is a place in a list, and its tags come and go with the lists' lengths. So a job is
known by its options.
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
class Wanted:
    name: str  # in an empty folder
    stem: str  # of its name, before the number of its part
    other_stems: frozenset[str]  # with other lengths of the lists of data and ranks
    is_part: bool  # one of several
    ranks: int
    options: dict[str, Any]


class _Known(NamedTuple):
    """A job of the folder."""

    name: str
    ranks: int | None
    settings: dict[str, list[Any]]


def config_path(folder: Path, name: str) -> Path:
    return folder / "jobs" / f"{name}.toml"


def names_in(folder: Path, jobs: Sequence[Wanted]) -> list[str]:
    """An edited job gets its old name too, so that it is continued or the edit is refused."""
    free = {known.name: known for known in _known_in(folder)}
    taken, names = set(free), dict[int, str]()
    for pairs in _unchanged, _edited:
        unnamed = {index: job for index, job in enumerate(jobs) if index not in names}
        for *_, name, index in sorted(pairs(unnamed, list(free.values()), folder)):
            if index not in names and name in free:
                names[index] = free.pop(name).name
    # First the new jobs whose own name is free, so that no other takes it.
    for index, job in sorted(enumerate(jobs), key=lambda item: item[1].name in taken):
        if index not in names:
            numbered = (f"{job.stem}-{number}" for number in itertools.count(1))
            names[index] = next(n for n in itertools.chain([job.name], numbered) if n not in taken)
            taken.add(names[index])
    return [names[index] for index in range(len(jobs))]


# Each gives (how bad the match is..., the known job's name, the wanted one's index).
def _unchanged(
    jobs: dict[int, Wanted], known: list[_Known], folder: Path
) -> Iterator[tuple[Any, ...]]:
    alike = defaultdict(list)
    for old in known:
        alike[_identity(old.ranks, old.settings)].append(old.name)
    for index, job in jobs.items():
        for name in alike[_identity(job.ranks, _settings(without_variables(job.options)))]:
            yield not (folder / f"{name}.h5").exists(), name != job.name, name, index


def _edited(jobs: dict[int, Wanted], known: list[_Known], _: Path) -> Iterator[tuple[Any, ...]]:
    by_stem = defaultdict(list)
    for old in known:
        for stem in {old.name, re.sub(r"-\d+$", "", old.name)}:
            by_stem[stem].append(old)
    for index, job in jobs.items():
        settings = _settings(without_variables(job.options))
        for stem in {job.name, job.stem, *job.other_stems}:
            for old in by_stem[stem]:
                differences = _differences(job.ranks, settings, old)
                if old.name != stem and not job.is_part and _conflict(settings, old):
                    continue
                if stem not in (job.name, job.stem) and differences & {"data", "ranks"}:
                    continue
                if job.is_part and _are_other_methods(settings, old.settings):
                    continue
                yield len(differences), old.name != job.name, old.name, index


def _differences(ranks: int, settings: dict[str, list[Any]], old: _Known) -> set[str]:
    names = settings.keys() | old.settings.keys()
    differing = {name for name in names if settings.get(name) != old.settings.get(name)}
    return differing if ranks == old.ranks else differing | {"ranks"}


def _conflict(settings: dict[str, list[Any]], old: _Known) -> bool:
    return any(old.settings.get(name) != value for name, value in settings.items())


def _are_other_methods(ours: dict[str, list[Any]], theirs: dict[str, list[Any]]) -> bool:
    default = list(Config.method)
    return not any(name in theirs.get("method", default) for name in ours.get("method", default))


def _settings(options: dict[str, Any]) -> dict[str, list[Any]]:
    """The options that bear on a result, each as a list."""
    return {
        name: value if isinstance(value, list) else [value]
        for name, value in ({"data": Config.data} | options).items()
        if name in OPTIONS and OPTIONS[name].affects is not Affects.NOTHING and value is not None
    }


def _identity(ranks: int | None, settings: dict[str, list[Any]]) -> str:
    return json.dumps([ranks, settings], sort_keys=True, default=str)


def _known_in(folder: Path) -> Iterator[_Known]:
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
        yield _Known(name, ranks, _settings(options))
