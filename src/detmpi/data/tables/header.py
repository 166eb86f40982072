"""A delimited table's header is the line above its rows that has words where they have numbers.

If several lines fit that, or a row could be names too, the file is refused unless --header says.
"""

from pathlib import Path
from statistics import multimode
from typing import NamedTuple

from detmpi.data import text
from detmpi.data.reading import Reading
from detmpi.data.tables import cells


class Line(NamedTuple):
    start: int  # the lines before it
    number: int  # of its last line, if quotes join several
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """Without the empty cells that spreadsheets pad a line with."""
        end = len(self.cells)
        while not self.cells[end - 1].strip():
            end -= 1
        return list(map(str.strip, self.cells[:end]))

    @property
    def is_comment(self) -> bool:
        return self.cells[0][:2] in ("#", "# ")


def find(path: Path, sample: list[Line], reading: Reading) -> tuple[Line | None, int, int]:
    """The header, the place of the first row in the sample, and the number of columns."""
    lines = [line.filled for line in sample]
    lower = lines[len(lines) // 2 :]
    width = max(multimode(map(len, lower)))
    for line, filled in zip(sample, lines, strict=True):
        if filled[0] == "#" and len(filled) == width + 1:  # NumPy's header, between spaces
            line.cells[:2] = filled[:2] = [f"# {filled[1]}"]
    columns = zip(*(row for row in lower if len(row) == width), strict=True)
    numeric = [any(map(cells.is_number, c)) and not cells.mostly_words(c) for c in columns]
    labels = {*cells.LABEL_WORDS, cells.folded(reading.label_column or "y")}

    def where_numbers_are(i: int, is_kind: cells.Test) -> list[str]:
        return [c for c, fits in zip(lines[i], numeric, strict=False) if fits and is_kind(c)]

    def below(i: int, j: int) -> list[str]:
        return [row[j] for row in lines[i + 1 :] if j < len(row)]

    def names_label(i: int) -> bool:
        named = ((j, c) for j, c in enumerate(lines[i]) if cells.folded(c) in labels)
        return any(cells.is_word(cell) and cell not in below(i, j) for j, cell in named)

    def has_values(i: int) -> bool:
        """Whether a column of words repeats one of its words. y may be a name and a value."""
        words = ((j, c) for j, c in enumerate(lines[i][:width]) if not numeric[j])
        return any(cells.is_word(c) and c.lower() != "y" and c in below(i, j) for j, c in words)

    def is_row(i: int) -> bool:
        """In doubt it is, so that a bad row is refused and not skipped."""
        numbers, words = (where_numbers_are(i, kind) for kind in (cells.is_number, cells.is_word))
        if numbers or has_values(i):
            return not sample[i].is_comment and (len(lines[i]) >= width or not words)
        is_units = words or where_numbers_are(i, cells.is_dash) or all(map(cells.is_dash, lines[i]))
        return not (is_units or sample[i].is_comment) and len(sample[i].cells) >= width

    def fit(i: int) -> tuple[bool, bool, bool]:
        return len(lines[i]) >= width, names_label(i), not any(map(cells.is_gap, lines[i][1:]))

    def is_wide(i: int) -> bool:
        """R's header is one cell short. A line that names the label is no title, however short."""
        if sample[i].is_comment:
            return len(lines[i]) == width
        return sum(map(bool, lines[i])) > 1 and (len(lines[i]) >= width - 1 or names_label(i))

    wide = list(filter(is_wide, range(len(lines)))) or [0]
    found, doubt = [], None
    for i in wide:
        words, numbers = (where_numbers_are(i, kind) for kind in (cells.is_word, cells.is_number))
        above_index = not lines[i][0] and cells.counts_rows(below(i, 0))
        if (words and not numbers and not has_values(i)) or names_label(i) or above_index:
            found.append(i)
        elif is_row(i) and len(lines[i]) >= width:
            doubt = i if words or _is_series(numbers) or not any(numeric) else None
            break
    found = [i for i in found if fit(i) == max(map(fit, found))]
    if found and not fit(found[0])[0] and not cells.are_row_names(below(found[0], 0)):
        found, doubt = [], found[0]

    if reading.header == "none":
        found = []
    elif reading.header == "yes":
        found = found[:1] or [wide[0] if doubt is None else doubt]
    elif reading.header:
        found = [i for i, line in enumerate(sample) if str(line.number) == reading.header]
        if not found:
            raise text.at(
                path, 0, f"--header {reading.header} is none of its first lines with text"
            )
    elif len(found) > 1:
        numbers = [f"line {sample[i].number}" for i in found]
        raise text.at(path, 0, f"is the header {' or '.join(numbers)}? Say so with --header LINE")
    elif doubt is not None and not found:
        cause = "is this the header? Say so with --header, or else --header none"
        raise text.at(path, sample[doubt].number, cause)
    start = next(filter(is_row, range(found[0] + 1 if found else 0, len(lines))), None)
    if start is None:
        raise text.at(path, 0, "found no row of numbers in its first lines")
    if found:
        return sample[found[0]], start, max(width, len(lines[found[0]]))
    # Most rows may end in a gap.
    usual = max(multimode(len(line.cells) for line in sample[start:]))
    return None, start, max(len(line.filled) for line in sample[start:] if len(line.cells) == usual)


def _is_series(numbers: list[str]) -> bool:
    """Whether they could name columns: 0, 1, 2 as from pandas, or years or wavelengths."""
    whole = cells.whole_numbers(numbers)
    ascend = len(whole) > 1 and whole == sorted(set(whole))
    return ascend and (whole[-1] == len(whole) - 1 or whole[0] >= 100)
