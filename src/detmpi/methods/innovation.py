"""What DASHA's clients compress.

It is apart from dasha.py, which users copy: the compiler cannot import a kernel from their script.
"""

from typing import Any

from detmpi.core.arrays import Floats
from detmpi.jit.language import Matrix, OutMatrix
from detmpi.methods.network import Network


def innovation(net: Network, now: Floats, before: Floats, believed: Floats, a: float) -> Floats:
    """Of each client, in one pass where NumPy takes four. It may overwrite `before`."""
    try:
        net.compiled(innovate)(now, before, believed, a)
    except TypeError:  # a kernel takes only contiguous matrices of float64
        return _formula(now, before, believed, a)
    return before


def _formula(now: Any, before: Any, believed: Any, a: float) -> Any:
    return now - before - a * (believed - before)


def innovate(now: Matrix, before: OutMatrix, believed: Matrix, a: float) -> None:
    assert now.shape == before.shape == believed.shape
    for i in range(len(now)):
        for j in range(now.shape[1]):
            before[i, j] = _formula(now[i, j], before[i, j], believed[i, j], a)
