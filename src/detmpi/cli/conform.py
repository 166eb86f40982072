"""`detmpi conform`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detmpi.cli.parser import Parser
from detmpi.cli.together import on_all_ranks

if TYPE_CHECKING:
    from detmpi.comm.group import Group


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi conform",
        description="Test a compressor and a method. Exit with 1 if a check fails.",
        epilog="example:\n  mpirun -n 2 detmpi conform --method mine:Momentum --sketch mine:Sign",
    )
    parser.add_argument(
        "--method", metavar="NAME", help="default: ef21, which takes any compressor"
    )
    parser.add_argument("--sketch", metavar="NAME", help="default: the method's own, or else rand")
    parser.add_argument("--dimension", type=int, metavar="D", help="of the vectors (default: 17)")
    parser.add_argument(
        "--tau", type=int, help="values in a message (default: 4, or D/10 with --dimension)"
    )
    chosen = parser.parse_args(arguments)

    def test(group: Group) -> int:
        from detmpi.run.conformance import checks

        results = checks(group, chosen.method, chosen.sketch, chosen.dimension, chosen.tau)
        if group.is_server:
            print(results)
            if group.size == 1:
                print(
                    "Run this on 2 ranks too, or more: one rank cannot show that a client uses\n"
                    "the server's values, or those of another client."
                )
        return int(not all(results.values()))

    return on_all_ranks(test)
