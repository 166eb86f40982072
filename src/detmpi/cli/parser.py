"""An argument parser that prints on rank 0 only, and raises InputError for bad arguments."""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from detmpi.comm import launch
from detmpi.core.errors import InputError, did_you_mean
from detmpi.core.prose import WIDTH, command, wrapped
from detmpi.version import __version__


class _Help(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=min(shutil.get_terminal_size().columns, WIDTH) - 2)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """A description keeps its lines, and an indented one is a command to copy."""
        lines = [indent + line for line in text.splitlines()]
        return "\n".join(command(line) if line[:1] == " " else wrapped(line) for line in lines)


class Parser(argparse.ArgumentParser):
    def __init__(
        self, prog: str, hint: Callable[[str, Iterable[str]], str] = did_you_mean, **details: Any
    ) -> None:
        """`hint` ends the message about an unknown flag."""
        self.hint = hint
        # An abbreviation that works today would break when an option is added.
        super().__init__(
            prog,
            formatter_class=_Help,
            allow_abbrev=False,
            **details,
        )
        self.add_argument("--version", action="version", version=f"detmpi {__version__}")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = self.parse_known_args(args, namespace)
        if unknown:
            hint = self.hint(unknown[0].partition("=")[0], self._option_string_actions)
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return parsed

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: Any = None) -> None:
        if launch.launched()[1] == 0:
            (file or sys.stderr).write(message)
