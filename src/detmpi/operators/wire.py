"""Operators as buffers for MPI."""

import numpy as np

from detmpi.arrays import Floats
from detmpi.operators.base import Blend, Operator, Sum
from detmpi.operators.explicit import Dense, Diagonal
from detmpi.operators.lowrank import LowRank
from detmpi.operators.woodbury import Woodbury

_READERS = {
    Diagonal: Diagonal,
    Dense: Dense.from_triangle,
    LowRank: LowRank.unpack,
    Woodbury: Woodbury.unpack,
}
_SUM = len(_READERS)
_BLEND = _SUM + 1  # added to the kind of the operator inside


def kind_of(operator: Operator) -> tuple[int, Floats] | None:
    """Its kind's number and its floats; None if it can only be applied where it is."""
    if isinstance(operator, Blend) and (inner := kind_of(operator.inner)):
        return _BLEND + inner[0], np.append(inner[1], operator.weights)
    if isinstance(operator, Sum):
        first, second = kind_of(operator.first), kind_of(operator.second)
        if first and second:
            return _SUM, np.concatenate([(first[0], second[0], len(first[1])), first[1], second[1]])
    if isinstance(operator, Diagonal | Dense | LowRank | Woodbury):
        return list(_READERS).index(type(operator)), operator.pack()
    return None


def unpack(kind: int, packed: Floats, dimension: int) -> Operator:
    if kind >= _BLEND:
        return Blend(unpack(kind - _BLEND, packed[:-2], dimension), *packed[-2:])
    if kind == _SUM:
        first, second, cut = packed[:3].astype(int).tolist()
        head, tail = np.split(packed[3:], [cut])
        return Sum(unpack(first, head, dimension), unpack(second, tail, dimension))
    return list(_READERS.values())[kind](packed, dimension)
