"""A table of any format, and its way to rows of numbers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, hstack

from detmpi.arrays import Array
from detmpi.data import text
from detmpi.data.partition import Partition
from detmpi.data.rows import RowsInMemory, compact_csr
from detmpi.data.tables import cells
from detmpi.data.tables.layout import Layout, Role, column
from detmpi.errors import InputError

SAMPLE_ROWS = 50


class Table(ABC):
    path: Path
    names: list[str]  # empty without a header
    sample: list[list[str]]  # the first cells of each column
    numbers: cells.Numbers
    warnings: list[str]  # about the cells, once the rows are read
    lines: Sequence[int] = ()  # of the rows read so far, in formats that have lines
    header_line = 0
    skipped_lines: Sequence[int] = ()
    header_skips_first = False  # as R's does, above its row names
    index_columns = 0  # the first ones, if the format says that they name the rows
    label_comes_last = False  # by the format's own convention

    @abstractmethod
    def read(self, numeric: list[int], textual: list[int]) -> tuple[csr_array, list[list[str]]]:
        """Some columns as a matrix, and others as text."""

    def refusal(self, row: int, j: int) -> cells.Refusal:
        def refuse(cause: str) -> InputError:
            cause = f"{cause} ({column(self.names, j)})"
            if not self.lines:
                return text.at(self.path, 0, f"row {row + 1}: {cause}")
            advice = ". If this line is the header, pass --header" * (not row and not self.names)
            return text.at(self.path, self.lines[row], cause + advice)

        return refuse

    def rows(self, layout: Layout) -> RowsInMemory:
        """One-hot columns follow the numeric ones, as in pandas.get_dummies."""
        numeric, categories = layout.having(Role.NUMBER), layout.having(Role.CATEGORY)
        textual = layout.having(Role.LABEL, Role.CATEGORY, Role.CLIENT)
        matrix, texts = self.read(numeric, textual)
        text_of = dict(zip(textual, texts, strict=True))
        labels = self._labels(text_of[layout.label], layout.label)
        self.numbers.refuse_ambiguity()
        words = {j: text_of[j] for j in textual if j != layout.label or labels.dtype.kind == "U"}
        self.warnings = [
            f"{column(self.names, j)}: {doubt}"
            for j, written in words.items()
            if (doubt := cells.doubt_about(set(written), are_labels=j == layout.label))
        ]

        blocks, names = [matrix], [layout.name(j) for j in numeric]
        for j in categories:
            levels, codes = cells.levels(text_of[j])
            pointers = np.arange(len(codes) + 1)
            blocks.append(compact_csr(np.ones(len(codes)), codes, pointers, len(levels)))
            names += [f"{layout.name(j)}={level}" for level in levels]
        return RowsInMemory(
            hstack(blocks, "csr") if categories else matrix,
            labels,
            np.asarray(self.lines) if self.lines else None,
            column_names=tuple(names) if layout.names or categories else (),
            layout=layout,
            clients=next((self._clients(text_of[j], j) for j in layout.having(Role.CLIENT)), None),
        )

    def _clients(self, names: list[str], j: int) -> Partition:
        if "" in names:
            raise self.refusal(names.index(""), j)("the client is missing")
        return Partition.by_owners(cells.levels(names)[1])

    def _labels(self, labels: list[str], j: int) -> Array:
        """Numbers if most are; otherwise text."""
        if "" in labels:
            raise self.refusal(labels.index(""), j)("the label is missing")
        counts = Counter(labels)
        if 2 * sum(n for label, n in counts.items() if cells.NUMBER.fullmatch(label)) <= len(
            labels
        ):
            return np.array(labels)
        return self.numbers.parse(labels, lambda row: self.refusal(row, j))
