"""`detmpi run`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detmpi.cli.modules import load_job_if_alone
from detmpi.cli.options import add_options, config_from
from detmpi.cli.parser import Parser
from detmpi.cli.together import on_all_ranks
from detmpi.config import hint
from detmpi.core.errors import STOPPED
from detmpi.core.formatting import printable
from detmpi.core.prose import say, wrapped
from detmpi.run.signals import StopRequest
from detmpi.store.destination import how_to_continue

if TYPE_CHECKING:
    from detmpi.comm.group import Group
    from detmpi.run.outcome import Outcome

_EXAMPLES = """\
An option that takes several values is a sweep: each combination is one run.

examples:
  mpirun -n 64 python -m detmpi.run
  mpirun -n 4 detmpi run --data a9a --clients 100 --method dasha det-dasha --rule sharp
  mpirun -n 4 detmpi run --data train.svm --tau 5 20 --target 1e-8 --rounds 1e5 --out tau.h5
  detmpi run --config sweep.toml --repeats 5
"""


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi run",
        hint,
        usage="%(prog)s [OPTION ...]",
        description="Train and measure. Every rank hosts clients; rank 0 is also the server.",
        epilog=_EXAMPLES,
    )
    add_options(parser)
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="FILE.toml",
        help="the same options in a file; a later file wins, and flags win over all",
    )
    flags = vars(parser.parse_args(arguments))
    config_files = flags.pop("config")
    stop = StopRequest()
    stop.listen()

    def run(group: Group) -> int:
        stop.listen()  # again, since UCX takes SIGHUP for its own debugging as MPI starts
        load_job_if_alone()
        from detmpi.cli import progress
        from detmpi.run.job import Job
        from detmpi.run.progress import Progress
        from detmpi.run.stages import since_launch

        stages = since_launch()
        config = group.on_server(lambda: config_from(config_files, flags))
        told = Progress() if config.quiet else progress.for_standard_error()
        outcome = Job(config, group, told, stop, stages).run()
        if group.is_server:
            from detmpi.report import closing

            if not config.quiet:
                print(wrapped(printable(outcome.data), 2), closing.text(outcome.path), sep="\n")
            print(outcome.path)
        return exit_status(outcome, group)

    return on_all_ranks(run)


def exit_status(outcome: Outcome, group: Group) -> int:
    if outcome.status == "finished":
        return 0
    if group.is_server:
        say(f"stopped with a checkpoint; {how_to_continue(outcome.path)}")
    return STOPPED
