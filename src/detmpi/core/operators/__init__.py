"""Symmetric positive semidefinite operators on R^d: steps, shapes and smoothness matrices.

An `Operator` can be applied to vectors. An `Explicit` one can also be inverted, split into two
halves and packed. top(A) is the largest eigenvalue of A.
"""

from detmpi.core.operators.algebra import plus, sandwich, top_of_product
from detmpi.core.operators.base import Explicit, Operator
from detmpi.core.operators.explicit import Dense, Diagonal, identity
from detmpi.core.operators.lowrank import LowRank
from detmpi.core.operators.repeated import Repeated, copies_in, fold, repeat

__all__ = [
    "Dense",
    "Diagonal",
    "Explicit",
    "LowRank",
    "Operator",
    "Repeated",
    "copies_in",
    "fold",
    "identity",
    "plus",
    "repeat",
    "sandwich",
    "top_of_product",
]
