"""What each column of a table is for. What the table does not settle is refused."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from detmpi.core.errors import InputError
from detmpi.data.messages import file_error, listed, quoted
from detmpi.data.options import ReadOptions
from detmpi.data.rows import RowsInMemory
from detmpi.data.table_layout import Role, TableLayout, column
from detmpi.data.tables import cells
from detmpi.data.tables.conversion import Conversion
from detmpi.data.tables.table import Table

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")  # as pandas and readr read it back
_ID = re.compile(r"(.*[^a-zA-Z])?(id|ID|Id)|.*[a-z](ID|Id)|Unnamed: 0")


def rows(
    table: Table, options: ReadOptions, like: TableLayout | None
) -> tuple[RowsInMemory, list[str]]:
    """The rows, and warnings. A table that belongs with an earlier one is read `like` it."""
    layout, warnings = _follow(table, like, options.is_test) if like else _choose(table, options)
    conversion = Conversion(table, layout, options)
    found = conversion.rows(may_be_empty=layout.having(Role.EMPTY if like else Role.NUMBER))
    return found, [f"{table.path.name}: {warning}" for warning in warnings + conversion.warnings]


def _choose(table: Table, options: ReadOptions) -> tuple[TableLayout, list[str]]:
    """First the roles that the options give, then those that the table shows."""
    columns = _Columns(table)
    dropped = [c for c in options.drop_column or () if c != "none" or c in table.names]
    columns.assign(Role.DROPPED, "--drop-column", dropped)
    columns.assign(Role.CATEGORY, "--one-hot", [c for c in options.one_hot or () if c != "text"])
    if options.client_column is not None:
        columns.assign(Role.CLIENT, "--partition column", [options.client_column])
    if options.label_column is not None:
        columns.assign(Role.LABEL, "--label-column", [options.label_column])
    columns.find_row_names()
    if options.label_column is None:
        columns.find_label()
    is_undecided = not table.names and "none" not in (options.drop_column or ())
    if is_undecided and table.index_columns and columns.roles[0] is Role.NUMBER:
        cause = "--drop-column 1 leaves it out, and --drop-column none keeps it"
        raise file_error(table.path, f"does column 1 only number the rows? {cause}")
    columns.find_categories(are_wanted="text" in (options.one_hot or ()))
    layout = TableLayout(columns.roles, table.names, table.header_line, table.skipped_lines)
    ids = [
        column(table.names, j)
        for j in layout.having(Role.NUMBER)
        if _ID.fullmatch(layout.name(j)) or cells.counts_rows(table.sample[j])
    ]
    warning = "looks like an id, and is used as a feature; --drop-column leaves it out"
    return layout, [f"{listed(ids)} {warning}"] if ids else []


def _follow(table: Table, first: TableLayout, is_test: bool) -> tuple[TableLayout, list[str]]:
    """The columns get the first table's roles: by name, or else by position."""
    unused = [Role.CLIENT, Role.EMPTY] if is_test else [Role.CLIENT]
    wanted = [Role.DROPPED if role in unused else role for role in first.roles]
    spelled = {cells.folded(name): name for name in first.names}
    there = Counter(first.names)
    names = [name if there[name] else spelled.get(cells.folded(name), name) for name in table.names]
    own = TableLayout(wanted, names, table.header_line, table.skipped_lines, first.parsing)
    width, label = len(table.sample), first.label
    if not (names and first.names):
        if width != len(first.roles):
            cause = f"it has {width} columns, and the first table of the data {len(first.roles)}"
            raise file_error(table.path, f"{cause}; only with two headers are they matched by name")
        return replace(own, names=first.names), []
    # If all other columns agree, the label's may have another name.
    ours, theirs = ([*some[:label], *some[label + 1 :]] for some in (names, first.names))
    if width == len(first.roles) and ours == theirs:
        return own, []

    here = Counter(names)
    role_of = dict(zip(first.names, wanted, strict=True))
    for j in first.having(Role.LABEL, Role.NUMBER, Role.CATEGORY):
        name = first.names[j]
        if here[name] != 1 or there[name] != 1:
            cause = f"it needs one column {quoted(name)}, as the first table of the data has"
            raise file_error(table.path, f"{cause}; it has {_names(table)}", line=table.header_line)
    roles = [role_of.get(name, Role.DROPPED if name else Role.ROW_NAMES) for name in names]
    extra = [quoted(name) for name in names if name and name not in role_of]
    warning = f"the first table of the data has no column {listed(extra)}, so it is left out"
    return replace(own, roles=roles), [warning] if extra else []


