"""An operator as an integer for its kind and an array of floats, for messages and checkpoints.

Stored checkpoints hold these integers, so they must not change.
"""

from collections.abc import Callable

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import Dense, Diagonal, LowRank, Operator, Repeated
from detmpi.core.operators.base import Blend, Sum
from detmpi.core.operators.gram import Woodbury
from detmpi.curvature.rounded import Rounded

# The kind of each of these is its position.
_READERS: dict[type, Callable[[Floats, int], Operator]] = {
    Diagonal: Diagonal,
    Dense: Dense.from_triangle,
    LowRank: LowRank.unpack,
    Woodbury: Woodbury.unpack,
    Rounded: Rounded.from_floats,
}
_SUM, _REPEATED = 14, 15
_BLEND = 16  # added to the kind of the operator inside


def is_compact(operator: Operator) -> bool:
    """Whether `pack` keeps its structure. Any other operator is packed as a dense matrix."""
    if isinstance(operator, Blend):
        return is_compact(operator.inner)
    if isinstance(operator, Repeated):
        return is_compact(operator.block)
    if isinstance(operator, Sum):
        return is_compact(operator.first) and is_compact(operator.second)
    return type(operator) in _READERS


def pack(operator: Operator) -> tuple[int, Floats]:
    if isinstance(operator, Diagonal | Dense | LowRank | Woodbury):
        floats = operator.as_floats() if isinstance(operator, Rounded) else operator.pack()
        return list(_READERS).index(type(operator)), floats
    if isinstance(operator, Repeated):
        kind, block = pack(operator.block)
        return _REPEATED, np.append((kind, operator.copies), block)
    if isinstance(operator, Blend) and is_compact(operator):
        kind, inner = pack(operator.inner)
        return _BLEND + kind, np.append(inner, operator.weights)
    if isinstance(operator, Sum) and is_compact(operator):
        (first, head), (second, tail) = pack(operator.first), pack(operator.second)
        return _SUM, np.concatenate([(first, second, len(head)), head, tail])
    return pack(Dense(operator.dense()))


def unpack(kind: int, packed: Floats, dimension: int) -> Operator:
    if kind >= _BLEND:
        return Blend(unpack(kind - _BLEND, packed[:-2], dimension), *packed[-2:])
    if kind == _REPEATED:
        block, copies = packed[:2].astype(int).tolist()
        return Repeated(unpack(block, packed[2:], dimension // copies), copies)
    if kind == _SUM:
        first, second, cut = packed[:3].astype(int).tolist()
        head, tail = np.split(packed[3:], [cut])
        return Sum(unpack(first, head, dimension), unpack(second, tail, dimension))
    return list(_READERS.values())[kind](packed, dimension)
