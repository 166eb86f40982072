"""Bring the rows of one file into the columns of another."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from detmpi.arrays import Array
from detmpi.data import text
from detmpi.data.source import Source
from detmpi.data.tables.layout import Role


def moved(source: Source, places: Array, width: int) -> csr_array:
    """All its rows, with column j at places[j]. A place outside the width is dropped."""
    count = source.rows.shape[0]
    entries = source.rows.take(np.arange(count)).tocoo()
    columns = places[entries.col]
    kept = (columns >= 0) & (columns < width)
    return csr_array((entries.data[kept], (entries.row[kept], columns[kept])), (count, width))


def places_by_name(names: Sequence[str], among: Sequence[str]) -> Array:
    place = {name: j for j, name in enumerate(among)}
    return np.arange(len(names)) if names == among else np.array([place.get(n, -1) for n in names])


def in_training_columns(training: Source, test: Source, base_is_given: bool) -> csr_array:
    """A column or category that training never saw is dropped: its weight is zero."""
    ours, theirs = training.rows, test.rows
    places = np.arange(theirs.shape[1])
    if ours.column_names and theirs.column_names:
        _check_names(training, test)
        places[: len(theirs.column_names)] = places_by_name(theirs.column_names, ours.column_names)
    elif ours.index_base is not None and theirs.index_base is not None:
        places += theirs.index_base - ours.index_base
    elif ours.index_base is theirs.index_base is None:
        if ours.shape[1] != theirs.shape[1]:
            cause = f"it has {theirs.shape[1]} features, and the training data {ours.shape[1]}"
            raise text.at(test.path, 0, cause)
    elif not base_is_given:
        indexed, other = (test, training) if ours.index_base is None else (training, test)
        if indexed.rows.index_base == 1 and indexed.width < other.rows.shape[1]:
            raise text.at(
                indexed.path,
                0,
                f"do its indices start at 0 or 1? Either fits the {other.rows.shape[1]:,} columns "
                f"of {other.name}; say which with --index-base",
            )
    return moved(test, places, training.width)


def _check_names(training: Source, test: Source) -> None:
    ours, theirs, layout = training.rows.column_names, test.rows.column_names, training.rows.layout
    if ours == theirs:
        return
    needed = ours[: len(layout.having(Role.NUMBER))] if layout else ours
    if missing := sorted(set(needed) - set(theirs)):
        cause = (
            f"it lacks the training data's column {text.listed(list(map(text.quoted, missing)))}"
        )
        raise text.at(test.path, 0, cause)
    if len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs):
        raise text.at(test.path, 0, "columns are matched by name, and two have the same name")
