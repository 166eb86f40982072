"""A table of any format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from detmpi.core.arrays import Array
from detmpi.core.errors import InputError
from detmpi.data.messages import file_error
from detmpi.data.table_layout import column

SAMPLE_ROWS = 50
Chunk = tuple[list[Array], list[Array]]


class Table(ABC):
    path: Path
    names: list[str]  # empty without a header
    sample: list[list[str]]  # the first cells of each column
    lines: Array | None = None  # of the rows, in formats that have lines
    header_line = 0
    skipped_lines: Sequence[int] = ()
    totals: Mapping[int, Mapping[int, str]] = {}  # the cells of skipped lines that could be rows
    encoding = delimiter = ""
    header_skips_first = False  # as R's does, above its row names
    index_columns = 0  # the first ones name the rows
    # What the format declares.
    label_comes_last = False
    categories: Collection[int] = ()

    def features(self, j: int) -> list[str]:
        """What to append to a numeric column's name, for each feature that it holds."""
        return [""]

    @abstractmethod
    def blocks(self, numeric: list[int], textual: list[int], mark: str) -> Iterator[Chunk]:
        """Consecutive rows, as an array for each feature and one for each textual column.

        A feature is left as objects unless it is plain numbers with that decimal mark, or "".
        """

    def refusal(self, j: int, row: int, cause: str) -> InputError:
        cause = f"{cause} ({column(self.names, j)})"
        if self.lines is None:
            return file_error(self.path, f"row {row + 1}: {cause}")
        advice = ". If this line is the header, pass --header" * (not row and not self.names)
        return file_error(self.path, cause + advice, line=self.lines[row])
