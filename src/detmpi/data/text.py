"""Lines of a text file, plain or compressed, and errors that point into it."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from detmpi.data.sizes import LARGEST_VALUE, MOST_LINE_CHARACTERS
from detmpi.errors import InputError

OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BATCH_CHARACTERS = 2**18


def at(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def storable(text: str) -> str:
    """A path need not be UTF-8, but what HDF5 stores must be, without NUL."""
    return (
        text.encode(errors="surrogateescape").decode(errors="backslashreplace").replace("\0", "\\0")
    )


def natural_order(text: str) -> tuple[str, str]:
    """A key that puts site2 before site10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(30), text), text


def value_fault(value: float) -> str | None:
    if abs(value) <= LARGEST_VALUE:
        return None
    if value != value:
        return "is NaN"
    return "is infinite" if abs(value) == float("inf") else f"exceeds the limit, {LARGEST_VALUE:g}"


def batches(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The lines in batches, each with the number of its first line."""
    number = 1
    opener = OPENERS.get(path.suffix.lower(), open)
    # Bytes that are not UTF-8 do no harm in comments and headings, and break any number.
    with (
        unpacking(path),
        opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        while text := file.read(_BATCH_CHARACTERS):
            if number == 1:
                _check_start(path, text)
            rest = file.readline(MOST_LINE_CHARACTERS)
            lines = (text + rest).removesuffix("\n").split("\n")
            if len(rest) == MOST_LINE_CHARACTERS:
                cause = f"a line may have at most {MOST_LINE_CHARACTERS:,} characters"
                raise at(path, number + len(lines) - 1, cause)
            yield number, lines
            number += len(lines)


def first_lines(path: Path, count: int) -> list[str]:
    """The first lines that are not blank, stripped."""
    stripped = (line.strip() for _, lines in batches(path) for line in lines)
    return list(islice(filter(None, stripped), count))


@contextmanager
def opening(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise at(Path(error.filename or path), 0, error.strerror or str(error)) from None


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise at(path, 0, "the archive is truncated; copy or download it again") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"not a sound {path.suffix} archive ({error})"
        raise at(path, 0, cause) from None


def _check_start(path: Path, text: str) -> None:
    if text.lstrip()[:20].lower().startswith(("<!doctype", "<html", "<?xml", "<head", "<!--")):
        raise at(path, 1, "this is a web page (HTML), not data; download the raw file instead")
    if "\0" in text:
        raise at(
            path,
            text.count("\n", 0, text.index("\0")) + 1,
            "this is not UTF-8 text but UTF-16 or binary. Save it as UTF-8, a workbook as CSV; "
            "an archive's name must end in .gz, .bz2 or .xz",
        )
