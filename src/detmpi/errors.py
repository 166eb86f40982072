"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable
from pathlib import Path

# Exit statuses: of bad input, and of a job that stopped at a checkpoint (EX_TEMPFAIL).
REFUSED, STOPPED = 2, 75


class InputError(ValueError):
    """A bad option, file or plug-in. The message names the cause and needs no traceback."""


class PluginError(InputError):
    """A user's code misbehaved on this rank, while the others may be waiting in a collective."""


class WriteError(OSError):
    def __init__(self, path: Path, cause: OSError) -> None:
        super().__init__(
            f"cannot write {path}: {cause.strerror or cause}. What was last published is intact"
        )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt word; empty if no known one is close."""
    near = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {near[0]!r}?" if near else ""


def out_of_memory(cause: MemoryError) -> InputError:
    detail = f" ({cause})" if str(cause) else ""
    return InputError(f"out of memory{detail}. Ask for more, or for a smaller job")
