"""`detmpi calibrate`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from detmpi.cli.parser import Parser
from detmpi.cli.together import on_all_ranks
from detmpi.core.errors import InputError
from detmpi.core.formatting import duration, size, table
from detmpi.core.options import number
from detmpi.store.destination import Destination

if TYPE_CHECKING:
    from detmpi.comm.group import Group
    from detmpi.store.schema import Node


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi calibrate",
        description="Time gather, broadcast and reduce by message size. Start one rank a node.",
        epilog="example:\n  srun -N 2 --ntasks-per-node 1 detmpi calibrate --out network.h5",
    )
    parser.add_argument("--out", metavar="FILE.h5", help="default: a new name under results/")
    parser.add_argument("--force", action="store_true", help="overwrite an existing file")
    parser.add_argument(
        "--largest", type=number, default=2**23, metavar="BYTES", help="a rank (default: 8 MiB)"
    )
    chosen = parser.parse_args(arguments)
    if not chosen.largest >= 2048:
        parser.error("--largest must be at least 2048 bytes")

    def measure(group: Group) -> int:
        from detmpi.cli.link_timing import calibrate
        from detmpi.run import system

        with group.agreeing():
            if group.size < 2:
                raise InputError("calibration needs at least 2 ranks: mpirun -n 2 detmpi calibrate")
            if group.is_server:
                destination = Destination(chosen.out, chosen.force)
        nodes = calibrate(group, chosen.largest)
        if machine := system.describe(group):
            from detmpi.store.writer import write

            groups = {f"collectives/{name}": node for name, node in nodes.items()}
            print(_table(nodes))
            if machine.attributes["oversubscribed"]:
                print("More ranks than cores: these times show the scheduler.")
            print(destination.publish(partial(write, {}, {"system": machine, **groups})))
        return 0

    return on_all_ranks(measure)


def _table(nodes: dict[str, Node]) -> str:
    medians = []  # for each collective, the round trip by size
    for node in nodes.values():
        seconds = node.arrays["seconds"] + node.attributes["answer_seconds"]
        medians.append(dict(zip(node.arrays["bytes"], seconds, strict=True)))
    rows = [
        [size(count), *(duration(trips[count]) if count in trips else "" for trips in medians)]
        for count in max(medians, key=len)
    ]
    fits = [node.attributes for node in nodes.values()]
    rows.append(["latency a hop", *(duration(fit["latency"]) for fit in fits)])
    rows.append(["bandwidth", *(f"{size(fit['bandwidth'])}/s" for fit in fits)])
    rows.append(["fit's residual", *(f"{fit['residual']:.0%}" for fit in fits)])
    title = "Median round trips, each with an answer of 8 bytes"
    return f"{title}\n{table(['bytes a rank', *nodes], rows)}"
