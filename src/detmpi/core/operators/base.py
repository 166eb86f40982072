"""An operator is its product with vectors. Explicit ones can also be inverted and sent."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import lanczos

Map = Callable[[Floats], Floats]


class Operator(ABC):
    dimension: int

    @abstractmethod
    def apply(self, vectors: Floats) -> Floats:
        """Multiply one vector, or each row of a matrix."""

    @abstractmethod
    def diagonal(self) -> Floats: ...

    def dense(self) -> Floats:
        return self.apply(np.eye(self.dimension))

    def top(self) -> float:
        """The largest eigenvalue, or a little more."""
        return lanczos.top(self.apply, np.copy, np.ones(self.dimension), lanczos.LOOSE)

    def blend(self, own: float, diagonal: float) -> Operator:
        """own·A + diagonal·diag(A), the form of a variance map."""
        return Blend(self, own, diagonal)


class Explicit(Operator):
    @abstractmethod
    def scaled(self, factor: float) -> Explicit: ...

    def shifted(self, diagonal: Floats) -> Explicit:
        """A + diag(diagonal), for the kinds that serve as a model of L."""
        raise NotImplementedError(f"a shifted {type(self).__name__} has no closed form")

    @abstractmethod
    def inverse(self) -> Explicit: ...

    @abstractmethod
    def halves(self) -> tuple[Map, Map]:
        """Multiplication by Fᵀ and by F, where A = FFᵀ."""

    @abstractmethod
    def log_det(self) -> float: ...

    @abstractmethod
    def pack(self) -> Floats:
        """The fewest floats from which this operator can be rebuilt."""

    @property
    def is_identity(self) -> bool:
        """Whether it is known to be I without a look at d entries."""
        return False

    def geomean(self) -> float:
        """det(A)^(1/d)."""
        return float(np.exp(self.log_det() / self.dimension))


class Blend(Operator):
    """own·A + diagonal·diag(A)."""

    def __init__(self, inner: Operator, own: float, diagonal: float) -> None:
        self.inner, self.weights, self.dimension = inner, (own, diagonal), inner.dimension
        self._diagonal = inner.diagonal()

    def apply(self, vectors: Floats) -> Floats:
        own, diagonal = self.weights
        return own * self.inner.apply(vectors) + diagonal * self._diagonal * vectors

    def diagonal(self) -> Floats:
        return sum(self.weights) * self._diagonal


class Sum(Operator):
    def __init__(self, first: Operator, second: Operator) -> None:
        self.first, self.second, self.dimension = first, second, first.dimension

    def apply(self, vectors: Floats) -> Floats:
        return self.first.apply(vectors) + self.second.apply(vectors)

    def diagonal(self) -> Floats:
        return self.first.diagonal() + self.second.diagonal()
