"""What a cell's text means: a number, a gap or a word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from detmpi.core.arrays import Array
from detmpi.data.messages import natural_order

LABEL_WORDS = ("label", "target", "class", "y")
Test = Callable[[str], object]
# For each decimal mark, what may stand between the thousands.
THOUSANDS_SEPARATORS = {".": ", '’\xa0\u202f", ",": ". '’\xa0\u202f"}


def _written_with(mark: str, fraction: str) -> str:
    """The pattern of a number with this decimal mark, as 1200.5 or 1,200.5 has the point."""
    plain = rf"(?:\d++(?:[{mark}]{fraction})?|[{mark}]\d++)(?:[eE][-+]?\d++)?"
    grouped = rf"[1-9]\d{{0,2}}(?:[{THOUSANDS_SEPARATORS[mark]}]\d{{3}})++(?:[{mark}]\d++)?"
    return f"[-+−]?(?:{plain}|{grouped})"


_STYLES = {".": _written_with(".", r"\d*+"), ",": _written_with(",", r"\d++")}
is_written = {mark: re.compile(style).fullmatch for mark, style in _STYLES.items()}
_NUMBER = "|".join(_STYLES.values())
_DASH = "[-–—]+"
# Empty, or what R, pandas, SQL and spreadsheets (#DIV/0!) write for no value.
_ABSENT = r"|\?|NA|<NA>|#?N/A|n/a|-?(?:NaN|nan)|NULL|null|#\S+[!?]"
# -, none and Na may be classes, so they are gaps only among numbers.
_GAP = f"(?i:{_ABSENT}|none|{_DASH}|[.])"
_VALUE = f"{_NUMBER}|(?i:true|false|[-+]?inf(?:inity)?)"
is_numeral = re.compile(_NUMBER).fullmatch  # written in digits
is_number = re.compile(_VALUE).fullmatch  # true, false and inf too
is_absent = re.compile(_ABSENT).fullmatch
is_dash = re.compile(_DASH).fullmatch
is_gap = re.compile(_GAP).fullmatch
is_word = re.compile(f"(?!(?:{_VALUE}|{_GAP})$)").match  # neither a number nor a gap
# $5, 5%, 5 kg, (5), 5- and India's 1,20,000
is_amount = re.compile(
    rf"[-(]?[$€£¥] ?(?:{_NUMBER})\)?|(?:{_NUMBER})(?:\s?[-%$€£¥]|\s[^\d\s]+)|\((?:{_NUMBER})\)"
    r"|-?\d\d?(?:,\d\d)+,\d{3}(?:\.\d+)?"
).fullmatch


def mostly_words(cells: Sequence[str]) -> bool:
    words = len(list(filter(is_word, cells)))
    return bool(words) and words > len(list(filter(is_number, cells)))


def folded(name: str) -> str:
    """A name for comparisons: in lower case, and without the # that NumPy puts before a header."""
    return unicodedata.normalize("NFC", name).removeprefix("#").strip().casefold()


def whole_numbers(cells: Sequence[str]) -> list[int]:
    """Empty unless all are written as plain digits."""
    plain = all(cell.isdecimal() and len(cell) < 20 for cell in cells)
    return [int(cell) for cell in cells] if plain else []


def counts_rows(cells: Sequence[str]) -> bool:
    """Whether they count up from 0 (pandas) or 1 (R). Two rows are too few to tell."""
    count = len(cells)
    return count > 2 and whole_numbers(cells) in ([*range(count)], [*range(1, count + 1)])


def may_name_rows(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) and bool(whole_numbers(cells) or all(map(is_word, cells)))


def are_row_names(cells: Sequence[str]) -> bool:
    """Whether they can hardly be anything else."""
    are_words = len(cells) > 2 and may_name_rows(cells) and not whole_numbers(cells)
    return are_words or counts_rows(cells)


def levels(cells: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct values in order, and each cell's place among them. 2.0 is 2."""
    spelled = {cell: re.sub(r"^(-?\d+)\.0+$", r"\1", cell) for cell in set(cells)}
    found = sorted(set(spelled.values()), key=natural_order)
    place = {level: position for position, level in enumerate(found)}
    return found, np.array([place[spelled[cell]] for cell in cells])


def _meaning(word: str) -> str:
    """What the spellings of one word share. Short codes keep their case, since Am7 is not AM7."""
    plain = "" if is_absent(word) else unicodedata.normalize("NFKC", word).rstrip(".")
    return plain.casefold() if re.search(r"[^\W\d]{3}|^(?i:no)$", plain) else plain


def usual_spellings(words: Iterable[str]) -> dict[str, str]:
    """For each of a column's words, the commonest of the spellings that have its meaning."""
    meant = {word: _meaning(word) for word, _ in Counter(words).most_common()}
    # A spelling like AaBb shows that case tells codes apart, so those stay as they are.
    codes = {meant[word] for word in meant if re.search("[a-z][A-Z]", word)} - {""}
    # Beside EU, NA is a place and no gap.
    if "NA" in meant and any(re.fullmatch("(?!NA)[A-Z]{2}", word) for word in meant):
        meant["NA"] = "NA"
    usual = {"true": "1", "false": "0"} if meant.keys() & {"0", "1"} else {}
    return {w: w if meant[w] in codes else usual.setdefault(meant[w], w) for w in meant}


def spelled_as(words: Sequence[str], known: Collection[str]) -> list[str]:
    """The words, each in its known spelling if it has one."""
    usual = usual_spellings([*known, *words])
    spelling = {usual[word]: word for word in known}
    return [word if word in known else spelling.get(usual[word], word) for word in words]
