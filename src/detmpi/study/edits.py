"""Refuse a stored result if the study file, the data or a plug-in has changed since it was made."""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from detmpi.config import OPTIONS, Config, read_toml
from detmpi.core.errors import InputError
from detmpi.core.options import Affects, shown
from detmpi.data import known, load
from detmpi.data.readers import synthetic
from detmpi.run.resume.checks import continued_config, stored_config
from detmpi.run.setup import code
from detmpi.store.reader import Result
from detmpi.study.file import Job

_HASHES = {"data": "sha256", "test_data": "test_sha256"}  # each option's fact in a result


def refuse_edits(job: Job, result: Result, written: Path) -> Config:
    """Gives the job's options. `written` is the config file with which the result was made."""
    differences = [*_of_ranks(job, result), *_of_data(job.config, result)]
    if not differences:
        continued = continued_config(job.config, result)
        differences = [*_of_dropped_options(job, stored_config(result), written)]
        differences += () if continued.same_code else code.edits(result, _fingerprint)
    if differences:
        raise InputError(
            f"{result.path} is not what the study now asks for: {'; '.join(differences)}. Undo "
            "that, delete that file to run it anew, or choose another --out"
        )
    return continued


def _of_ranks(job: Job, result: Result) -> Iterator[str]:
    if result.system["ranks"] != job.ranks:
        yield _change("ranks", result.system["ranks"], job.ranks)


def _of_dropped_options(job: Job, stored: Config, written: Path) -> Iterator[str]:
    """A resumed run takes the stored value of an option that is not given. A study must not."""
    before = stored.given | (read_toml(written).keys() if written.exists() else set())
    for name in sorted(before & OPTIONS.keys() - job.config.given):
        kept, is_free = getattr(stored, name), OPTIONS[name].affects is Affects.NOTHING
        usual = (job.ranks,) if name == "clients" else getattr(job.config, name)
        if not is_free and kept != usual:
            yield _change(name, shown(kept), None)


def _of_data(config: Config, result: Result) -> Iterator[str]:
    """Reading options are compared by value, and the data by content, so that it may move."""
    stored = stored_config(result)
    for name in sorted(config.given):
        before, now = getattr(stored, name), getattr(config, name)
        if OPTIONS[name].affects is Affects.DATA and before != now:
            yield _change(name, before, now)
    for name, fact in _HASHES.items():
        before, now = result.config.get(name), getattr(config, name)
        if not _is_same_data(before, now, result.data.get(fact)):
            renamed = before != now
            yield _change(name, before, now) if renamed else f"the contents of {name} {now} changed"


def _is_same_data(before: str | None, now: str | None, sha256: str | None) -> bool:
    if before and now and synthetic.requested_rows(now):
        return synthetic.requested_rows(now) == synthetic.requested_rows(before)
    if not (before and now and sha256):
        return before == now
    try:
        path = known.locate(now)
    except InputError:  # results may be read on a machine that lacks the data
        return before == now
    return _content_hash(now, path.stat().st_mtime_ns) == sha256


@cache
def _content_hash(data: str, _modified: int) -> str:
    return load.content_hash(data)


@cache
def _fingerprint(option: str, reference: str) -> str | None:
    """Taken by a child, since a plug-in may start MPI. Results may be read where it is missing."""
    command = [sys.executable, "-P", "-m", code.__name__, option, reference]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    found = re.search(rb"^code_sha256=(\w+)", done.stdout, re.MULTILINE)
    return found[1].decode() if found else None


def _change(name: str, before: Any, now: Any) -> str:
    before, now = ("unset" if value is None else value for value in (before, now))
    return f"{name} was {before} and is now {now}"
