"""Tables whose columns have names and types already: data frames, Parquet and ARFF."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from detmpi.core.arrays import Array
from detmpi.data import text
from detmpi.data.messages import file_error
from detmpi.data.tables.table import SAMPLE_ROWS, Chunk, Table


class FrameTable(Table):
    def __init__(self, path: Path, frame: Any) -> None:
        if frame.empty:
            raise file_error(path, "the table is empty: it has no rows of data")
        self.path, self.names = path, [str(name).strip() for name in frame.columns]
        self._frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
        dtypes = list(frame.dtypes)
        self.categories = {j for j, dtype in enumerate(dtypes) if dtype.name == "category"}
        self._lists = {
            j
            for j, dtype in enumerate(dtypes)
            if dtype.kind == "O" and any(map(pd.api.types.is_list_like, self._frame[j].tolist()))
        }
        first = self._frame.iloc[:SAMPLE_ROWS].astype(object).to_numpy().T
        self.sample = [
            [] if j in self._lists else list(map(_sampled, some)) for j, some in enumerate(first)
        ]

    def features(self, j: int) -> list[str]:
        return [f"[{i}]" for i in self._spread(j).columns] if j in self._lists else [""]

    def _spread(self, j: int) -> Any:
        """A column of lists, as a column for each place in them."""
        lists = self._frame[j].dropna()
        for row, cell in lists.items():
            is_flat = isinstance(cell, list | tuple | np.ndarray) and np.ndim(cell[:1]) == 1
            if not (is_flat and len(cell) and len(cell) == len(lists.iloc[0])):
                cause = "lists must hold numbers and have one length; or pass --drop-column"
                raise self.refusal(j, row, cause)
        return pd.DataFrame(np.array(lists.tolist()), lists.index).reindex(self._frame.index)

    def chunks(self, numeric: list[int], textual: list[int], mark: str) -> Iterator[Chunk]:
        for j in self._lists.intersection(textual):
            raise self.refusal(j, 0, "lists can be features, but no labels, categories or clients")
        columns = [column for _, column in self._frame.items()]
        features = []
        for j in numeric:
            if j in self._lists:
                features += [column for _, column in self._spread(j).items()]
            else:
                features.append(columns[j])
        yield list(map(_as_array, features)), [columns[j].to_numpy(object) for j in textual]


def _as_array(column: Any) -> Array:
    is_typed = column.dtype.kind in "biuf"
    return column.to_numpy(float, na_value=np.nan) if is_typed else column.to_numpy(object)


def _sampled(cell: Any) -> str:
    """A typed number is shown without a decimal mark, since it says nothing of those in text."""
    if pd.isna(cell) is True:
        return ""
    return f"{cell:.0e}" if isinstance(cell, float) else str(cell).strip()


def with_labels(path: Path, frame: Any, labels: Array, name: str | None) -> FrameTable:
    """The labels become the last column, row by row and whatever the index says."""
    if name is None:
        name = "y"
        while name in frame.columns:
            name += "'"
    column = pd.Series(labels, name=name)
    return FrameTable(path, pd.concat([frame.reset_index(drop=True), column], axis=1))


def parquet(path: Path) -> FrameTable:
    try:
        import pyarrow.parquet
    except ImportError:
        raise file_error(path, 'Parquet needs pyarrow: `pip install "detmpi[parquet]"`') from None
    try:
        with path.open("rb") as file:
            frame = pd.read_parquet(file, engine="pyarrow")
            recorded = pyarrow.parquet.read_schema(file).pandas_metadata or {"columns": []}
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise file_error(path, f"not a sound Parquet file ({error})") from None
    table = FrameTable(
        path, frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    )
    # pandas reads categories of numbers back as plain numbers.
    named = {str(c["name"]) for c in recorded["columns"] if c["pandas_type"] == "categorical"}
    table.categories = {*table.categories, *(j for j, n in enumerate(table.names) if n in named)}
    table.index_columns = len(table.names) - frame.shape[1]
    return table


def arff(path: Path) -> FrameTable:
    from scipy.io.arff import ArffError, loadarff

    lines = map(str.strip, text.decoded(path)[0].split("\n"))
    try:
        records, _ = loadarff(io.StringIO("\n".join(lines)))
    except (ArffError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        cause = (
            f"SciPy cannot read it as ARFF ({str(error) or 'it ends early'}). It needs whole, "
            "dense rows of numeric and nominal attributes, in ASCII; export others as CSV"
        )
        raise file_error(path, cause) from None
    frame = pd.DataFrame(records)
    for name in records.dtype.names:
        if records.dtype[name].kind == "S":
            frame[name] = pd.Categorical(records[name].astype(str))
    table = FrameTable(path, frame)
    table.label_comes_last = True
    return table
