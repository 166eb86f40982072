"""The figures for a proposal for computing time: rates, efficiency, and the stages of each job."""

from collections.abc import Callable
from typing import Any, NamedTuple

from detmpi.core.formatting import duration, rounded, size
from detmpi.core.phases import STAGES
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.rates import Rates
from detmpi.report.analysis.report import FileSummary, Report
from detmpi.report.analysis.variants import Variant
from detmpi.report.render.table import TableColumn, TextTable


class _Row(NamedTuple):
    """A variant in one environment."""

    variant: Variant
    label: str
    rates: Rates


def _column(heading: str, name: str, show: Callable[[Any], str], meaning: str) -> TableColumn[_Row]:
    return TableColumn(heading, lambda row: getattr(row.rates, name), show, meaning)


def _a_second(count: float) -> str:
    return f"{size(count)}/s"


_SHARE = "{:.1%}".format
_LABEL: TableColumn[_Row] = TableColumn("method", lambda row: row.label)
# fmt: off
_TO_TARGET = _column("core-hours to target", "core_hours_to_target", rounded,
                     "of set-up and the rounds until the target; a dash if the run missed it")
_RATES = [
    _column("rounds/s", "rounds_per_second", rounded, "without set-up and observation"),
    _column("rows/s", "rows_per_second", rounded, "read for the gradients of all clients"),
    _column("bandwidth", "bytes_per_second", _a_second,
            "all bytes, over the mean rank's time in uplink and downlink"),
    _TO_TARGET,
    _column("core-hours in all", "core_hours", rounded, "of set-up and all rounds"),
]
_EFFICIENCY = [
    _column("parallel", "parallel", _SHARE, "the mean rank's computing over the run's time"),
    _column("load balance", "load_balance", _SHARE, "the mean rank's computing over the most"),
    _column("communication", "communication", _SHARE, "the most computing over the run's time"),
]
# fmt: on


def tables(report: Report, comparison: Comparison) -> list[TextTable]:
    rows = [
        _Row(variant, label, report.median_rates(runs))
        for variant in comparison.ranked()
        for label, runs in zip(
            variant.timing_labels, variant.by_environment().values(), strict=True
        )
    ]

    def table(title: str, columns: list[TableColumn[_Row]], note: str) -> TextTable:
        return TextTable.of(title, [_LABEL, *columns], rows, note, lambda row: [row.variant.label])

    rates = [one for one in _RATES if not (one is _TO_TARGET and comparison.target.is_open)]
    return [
        table("Rates", rates, "Core-hours include set-up. Over repeats, figures are medians."),
        table("Efficiency", _EFFICIENCY, "In each run, parallel = load balance x communication."),
    ]


def stages(report: Report) -> TextTable:
    def stage(name: str) -> TableColumn[FileSummary]:
        return TableColumn(name, lambda file: file.stage_seconds[name], duration)

    columns: list[TableColumn[FileSummary]] = [
        TableColumn("file", lambda file: file.path),
        *map(stage, STAGES),
        TableColumn("in all", lambda file: sum(file.stage_seconds.values()), duration),
    ]
    return TextTable.of("Wall time of each job", columns, report.files)
