"""The limits on what is read, and the wording of errors about a file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detmpi.core.errors import InputError

MOST_FEATURES = 100_000_000
LARGEST_VALUE = 1e50  # step sizes take values to the fourth power


def file_error(path: Path, cause: str, line: int = 0) -> InputError:
    return InputError(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(items: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def storable(text: str) -> str:
    """A path need not be UTF-8, but what HDF5 stores must be, without NUL."""
    return (
        text.encode(errors="surrogateescape").decode(errors="backslashreplace").replace("\0", "\\0")
    )


def natural_order(text: str) -> tuple[str, str]:
    """A key that puts site2 before site10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(30), text), text


def value_fault(value: float) -> str | None:
    """Why data may not hold this number; None if it may."""
    if abs(value) <= LARGEST_VALUE:
        return None
    if value != value:
        return "is NaN"
    return "is infinite" if abs(value) == float("inf") else f"exceeds the limit, {LARGEST_VALUE:g}"


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Turn the system's error into one that names the file."""
    try:
        yield
    except OSError as error:
        raise file_error(Path(error.filename or path), error.strerror or str(error)) from None
