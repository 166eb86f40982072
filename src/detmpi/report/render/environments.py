"""The settings in which the runs of a report differ."""

from collections import defaultdict

from detmpi.report.analysis.environments import Environment, differing, telling
from detmpi.report.analysis.report import Report
from detmpi.report.render.table import TextTable, first_few

MOST_FILES = 3


def table(report: Report) -> TextTable:
    """A row for each value of each such setting. Empty if only the number of ranks differs."""
    files: dict[Environment, list[str]] = defaultdict(list)
    for comparison in report.comparisons:
        for run in comparison.runs:
            files[run.environment].append(str(run.path))
    rows = []
    for name in differing(files) if set(telling(files)) - {"ranks"} else ():
        by_value: dict[str, list[str]] = defaultdict(list)
        for environment, paths in files.items():
            by_value[environment[name]] += paths
        rows += [[name, value, first_few(paths, MOST_FILES)] for value, paths in by_value.items()]
    note = "Times pool only where all of these agree."
    return TextTable("Settings that differ", ["setting", "value", "files"], rows, note, 3)
