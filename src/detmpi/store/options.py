"""The options that say where a job's result goes, and when."""

import os
from dataclasses import dataclass

from detmpi.options import POSITIVE, Affects, option


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    # fmt: off
    out: str | os.PathLike[str] | None = option(
        None, str, Affects.NOTHING, "the result file (default: a new name under results/)",
        "FILE.h5")
    force: bool = option(False, bool, Affects.NOTHING, "overwrite an existing result file")
    resume: bool = option(
        False, bool, Affects.NOTHING, "continue --out from its checkpoint, or start it")
    checkpoint_every: float = option(
        600.0, float, Affects.NOTHING, "publish the result so far, with a checkpoint, this often",
        "SECONDS", valid=POSITIVE)
    # fmt: on
