"""What each column of a table is for. A guess gives a warning, and an ambiguity an error."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from detmpi.data import text
from detmpi.data.reading import Reading
from detmpi.data.tables import cells
from detmpi.data.tables.base import Table
from detmpi.data.tables.layout import Layout, Role, column
from detmpi.errors import InputError

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")  # as pandas and readr read it back
_ID = re.compile(r"(.*[^a-zA-Z])?(id|ID|Id)|.*[a-z](ID|Id)|Unnamed: 0")
_LIKE_A_LABEL = re.compile(r"label|target|class|outcome|response", re.IGNORECASE)


def choose(table: Table, reading: Reading) -> tuple[Layout, list[str]]:
    """The layout, and warnings about it."""
    columns = _Columns(table)
    columns.assign(Role.DROPPED, "--drop-column", reading.drop_column or ())
    columns.assign(Role.CATEGORY, "--one-hot", [c for c in reading.one_hot or () if c != "text"])
    if reading.client_column is not None:
        columns.assign(Role.CLIENT, "--partition column", [reading.client_column])
    if reading.label_column is not None:
        columns.assign(Role.LABEL, "--label-column", [reading.label_column])
    columns.find_row_names(label_is_given=reading.label_column is not None)
    warnings = [] if reading.label_column is not None else list(columns.guess_label())
    columns.settle_features("text" in (reading.one_hot or ()), reading.label_column is None)
    layout = Layout(columns.roles, table.names, table.header_line, table.skipped_lines)
    ids = [j for j in layout.having(Role.NUMBER) if _looks_like_ids(table, j)]
    if ids:
        warnings.append(
            f"{text.listed([column(table.names, j) for j in ids])} looks like an id, and is used "
            "as a feature; --drop-column leaves it out"
        )
    return layout, warnings


def follow(table: Table, first: Layout) -> tuple[Layout, list[str]]:
    """The layout of a table that belongs with an earlier one: by name, or else by position."""
    wanted = [Role.DROPPED if role == Role.CLIENT else role for role in first.roles]
    own = Layout(wanted, table.names, table.header_line, table.skipped_lines)
    width, label = len(table.sample), first.label
    if not (table.names and first.names):
        if width != len(first.roles):
            cause = f"it has {width} columns, and the first table of the data {len(first.roles)}"
            raise text.at(table.path, 0, f"{cause}; only with two headers are they matched by name")
        return replace(own, names=first.names), []
    if all(
        (*table.names[part],) == (*first.names[part],)
        for part in (slice(label), slice(label + 1, None))
    ) and width == len(first.roles):
        return own, []

    here, there = Counter(table.names), Counter(first.names)
    role_of = dict(zip(first.names, wanted, strict=True))
    for j in first.having(Role.LABEL, Role.NUMBER, Role.CATEGORY):
        name = first.names[j]
        if here[name] != 1 or there[name] != 1:
            cause = f"it needs one column {text.quoted(name)}, as the first table of the data has"
            raise text.at(table.path, table.header_line, f"{cause}; it has {_names(table)}")
    roles = [role_of.get(name, Role.DROPPED if name else Role.ROW_NAMES) for name in table.names]
    extra = [text.quoted(name) for name in table.names if name and name not in role_of]
    warning = f"the first table of the data has no column {text.listed(extra)}, so it is left out"
    return replace(own, roles=roles), [warning] if extra else []


def _names(table: Table) -> str:
    return text.listed([text.quoted(name) for name in table.names if name])


def _looks_like_ids(table: Table, j: int) -> bool:
    if table.names and _ID.fullmatch(table.names[j]):
        return True
    numbers = cells.whole_numbers(table.sample[j])
    if len(set(numbers)) < max(len(numbers), 5):
        return False
    many = len(numbers) >= 20
    return cells.is_consecutive(sorted(numbers)) or (many and (not j or numbers == sorted(numbers)))


class _Columns:
    """Every column counts as a number until it gets another role."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.roles = [Role.NUMBER] * len(table.sample)

    def _free(self) -> list[int]:
        return [j for j, role in enumerate(self.roles) if role is Role.NUMBER]

    def _refusal(self, cause: str) -> InputError:
        return text.at(self._table.path, self._table.header_line, cause)

    def assign(self, role: Role, option: str, wanted: Sequence[str]) -> None:
        for j in [self._find(option, name) for name in wanted]:
            if self.roles[j] not in (Role.NUMBER, role):
                taken = column(self._table.names, j)
                raise self._refusal(f"{option} names {taken}, which another option names too")
            self.roles[j] = role

    def _find(self, option: str, wanted: str) -> int:
        names, width = self._table.names, len(self.roles)
        for spelling in str, cells.folded:
            spelled = list(map(spelling, names))
            if spelled.count(spelling(wanted)) == 1:
                return spelled.index(spelling(wanted))
        if wanted == "last" and self._free():
            return self._free()[-1]
        known = f"one of {_names(self._table)}, " if names else ""
        # Above R's row names, the header and the rows would number the columns differently.
        if not self._table.header_skips_first:
            if (number := cells.whole_numbers([wanted])) and 1 <= number[0] <= width:
                return number[0] - 1
            known += f"a number from 1 to {width}, "
        raise self._refusal(f"{option} {text.quoted(wanted)} must name one column: {known}or last")

    def find_row_names(self, label_is_given: bool) -> None:
        table = self._table
        for j in self._free():
            name, sample = table.names[j] if table.names else None, table.sample[j]
            if name is None:
                found = j == 0 and cells.counts_rows(sample)
                if found and not label_is_given:
                    raise self._refusal(
                        "column 1 counts the rows. If it holds the labels, pass --label-column 1; "
                        "if not, name their column, or pass --drop-column 1"
                    )
            elif _SAVED_INDEX.fullmatch(name) or (j == 0 and not name):
                found = cells.may_name_rows(sample)
            else:
                counted = name in ("index", "level_0") and cells.counts_rows(sample)
                found = counted or j < table.index_columns
            if found:
                self.roles[j] = Role.ROW_NAMES
            elif name == "":
                cause = f"column {j + 1} has no name; give it one, or pass --drop-column {j + 1}"
                raise self._refusal(cause)

    def guess_label(self) -> Iterator[str]:
        """Yields a warning if nothing speaks for the guess."""
        table, free = self._table, self._free()
        if not free:
            return
        spelled = {j: cells.folded(table.names[j]) for j in free} if table.names else {}
        headed = [j for j, name in spelled.items() if name in cells.LABEL_WORDS]
        is_coordinate = "x" in spelled.values() and len(free) > 2
        if len(headed) == 1:
            label = headed[0]
            is_sure = spelled[label] != "y" or not is_coordinate
        elif table.label_comes_last:
            label, is_sure = free[-1], True
        else:
            label = free[0]
            if table.names and _ID.fullmatch(table.names[label]):
                taken = column(table.names, label)
                raise self._refusal(
                    f"{taken} looks like an id; name the labels with --label-column"
                )
            is_sure = not headed and self._header_sets_apart(label, free[1:])
        self.roles[label] = Role.LABEL
        if not is_sure:
            reason = "of its name" if len(headed) == 1 else "it comes first"
            yield (
                f"{column(table.names, label)} is taken as the label only because {reason}; "
                "confirm it or name another with --label-column (a name, a number, or last)"
            )

    def _header_sets_apart(self, label: int, features: list[int]) -> bool:
        """Whether the label has a name like outcome, or alone is outside a series like x1, x2."""
        if not (names := self._table.names):
            return False
        others = [names[j] for j in features]
        stems = {name.rstrip("0123456789") for name in others}
        if len(others) > 1 and len(stems) == 1 and names[label].rstrip("0123456789") not in stems:
            return True
        return bool(_LIKE_A_LABEL.search(names[label])) and not any(
            map(_LIKE_A_LABEL.search, others)
        )

    def settle_features(self, words_are_categories: bool, label_is_guessed: bool) -> None:
        table = self._table
        for j in self._free():
            if not cells.mostly_words(table.sample[j]):
                continue
            if not words_are_categories:
                word = text.quoted(next(filter(cells.is_word, table.sample[j])))
                raise text.at(
                    table.path,
                    0,
                    f"{column(table.names, j)} holds text such as {word}, not plain numbers. Pass "
                    + f"--label-column {j + 1} if these are the labels, " * label_is_guessed
                    + "--one-hot if they are categories, or --drop-column to leave them out",
                )
            self.roles[j] = Role.CATEGORY
        if Role.LABEL not in self.roles or not {Role.NUMBER, Role.CATEGORY} & set(self.roles):
            raise self._refusal("a table needs a column of labels and at least one of features")
