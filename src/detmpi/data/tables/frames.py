"""Tables whose columns have names and types already: data frames, Parquet and ARFF."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from detmpi.data import memory, text
from detmpi.data.sizes import LARGEST_VALUE
from detmpi.data.tables.base import SAMPLE_ROWS, Table
from detmpi.data.tables.cells import Numbers


class Frame(Table):
    def __init__(self, path: Path, frame: Any) -> None:
        if frame.empty:
            raise text.at(path, 0, "the table is empty: it has no rows of data")
        self.path, self.numbers = path, Numbers()
        self.names = [str(name).strip() for name in frame.columns]
        self._columns = [column for _, column in frame.items()]
        self.sample = [_as_text(column.iloc[:SAMPLE_ROWS]) for column in self._columns]

    def read(self, numeric: list[int], textual: list[int]) -> tuple[csr_array, list[list[str]]]:
        values = np.empty((len(self._columns[0]), len(numeric)))
        for place, j in enumerate(numeric):
            column = self._columns[j]
            typed = column.dtype.kind in "biuf"
            values[:, place] = column.to_numpy(float, na_value=np.nan) if typed else np.nan
            if not np.all(np.abs(values[:, place]) <= LARGEST_VALUE):  # text, or a fault to name
                values[:, place] = self.numbers.parse(_as_text(column), partial(self.refusal, j=j))
        return csr_array(values), [_as_text(self._columns[j]) for j in textual]


def _as_text(column: Any) -> list[str]:
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return ["" if missing else str(cell).strip() for cell, missing in cells]


def with_labels(path: Path, frame: Any, labels: Any, name: str | None) -> Frame:
    """The labels become the last column, row by row and whatever the index says."""
    if name is None:
        name = "y"
        while name in frame.columns:
            name += "'"
    try:
        column = pd.Series(memory.label_vector(labels, len(frame)), name=name)
    except ValueError as error:
        raise text.at(path, 0, str(error)) from None
    return Frame(path, pd.concat([frame.reset_index(drop=True), column], axis=1))


def parquet(path: Path) -> Frame:
    try:
        import pyarrow
    except ImportError:
        raise text.at(path, 0, 'Parquet needs pyarrow: pip install "detmpi[parquet]"') from None
    try:
        with path.open("rb") as file:
            frame = pd.read_parquet(file, engine="pyarrow")
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise text.at(path, 0, f"not a sound Parquet file ({error})") from None
    table = Frame(
        path, frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    )
    table.index_columns = len(table.names) - frame.shape[1]
    return table


def arff(path: Path) -> Frame:
    from scipy.io.arff import ArffError, loadarff

    lines = [line.strip() for _, batch in text.batches(path) for line in batch]
    try:
        records, _ = loadarff(io.StringIO("\n".join(lines)))
    except (ArffError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        cause = (
            f"SciPy cannot read it as ARFF ({str(error) or 'it ends early'}). It needs whole, "
            "dense rows of numeric and nominal attributes, in ASCII; export others as CSV"
        )
        raise text.at(path, 0, cause) from None
    frame = pd.DataFrame(records)
    for name in records.dtype.names:
        if records.dtype[name].kind == "S":
            frame[name] = records[name].astype(str)
    table = Frame(path, frame)
    table.label_comes_last = True
    return table
