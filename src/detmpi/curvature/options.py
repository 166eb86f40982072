"""The options that choose the step's shape, and how L is learned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from detmpi.core.options import Affects, option


@dataclass(frozen=True, kw_only=True)
class CurvatureOptions:
    # fmt: off
    shape: str | Sequence[str] = option(
        "inverse", str, Affects.STEP, "the matrix W of a det- method's step", sweep=True,
        choices=("identity", "diag", "inverse", "optimal", "layerwise", "local", "local-scaled"))
    smoothness: str | None = option(
        None, str, Affects.STEP,
        "dense, narrow, lowrank:RANK or estimate (default: by size and problem)",
        valid=(re.compile("dense|narrow|estimate|lowrank:[1-9][0-9]{0,5}").fullmatch,
               "dense, narrow, lowrank:RANK with RANK above 0, or estimate"))
    # fmt: on
