"""Where a job ran, where its time went, and how fast one of its runs was."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from detmpi.core.formatting import counted, duration, rounded, size
from detmpi.core.phases import PHASES
from detmpi.report.analysis import rates, remarks
from detmpi.report.analysis.curves import Curves
from detmpi.report.render.table import TextTable

MOST_HOSTS = 3  # more are counted and not named


def launch(system: Mapping[str, Any], allocations: int, tag: str | None) -> dict[str, str]:
    """Of the job's last allocation."""
    hosts = list(dict.fromkeys(system["host"]))
    where = counted(len(hosts), "host")
    if len(hosts) <= MOST_HOSTS:
        where += f" ({', '.join(hosts)})"
    facts = [f"{counted(system['ranks'], 'rank')} on {where}", system["mpi_library"]]
    if allocations > 1:
        facts.append(f"the last of {allocations:,} allocations")
    return {"launch": ", ".join(facts)} | ({"tag": tag} if tag else {})


def phases(run: Curves) -> TextTable:
    """Each rank's total in each phase, reduced over the ranks. `wait` needs --sync."""
    by_rank = run.stored.by_rank()
    seconds = {phase: by_rank[phase] for phase in PHASES if phase != "wait" or by_rank[phase].any()}
    whole = sum(of_ranks.mean() for of_ranks in seconds.values())
    rows = [
        [
            phase,
            *map(duration, (of_ranks.min(), of_ranks.mean(), of_ranks.max())),
            f"{of_ranks.mean() / whole:.1%}",
        ]
        for phase, of_ranks in seconds.items()
    ]
    ranks = " and ".join(f"{n:,}" for n in sorted({span[1] for span in run.spans}))
    title = (
        f"Phases of {run.name}: {counted(run.rounds, 'round')} in "
        f"{duration(run.totals['seconds'])} on {ranks} {'rank' if ranks == '1' else 'ranks'}"
    )
    if doubts := remarks.among(remarks.of([run]), *remarks.ABOUT_TIMES):
        title += f" ({', '.join(doubts)})"
    return TextTable(title, ["phase", "least", "mean", "most", "share"], rows)


def figures(run: Curves) -> dict[str, str]:
    """Those for a proposal, as far as they are known."""
    found = rates.of(run)
    speed = f"{rounded(found.rounds_per_second)} rounds/s"
    if found.rows_per_second > 0:
        speed += f", {rounded(found.rows_per_second)} rows/s"
    facts = {"rate": speed}
    if isfinite(found.bytes_per_second):
        facts["bandwidth"] = f"{size(found.bytes_per_second)}/s in uplink and downlink"
    hours = f"{rounded(found.core_hours)} with the step's set-up"
    if run.has_target and run.reached is None:
        hours += ", and the target was not reached"
    elif run.has_target:
        hours = f"{rounded(found.core_hours_to_target)} to the target, with the step's set-up"
    facts["core-hours"] = hours
    if isfinite(found.load_balance):
        facts["efficiency"] = (
            f"{found.parallel:.1%} parallel = {found.load_balance:.1%} load balance "
            f"x {found.communication:.1%} communication"
        )
    return facts


def stages(seconds: Mapping[str, float]) -> TextTable:
    """Without rows if the file does not have them all."""
    whole = sum(seconds.values())
    rows = [list(map(duration, seconds.values()))] if isfinite(whole) else []
    return TextTable(f"Wall time of the job: {duration(whole)}", [*seconds], rows, text_columns=0)
