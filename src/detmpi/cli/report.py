"""`detmpi report`."""

import json
import os
from argparse import Namespace
from pathlib import Path

from detmpi.cli.parser import Parser
from detmpi.core.errors import InputError
from detmpi.report import export
from detmpi.report.analysis.comparison import AXES, MEASURES, check_view, contests, renamed
from detmpi.report.analysis.report import findings, plain
from detmpi.report.parts import PARTS
from detmpi.report.render import latex, terminal
from detmpi.report.render import records as spreadsheet
from detmpi.store.destination import Destination
from detmpi.store.reader import read

_EXAMPLES = """\
examples:
  detmpi report results/*.h5 --html report.html
  detmpi report a9a.h5 --target-gap 1e-4 --only gd 'det-*' --latex table.tex
  detmpi report a9a.h5 --figures figures --format pdf --plot 'loss_gap by client_bytes'
  detmpi report a9a.h5 --bandwidth 100Mbit --latency 5ms --clients 10000
"""
_OUTPUTS = "html", "csv", "latex", "trace"


def _parser() -> Parser:
    parser = Parser(
        "detmpi report", description="Rank methods, and show where the time went.", epilog=_EXAMPLES
    )
    # fmt: off
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", type=Path)
    add("--only", nargs="+", action="extend", default=[], metavar="PATTERN",
        help="keep the runs whose name, label or method matches; * stands for any text")
    add("--html", metavar="FILE", help="a page that works offline")
    add("--csv", metavar="FILE", help="a row for each run")
    add("--json", action="store_true", help="print JSON instead of tables")

    add = parser.add_mutually_exclusive_group().add_argument
    add("--target", type=float, metavar="T",
        help="share of the first squared gradient norm (default: the runs' own, or 1e-6)")
    add("--target-gap", type=float, metavar="T",
        help="rank by the loss instead: until f - f* is this share of its first value")

    add = parser.add_argument_group("for a paper").add_argument
    add("--latex", metavar="FILE", help="the ranking as a table")
    add("--figures", type=Path, metavar="FOLDER", help="every chart, or those of --plot")
    add("--format", choices=("png", "pdf"), default="png", help="of the figures (default: png)")
    add("--plot", nargs="+", action="extend", default=[], metavar="'Y by X'",
        help=f"Y is one of {', '.join(MEASURES)}, and X one of {', '.join(AXES)}")
    add("--width", type=float, metavar="INCHES", help="of the figures (default: 3.25, a column)")
    add("--label", nargs=2, action="append", default=[], metavar=("PATTERN", "TEXT"),
        help="what figures and the table call these runs")
    # fmt: on
    for part in PARTS:
        part.add_options(parser)
    return parser


def _check(chosen: Namespace) -> None:
    if (chosen.plot or chosen.width is not None) and not chosen.figures:
        raise InputError("--plot and --width need --figures FOLDER")
    if chosen.label and not (chosen.figures or chosen.latex):
        raise InputError("--label needs --figures or --latex")
    if chosen.width is not None and not 2 <= chosen.width <= 20:
        raise InputError("--width must be between 2 and 20 inches")


def _view(text: str) -> tuple[str, str]:
    measure, _, axis = text.partition(" by ")
    check_view(measure, axis)
    return measure, axis


def _destinations(chosen: Namespace, inputs: list[str]) -> dict[str, Destination]:
    paths = {name: path for name in _OUTPUTS if (path := getattr(chosen, name))}
    found = {name: export.destination(path, inputs) for name, path in paths.items()}
    if len({one.target for one in found.values()}) < len(found):
        raise InputError(f"--{' and --'.join(found)} must name different files")
    return found


def main(arguments: list[str]) -> int:
    chosen = _parser().parse_args(arguments)
    _check(chosen)
    views = [_view(text) for text in chosen.plot]
    parts = [part(chosen) for part in PARTS]
    paths = {os.path.realpath(path): path for path in chosen.files}
    results = [read(path) for path in paths.values()]
    inputs = export.inputs_of(results)
    outputs = _destinations(chosen, inputs)

    ranked = contests(results, chosen.target, chosen.target_gap, chosen.only)
    names = renamed(ranked, dict(chosen.label))
    found = findings(results, ranked, parts)
    if chosen.csv:
        export.write_text(outputs["csv"], spreadsheet.text(found))
    if chosen.latex:
        export.write_text(outputs["latex"], latex.text(found, names))
    if chosen.html:
        from detmpi.report.render.page import page

        export.write_text(outputs["html"], page(found, ranked))
    if chosen.figures:
        from detmpi.report.render.figures import COLUMN_INCHES, Wishes, every_figure

        wishes = Wishes(chosen.width or COLUMN_INCHES, views, names, all_runs=bool(chosen.only))
        figures = every_figure(found, ranked, wishes)
        export.write_figures(chosen.figures, figures, chosen.format, inputs)
    print(json.dumps(plain(found), indent=1) if chosen.json else terminal.text(found, ranked))
    return 0
