"""The errors that users are meant to read."""

from pathlib import Path


class InputError(ValueError):
    """A bad option, file or plug-in. The message names the cause and needs no traceback."""


class PluginError(InputError):
    """A user's code misbehaved on this rank, while the others may be waiting in a collective."""


class WriteError(OSError):
    def __init__(self, path: Path, cause: OSError) -> None:
        super().__init__(
            f"cannot write {path}: {cause.strerror or cause}. What was last published is intact"
        )


def out_of_memory(cause: MemoryError) -> InputError:
    detail = f" ({cause})" if str(cause) else ""
    return InputError(f"out of memory{detail}. Ask for more, or for a smaller job")
