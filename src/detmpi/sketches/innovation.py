"""What DASHA compresses. NumPy takes four passes over it, which cost more than compressing."""

import numpy as np

from detmpi import native
from detmpi.arrays import Floats


def innovation(now: Floats, before: Floats, believed: Floats, a: float) -> Floats:
    """now − before − a·(believed − before), for arrays of one shape."""
    if not native.kernels:
        return now - before - a * (believed - before)
    out, whole = np.empty(now.shape), np.ascontiguousarray
    native.kernels.innovation(out, whole(now), whole(before), whole(believed), a)
    return out
