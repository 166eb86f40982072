"""Rows of sums or means, which spreadsheets keep above or below the data."""

import numpy as np
from scipy.sparse import csr_array, hstack

from detmpi.core.arrays import Array, Floats
from detmpi.data.messages import file_error
from detmpi.data.rows import column_totals
from detmpi.data.tables import numbers
from detmpi.data.tables.table import Table

_LAST_ROWS = 6  # in which a summary of the others is looked for


def check(table: Table, matrix: csr_array, labels: Array, columns: list[int]) -> None:
    """Refuse a total that was read as data, and data that was skipped as a total.

    `columns` has the table's column for each of the matrix, and last for the labels.
    """
    sums, counts = _column_sums(matrix, labels)
    _refuse_summary_rows(table, matrix, labels, sums, counts)
    _check_skipped_totals(table, columns, sums, counts)


def _numeric_labels(labels: Array) -> Floats:
    return np.full(len(labels), np.nan) if labels.dtype == object else labels


def _column_sums(matrix: csr_array, labels: Array) -> tuple[Floats, Array]:
    """The sum and the number of values of each column, and last of the labels. Gaps count for 0."""
    (sums, counts), targets = column_totals(matrix), _numeric_labels(labels)
    return np.append(sums, np.nansum(targets)), np.append(counts, np.sum(~np.isnan(targets)))


def _refuse_summary_rows(
    table: Table, matrix: csr_array, labels: Array, sums: Floats, counts: Array
) -> None:
    """Refuse a row that holds the sums or the means of the others, whatever it is called.

    The first row is compared with all below it, and each of the last rows with all above it.
    """
    assert table.lines is not None
    (count, width), targets = matrix.shape, _numeric_labels(labels)
    rows = np.r_[0, max(1, count - _LAST_ROWS) : count]
    suspects = np.column_stack([matrix[rows].toarray(), targets[rows]])
    absent = np.isnan(suspects)
    left_out = np.triu(np.ones((len(rows), len(rows))))  # [i, k]: suspect i does not sum up k
    left_out[0, 1:] = 0
    total = sums - left_out @ np.where(absent, 0, suspects)
    mean = total / np.maximum(counts - left_out @ ~absent, 1)
    is_sum, is_mean = (abs(suspects - value) <= 1e-6 * abs(suspects) for value in (total, mean))
    fits = is_sum | is_mean
    # Beside sums, the label's cell may hold anything, such as a count.
    for i in np.flatnonzero((fits | absent).all(1) | (is_sum | absent)[:, :-1].all(1)):
        others = slice(rows[i]) if i else slice(1, None)
        rest = hstack([matrix[others], csr_array(targets[others, None])], "csr")
        # A few numbers add up by chance, and a constant is its own mean. So a column is evidence
        # only if more than two of its values differ from the suspect's.
        differing = np.bincount(rest.indices, rest.data != suspects[i, rest.indices], width + 1)
        evidence = np.sum((differing > 2) & fits[i] & (suspects[i] != 0))
        is_class = labels.dtype == object and labels[rows[i]] in labels[others]
        if evidence > 1 and not is_class:
            cause = "this row holds the sums or means of the others; delete it"
            raise file_error(table.path, f"{cause}, or move it if it is data", table.lines[rows[i]])


def _check_skipped_totals(table: Table, columns: list[int], sums: Floats, counts: Array) -> None:
    """A line that was skipped as a total must be one. `columns` are those that `sums` are of."""
    for line, written in table.totals.items():
        fits = [
            np.isclose(np.c_[values], [own, own / max(count, 1)], rtol=0.01).any()  # as rounded
            for j, own, count in zip(columns, sums, counts, strict=True)
            if (values := numbers.possible_values(written.get(j, "")))
        ]
        if 2 * sum(fits) <= len(fits):
            cause = "this row is called a total, but holds no sums; delete it"
            raise file_error(table.path, f"{cause}, or move it up if it is data", line)
