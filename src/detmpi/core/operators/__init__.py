"""Symmetric positive semidefinite operators on R^d: steps, shapes and smoothness matrices.

An `Operator` can be applied to vectors. An `Explicit` one can also be inverted, factored and
written as floats. top(A) is the largest eigenvalue of A.
"""

from detmpi.core.operators.algebra import plus, sandwich, top_of_product
from detmpi.core.operators.base import Explicit, Operator
from detmpi.core.operators.explicit import Dense, Diagonal, LowRank, identity
from detmpi.core.operators.repeated import Repeated, block_of, copies_in, repeat

__all__ = [
    "Dense",
    "Diagonal",
    "Explicit",
    "LowRank",
    "Operator",
    "Repeated",
    "block_of",
    "copies_in",
    "identity",
    "plus",
    "repeat",
    "sandwich",
    "top_of_product",
]
