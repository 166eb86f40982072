"""The topics of a report besides the ranking, in the order in which they are shown."""

from detmpi.report.contests import Contest
from detmpi.report.model_part import WhatIf
from detmpi.report.part import Facts, Part, View
from detmpi.report.scaling_part import Scaling
from detmpi.report.timing_part import Timings

PARTS: tuple[type[Part], ...] = (Timings, WhatIf, Scaling)


def contest_views(contest: Contest, facts: Facts, found: Facts) -> list[View]:
    return [view for part in PARTS for view in part.contest_views(contest, facts, found)]


def report_views(found: Facts) -> list[View]:
    return [view for part in PARTS for view in part.report_views(found)]
