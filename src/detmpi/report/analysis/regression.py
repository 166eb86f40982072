"""A regression check of one result file against another."""

from math import isclose, nan

from detmpi.core.errors import InputError
from detmpi.core.formatting import duration, size
from detmpi.report.analysis.curves import Goal, Track
from detmpi.report.analysis.objectives import CODE, Objective
from detmpi.report.render.table import Table
from detmpi.store.reader import Result

_WORSE = ["converged", "finished", "interrupted", "diverged"]


def compare(old: Result, new: Result, slower: float, tolerance: float) -> tuple[Table, bool]:
    """The table, and whether anything got worse."""
    rows, notes = [], []
    for name, run in old.runs.items():
        if run.attributes.get("tuning") == "trial":
            continue
        if name not in new.runs:
            rows.append([name, "missing", "", "", "", ""])
            continue
        differing = Objective.of(old, run).differences(Objective.of(new, new.runs[name]))
        if CODE in differing:  # checking an edit is what a comparison is for
            differing.remove(CODE)
            notes.append("The objective's code differs.")
        if differing:
            raise InputError(
                f"{name} solves another problem in {new.path}: it differs in {', '.join(differing)}"
            )
        tracks = Track(old, run, Goal()), Track(new, new.runs[name], Goal())
        rows.append([name, *_judge(*tracks, slower, tolerance)])
        caveats = {t.facts.get(n, "") for t in tracks for n in ("step_caveat", "outdated")} - {""}
        notes += [f"{name}: {caveat}" for caveat in sorted(caveats)]
    header = ["run", "verdict", "last loss", "a client's bytes", "bytes", "median round"]
    table = Table(f"{old.path} -> {new.path}", header, rows, "\n".join(dict.fromkeys(notes)), 2)
    return table, any(row[1] != "ok" for row in rows)


def _judge(old: Track, new: Track, slower: float, tolerance: float) -> list[str]:
    losses = [track.last("loss") for track in (old, new)]
    # Downlink is received once a rank, so it is compared for one.
    sent = [
        t.curves["uplink_bytes"][-1] + t.curves["downlink_bytes"][-1] / t.ranks for t in (old, new)
    ]
    of_client = [track.curves["client_bytes"][-1] for track in (old, new)]
    times = [track.timing.round_seconds[1] for track in (old, new)]
    close = isclose(losses[0], losses[1], rel_tol=tolerance, abs_tol=1e-15)
    faults = {
        f"now {new.status}": _WORSE.index(new.status) > _WORSE.index(old.status),
        "higher loss": old.status != "diverged" and not (losses[1] <= losses[0] or close),
        "more bytes": any(after > before * (1 + tolerance) for before, after in (sent, of_client)),
        f"{times[1] / (times[0] or nan):.2f} times slower": times[1] > slower * times[0],
    }
    return [
        ", ".join(fault for fault, found in faults.items() if found) or "ok",
        " -> ".join(f"{loss:.9g}" for loss in losses),
        " -> ".join(map(size, of_client)),
        " -> ".join(map(size, sent)),
        " -> ".join(map(duration, times)),
    ]
