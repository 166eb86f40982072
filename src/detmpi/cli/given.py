"""`python -m detmpi.cli.given OPTION...` tells the scripts in jobs/ what a user has chosen.

It prints two lines: the names of the options that these flags and their config files set, and
the path that `out` names.
"""

import os
import sys

from detmpi.cli.options import add_options, options_in
from detmpi.cli.parser import Parser
from detmpi.config import hint
from detmpi.core.errors import REFUSED, InputError
from detmpi.core.paths import expanded, names_folder
from detmpi.core.prose import say


def main(arguments: list[str]) -> int:
    parser = Parser("detmpi run", hint)
    add_options(parser)
    parser.add_argument("--config", action="append", default=[])
    try:
        flags = vars(parser.parse_args(arguments))
        given = options_in(flags.pop("config")) | flags
        if not isinstance(out := given.get("out", ""), str):
            raise InputError(f"out must be text, not {out!r}")
    except InputError as error:
        say(f"error: {error}")
        return REFUSED
    path = str(expanded(out)) if out else ""
    if out and names_folder(out):
        path += "/"
    sys.stdout.buffer.write(os.fsencode(f"{' '.join(given)}\n{path}"))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
