"""A data set with the options applied: width, labels and scaling."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from detmpi.core.arrays import Array, Floats
from detmpi.data import labels, matching
from detmpi.data.messages import file_error
from detmpi.data.partition import Partition
from detmpi.data.rows import Source, compact_csr
from detmpi.data.shards import Shards

BADLY_SCALED = 1e3  # a column's largest value over the median column's, or over 1


@dataclass(frozen=True)
class Dataset:
    source: Source
    targets: Floats  # the value that the problem sees, for each class
    scale: str

    @classmethod
    def for_problem(
        cls, wanted: labels.Targets, source: Source, positive: Sequence[str] | None, scale: str
    ) -> Dataset:
        return cls(source, labels.targets(wanted, source, positive), scale)

    @property
    def keeps_labels(self) -> bool:
        """Whether the targets are the file's own numbers, as in a regression."""
        return self.targets is self.source.rows.classes

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.rows.shape[0], self.source.width

    def labels(self, rows: Array | slice = slice(None)) -> Floats:
        return self.targets[self.source.rows.codes(rows)]

    def shards(self, rows: Array, offsets: Array) -> Shards:
        return Shards(self._scaled(self.source.rows.take(rows)), self.labels(rows), offsets)

    def shards_of(self, dealt: Partition, clients: slice) -> Shards:
        return self.shards(*dealt.of(clients.start, clients.stop))

    def _scaled(self, matrix: csr_array) -> csr_array:
        """Scale the matrix in place, and widen it to --features."""
        if self.scale == "columns":
            matrix.data /= self._column_divisors()[matrix.indices]
        if self.scale == "rows":
            lengths = np.diff(matrix.indptr)
            norms = np.hypot.reduceat(np.abs(matrix.data), matrix.indptr[:-1][lengths > 0])
            matrix.data /= np.repeat(norms, lengths[lengths > 0])
        return compact_csr(matrix.data, matrix.indices, matrix.indptr, self.shape[1])

    def _column_divisors(self, has_intercept: bool = False) -> Floats:
        """Each column's largest absolute value; 1 for an empty column and for the intercept."""
        peaks = self.source.rows.peaks()
        peaks = np.pad(peaks, (0, self.source.width + has_intercept - len(peaks)))
        return np.where(peaks > 0, peaks, 1.0)

    def held_out(self, test: Source, base_is_given: bool = False) -> Shards:
        """Test rows in the training set's columns, labels and scaling."""
        matrix = matching.in_training_columns(self.source, test, base_is_given)
        targets = self._targets_of(test)[test.rows.codes(slice(None))]
        return Shards(self._scaled(matrix), targets, np.array([0, len(targets)]))

    def _targets_of(self, test: Source) -> Floats:
        """The target for each class of the test data."""
        if self.keeps_labels and test.rows.classes.dtype.kind == "f":
            return test.rows.classes
        target_of = dict(zip(labels.names(self.source), self.targets, strict=True))
        for label, line in zip(labels.names(test), test.rows.first_lines, strict=True):
            if label not in target_of:
                cause = (
                    f"the label {label} is not in the training data ({labels.listing(self.source)})"
                )
                raise file_error(test.path, cause, line=line)
        return np.array([target_of[label] for label in labels.names(test)])

    def uneven_peaks(self, has_intercept: bool = False) -> Floats | None:
        """If the data is badly scaled, each column's largest size, or 1 for an empty column.

        One such column can make nearly all of a gradient's norm, and so meet a target alone.
        """
        peaks = self.source.rows.peaks()
        if self.scale != "none" or not peaks.any():
            return None
        largest = peaks.max(initial=1 if has_intercept else 0)  # an intercept's column holds ones
        if largest < BADLY_SCALED * min(1, np.median(peaks[peaks > 0])):
            return None
        return self._column_divisors(has_intercept)

    def scaling_hint(self, has_intercept: bool = False) -> str | None:
        if self.uneven_peaks(has_intercept) is None:
            return None
        peaks = np.append(self.source.rows.peaks(), float(has_intercept))
        return (
            f"{self.source.name} is badly scaled: the largest values of its columns range from "
            f"{peaks[peaks > 0].min():.3g} to {peaks.max():.3g}. So scalar steps will be tiny, and "
            "a target must be met in scaled columns too. Consider --scale columns"
        )

    def facts(self) -> dict[str, Any]:
        """The attributes of /data."""
        source = self.source
        mapping = (
            {}
            if self.keeps_labels
            else dict(zip(labels.names(source), self.targets.astype(int).tolist(), strict=True))
        )
        return {
            "name": source.name,
            "source": source.origin,
            "sha256": source.sha256,
            "shape": self.shape,
            "nonzeros": source.rows.nonzeros,
            "index_base": source.rows.index_base or 0,
            "label_mapping": json.dumps(mapping),
            "scale": self.scale,
        } | (source.rows.layout.facts() if source.rows.layout else {})

    def column_facts(self) -> dict[str, Any]:
        """The attributes of /data that have an entry for each column."""
        facts: dict[str, Any] = {}
        if names := self.source.rows.column_names:
            facts["feature_names"] = json.dumps(names)
        if self.scale == "columns":
            facts["column_divisors"] = self._column_divisors()
        return facts
