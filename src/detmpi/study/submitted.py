"""What has been submitted of a study, and the one word for each job's state."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from detmpi.core.errors import InputError
from detmpi.core.prose import wrapped
from detmpi.report.export import write_text
from detmpi.study import site, slurm
from detmpi.study.file import Study
from detmpi.study.slurm import JobId

_FAILURES = b"detmpi: the job failed", site.FAILURE.encode()  # the scripts end a log with one


def log_folder(study: Study) -> Path:
    return study.folder / "logs"


def usage_file(study: Study, name: str) -> Path:
    """Each start of the job adds a line with its nodes and seconds, as it ends."""
    return log_folder(study) / f"{name}.used"


def node_hours_used(study: Study, name: str) -> float | None:
    with suppress(OSError, ValueError):  # none, or one that a full disk has cut short
        starts = map(str.split, usage_file(study, name).read_text().splitlines())
        return sum(int(nodes) * int(seconds) for nodes, seconds in starts) / 3600
    return None


def totals(states: dict[str, str]) -> str:
    counts = Counter(states.values())
    return wrapped(", ".join(f"{count} {state}" for state, count in counts.items()))


class Submitted:
    """Ask the queue before reading results: a job that ends in between is then done, not failed."""

    def __init__(self, study: Study) -> None:
        self._study, self._file = study, study.folder / "submitted.json"
        self.queue: dict[JobId, str] = {}
        self._knows_queue = False
        try:
            written = json.loads(self._file.read_bytes()) if self._file.exists() else {}
            self.ids = {name: JobId.of(text) for name, text in written.items()}
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(
                f"cannot read {self._file} ({error}); delete it once no job is queued"
            ) from None

    def ask_queue(self) -> None:
        self.queue = slurm.queued(self.ids.values())
        self._knows_queue = True

    def in_queue(self, names: Iterable[str]) -> list[JobId]:
        return [self.ids[name] for name in names if self.ids.get(name) in self.queue]

    def state(self, name: str, of_result: str) -> str:
        """`of_result` is done, partial or missing."""
        log = self.log(name)
        if of_result == "done" or not log:
            return of_result
        if self.ids[name] in self.queue:
            return self.queue[self.ids[name]]
        if not log.exists():  # it was cancelled before it began
            return of_result
        has_vanished = of_result == "missing" and self._knows_queue  # else it may still run
        has_failed = has_vanished or any(map(log.read_bytes().__contains__, _FAILURES))
        return "failed" if has_failed else of_result

    def log(self, name: str) -> Path | None:
        job = self.ids.get(name)
        return log_folder(self._study) / f"{job.number}.log" if job else None

    def remember(self, ids: dict[str, JobId]) -> None:
        self.ids |= ids
        self.queue |= dict.fromkeys(ids.values(), "pending")
        written = {name: str(job) for name, job in self.ids.items()}
        write_text(self._file, json.dumps(written, indent=1))
