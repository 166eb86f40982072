"""What DASHA compresses. NumPy takes four passes over it, which cost more than compressing."""

import numpy as np

from detmpi import native
from detmpi.core.arrays import Floats


def innovation(now: Floats, before: Floats, believed: Floats, a: float) -> Floats:
    """now − before − a·(believed − before), for arrays of one shape. May overwrite `before`."""
    if not native.kernels:
        return now - before - a * (believed - before)
    out = np.ascontiguousarray(before)
    native.kernels.innovation(np.ascontiguousarray(now), out, np.ascontiguousarray(believed), a)
    return out
