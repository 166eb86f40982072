"""What a cell's text means: a number, a gap or a word."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.data import text
from detmpi.data.sizes import LARGEST_VALUE
from detmpi.errors import InputError

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
LABEL_WORDS = ("label", "target", "class", "y")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or more
_GAP = re.compile(r"|[-?.]|<?na>?|#?n/a|null|none|[-+]?(nan|inf(inity)?)|#\S+[!?]", re.IGNORECASE)
_TRUTHS = {"true": 1.0, "false": 0.0}

Refusal = Callable[[str], InputError]  # from a cause to the error that says where it lies


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or cell.lower() in _TRUTHS


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_gap(cell)


def mostly_words(cells: Sequence[str]) -> bool:
    return sum(map(is_word, cells)) > sum(map(is_number, cells))


def folded(name: str) -> str:
    """A name for comparisons: in lower case, and without the # that NumPy puts before a header."""
    return name.removeprefix("#").strip().casefold()


def whole_numbers(cells: Sequence[str]) -> list[int]:
    """Empty unless all are written as plain digits."""
    plain = all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return [int(cell) for cell in cells] if plain else []


def is_consecutive(numbers: Sequence[int]) -> bool:
    return len(numbers) > 1 and all(b == a + 1 for a, b in pairwise(numbers))


def counts_rows(cells: Sequence[str]) -> bool:
    """Whether they count up from 0 (pandas) or 1 (R). Two rows are too few to tell."""
    numbers = whole_numbers(cells)
    return len(numbers) > 2 and numbers[0] <= 1 and is_consecutive(numbers)


def may_name_rows(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and bool(whole_numbers(cells) or all(map(is_word, cells)))


def levels(cells: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct values in order, and each cell's place among them. 2.0 is 2."""
    spelled = {cell: re.sub(r"^(-?\d+)\.0+$", r"\1", cell) for cell in set(cells)}
    found = sorted(set(spelled.values()), key=text.natural_order)
    place = {level: position for position, level in enumerate(found)}
    return found, np.array([place[spelled[cell]] for cell in cells])


def doubt_about(values: set[str], are_labels: bool) -> str | None:
    """A warning if a column's distinct values hold a gap as a label, or two that look alike."""
    seen: dict[str, str] = {}
    for value in sorted(values):
        if are_labels and is_gap(value):
            return f"the label {text.quoted(value)} counts as a class, not as a missing value"
        other = seen.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
        if other != value:
            return f"{text.quoted(other)} and {text.quoted(value)} look alike, but count as two"
    return None


class Numbers:
    """Parses cells, and settles the decimal mark for the whole table."""

    def __init__(self, points_may_group: bool = False) -> None:
        self._first_with: dict[str, tuple[str, Refusal]] = {}
        self._surely_decimal = set() if points_may_group else {"."}

    def parse(self, cells: list[str], refusal_at: Callable[[int], Refusal]) -> Floats:
        joined = "\0".join(cells)
        for mark in sorted(".,", key=joined.find):
            if mark in joined:
                self._note(mark, cells, refusal_at)
        try:
            values = np.array(_plain(joined).split("\0"), dtype=float)
            if len(values) == len(cells) and np.all(np.abs(values) <= LARGEST_VALUE):
                return values
        except ValueError:
            pass
        value_of = {}
        for cell in dict.fromkeys(cells):
            try:
                value_of[cell] = _value(cell)
            except ValueError as fault:
                refuse = refusal_at(cells.index(cell))
                raise refuse(f"the value {text.quoted(cell)} {fault}") from None
        return np.array([value_of[cell] for cell in cells])

    def _note(self, mark: str, cells: list[str], refusal_at: Callable[[int], Refusal]) -> None:
        if mark not in self._first_with:
            place = next(place for place, cell in enumerate(cells) if mark in cell)
            self._first_with[mark] = cells[place], refusal_at(place)
        if mark not in self._surely_decimal and any(
            mark in cell and not _GROUPED.fullmatch(cell) for cell in cells
        ):
            self._surely_decimal.add(mark)

    def refuse_ambiguity(self) -> None:
        advice = "Save the table with decimal points, and without thousands separators"
        if len(self._first_with) == 2:
            (first, _), (cell, refuse) = self._first_with.values()
            error = refuse(f"{cell!r} and {first!r} mix decimal commas and points")
            raise InputError(f"{error}. {advice}")
        for mark, (cell, refuse) in self._first_with.items():
            if mark not in self._surely_decimal:
                error = refuse(f"is {cell!r} a decimal or a number in the thousands? Nothing tells")
                raise InputError(f"{error}. {advice}, separated by commas")


def _plain(written: str) -> str:
    """Respell for float(). An underscore, which float() would skip, is made invalid."""
    return written.replace(",", ".").replace("−", "-").replace("_", "?")


def _value(cell: str) -> float:
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    try:
        value = float(_plain(cell))
    except ValueError:
        raise ValueError("is missing" if is_gap(cell) else "is not a plain number") from None
    if fault := text.value_fault(value):
        raise ValueError(fault)
    return value
