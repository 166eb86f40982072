"""Standard output and error that survive a closed pipe and a narrow encoding.

A job must not fail because of `| head`, a closed terminal, or a γ in an ASCII locale.
"""

import codecs
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_IN_ASCII = {
    "γ": "gamma", "ε": "eps", "λ": "lambda", "τ": "tau", "ω": "omega", "µ": "u", "²": "^2",
    "×": "x", "‖": "||", "∇": "grad ", "±": "+-",
}  # fmt: skip


def _spell(error: UnicodeError) -> tuple[str | bytes, int]:
    """An error handler that replaces the first character which an encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    # Python holds an undecodable byte of a file's name as a surrogate. Print the byte itself,
    # so that the name can be used, unless the encoding has no single bytes.
    if "\udc80" <= character <= "\udcff" and not error.encoding.startswith(("utf-16", "utf-32")):
        return os.fsencode(character), error.start + 1
    return _IN_ASCII.get(character, ascii(character)[1:-1]), error.start + 1


codecs.register_error("detmpi-spell", _spell)


class _TolerantStream:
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
def tolerant_streams() -> Iterator[None]:
    out: Any = _TolerantStream(sys.stdout)
    error: Any = _TolerantStream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(error):
        try:
            yield
        finally:
            out.flush()
