"""A table of any format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from detmpi.core.arrays import Array
from detmpi.core.errors import InputError
from detmpi.data.messages import file_error
from detmpi.data.table_layout import column

SAMPLE_ROWS = 50
Chunk = tuple[list[Array], list[Array]]  # some rows, as their features and their columns of text


class Table(ABC):
    path: Path
    names: list[str]  # empty without a header
    sample: list[list[str]]  # the first cells of each column
    lines: Array | None = None  # of the rows, in formats that have lines
    header_line = 0
    skipped_lines: Sequence[int] = ()
    totals: Mapping[int, Mapping[int, str]] = {}  # the cells of each line skipped as a total
    encoding = delimiter = ""
    header_skips_first = False  # as R's does, above its row names
    index_columns = 0  # so many columns at the left only name or number the rows
    # What the format declares.
    label_comes_last = False
    categories: Collection[int] = ()

    def features(self, j: int) -> list[str]:
        """What to append to a numeric column's name, for each feature that it holds."""
        return [""]

    @abstractmethod
    def chunks(self, numeric: list[int], textual: list[int], mark: str) -> Iterator[Chunk]:
        """Consecutive rows, as an array for each feature and one for each textual column.

        A feature stays an array of objects unless all its cells are plain numbers with this
        decimal `mark`, which is "" if none is known.
        """

    def refusal(self, j: int, row: int, cause: str) -> InputError:
        cause = f"{cause} ({column(self.names, j)})"
        if self.lines is None:
            return file_error(self.path, f"row {row + 1}: {cause}")
        if row == 0 and not self.names:
            cause += ". If this line is the header, pass --header"
        return file_error(self.path, cause, line=self.lines[row])
