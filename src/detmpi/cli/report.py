"""`detmpi report`."""

import json
from math import inf
from pathlib import Path

from detmpi.cli.parser import Parser
from detmpi.report import export, tables
from detmpi.report.contests import contests
from detmpi.report.findings import findings, plain
from detmpi.report.parts import PARTS
from detmpi.store.reader import read

_EXAMPLES = """\
examples:
  detmpi report results/*.h5 --html report.html
  detmpi report a9a.h5 --target 1e-8 --figures figures --format pdf
  detmpi report a9a.h5 --bandwidth 100Mbit --latency 5ms --clients 10000
"""


def _parser() -> Parser:
    parser = Parser(
        "detmpi report", description="Rank methods, and show where the time went.", epilog=_EXAMPLES
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", type=Path)
    add(
        "--target",
        type=float,
        metavar="T",
        help="share of the first squared gradient norm (default: the runs' own, or 1e-6)",
    )
    add("--html", type=Path, metavar="FILE", help="a page that works offline")
    add("--csv", type=Path, metavar="FILE", help="a row for each run")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--figures", type=Path, metavar="FOLDER", help="figures for a paper")
    add("--format", choices=("png", "pdf"), default="png", help="of the figures (default: png)")
    for part in PARTS:
        part.add_options(parser)
    return parser


def main(arguments: list[str]) -> int:
    parser = _parser()
    chosen = parser.parse_args(arguments)
    if chosen.target is not None and not 0 < chosen.target < inf:
        parser.error("--target must be above 0")
    parts = [part(chosen) for part in PARTS]
    results = [read(path) for path in {path.resolve(): path for path in chosen.files}.values()]
    ranked = contests(results, chosen.target)
    found = findings(results, ranked, parts)
    if chosen.csv:
        export.write_text(chosen.csv, tables.spreadsheet(found))
    if chosen.html:
        from detmpi.report.page import page

        export.write_text(chosen.html, page(found, ranked))
    if chosen.figures:
        from detmpi.report.figures import every_figure

        export.write_figures(chosen.figures, every_figure(found, ranked), chosen.format)
    print(json.dumps(plain(found), indent=1) if chosen.json else tables.terminal(found, ranked))
    return 0
