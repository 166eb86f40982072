"""Standard output and error that never end a command.

They may lose their reader, as under `| head` or a closed terminal, or lack a character.
"""

import codecs
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_SPELLED = {
    "γ": "gamma", "ε": "eps", "λ": "lambda", "τ": "tau", "ω": "omega", "µ": "u", "²": "^2",
    "×": "x", "‖": "||", "∇": "grad ", "±": "+-",
}  # fmt: skip


def _spell(error: UnicodeError) -> tuple[str | bytes, int]:
    """Stands in for the first character that an encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    # A byte of a file's name, which must stay usable. UTF-16 has no room for single bytes.
    if "\udc80" <= character <= "\udcff" and not error.encoding.startswith(("utf-16", "utf-32")):
        return os.fsencode(character), error.start + 1
    return _SPELLED.get(character, ascii(character)[1:-1]), error.start + 1


codecs.register_error("detmpi-spell", _spell)


class _Outlasting:
    """Discards output once the reader is gone, so that the job still writes its result."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="detmpi-spell")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, call: Any, *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextmanager
def outlasting_their_readers() -> Iterator[None]:
    out: Any = _Outlasting(sys.stdout)
    error: Any = _Outlasting(sys.stderr)
    with redirect_stdout(out), redirect_stderr(error):
        try:
            yield
        finally:
            out.flush()
