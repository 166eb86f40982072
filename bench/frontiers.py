"""det-local against its rivals: python bench/frontiers.py FOLDER [lead beyond link]

FOLDER is that of `detmpi suite --division networks --size full`. Its tuning and runs are reused,
and what is missing is run and kept there, so the same command continues after a stop. `link` needs
root and MPICH. The exit status is 1 if det-local needs more than half of a rival's bytes in `lead`.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from pathlib import Path

import common
import numpy as np

import detmpi
from detmpi.core.formatting import duration, size, table
from detmpi.suite.contest import Arrangements
from detmpi.suite.division import Division, Workload, read_division
from detmpi.suite.frontier import Point, cheapest, curve_of
from detmpi.suite.heats import FIRST_SEED, Heat, Heats
from detmpi.suite.records import Card
from detmpi.suite.workers import StoppedError

OURS, RIVALS, PLAIN = "det-local", ("muloco", "sparseloco"), "adamw"
ON_THE_LINK = PLAIN, "powersgd", "muloco", OURS
Settings = dict[str, list[Heat]]  # by method. The first of muloco has H = 30, and sets the target


def variations(workload: Workload) -> Iterator[tuple[str, dict]]:
    yield "skewed", {"partition": "dirichlet:0.3"}
    if workload.name == "cnn":
        yield "batch norm", {"model": "detmpi.models:normed_cnn"}
    yield "12 clients", {"clients": 12}
    yield "4x steps", {"steps": 4 * workload.options["steps"]}


def division_in(folder: Path) -> Division:
    division = read_division("networks", "full", folder, common.sized([], ["transformer"]))
    entrants = [e for e in division.entrants if e.partition(",")[0] in {*ON_THE_LINK, *RIVALS}]
    if not common.TINY:
        return replace(division, entrants=entrants)
    tiny = {"steps": 2, "tune": 3, "repeats": 1, "clients": 2, "validation": 0.001}
    workloads = [Workload(one.name, one.options | tiny) for one in division.workloads]
    firsts = [",".join(p.partition("|")[0] for p in entry.split(",")) for entry in entrants]
    return replace(division, workloads=workloads, entrants=firsts)


def played(contest: Heats, heats: list[Heat]) -> list[Point]:
    found = contest.play(heats)
    for heat, point in zip(heats, found, strict=True):
        if not isinstance(point, Point):
            sys.exit(f"{heat.method} on {heat.workload.name}: {point['fault']}")
    return found


def standard(contest: Heats, settings: Settings, methods: list[str]) -> dict[str, list[Point]]:
    points = iter(played(contest, [heat for method in methods for heat in settings[method]]))
    return {method: [next(points) for _ in settings[method]] for method in methods}


def interpolated(points: list[Point], target: float) -> float:
    """The bytes at which the line between two settings' ends crosses the target; else NaN."""
    front = []
    for point in sorted(points, key=lambda point: point.bytes):
        if point.loss < (front[-1].loss if front else inf):
            front.append(point)
    losses, logs = [p.loss for p in front[::-1]], [np.log(p.bytes) for p in front[::-1]]
    return float(np.exp(np.interp(target, losses, logs, np.nan, np.nan))) if front else np.nan


def compared(name: str, points: dict[str, list[Point]]) -> tuple[list[str], float]:
    """A row of the table, and how many times fewer bytes det-local needs than the best rival."""
    target = points["muloco"][0].loss
    if not 0 < points["muloco"][0].bytes_to(target) < inf or target == inf:
        return [name, "muloco failed", *[""] * 5], np.nan

    def best(*methods: str) -> tuple[str, float]:
        named = {id(point): method for method in methods for point in points[method]}
        point = cheapest([point for method in methods for point in points[method]], target)
        label, cost = f"{named[id(point)]} {point.setting}".strip(), point.bytes_to(target)
        return f"{label}: " + (size(cost) if cost < inf else f"ends at {point.loss:.3f}"), cost

    (ours, spent), (rival, theirs) = best(OURS), best(*RIVALS)
    between = [interpolated(points[method], target) for method in (OURS, *RIVALS)]
    ratio = np.nanmin([theirs, *between[1:]]) / np.fmin(between[0], spent)
    plain = ""
    if PLAIN in points:  # if it missed, it needs more than it spent
        [point] = points[PLAIN]
        cost = point.bytes_to(target)
        plain = f"{'> ' * (cost == inf)}{min(cost, point.bytes) / spent:,.0f}"
    row = [name, f"{target:.3f}", ours, rival, f"{theirs / spent:.2f}", f"{ratio:.2f}", plain]
    return row if spent < inf else [*row[:4], "lost", "", ""], theirs / spent


def show(found: dict[str, dict[str, list[Point]]]) -> list[float]:
    for name, points in found.items():
        print(f"{name}: test loss / a client's bytes")
        for method, own in points.items():
            ends = (f"{p.setting} {p.loss:.3f} / {size(p.bytes)}".strip() for p in own)
            print(f"  {method}: {'; '.join(ends)}")
    rows, leads = zip(*(compared(*item) for item in found.items()), strict=True)
    header = ["workload", "target", "ours", "cheapest rival", "lead", "interpolated", "over adamw"]
    print(table(header, list(rows)), "\n", flush=True)
    return list(leads)


