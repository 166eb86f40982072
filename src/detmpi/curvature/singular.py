"""The refusal of a step that needs L⁻¹ where there is none."""

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError


def nonzero(diagonal: Floats) -> Floats:
    if not diagonal.all():
        raise singular(f"{np.sum(diagonal == 0)} features are zero in every row")
    return diagonal


def singular(detail: str) -> InputError:
    return InputError(
        f"L is singular ({detail}), and this step size needs its inverse. Use --reg above 0, "
        "or a scalar method (gd, dcgd, marina, dasha)."
    )
