"""The options that say which data is read, how, and which client gets which rows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from detmpi.data.partition import is_partition
from detmpi.data.sizes import MOST_FEATURES
from detmpi.options import Affects, Label, between, option


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    # fmt: off
    data: str | os.PathLike[str] = option(
        "synthetic", str, Affects.SOURCE,
        "a file, or a known name looked up in $DETMPI_DATA, then in the cache", "NAME|PATH")
    features: int | None = option(
        None, int, Affects.DATA,
        "pad to D columns (default: the highest index, or a known name's width)", "D",
        valid=between(1, MOST_FEATURES))
    positive: str | float | Sequence[str | float] | None = option(
        None, Label, Affects.DATA, "labels of the positive class (default: the larger of two)",
        "LABEL", many=True)
    label_column: str | int | None = option(
        None, Label, Affects.DATA,
        "a table's column of labels, by name or number from 1 (default: the first)", "COLUMN")
    scale: str = option(
        "none", str, Affects.DATA, "rows to length 1, or columns to a largest size of 1",
        choices=("none", "rows", "columns"))
    test_data: str | os.PathLike[str] | None = option(
        None, str, Affects.SOURCE, "held-out rows on which accuracy is scored", "NAME|PATH")
    clients: int | Sequence[int] | None = option(
        None, int, Affects.OBJECTIVE, "at least the number of ranks (default: one per rank)", "N",
        sweep=True, valid=between(1, 1_000_000))
    partition: str | Sequence[str] = option(
        "shuffle", str, Affects.OBJECTIVE, "shuffle, contiguous, or dirichlet:ALPHA for label skew",
        sweep=True,
        valid=(is_partition, "shuffle, contiguous or dirichlet:ALPHA with ALPHA above 0"))
    # fmt: on


def identity(facts: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """What two results share if they trained on the same rows, columns and labels.

    `facts` are a result's /data, and `config` its stored options.
    """
    return {
        "sha256": facts["sha256"],
        "features": facts["shape"][1],
        "labels": facts.get("label_mapping"),
        "label column": config.get("label_column"),
        "scale": facts.get("scale", "none"),
    }
