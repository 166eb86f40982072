"""Times on a modelled network, as a table and a chart."""

from collections.abc import Iterator
from math import inf

import numpy as np

from detmpi.core.formatting import bit_rate, duration
from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Target
from detmpi.report.analysis.prediction import ALWAYS, NEVER, Prediction, Scenario
from detmpi.report.analysis.report import Report
from detmpi.report.render import colours, ranking
from detmpi.report.render.chart import Axis, ChartLine, LineChart, View
from detmpi.report.render.table import Note, TableColumn, TextTable

_HINT = "What if the network were another? Add --bandwidth 100Mbit --latency 5ms."


def views(report: Report, comparison: Comparison) -> Iterator[View]:
    if report.scenario is None:
        yield Note(_HINT, page_only=True)
        return
    rows = report.predictions[comparison]
    yield _table(rows, report.scenario, comparison.target)
    if drawn := [row for row in rows if row.has_link and row.rounds.seconds < inf]:
        yield _chart(drawn, report.scenario, comparison)


def pays(row: Prediction) -> str:
    """When its compression pays, set-up included. Empty if it has no twin."""
    return f"{in_words(row.pays)}, against {row.twin.label}" if row.twin else ""


def pays_in_rounds(row: Prediction) -> str:
    return in_words(row.pays_in_rounds) if row.twin else ""


def in_words(bandwidths: tuple[float, float]) -> str:
    if bandwidths in (ALWAYS, NEVER):
        return "always" if bandwidths == ALWAYS else "never"
    lowest, highest = bandwidths
    return f"above {bit_rate(lowest)}" if lowest else f"below {bit_rate(highest)}"


def _conditions(scenario: Scenario) -> str:
    clients = f", with {scenario.clients:,} clients" if scenario.clients else ""
    return f"{duration(scenario.link.latency)} a hop{clients}"


def _table(rows: list[Prediction], scenario: Scenario, target: Target) -> TextTable:
    def time(seconds: float) -> str:
        return duration(seconds) if seconds < inf else ranking.no_cost(target)

    up, down = bit_rate(scenario.link.uplink), bit_rate(scenario.link.downlink)
    rates = up if up == down else f"{up} up and {down}"
    title = f"Modelled, not measured: time {target.extent} at {rates} and {_conditions(scenario)}"
    meaning = "the bandwidths at which it beats its uncompressed twin, set-up included"
    columns: list[TableColumn[Prediction]] = [
        TableColumn("method", lambda row: row.variant.label),
        TableColumn("compression pays", pays, meaning=meaning),
        TableColumn("without set-up", pays_in_rounds),
        TableColumn("nodes", lambda row: row.hosts, "{:,}".format),
        TableColumn("time with set-up", lambda row: row.with_setup.seconds, time, best=min),
        TableColumn("time of the rounds", lambda row: row.rounds.seconds, time, best=min),
    ]
    note = f"The rounds {target.extent} are taken as measured."
    if not all(row.has_link for row in rows):
        note += (
            " A run on one modelled node has no link, so its time is computing alone; "
            "--clients N gives each of N clients a rank."
        )
    return TextTable.of(title, columns, rows, note, about=lambda row: [row.variant.label])


def _chart(rows: list[Prediction], scenario: Scenario, comparison: Comparison) -> LineChart:
    """Time against bandwidth, from 100 kbit/s to 100 Gbit/s and beyond to the one asked about."""
    colour, extent = colours.of([comparison]), comparison.target.extent
    asked = np.log10(8 * scenario.link.uplink)
    low, high = min(5, int(np.floor(asked))), max(11, int(np.ceil(asked)))
    bits = np.logspace(low, high, 8 * (high - low) + 1)

    def line(row: Prediction) -> ChartLine:
        values = {"bandwidth": bits}
        for name, time in ("seconds_with_setup", row.with_setup), ("seconds", row.rounds):
            values[name] = time.fixed_seconds + 8 * time.link_bytes / bits
        variant, label = row.variant, row.variant.label
        return ChartLine(label, colour[variant], values, style=variant.number, variants=[label])

    return LineChart(
        "what-if",
        f"Modelled: time {extent} against bandwidth, at {_conditions(scenario)}",
        {"bandwidth": Axis("bandwidth of rank 0's node", log=True, unit="bit/s")},
        {
            "seconds_with_setup": Axis("time with set-up", log=True, unit="s"),
            "seconds": Axis("time of the rounds", log=True, unit="s"),
        },
        list(map(line, rows)),
    )
