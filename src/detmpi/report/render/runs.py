"""Tables with a row for each run: the one with which a job ends, and that of `report --runs`."""

from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase

from detmpi.core.formatting import duration, size
from detmpi.report.analysis import guarantees, remarks
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import MEASURES, SCORE, Curves, is_sampled
from detmpi.report.render import ranking, steps
from detmpi.report.render.table import TextTable

_TOTALS = """\
G: the mean squared gradient norm over the run, in its step's norm; theorems bound it.
Uplink, downlink and set-up are totals over all ranks. A client: all that one sends and receives.
Time: in the rounds. Wall: with the observation of losses and gradients."""


def closing(found: Sequence[Comparison]) -> list[TextTable]:
    """The cost to the target, in few columns. Only a job with several targets needs several."""
    by_target = defaultdict(list)
    for comparison in found:
        by_target[ranking.title(comparison)].append(comparison)
    return [_to_target(title, same, len(found) > 1) for title, same in by_target.items()]


def _to_target(title: str, found: Sequence[Comparison], names_objectives: bool) -> TextTable:
    """Each objective's runs are ranked among themselves. Remarks are footnotes."""
    remarked = {run: remarks.of([run]) for comparison in found for run in comparison.runs}
    used = [name for name in remarks.MEANINGS if any(name in own for own in remarked.values())]
    letters = dict(zip(used, ascii_lowercase, strict=False))

    def row(run: Curves) -> dict[str, str]:
        if run.reached is None:
            sign, spent, rounds = "> ", run.totals, f"> {run.rounds:,}"
        else:
            further = f" of {run.rounds:,}" if run.rounds > run.reached else ""
            sign, spent, rounds = "", run.to_target, f"{run.reached:,}{further}"
        cells = {
            "run": run.name,
            "marks": ",".join(letters[name] for name in used if name in remarked[run]),
            "rounds": rounds,
            "a client's bytes": sign + size(spent["client_bytes"]),
            "rows read": sign + ranking.row_count(spent["rows_read"]) if spent["rows_read"] else "",
            "time": sign + duration(spent["seconds_with_setup"]),
            **_last(run),
        }
        if found[0].target.is_a_share:
            return cells
        left_out = {"rows read", "validation accuracy", *["last loss"] * bool(run.scored)}
        return cells | dict.fromkeys(left_out, "")  # so that a line has room for the scores

    rows = []
    for comparison in found:
        ranked = list(map(row, comparison.ranked_runs()))
        if names_objectives:
            rows.append(dict.fromkeys(ranked[0], "") | {"run": f"== {comparison.title} =="})
        rows += ranked
    notes = [f"{ranking.CLIENT_NOTE} So does time."]
    if any(run.reached is None for run in remarked):
        missed = ranking.failure(found[0].target)
        notes.append(f"A run with > {missed}, and spent that much in all.")
    notes += [f"({letter}) {ranking.explanation(name)}" for name, letter in letters.items()]
    return _table(title, rows, "\n".join(notes))


def totals(comparison: Comparison) -> TextTable:
    """What each run spent from start to end, whatever the target."""
    rows = [
        {
            "run": run.name,
            "status": run.status,
            "rounds": f"{run.rounds:,}",
            "G": "" if is_sampled(run.stored) else f"{run.last('g'):.2e}",
            "bound": steps.bound_text(guarantees.bound(run)),
            "uplink": size(run.totals["uplink_bytes"]),
            "downlink": size(run.totals["bytes_both_ways"] - run.totals["uplink_bytes"]),
            "set-up bytes": size(run.setup_uplink + run.setup_downlink),
            "a client": size(run.totals["client_bytes"]),
            "rows read": ranking.row_count(run.totals["rows_read"]),
            "time": duration(run.totals["seconds"]),
            "wall": duration(run.timing.wall_seconds),
            "set-up time": duration(run.setup_seconds),
            "last |grad|^2": "" if is_sampled(run.stored) else f"{run.last('grad_norm2'):.2e}",
            **_last(run),
        }
        for run in comparison.ranked_runs()
    ]
    bounds = [found for run in comparison.runs if (found := guarantees.bound(run))]
    note = f"{_TOTALS}\n{steps.bound_note(bounds)}".strip()
    return _table(f"== {comparison.title} ==", rows, note)


def _last(run: Curves) -> dict[str, str]:
    formats = {"validation_loss": ".4g", "validation_accuracy": ".2%"}
    formats |= {"test_loss": ".4g", SCORE: ".2%"}
    return {"last loss": f"{run.last('loss'):.6g}"} | {
        MEASURES[name]: format(run.last(name), spec) if name in run.scored else ""
        for name, spec in formats.items()
    }


def _table(title: str, rows: list[dict[str, str]], note: str) -> TextTable:
    """Without the columns that are empty. Those before `rounds` hold text."""
    header = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    cells = [[row[heading] for heading in header] for row in rows]
    return TextTable(title, header, cells, note, text_columns=header.index("rounds"))
