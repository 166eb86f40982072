"""How a topic, such as timings or scaling, adds to a report. parts.py lists the topics."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from detmpi.report.analysis.comparison import Contest, Entry
from detmpi.report.analysis.curves import Track
from detmpi.report.render.chart import Chart
from detmpi.report.render.table import Table

Facts = dict[str, Any]


@dataclass(frozen=True)
class Note:
    text: str
    page_only: bool = False


# The page shows all of them, the terminal tables and notes, and --figures the charts.
View = Table | Chart | Note


class Part:
    """The `of_` methods add keys to the findings, which `--json` prints. The views show them."""

    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        """Its own options of `detmpi report`."""

    def __init__(self, chosen: Namespace | None = None) -> None:
        """`chosen` holds those options, and is None outside that command."""

    def of_run(self, track: Track) -> Facts:
        return {}

    def of_entry(self, entry: Entry) -> Facts:
        return {}

    def of_contest(self, contest: Contest) -> Facts:
        return {}

    def of_report(self, contests: list[Contest]) -> Facts:
        return {}

    @staticmethod
    def headline(found: Facts) -> str | None:
        """If nobody set a target, the report opens with this and with the part's `report_views`."""
        return None

    @staticmethod
    def contest_views(contest: Contest, facts: Facts, found: Facts) -> Iterable[View]:
        """Below a contest's ranking. `facts` are its findings, and `found` the whole report's."""
        return ()

    @staticmethod
    def report_views(found: Facts) -> Iterable[View]:
        """After all contests."""
        return ()
