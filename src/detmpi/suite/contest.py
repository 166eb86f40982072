"""Run a division: find the data, identify and check the entrants, and run what is not stored."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detmpi.core.errors import InputError
from detmpi.core.formatting import counted, printable, size
from detmpi.core.plugins import is_reference
from detmpi.core.prose import say
from detmpi.data import known, load
from detmpi.data.readers import synthetic
from detmpi.methods.catalogue import METHODS
from detmpi.study.file import file_stem
from detmpi.suite.division import Division, Workload, compact
from detmpi.suite.records import Card, source_digest
from detmpi.suite.standings import Showing, Standings, labels_of
from detmpi.suite.workers import Errand, Pool
from detmpi.version import __version__


@dataclass(frozen=True)
class Arrangements:
    ranks: int = 1
    launcher: str = "mpirun"
    time_limit: float = 900
    fetches: bool = True
    mirror: str | None = None


class Contest:
    yardstick = "gd"  # it runs on any workload, and starts at x⁰
    check_ranks = 4

    def __init__(self, division: Division, methods: list[str], how: Arrangements) -> None:
        self._division, self._how = division, how
        self._own = list(dict.fromkeys(map(compact, methods)))
        self._labels = labels_of(division.entrants, self._own)
        if not self._labels:
            raise InputError(f"{division.name} lists no entrants; name some with --method")
        self._pool = Pool(how.launcher, how.time_limit, division.folder)
        self._code: dict[str, str] = {}  # each entry's fingerprint
        self._objectives: dict[str, list[str]] = {}  # those of each workload's plug-ins
        self._hashes: dict[str, str] = {}  # of each data set that is here
        self._missing: dict[str, str] = {}  # for each other one, the reason

    @contextmanager
    def prepared(self) -> Iterator[list[Workload]]:
        """Hold the folder, with the entrants identified. Gives the workloads that have data."""
        with _locked(self._division.folder):
            self._identify()
            self._hashes, self._missing = self._find_data()
            workloads = [w for w in self._division.workloads if w.data in self._hashes]
            if not workloads:
                raise InputError(f"no workload has its data: {'; '.join(self._missing.values())}")
            yield workloads

    def run(self) -> Standings:
        division = self._division
        with self.prepared() as workloads:
            hashes, missing = self._hashes, self._missing
            origins = self._origins(workloads)
            faults = self._check(workloads)
            sound = [entry for entry in self._labels if entry not in faults]
            answers = self._race(sound, workloads, origins)
            faults |= {e: a for (_, e), a in answers.items() if Showing.of(a, {}).is_caught}
            sound = [entry for entry in sound if entry not in faults]
            faults |= self._recheck(sound, workloads, answers)
        showings = {
            workload.name: {
                label: Showing.of(faults.get(e) or answers[workload.name, e], division.networks)
                for e, label in self._labels.items()
            }
            for workload in workloads
        }
        return Standings(
            division=division.name,
            version=division.version,
            size=division.size,
            is_whole=division.is_whole and not missing,
            detmpi_version=f"{__version__}+{source_digest()[:8]}",
            networks=division.networks,
            entries={label: entry for entry, label in self._labels.items()},
            own=[self._labels[entry] for entry in self._own],
            workloads={w.name: w.options | {"sha256": hashes[w.data]} for w in workloads},
            left_out={w.name: missing[w.data] for w in division.workloads if w.data in missing},
            showings=showings,
        )

    def _errand(self, kind: str, entry: str, ranks: int, **request: Any) -> Errand:
        request |= {"kind": kind, "entry": entry}
        if kind in ("identify", "check"):  # --only changes it, and must not outdate the runs
            request["fixed"] = self._division.fixed
        code = self._code.get(entry)
        return Errand(request | {"code": code}, ranks, code != "")

    def _identify(self) -> None:
        """A mistake in an entry is refused at once. This process must not run users' code."""
        errands = [self._errand("identify", entry, 1) for entry in self._labels]
        plain = [e for e in errands if _is_built_in(e.request["entry"])]
        self._code = {errand.request["entry"]: "" for errand in plain}
        asked = [e for e in errands if e not in plain or e.request["entry"] in self._own]
        of_workloads = {
            self._errand("identify", self.yardstick, 1, objective=workload.plugins): workload.name
            for workload in self._division.workloads
            if workload.plugins
        }
        for errand, answer in list(self._pool.answers([*asked, *of_workloads])):
            if "fault" in answer:
                raise InputError(answer["fault"].partition(": ")[2])
            self._code[errand.request["entry"]] = answer["code"]
            if errand in of_workloads:
                self._objectives[of_workloads[errand]] = answer["objective"]

    def _find_data(self) -> tuple[dict[str, str], dict[str, str]]:
        """The hash of each set that is here, and for each other one the reason."""
        hashes, missing = {}, {}
        for data in dict.fromkeys(workload.data for workload in self._division.workloads):
            try:
                if data in known.KNOWN and not known.find(data) and self._how.fetches:
                    from detmpi.data.fetch import fetch

                    say(f"fetching {data}")
                    fetch(data, self._how.mirror)
                is_made = is_reference(data) or synthetic.requested_rows(data)
                hashes[data] = data if is_made else load.content_hash(data)
            except InputError as error:
                say(f"warning: {error}")
                could = "could not be fetched" if data in known.KNOWN else "cannot be fetched"
                missing[data] = f"{data} is missing" + f" and {could}" * self._how.fetches
        return hashes, missing

    def _check(self, workloads: list[Workload]) -> dict[str, Any]:
        """The answers about the entrants that are not to be ranked."""
        options = [workload.options for workload in workloads]
        errands = [
            self._errand("check", e, self.check_ranks, workloads=options) for e in self._labels
        ]
        return self._faults("check", "checks", errands)

    def _recheck(
        self, entries: list[str], workloads: list[Workload], answers: dict[tuple[str, str], Any]
    ) -> dict[str, Any]:
        """The same, by each one's longest ranked run with every client, and its longest without."""
        errands = []
        for entry in entries:
            runs = [
                answer["longest"] | {"options": workload.options}
                for workload in workloads
                if Showing.of(answer := answers[workload.name, entry], {}).costs
            ]
            runs.sort(key=lambda run: run["rounds"])
            longest = {"participation" in run["options"]: run for run in runs if run["rounds"]}
            if longest:
                errand = self._errand(
                    "recheck", entry, self.check_ranks, longest=[*longest.values()]
                )
                errands.append(errand)
        return self._faults("long check", "checks/.long", errands)

    def _faults(self, title: str, folder: str, errands: list[Errand]) -> dict[str, Any]:
        jobs = {}
        for errand in errands:
            entry = errand.request["entry"]
            card = self._card(folder, errand, [self._hashes, self._objectives])
            jobs[entry] = f"{title} of {self._labels[entry]}", errand, card
        return {entry: found for entry, found in self._answers(jobs).items() if "fault" in found}

    def _origins(self, workloads: list[Workload]) -> dict[str, Any]:
        """Each workload's loss and gradient at x⁰, of which its target is a share."""
        jobs, self._code[self.yardstick] = {}, ""
        for workload in workloads:
            errand = self._errand("origin", self.yardstick, 1, options=workload.options)
            card = self._card_on(workload, "checks", errand)
            jobs[workload.name] = f"check of the workload {workload.name}", errand, card
        answers = self._answers(jobs)
        for name, answer in answers.items():
            if "fault" in answer:
                raise InputError(f"the workload {name} cannot be run: {answer['fault']}")
        return {name: answer["origin"] for name, answer in answers.items()}

    def _race(
        self,
        entries: list[str],
        workloads: list[Workload],
        origins: dict[str, Any],
    ) -> dict[tuple[str, str], Any]:
        jobs = {}
        for workload in reversed(workloads):  # the long ones come last, and should start first
            ranks = min(self._how.ranks, workload.clients)
            for entry in entries:
                errand = self._errand("race", entry, ranks, options=workload.options)
                errand.request["origin"] = origins[workload.name]
                card = self._card_on(workload, "runs", errand)
                errand.request["result"] = str(card.result)
                title = f"{self._labels[entry]} on {workload.name}"
                jobs[workload.name, entry] = title, errand, card
        return self._answers(jobs)

    def _card_on(self, workload: Workload, top: str, errand: Errand) -> Card:
        return self._card(f"{top}/{file_stem(workload.name)}", errand, self._inputs(workload))

    def _inputs(self, workload: Workload) -> tuple[Any, ...]:
        return self._hashes[workload.data], self._objectives.get(workload.name)

    def _card(self, folder: str, errand: Errand, data: Any) -> Card:
        division = self._division
        depends_on = division.name, division.version, errand.request, errand.ranks, data
        return Card.of(division.folder / folder, errand.request["entry"], depends_on)

    def _answers(self, jobs: dict[Any, tuple[str, Errand, Card]]) -> dict[Any, Any]:
        """The stored answer of each job, or else a new one."""
        answers = {name: card.answer() for name, (_, _, card) in jobs.items()}
        due = {jobs[name][1]: name for name, answer in answers.items() if answer is None}
        if due and len(due) < len(jobs):
            say(f"{counted(len(jobs) - len(due), 'job')} done before, {len(due):,} to do")
        for name in due.values():
            jobs[name][2].prepare()
        for done, (errand, answer) in enumerate(self._pool.answers(list(due)), 1):
            title, _, card = jobs[due[errand]]
            card.keep(answer)
            answers[due[errand]] = answer
            said = _in_brief(answer)
            where = f" (see {card.path.with_suffix('.log')})" * ("log" in answer)
            say(printable(f"[{done}/{len(due)}] {title}: {said}{where}"))
        return answers


def _in_brief(answer: dict[str, Any]) -> str:
    if "tuned" in answer:
        return f"the step times {answer['tuned']['multiplier']:.3g}"
    if curve := answer.get("curve"):
        loss = curve["loss"][-1]
        return (
            "diverged" if loss is None else f"test loss {loss:.4g} for {size(curve['bytes'][-1])}"
        )
    return Showing.of(answer, {}).brief if {"fault", "repeats"} & {*answer} else "passed"


def _is_built_in(entry: str) -> bool:
    """A built-in method may have a user's compressor or shape, which is a MODULE:NAME too."""
    name, *pairs = entry.split(",")
    values = [value for pair in pairs for value in pair.partition("=")[2].split("|")]
    return name in METHODS and not any(map(is_reference, values))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two suites in one folder would remove each other's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("w")
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    with file:
        with suppress(OSError):  # Lustre and NFS may have no locks
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another suite is running in {folder}") from None
        yield
