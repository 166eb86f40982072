"""The topics of a report besides the ranking, in the order in which they are shown."""

from detmpi.report.analysis.comparison import Contest
from detmpi.report.part import Facts, Note, Part, View
from detmpi.report.render.prediction import WhatIf
from detmpi.report.render.scaling import Scaling
from detmpi.report.render.table import Table
from detmpi.report.timing_part import Timings

PARTS: tuple[type[Part], ...] = (Timings, WhatIf, Scaling)


def contest_views(contest: Contest, facts: Facts, found: Facts) -> list[View]:
    return [view for part in PARTS for view in part.contest_views(contest, facts, found)]


def report_views(found: Facts, contests: list[Contest]) -> tuple[list[View], list[View]]:
    """The views before and after the contests. Some come first only if no target was set."""
    is_race = any(contest.has_own_target for contest in contests)
    first: list[View] = []
    last: list[View] = []
    for part in PARTS:
        views = [v for v in part.report_views(found) if not isinstance(v, Table) or v.rows]
        if not is_race and (headline := part.headline(found)):
            first += [Note(headline), *views]
        else:
            last += views
    return first, last
