"""`detmpi doctor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detmpi.cli.parser import Parser
from detmpi.cli.together import on_all_ranks
from detmpi.comm import launch
from detmpi.core.errors import REFUSED
from detmpi.core.formatting import table
from detmpi.core.paths import expanded

if TYPE_CHECKING:
    from detmpi.comm.group import Group


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi doctor",
        description="Check a cluster. Start it as you would start a run.",
        epilog='example:\n  srun --mpi="$(detmpi doctor --plugin)" -N 2 -n 8 detmpi doctor',
    )
    parser.add_argument(
        "--data", default="synthetic", metavar="NAME|PATH", help="the data to look for"
    )
    parser.add_argument(
        "--out",
        type=expanded,
        default="results",
        metavar="FOLDER",
        help="where results will go (default: results)",
    )
    parser.add_argument(
        "--plugin", action="store_true", help="only print srun's --mpi plugin for this MPI library"
    )
    chosen = parser.parse_args(arguments)
    if chosen.plugin:
        launch.load_without_starting()
        from detmpi.comm import mpi

        print(launch.slurm_plugin(mpi.library()))
        return 0

    def check(group: Group) -> int:
        from detmpi.cli.diagnosis import examine

        found = examine(group, chosen.data, chosen.out)
        if group.is_server:
            print(*(f"{name + ':':8}{fact}" for name, fact in found.facts.items()), sep="\n")
            print(table(["host", "binding", "ranks", "cores", "threads a rank"], found.hosts, 2))
            notes = [f"advice: {line}" for line in found.advice] + [
                f"fault: {f}" for f in found.faults
            ]
            print("\n".join(notes) or "Nothing is off.")
        return group.share(REFUSED if found.faults else 0)

    return on_all_ranks(check)
