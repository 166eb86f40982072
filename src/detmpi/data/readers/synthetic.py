"""The default data set: generated, with the look of one-hot census records."""

import hashlib
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.randomness import Purpose, child, stream, uniforms
from detmpi.data.rows import RowsInMemory, Source

ROWS = 16_384
MOST_ROWS = 10_000_000
LEVELS = (5, 8, 5, 16, 5, 7, 14, 6, 5, 2, 2, 2, 5, 38)  # of each categorical attribute
TRAITS = 3


def requested_rows(data: str) -> int | None:
    """The size that `synthetic` or `synthetic:ROWS` names; None for other data."""
    name, colon, rows = data.partition(":")
    if name != "synthetic":
        return None
    if colon and not (rows.isdecimal() and len(rows) < 10 and 2 <= int(rows) <= MOST_ROWS):
        raise InputError(f"--data {data}: write synthetic:ROWS, with 2 to {MOST_ROWS:,} rows")
    return int(rows) if colon else ROWS


def source(name: str, count: int, features: int | None) -> Source:
    matrix, labels = generate(count)
    digest = hashlib.sha256(matrix.indices.tobytes() + labels.tobytes()).hexdigest()
    rows = RowsInMemory(matrix, labels)
    return Source.of(name, Path("synthetic"), "synthetic", digest, rows, features)


def generate(count: int) -> tuple[csr_array, Floats]:
    """Hidden traits correlate the attributes and the label; level j has a share ∝ j^−1.5."""
    key = stream(0, Purpose.DATA)

    def noise(part: int, *shape: int) -> Floats:
        """Logistic draws. Each `part` is a stream of its own."""
        draws = uniforms(child(key, part), int(np.prod(shape))).reshape(shape)
        return np.log(draws / (1 - draws))

    traits = noise(0, count, TRAITS) @ noise(1, TRAITS, len(LEVELS))
    scores = traits + 2 * noise(2, count, len(LEVELS))
    quantiles = (scores.argsort(axis=0).argsort(axis=0) + 0.5) / count
    columns = np.empty((count, len(LEVELS)), dtype=np.int32)
    for attribute, levels in enumerate(LEVELS):
        shares = np.cumsum(np.arange(1, levels + 1) ** -1.5)
        level = np.searchsorted(shares / shares[-1], quantiles[:, attribute])
        columns[:, attribute] = sum(LEVELS[:attribute]) + level
    pointers = np.arange(count + 1, dtype=np.int32) * len(LEVELS)
    matrix = csr_array((np.ones(columns.size), columns.ravel(), pointers), (count, sum(LEVELS)))
    label_scores = matrix @ (0.4 * noise(3, sum(LEVELS))) + noise(4, count)
    return matrix, np.where(label_scores > np.quantile(label_scores, 0.75), 1.0, -1.0)
