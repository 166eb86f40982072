"""What scaling adds to a report."""

from collections.abc import Iterator

from detmpi.report import scaling
from detmpi.report.chart import Axis, Line, Lines
from detmpi.report.contests import Contest
from detmpi.report.part import Facts, Part, View


class Scaling(Part):
    def of_report(self, contests: list[Contest]) -> Facts:
        return {"scaling": scaling.scaling(contests)}

    @staticmethod
    def report_views(found: Facts) -> Iterator[View]:
        yield scaling.table(found)
        for kind in "strong", "weak":
            if curves := [curve for curve in found["scaling"] if curve["kind"] == kind]:
                yield _chart(kind, curves)


def _chart(kind: str, curves: list[Facts]) -> Lines:
    ticks = {float(count): str(count) for curve in curves for count in curve["ranks"]}
    lines = [
        Line(
            curve["label"],
            curve["colour"],
            {"ranks": curve["ranks"], "seconds": curve["seconds"]},
            guides={"seconds": curve["ideal"]},
            hollow=curve["oversubscribed"],
        )
        for curve in curves
    ]
    return Lines(
        f"{kind}-scaling",
        f"{kind.capitalize()} scaling (hollow: oversubscribed)",
        {"ranks": Axis("ranks", log=True, ticks=ticks)},
        {"seconds": Axis("time of a round", log=True, unit="s", guide="ideal")},
        lines,
    )
