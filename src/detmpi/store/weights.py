"""A linear model's x, in the units of the data as it was read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.problems.catalogue import declaration


@dataclass(frozen=True)
class Weights:
    """`X @ coefficients + intercept` gives the model's scores for the unscaled rows X."""

    coefficients: Floats  # [features], or [features, classes] for softmax
    intercept: float | Floats  # [classes] for softmax. Zero without --intercept
    features: tuple[str, ...]  # their names; empty unless a table gave them
    labels: dict[str, int]  # each label's sign, or its column of the scores; empty for numbers

    @classmethod
    def of(cls, x: Floats, config: Mapping[str, Any], data: Mapping[str, Any]) -> Weights:
        """`config` and `data` are those of x's result."""
        problem = config["problem"]
        if not declaration(problem).is_linear:
            raise InputError(f"weights() is for linear models, and --problem {problem} is none")
        width, has_intercept = data["shape"][1], bool(config.get("intercept"))
        vectors = x.reshape(-1, width + has_intercept)  # one for each class of softmax
        coefficients = (vectors[:, :width] / _divisors(data)).T
        intercepts = vectors[:, width] if has_intercept else np.zeros(len(vectors))
        names = tuple(json.loads(data.get("feature_names", "[]")))
        labels = json.loads(data["label_mapping"])
        if declaration(problem).targets == "classes":
            return cls(coefficients, intercepts, names, labels)
        return cls(coefficients[:, 0], float(intercepts[0]), names, labels)


def _divisors(data: Mapping[str, Any]) -> Floats | float:
    if data["scale"] == "none":
        return 1.0
    if data["scale"] == "rows":
        raise InputError(
            "no weights undo --scale rows, since each row had a factor of its own. Apply "
            "run['x'] to rows that you have scaled to length 1"
        )
    if "column_divisors" not in data:
        raise InputError(
            "this result is from a detmpi that did not store the factors of --scale columns. Run "
            "the job again, or divide run['x'] by each training column's largest absolute value"
        )
    return np.asarray(data["column_divisors"])
