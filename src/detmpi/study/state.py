"""How far each job of a study is, and whether its stored result still fits the study file."""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from detmpi.config import OPTIONS, Config, read_toml
from detmpi.core.errors import InputError
from detmpi.core.options import Affects, shown
from detmpi.data import known, load
from detmpi.data.readers import synthetic
from detmpi.report.export import write_text
from detmpi.run.resume.checks import continued_config, grows, stored_config
from detmpi.run.setup import code
from detmpi.store.reader import Result, read
from detmpi.study.file import Study, StudyJob
from detmpi.study.names import bears_on_result

# For each option that names data, the attribute of a result's /data that holds its hash.
_HASHES = {"data": "sha256", "test_data": "test_sha256"}


class JobProgress(NamedTuple):
    state: str  # done, partial or missing
    detail: str = ""


def progress_of(study: Study, job: StudyJob) -> JobProgress:
    if not study.result(job).exists():
        return JobProgress("missing")
    with read(study.result(job)) as result:
        return progress_in(result, study, job)


def progress_in(result: Result, study: Study, job: StudyJob) -> JobProgress:
    continued = _refuse_edits(job, result, study.config_path(job))
    done = result.status == "finished" and not grows(continued, result)
    return JobProgress("done" if done else "partial", _so_far(result))


def _so_far(result: Result) -> str:
    stopped = [run for run in result.runs.values() if run.status == "interrupted"]
    parts = [f"runs done: {len(result.runs) - len(stopped)}"]
    parts += [
        f"{run.name} at round {run.rounds:,} of {run.attributes['max_rounds']:,}" for run in stopped
    ]
    return "; ".join(parts)


def run_options(study: Study, job: StudyJob) -> dict[str, Any]:
    """Those that start or continue the job."""
    own = {"out": str(study.result(job).absolute()), "resume": True}
    if shared := study.shared_options(job):
        own["if_applicable"] = shared
    return job.options | own


def write_config(study: Study, job: StudyJob) -> Path:
    """A file for `detmpi run --config`."""
    text = replace(job, options=run_options(study, job)).config_text()
    path = study.config_path(job)
    if not path.exists() or path.read_text("utf-8") != text:
        write_text(path, text)
    return path


def _refuse_edits(job: StudyJob, result: Result, written: Path) -> Config:
    """Refuse a result if the study file, the data or a plug-in has changed since it was made.

    `written` is the config file that made it. Returns the options with which the job would go on.
    """
    differences = [*_changed_ranks(job, result), *_changed_data(job.config, result)]
    if not differences:
        continued = continued_config(job.config, result)
        differences = [*_dropped_options(job, stored_config(result), written)]
        if not continued.same_code:
            differences += code.edits(result, _fingerprint)
    if differences:
        raise InputError(
            f"{result.path} is not what the study now asks for: {'; '.join(differences)}. Undo "
            "that, delete that file to run it anew, or choose another --out"
        )
    return continued


def _changed_ranks(job: StudyJob, result: Result) -> Iterator[str]:
    if result.system["ranks"] != job.ranks:
        yield _change("ranks", result.system["ranks"], job.ranks)


def _dropped_options(job: StudyJob, stored: Config, written: Path) -> Iterator[str]:
    """A resumed run takes the stored value of an option that is not given. A study must not."""
    before = stored.given | (read_toml(written).keys() if written.exists() else set())
    for name in sorted(before & OPTIONS.keys() - job.config.given):
        kept = getattr(stored, name)
        default = (job.ranks,) if name == "clients" else getattr(job.config, name)
        if bears_on_result(name) and kept != default:
            yield _change(name, shown(kept), None)
    if "target" not in before and stored.target and not job.config.with_default_target().target:
        yield _change("target", shown(stored.target), None)  # that of a job without a method


def _changed_data(config: Config, result: Result) -> Iterator[str]:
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
    """The file's time is an argument only so that an edit misses the cache."""
    return load.content_hash(data)


@cache
def _fingerprint(option: str, reference: str) -> str | None:
    """A plug-in's hash, or None where it is missing. A child takes it, since it may start MPI."""
    command = [sys.executable, "-P", "-m", code.__name__, option, reference]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    found = re.search(rb"^code_sha256=(\w+)", done.stdout, re.MULTILINE)
    return found[1].decode() if found else None


def _change(name: str, before: Any, now: Any) -> str:
    before, now = ("unset" if value is None else value for value in (before, now))
    return f"{name} was {before} and is now {now}"
