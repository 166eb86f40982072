"""A division of frontiers: tune each entrant once a workload, then run it on new seeds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from detmpi.core.metric import Metric
from detmpi.study.file import file_stem
from detmpi.suite.contest import Contest
from detmpi.suite.division import Workload
from detmpi.suite.frontier import Answer, Point, cheapest
from detmpi.suite.settings import as_tuned, own_part, settings_of
from detmpi.suite.standings import Standings
from detmpi.suite.workers import Errand

FIRST_SEED = 100  # tuning has seed 0


class Heat(NamedTuple):
    """One setting of an entrant on a workload, once for each seed."""

    workload: Workload
    entry: str
    setting: str  # as `Point` has it
    method: str


class Heats(Contest):
    yardstick = "adamw"
    check_ranks = 2  # a network's run is too dear for more
    _frontiers: dict[str, dict[str, list[Point]]]

    def run(self) -> Standings:
        self._frontiers = {}
        standings = super().run()
        frontiers = {
            name: {label: own for label, own in found.items() if shown[label].bytes_by_repeat}
            for name, shown in standings.showings.items()
            if (found := self._frontiers.get(name))  # but for those whom the check has put out
        }
        return replace(standings, frontiers=frontiers)

    def play(self, heats: Sequence[Heat]) -> list[Point | Answer]:
        """A point for each, or else an answer with the fault. Call it while `prepared`."""
        jobs = {}
        for number, (workload, entry, setting, method) in enumerate(heats):
            for seed in range(FIRST_SEED, FIRST_SEED + workload.options.get("repeats", 1)):
                options = workload.single | {"seed": seed}
                name = ",".join(filter(None, [self._labels[entry].partition(",")[0], setting]))
                title = f"{name} on {workload.name}, seed {seed}"
                jobs[number, seed] = title, *self._job("heat", entry, method, workload, options)
        answers = self._answers(jobs)
        found: list[Point | Answer] = []
        for number, heat in enumerate(heats):
            own = [answer for (of, _), answer in answers.items() if of == number]
            faults = [answer for answer in own if "fault" in answer]
            curves = [answer["curve"] for answer in own if "curve" in answer]
            found.append(faults[0] if faults else Point(heat.setting, heat.method, curves))
        return found

    def tuned(
        self, entries: Sequence[str], workloads: Sequence[Workload]
    ) -> dict[tuple[str, str], list[Heat] | Answer]:
        """By workload and entry: its settings with the tuned step, or else the fault."""
        jobs, by_name = {}, {workload.name: workload for workload in workloads}
        for workload in workloads:
            options = workload.single | {"tune": workload.options["tune"], "seed": 0}
            for entry in entries:
                title = f"tuning of {self._labels[entry]} on {workload.name}"
                job = self._job("tune", entry, settings_of(entry)[0], workload, options)
                jobs[workload.name, entry] = title, *job
        return {
            (name, entry): answer
            if "fault" in answer
            else [
                Heat(by_name[name], entry, own_part(entry, one), as_tuned(one, **answer["tuned"]))
                for one in settings_of(entry)
            ]
            for (name, entry), answer in self._answers(jobs).items()
        }

    def _job(
        self, kind: str, entry: str, method: str, workload: Workload, options: dict[str, Any]
    ) -> tuple[Errand, Any]:
        ranks = min(self._how.ranks, workload.clients)
        errand = self._errand(kind, entry, ranks, options=options)
        errand.request["entry"] = method  # so a run is kept when its entry gains a setting
        part = "tuning" if kind == "tune" else f"seed-{options['seed']}"
        folder = f"runs/{file_stem(workload.name)}/{part}"
        card = self._card(folder, errand, self._inputs(workload))
        errand.request["result"] = str(card.result)
        return errand, card

    def _errand(self, kind: str, entry: str, ranks: int, **request: Any) -> Errand:
        if kind in ("identify", "apart"):
            request["settings"] = settings_of(entry)
        if kind == "origin":
            request["options"] = Workload("", request["options"]).single
            request["options"]["seed"] = FIRST_SEED
        return super()._errand(kind, entry, ranks, **request)

    def _check(self, *_: Any) -> dict[str, Any]:
        return {}  # one check is dear enough, so it waits for the tuned setting

    def _recheck(self, entries: list[str], workloads: list[Workload], *_: Any) -> dict[str, Any]:
        """On the first workload that each one ran on."""
        errands = []
        for entry in entries:
            for workload in workloads:
                if points := self._frontiers.get(workload.name, {}).get(self._labels[entry]):
                    options = workload.single | {"method": points[0].method}
                    errands.append(self._errand("apart", entry, self.check_ranks, options=options))
                    break
        return self._faults("check", "checks", errands)

    def _race(
        self, entries: list[str], workloads: list[Workload], origins: dict[str, Any]
    ) -> dict[tuple[str, str], Any]:
        tuned = self.tuned(entries, workloads)
        heats = [heat for own in tuned.values() if isinstance(own, list) for heat in own]
        answers: dict[tuple[str, str], Any] = {
            key: own for key, own in tuned.items() if isinstance(own, dict)
        }
        points: dict[tuple[str, str], list[Point]] = {}
        for heat, found in zip(heats, self.play(heats), strict=True):
            key = heat.workload.name, heat.entry
            if isinstance(found, dict):
                answers.setdefault(key, found)
            elif not _starts_at(found, origins[key[0]][0]):
                answers[key] = {"fault": "caught: its start changes x; move in the first round"}
            else:
                points.setdefault(key, []).append(found)
        targets = {w.name: Metric.parse(w.options["target_metric"]).value for w in workloads}
        for (name, entry), own in points.items():
            if (name, entry) not in answers:
                self._frontiers.setdefault(name, {})[self._labels[entry]] = own
                answers[name, entry] = {
                    "repeats": cheapest(own, targets[name]).repeats(targets[name])
                }
        return answers


def _starts_at(point: Point, loss: float) -> bool:
    return abs(point.curves[0]["first_loss"][0] - loss) <= 1e-6 * abs(loss)
