"""Rows of sums or means are told from data by their numbers, whatever they are called."""

import numpy as np
from scipy.sparse import csr_array, hstack

from detmpi.core.arrays import Array
from detmpi.data import text
from detmpi.data.tables import numbers
from detmpi.data.tables.table import Table

_LAST_ROWS = 6


def check(table: Table, matrix: csr_array, labels: Array, origins: list[int]) -> None:
    """Refuse a summary among the rows, and a Total that was left out but is none.

    `origins` are the table's columns for those of the matrix, and then for the labels.
    """
    if table.lines is None:
        return
    (count, width), gaps = matrix.shape, np.isnan(matrix.data)
    targets = np.full(count, np.nan) if labels.dtype == object else labels
    known = count - np.bincount(matrix.indices[gaps], minlength=width)
    known = np.append(known, np.sum(~np.isnan(targets)))
    data = np.where(gaps, 0, matrix.data) if gaps.any() else matrix.data
    sums = np.append(np.bincount(matrix.indices, data, width), np.nansum(targets))

    # The first row is held against those below, and each of the last against those above.
    rows = np.r_[0, max(1, count - _LAST_ROWS) : count]
    ends = np.column_stack([matrix[rows].toarray(), targets[rows]])
    apart, absent = np.triu(np.ones((len(rows), len(rows)))), np.isnan(ends)
    apart[0, 1:] = 0
    total = sums - apart @ np.where(absent, 0, ends)
    mean = total / np.maximum(known - apart @ ~absent, 1)
    is_sum, is_mean = (abs(ends - value) <= 1e-6 * abs(ends) for value in (total, mean))
    fits = is_sum | is_mean
    # Beside sums, the label's cell may hold anything, such as a count.
    for i in np.flatnonzero((fits | absent).all(1) | (is_sum | absent)[:, :-1].all(1)):
        # A few numbers add up by chance, and a constant is its own mean.
        others = slice(rows[i]) if i else slice(1, None)
        columns = hstack([matrix[others], csr_array(targets[others, None])], "csr")
        telling = np.bincount(columns.indices, columns.data != ends[i, columns.indices], width + 1)
        is_class = labels.dtype == object and labels[rows[i]] in labels[others]
        if np.sum((telling > 2) & fits[i] & (ends[i] != 0)) > 1 and not is_class:
            cause = "this row holds the sums or means of the others; delete it"
            raise text.at(table.path, table.lines[rows[i]], f"{cause}, or move it if it is data")

    for line, written in table.totals.items():
        votes = [
            np.isclose(np.c_[values], [own, own / max(size, 1)], rtol=0.01).any()  # as rounded
            for j, own, size in zip(origins, sums, known, strict=True)
            if (values := numbers.readings(written.get(j, "")))
        ]
        if 2 * sum(votes) <= len(votes):
            cause = "this row is called a total, but holds no sums; delete it"
            raise text.at(table.path, line, f"{cause}, or move it up if it is data")
