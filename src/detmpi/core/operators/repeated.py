"""I ⊗ block: one matrix that serves every class of a softmax model."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators.base import Explicit, Map, Operator, Sum
from detmpi.core.operators.explicit import Diagonal

Block = TypeVar("Block", Explicit, Operator)


class Repeated(Explicit):
    """The same block on each of `copies` consecutive pieces of x. Explicit if the block is."""

    def __init__(self, block: Operator, copies: int) -> None:
        self.block: Any = block
        self.copies, self.dimension = copies, copies * block.dimension

    def _on_pieces(self, product: Map) -> Map:
        side = self.block.dimension
        return lambda vectors: product(vectors.reshape(-1, side)).reshape(vectors.shape)

    def apply(self, vectors: Floats) -> Floats:
        return self._on_pieces(self.block.apply)(vectors)

    def diagonal(self) -> Floats:
        return np.tile(self.block.diagonal(), self.copies)

    def top(self) -> float:
        return float(self.block.top())

    def blend(self, own: float, diagonal: float) -> Repeated:
        return Repeated(self.block.blend(own, diagonal), self.copies)

    def scaled(self, factor: float) -> Repeated:
        return Repeated(self.block.scaled(factor), self.copies)

    def shifted(self, diagonal: Floats) -> Repeated:
        """Needs a diagonal that repeats too."""
        return Repeated(self.block.shifted(diagonal[: self.block.dimension]), self.copies)

    def inverse(self) -> Repeated:
        return Repeated(self.block.inverse(), self.copies)

    def halves(self) -> tuple[Map, Map]:
        back, forth = self.block.halves()
        return self._on_pieces(back), self._on_pieces(forth)

    def log_det(self) -> float:
        return float(self.copies * self.block.log_det())

    def pack(self) -> Floats:
        return self.block.pack()


def copies_in(*operators: Operator) -> int:
    """How often they repeat a block: 1 unless one of them is `Repeated`."""
    return max(each.copies if isinstance(each, Repeated) else 1 for each in operators)


def repeat(block: Block, copies: int) -> Block:
    """I ⊗ block, in the plainest form that holds it."""
    if copies == 1:
        return block
    if isinstance(block, Diagonal):
        entries = block.entries if len(block.entries) == 1 else np.tile(block.entries, copies)
        return Diagonal(entries, copies * block.dimension)
    return Repeated(block, copies)


def block_of(operator: Block, copies: int) -> Block:
    """A block B with I ⊗ B ⪰ the operator; they are equal if the operator repeats."""
    side = operator.dimension // copies
    if copies == 1:
        return operator
    if isinstance(operator, Repeated):
        return operator.block
    if isinstance(operator, Sum):
        return cast(Block, Sum(block_of(operator.first, copies), block_of(operator.second, copies)))
    if isinstance(operator, Diagonal) and len(operator.entries) > 1:
        return Diagonal(operator.entries.reshape(copies, side).max(axis=0), side)
    return Diagonal(operator.top(), side)