def _names(table: Table) -> str:
    """Of many names, the first and the last ones, since labels are at either end."""
    names = [quoted(name) for name in table.names if name]
    return ", ".join(names if len(names) <= 20 else [*names[:12], "...", *names[-6:]])


class _Columns:
    """Every column counts as a number until it gets another role."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.roles = [Role.NUMBER] * len(table.sample)

    def _free(self) -> list[int]:
        return [j for j, role in enumerate(self.roles) if role is Role.NUMBER]

    def _is_blank(self, j: int) -> bool:
        sample = self._table.sample[j]
        return bool(sample) and not any(sample) and not any(self._table.names[j : j + 1])

    def _refusal(self, cause: str) -> InputError:
        return file_error(self._table.path, cause, line=self._table.header_line)

    def assign(self, role: Role, option: str, wanted: Sequence[str]) -> None:
        for j in [self._find(option, name) for name in wanted]:
            if self.roles[j] not in (Role.NUMBER, role):
                taken = column(self._table.names, j)
                raise self._refusal(f"{option} names {taken}, which another option names too")
            self.roles[j] = role

    def _find(self, option: str, wanted: str) -> int:
        names = self._table.names
        for spelling in str, cells.folded:
            spelled = list(map(spelling, names))
            if spelled.count(spelling(wanted)) == 1:
                return spelled.index(spelling(wanted))
        if wanted == "last" and self._free():
            return self._free()[-1]
        # Above R's row names, the header and the rows would number the columns differently.
        number = [] if self._table.header_skips_first else cells.whole_numbers([wanted])
        if number and 1 <= number[0] <= len(self.roles):
            return number[0] - 1
        raise self._refusal(f"{option} {quoted(wanted)} must name one column: {self._choices()}")

    def _choices(self) -> str:
        """The ways to name a column, for a message."""
        table = self._table
        names = f"one of {_names(table)}, " if table.names else ""
        numbers = "" if table.header_skips_first else f"a number from 1 to {len(self.roles)}, "
        return f"{names}{numbers}or last"

    def find_row_names(self) -> None:
        """As pandas and R write them."""
        table = self._table
        if not table.names:
            return
        for j in self._free():
            name, sample = table.names[j], table.sample[j]
            if _SAVED_INDEX.fullmatch(name) or (j == 0 and not name):
                found = cells.may_name_rows(sample)
            else:
                counted = name in ("index", "level_0") and cells.counts_rows(sample)
                found = counted or j < table.index_columns
            if found:
                self.roles[j] = Role.ROW_NAMES
            elif name == "" and not self._is_blank(j):
                cause = f"column {j + 1} has no name; give it one, or pass --drop-column {j + 1}"
                raise self._refusal(cause)

    def find_label(self) -> None:
        """The one column with a name such as `label`, if it is the first or last with values."""
        table, free = self._table, self._free()
        headed = [
            j for j in free if table.names and cells.folded(table.names[j]) in cells.LABEL_WORDS
        ]
        proper = [
            j
            for j, role in enumerate(self.roles)
            if role is not Role.ROW_NAMES and not all(map(cells.is_gap, table.sample[j] or "0"))
        ]
        if len(headed) == 1 and headed[0] in proper[:1] + proper[-1:]:
            self.roles[headed[0]] = Role.LABEL
        elif table.label_comes_last and len(self.roles) - 1 in free and not headed:
            self.roles[-1] = Role.LABEL
        else:
            question = "which column holds the labels? Name it with --label-column"
            raise self._refusal(f"{question}: {self._choices()}")

    def find_categories(self, are_wanted: bool) -> None:
        table = self._table
        for j in self._free():
            sample, where = table.sample[j], column(table.names, j)
            if are_wanted and j in table.categories:
                self.roles[j] = Role.CATEGORY
            elif cells.mostly_words(sample):
                words = list(filter(cells.is_word, sample))
                cause = f"{where} holds text such as {quoted(words[0])}, not plain numbers. "
                if all(map(cells.is_amount, words)):
                    cause += "Save them as such, or name the column in --one-hot or --drop-column"
                    raise file_error(table.path, cause)
                if not are_wanted:
                    cause += "Pass --one-hot if they are categories, or --drop-column"
                    raise file_error(table.path, cause)
                self.roles[j] = Role.CATEGORY
