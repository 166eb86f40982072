"""Lines of a text file, plain or compressed, and errors that point into it."""

import bz2
import gzip
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from detmpi.data.messages import file_error

OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST_LINE_CHARACTERS = 2**28
_BATCH_CHARACTERS = 2**18
_SAVE_AS_TEXT = (
    "Save it as UTF-8, a workbook as CSV; an archive's name must end in .gz, .bz2 or .xz"
)


def batches(path: Path) -> Iterator[tuple[range, bytes]]:
    """A UTF-8 file in batches of whole lines that end in "\\n", each with its lines' numbers."""
    first = 1
    # Bytes that are not UTF-8 do no harm in comments, and break any number.
    with opened(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
        while text := file.read(_BATCH_CHARACTERS):
            if first == 1:
                _check_text(path, text)
            rest = file.readline(MOST_LINE_CHARACTERS)
            batch = (text + rest + ("" if (rest or text).endswith("\n") else "\n")).encode()
            # NumPy counts several times as fast as `bytes.count`.
            count = np.count_nonzero(np.frombuffer(batch, np.uint8) == ord("\n"))
            numbers = range(first, first + count)
            if len(rest) == MOST_LINE_CHARACTERS:
                cause = f"a line may have at most {MOST_LINE_CHARACTERS:,} characters"
                raise file_error(path, cause, line=numbers[-1])
            yield numbers, batch
            first = numbers.stop


def decoded(path: Path) -> tuple[str, str]:
    """The whole text with plain line ends, and its encoding."""
    from charset_normalizer import from_bytes

    with opened(path, "rb") as file:
        # Limited to these, since short tables also pass for Big5. No text is too odd to be data.
        readings = from_bytes(
            file.read(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf
        )
    # Nearly any bytes are cp1252, so it comes last.
    found = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if found is None:
        raise file_error(path, f"this is not text in UTF-8, UTF-16 or cp1252. {_SAVE_AS_TEXT}")
    text = str(found).replace("\r\n", "\n").replace("\r", "\n")
    _check_text(path, text)
    return text, found.encoding.replace("_", "-")


@contextmanager
def opened(path: Path, mode: str, **options: str) -> Iterator[IO[Any]]:
    """The file, decompressed if its name says so. Errors in reading it name the file."""
    opener: Callable[..., IO[Any]] = OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, mode, **options) as file:
            yield file
    except EOFError:
        raise file_error(path, "the archive is truncated; copy or download it again") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"not a sound {path.suffix} archive ({error})"
        raise file_error(path, cause) from None


def _check_text(path: Path, text: str) -> None:
    if text[:1000].lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "<head", "<!--")):
        raise file_error(
            path, "this is a web page (HTML), not data; download the raw file instead", line=1
        )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise file_error(
            path, f"a zero byte: this is binary, or unexpected UTF-16. {_SAVE_AS_TEXT}", line=line
        )
