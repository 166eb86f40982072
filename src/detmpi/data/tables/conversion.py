"""A table's cells become rows of numbers, in the roles that a layout gives them."""

import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, vstack

from detmpi.core.arrays import Array, Floats
from detmpi.data.messages import LARGEST_VALUE, file_error, quoted, value_fault
from detmpi.data.options import ReadOptions
from detmpi.data.partition import Partition
from detmpi.data.rows import RowsInMemory, compact_csr
from detmpi.data.table_layout import Parsing, Role, TableLayout, column
from detmpi.data.tables import cells, numbers, totals
from detmpi.data.tables.table import Table


class Conversion:
    def __init__(self, table: Table, layout: TableLayout, options: ReadOptions) -> None:
        self._table, self._layout, self._options = table, layout, options
        self._numeric = layout.having(Role.NUMBER, Role.EMPTY)
        # For each column of the matrix, its column in the table and its name.
        self._features = [(j, layout.name(j) + s) for j in self._numeric for s in table.features(j)]
        self._thousands: dict[str, None] = {}  # the columns that separate thousands, in order
        self.warnings: list[str] = []
        sample = {cell for j in [layout.label, *self._numeric] for cell in table.sample[j]}
        shown = numbers.usual_mark(sample, table.delimiter)
        # A layout that comes from an earlier table knows that table's mark and thousands.
        self._mark = options.decimal or (layout.parsing.decimal if shown is None else shown)
        self._shows_mark = bool(shown)

    def rows(self, may_be_empty: Collection[int]) -> RowsInMemory:
        """One-hot columns follow the numeric ones. Under --missing mean, a gap is left as NaN."""
        table = self._table
        matrix, texts = self._read()
        labels, unlabelled = self._labels(texts[self._layout.label])
        matrix, layout = self._without_empty_columns(matrix, may_be_empty), self._layout
        if table.lines is not None:  # only people's spreadsheets have totals
            totals.check(table, matrix, labels, [*(j for j, _ in self._features), layout.label])
        clients = {j: _as_text(texts[j]) for j in layout.having(Role.CLIENT)}
        lacking = {layout.label: unlabelled} | {j: names == "" for j, names in clients.items()}
        kept = self._rows_to_keep(matrix, lacking)
        if dropped := len(labels) - len(kept):
            matrix, labels = matrix[kept], labels[kept]
        filled = int(np.isnan(matrix.data).sum())

        blocks, names = [matrix], [name for _, name in self._features]
        for j in layout.having(Role.CATEGORY):
            levels, codes = cells.levels(self._words(j, _as_text(texts[j])[kept]))
            pointers = np.arange(len(codes) + 1)
            blocks.append(compact_csr(np.ones(len(codes)), codes, pointers, len(levels)))
            names += [f"{layout.name(j)}={level}" for level in levels]
        if not names:
            raise file_error(
                table.path, "a table needs a column of labels and at least one of features"
            )
        owners = [cells.levels(by_row[kept].tolist())[1] for by_row in clients.values()]
        rule = self._options.missing if self._options.missing and (dropped or filled) else ""
        conventions = table.encoding, table.delimiter, self._mark, list(self._thousands)
        return RowsInMemory(
            hstack(blocks, "csr") if len(blocks) > 1 else matrix,
            np.array(self._words(layout.label, labels)) if labels.dtype == object else labels,
            None if table.lines is None else table.lines[kept],
            column_names=tuple(names) if layout.names or len(blocks) > 1 else (),
            layout=replace(layout, parsing=Parsing(*conventions, rule, dropped, filled)),
            clients=Partition.by_owners(owners[0]) if owners else None,
        )

    def _read(self) -> tuple[csr_array, dict[int, Array]]:
        """The numeric columns, with NaN for a gap, and the textual ones."""
        textual = self._layout.having(Role.LABEL, Role.CATEGORY, Role.CLIENT)
        pieces, texts, start = [], [], 0
        for features, words in self._table.chunks(self._numeric, textual, self._mark):
            values = np.empty((len(features), len(words[0])))
            for place, (j, _) in enumerate(self._features):
                values[place] = self._numbers(j, features[place], start)
            self._refuse_large(values, [j for j, _ in self._features], start)
            pieces.append(_sparse(values.T.copy()))
            texts.append(words)
            start += len(words[0])
        columns = map(np.concatenate, zip(*texts, strict=True))
        return vstack(pieces, "csr"), dict(zip(textual, columns, strict=True))

    def _numbers(self, j: int, given: Array, start: int) -> Array:
        """The numbers in column j, from row `start` on."""
        if given.dtype != object:
            return given
        name, earlier = self._layout.name(j), self._layout.parsing
        is_sure = bool(self._mark) and (self._shows_mark or name in earlier.thousands)
        try:
            values, is_grouped = numbers.parse(given, self._options.decimal, self._mark, is_sure)
        except numbers.CellError as fault:
            if fault.cause.endswith(numbers.NO_NUMBER) and j != self._layout.label:
                option = f"--one-hot {shlex.quote(name) if name.isprintable() else j + 1}"
                fault.cause += f"; if the column holds categories, pass {option}"
            raise self._table.refusal(j, start + fault.row, fault.cause) from None
        if is_grouped:
            self._thousands[name] = None
        return values

    def _refuse_large(self, columns: Floats, origins: list[int], start: int) -> None:
        if (is_large := np.abs(columns) > LARGEST_VALUE).any():
            place, row = np.argwhere(is_large)[0]
            cause = f"the value {value_fault(columns[place, row])}"
            raise self._table.refusal(origins[place], start + row, cause)

    def _labels(self, given: Array) -> tuple[Array, Array]:
        """Numbers if most are, and else text; and which rows have none."""
        j, written = self._layout.label, _as_text(given)
        counts = Counter(written.tolist())
        absent = np.isin(written, np.array(list(filter(cells.is_absent, counts)), object))
        if 2 * sum(counts[label] for label in filter(cells.is_numeral, counts)) <= np.sum(~absent):
            return written, absent
        labels = self._numbers(j, given, 0)
        self._refuse_large(labels[None], [j], 0)
        return labels, np.isnan(labels)

    def _without_empty_columns(self, matrix: csr_array, may_be_empty: Collection[int]) -> csr_array:
        """Drop those of these columns that hold only gaps, from the layout too."""
        gaps = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=matrix.shape[1])
        filled = {self._features[place][0] for place in np.flatnonzero(gaps < matrix.shape[0])}
        empty, roles = set(may_be_empty) - filled, list(self._layout.roles)
        for j in self._numeric:
            roles[j] = Role.EMPTY if j in empty else Role.NUMBER
        kept = [place for place, (j, _) in enumerate(self._features) if j not in empty]
        self._layout = replace(self._layout, roles=roles)
        self._features = [self._features[place] for place in kept]
        return matrix[:, kept] if empty else matrix

    def _rows_to_keep(self, matrix: csr_array, lacking: dict[int, Array]) -> Array:
        """`lacking` tells the rows without a label or a client, which no mean can stand in for."""
        table, gaps = self._table, np.flatnonzero(np.isnan(matrix.data))
        rows_with_gaps = np.searchsorted(matrix.indptr, gaps, side="right") - 1
        if self._options.missing is None:
            cause = "is missing; --missing drop leaves out such rows"
            for j, rows in lacking.items():
                if rows.any():
                    raise table.refusal(
                        j, int(rows.argmax()), f"the {self._layout.roles[j]} {cause}"
                    )
            if len(gaps):
                cause = f"the value {cause}, and --missing mean fills in the column's mean"
                j, _ = self._features[matrix.indices[gaps[0]]]
                raise table.refusal(j, rows_with_gaps[0], cause)
        lost = np.any(list(lacking.values()), axis=0)
        lost[rows_with_gaps] |= self._options.missing == "drop"
        if lost.all():
            cause = "every row lacks its label or a value; --missing mean fills in values"
            raise file_error(table.path, cause)
        return np.flatnonzero(~lost)

    def _words(self, j: int, written: Array) -> list[str]:
        """In one spelling for each meaning. The first pair that is in doubt gives a warning."""
        usual, seen = cells.usual_spellings(written.tolist()), dict[str, str]()
        for word, spelling in usual.items():
            other = seen.setdefault(word.casefold(), word) if word == spelling else spelling
            if other != word:
                how = "is not" if word == spelling else "is"
                doubt = f"{quoted(word)} {how} read as {quoted(other)}"
                self.warnings.append(f"{column(self._table.names, j)}: {doubt}")
                break
        return [usual[word] for word in written.tolist()]


def _sparse(values: Floats) -> csr_array:
    """Quicker than SciPy's conversion, which goes through coordinates."""
    filled = values != 0
    columns = np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)
    pointers = np.concatenate([[0], np.cumsum(filled.sum(1))])
    return compact_csr(values[filled], columns[filled], pointers, values.shape[1])


def _as_text(given: Array) -> Array:
    """With "" for a missing value."""
    codes, distinct = pd.factorize(given)
    return np.array([*(str(cell).strip() for cell in distinct.tolist()), ""], object)[codes]
