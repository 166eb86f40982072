"""`detmpi suite`."""

from detmpi.cli.parser import Parser
from detmpi.cli.study import add_launcher_argument, as_folder
from detmpi.comm import launch
from detmpi.core.errors import STOPPED, InputError
from detmpi.core.paths import expanded
from detmpi.core.prose import say
from detmpi.report.export import write_text
from detmpi.suite import tables
from detmpi.suite.contest import Arrangements, Contest
from detmpi.suite.division import read_division
from detmpi.suite.heats import Heats
from detmpi.suite.workers import StoppedError

_EXAMPLES = """\
examples:
  detmpi suite
  detmpi suite --method mine:Momentum,beta=tune,wire=float16
  detmpi suite --size full --method diana,sketch=natural
  detmpi suite --division networks --method 'mine:Local,bits=2|1|4'"""


def _parser() -> Parser:
    parser = Parser(
        "detmpi suite",
        description="Rank methods beside the built-in ones by their cost to a target, on fixed "
        "workloads. Results are kept, so the same command continues after a stop.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    # fmt: off
    add("--method", nargs="+", action="extend", default=[], metavar="NAME",
        help="as for `detmpi run`: built in or MODULE:NAME, with key=value or key=tune")
    add("--division", default="convex", metavar="NAME",
        help="convex (default), networks, or a TOML file")
    add("--size", metavar="NAME", help="small (default) or full")
    add("--only", nargs="+", action="extend", default=[], metavar="WORKLOAD",
        help="these alone, for a quick look")
    add("--out", type=expanded, metavar="FOLDER", help="default: results/suite-DIVISION-SIZE")
    add("--ranks", type=int, default=Arrangements.ranks, metavar="N",
        help="of each job; as many jobs run at once as the cores allow (default: 1)")
    add_launcher_argument(parser)
    add("--time-limit", type=float, default=Arrangements.time_limit, metavar="SECONDS",
        help="after which a job counts as hung (default: %(default)s)")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--mirror", metavar="URL", help="fetch missing data from this folder")
    source("--offline", action="store_true", help="fetch no data")
    # fmt: on
    return parser


def main(arguments: list[str]) -> int:
    chosen = _parser().parse_args(arguments)
    if launch.launched()[0] > 1:
        raise InputError("the suite launches its own ranks; start it alone, with --ranks N")
    if chosen.ranks < 1 or not chosen.time_limit > 0:
        raise InputError("--ranks and --time-limit must be above 0")
    division = read_division(chosen.division, chosen.size, as_folder(chosen.out), chosen.only)
    how = Arrangements(
        chosen.ranks, chosen.launcher, chosen.time_limit, not chosen.offline, chosen.mirror
    )
    try:
        standings = (Heats if division.has_frontiers else Contest)(
            division, chosen.method, how
        ).run()
    except StoppedError:
        say("stopped; the same command continues")
        return STOPPED
    from detmpi.suite.page import frontiers_svg, page

    files = {
        "standings.json": tables.as_json,
        "standings.csv": tables.scores_csv,
        "costs.csv": tables.costs_csv,
        "standings.html": page,
    }
    if standings.frontiers:
        files |= {"frontiers.csv": tables.frontiers_csv, "frontiers.svg": frontiers_svg}
    for name, render in files.items():
        write_text(division.folder / name, render(standings))
    print(tables.as_text(standings), division.folder / "standings.html", sep="\n\n")
    return 0