def lead(contest: Heats, tuned: dict[str, Settings], _: Path) -> None:
    methods = [OURS, *RIVALS, PLAIN]
    leads = show({name: standard(contest, own, methods) for name, own in tuned.items()})
    if not all(times >= 2 for times in leads):
        MISSED.append("det-local needs more than half of a rival's bytes")


def beyond(contest: Heats, tuned: dict[str, Settings], _: Path) -> None:
    """On one seed. A method's settings run from the lowest usual loss up, until one misses."""
    queues, found = {}, {}
    for name, settings in tuned.items():
        usual = standard(contest, settings, [OURS, *RIVALS])
        reference = settings["muloco"][0]
        for title, change in variations(reference.workload):
            case = f"{name}, {title}"
            varied = Workload(case, reference.workload.options | change | {"repeats": 1})
            found[case] = {method: [] for method in usual}
            for method, points in usual.items():
                pairs = zip(points, settings[method], strict=True)
                heats = [heat for _, heat in sorted(pairs, key=lambda pair: pair[0].loss)]
                heats.sort(key=lambda heat: heat is not reference)  # its end is the target
                queues[case, method] = [heat._replace(workload=varied) for heat in heats]
    while queues:
        points = played(contest, [queue.pop(0) for queue in queues.values()])
        for (case, method), point in zip(queues, points, strict=True):
            found[case][method].append(point)
        queues = {
            (case, method): queue
            for (case, method), queue in queues.items()
            if queue and found[case][method][-1].bytes_to(found[case]["muloco"][0].loss) < inf
        }
    show(found)


def link(contest: Heats, tuned: dict[str, Settings], folder: Path) -> None:
    """The transformer on two ranks, with half of the clients behind the link.

    Each method has its cheapest setting to the target, and the exchange that sends least there.
    """
    import network

    settings, rows, timed = tuned["transformer"], [], {}
    usual = standard(contest, settings, list(ON_THE_LINK))
    with (
        tempfile.TemporaryDirectory() as scratch,
        network.linked(Path(scratch), "slow", 1500) as net,
    ):
        for method, points in usual.items():
            best = cheapest(points, usual["muloco"][0].loss)
            options = settings[method][0].workload.single | {"seed": FIRST_SEED}
            options |= {"exchange": "peers" if method in (PLAIN, "powersgd") else "gather"}
            card = Card.of(folder / "link", best.method, options)
            if not (answer := card.answer()):
                card.prepare()
                flags = common.flags(method=best.method, out=card.result, force=True, **options)
                network.launch(net, "run", "--quiet", *flags)
                with detmpi.read(card.result) as result:
                    card.keep(answer := {"curve": curve_of(*result.runs.values())})
            timed[f"{method} {best.setting}".strip()] = answer["curve"]
    ends = [inf if curve["loss"][-1] is None else curve["loss"][-1] for curve in timed.values()]
    targets = usual["muloco"][0].losses[0], max(ends)  # the second is one that all reach
    for (name, curve), end in zip(timed.items(), ends, strict=True):
        met = [np.flatnonzero(np.array(curve["loss"], float) <= target) for target in targets]
        cells = [duration(curve["seconds"][at[0]]) if len(at) else "missed" for at in met]
        rows.append([name, *cells, duration(curve["seconds"][-1]), f"{end:.3f}"])
    header = [f"at {network.RATES['slow']}", *(f"to {t:.3f}" for t in targets), "in all", "ends at"]
    print(table(header, rows), "\n")


def main(folder: Path, chosen: list[str]) -> None:
    division = division_in(folder)
    contest, tuned = Heats(division, [], Arrangements(fetches=False)), {}
    with contest.prepared() as workloads:
        for (name, entry), heats in contest.tuned(division.entrants, workloads).items():
            if isinstance(heats, dict):
                sys.exit(f"{entry} on {name}: {heats['fault']}")
            tuned.setdefault(name, {})[entry.partition(",")[0]] = heats
        for name in chosen:
            PARTS[name](contest, tuned, folder)


PARTS = {part.__name__: part for part in (lead, beyond, link)}
MISSED: list[str] = []

if __name__ == "__main__":
    if not (sys.argv[1:] or common.TINY) or not PARTS.keys() >= set(sys.argv[2:]):
        sys.exit(__doc__)
    common.need_modules("torch", "constriction")
    common.need_data(*common.sized(["tinyshakespeare", "cifar10"], ["tinyshakespeare"]))
    print(common.hardware())
    with tempfile.TemporaryDirectory() as temporary:
        parts = sys.argv[2:] or common.sized(["lead", "beyond"], ["lead"])
        try:
            main(Path([*sys.argv[1:], temporary][0]).absolute(), parts)
        except StoppedError:
            sys.exit("stopped; the same command continues")
    if MISSED:
        common.miss(MISSED[0])
