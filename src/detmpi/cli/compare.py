"""`detmpi compare`."""

from detmpi.cli.parser import Parser
from detmpi.report.analysis.regression import changes
from detmpi.report.render import terminal
from detmpi.report.render.changes import views
from detmpi.store.reader import read


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi compare",
        description="Exit with 1 if a run of OLD is missing, worse, larger or slower in NEW.",
    )
    parser.add_argument("old", metavar="OLD.h5")
    parser.add_argument("new", metavar="NEW.h5")
    parser.add_argument(
        "--slower",
        type=float,
        metavar="X",
        help="the factor that the total time of the rounds may grow by (default: 2 with one "
        "repeat, 1.5 with two, 1.2 with three or four, and else 1.15)",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-6,
        metavar="T",
        help="relative, of loss and bytes (default: 1e-6)",
    )
    chosen = parser.parse_args(arguments)
    if not ((chosen.slower is None or chosen.slower > 0) and chosen.tolerance >= 0):
        parser.error("--slower must be above 0, and --tolerance at least 0")
    old, new = read(chosen.old), read(chosen.new)
    found = changes(old, new, chosen.slower, chosen.tolerance)
    print(terminal.of_views(views(found)))
    return int(found.is_worse)
