"""A table of text, which the terminal and the page both show."""

from dataclasses import dataclass

from detmpi.formatting import table


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: int = 1
    keys: list[list[float]] | None = None  # for sorting: a number for each cell after the text

    def text(self) -> str:
        body = table(self.header, self.rows, self.text_columns)
        return "\n".join(filter(None, [self.title, body, self.note])) if self.rows else ""
