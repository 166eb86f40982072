"""The server's model of L: a dense matrix, diagonal plus low rank, or a number for each layer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import Dense, Diagonal, Explicit, Operator, block_of, lanczos, repeat
from detmpi.core.operators.base import Map
from detmpi.curvature import eigenpairs, wire
from detmpi.curvature.base import Curvature, Shape, once
from detmpi.curvature.lockstep import Lockstep
from detmpi.curvature.singular import nonzero, singular

# Solvers that run side by side on the server. Each takes a thread, and some 20 vectors.
_MOST_TOGETHER = 64
_MOST_FLOATS_TOGETHER = 2**21


class DenseCurvature(Curvature):
    """The server holds L itself."""

    def _triangle(self, weights: Floats | None) -> Dense:
        return Dense.from_triangle(self.ask("mean_matrix", None, weights), self.survey.side)

    @once
    def _block(self) -> Dense:
        return self._triangle(None)

    def mean(self) -> Operator:
        return repeat(self._block(), self.copies)

    def model(self) -> Explicit:
        block = self._block()
        if (rank := block.rank()) < block.dimension:
            raise singular(f"rank {rank} of {block.dimension}")
        return repeat(block, self.copies)

    def _bound(self, shape: Shape, weights: Floats, whitened: bool) -> Callable[[float], Operator]:
        if not (whitened or shape.model_reach) or shape.is_trial:
            return super()._bound(shape, weights, whitened)
        # L is here already, and one more triangle serves every γ.
        mean = self._block().matrix
        mixed = weights[0] * mean if np.ptp(weights) == 0 else self._triangle(weights).matrix
        return lambda gamma: repeat(Dense(mean + gamma * mixed), self.copies)


class LowRankCurvature(Curvature):
    """No d×d array anywhere. The model only shapes W: every rule is computed on L itself."""

    tolerance = lanczos.LOOSE
    model_is_exact = False
    rank: int
    _lockstep: Lockstep | None = None  # while a solver runs for each client

    def mean(self) -> Operator:
        return self.weighted(None)

    @once
    def model(self) -> Explicit:
        block = eigenpairs.low_rank_model(block_of(self.mean(), self.copies), self.rank)
        return repeat(block, self.copies)

    def ask(
        self,
        question: str,
        argument: Any = None,
        weights: Floats | None = None,
        number: int | Sequence[int] = 0,
    ) -> Any:
        if self._lockstep:
            return self._lockstep.ask((question, argument, number))
        return super().ask(question, argument, weights, number)

    def _ask_together(self, requests: list[tuple[str, Floats, int]]) -> list[Floats]:
        """One round trip for each kind of product."""
        answers: dict[int, Floats] = {}
        for question in dict.fromkeys(request[0] for request in requests):
            places = [i for i, request in enumerate(requests) if request[0] == question]
            _, vectors, numbers = zip(*(requests[i] for i in places), strict=True)
            products = super().ask(question, np.array(vectors), number=numbers)
            answers |= dict(zip(places, products, strict=True))
        return [answers[i] for i in range(len(requests))]

    def _each_client(self, solve: Callable[[Map], float]) -> Floats:
        """A number for each client, which the server finds from products with its L_i."""
        solvers = [
            partial(solve, partial(self.ask, "own_product", number=client))
            for client in range(self.clients)
        ]
        together = int(np.clip(_MOST_FLOATS_TOGETHER // self.survey.side, 1, _MOST_TOGETHER))
        batches = (solvers[start : start + together] for start in range(0, self.clients, together))
        self._lockstep = Lockstep(self._ask_together)
        try:
            return np.concatenate([*map(self._lockstep.run, batches)])
        finally:
            self._lockstep = None

    def tops(self, norm: Operator) -> Floats:
        if wire.is_compact(block := block_of(norm, self.copies)):
            return super().tops(norm)
        diagonal = block.diagonal()
        return self._each_client(
            lambda own: lanczos.top(own, block.apply, diagonal, self.tolerance)
        )

    def _relative_top(self) -> Callable[[Map], tuple[float, float]]:
        mean, w = block_of(self.mean(), self.copies), block_of(self.shape("inverse").w, self.copies)
        return partial(eigenpairs.relative_top, mean=mean, w=w)

    @once
    def beta(self) -> float:
        relative_top = self._relative_top()
        with eigenpairs.quietly():
            tops = self._each_client(lambda own: sum(relative_top(own)))
        # L ⪰ L_i/n.
        return float(np.mean(self.ells() * np.minimum(tops, self.clients)))

    @once
    def bottom(self) -> float:
        unit = 1 / self.shape("inverse").w.top()
        with eigenpairs.quietly():
            return unit / self._relative_top()(lambda v: unit * v)[0]


class LayerCurvature(Curvature):
    """Each L_i is a number for each layer, so the server holds them all."""

    @once
    def _bounds(self) -> Floats:
        return self.ask("layer_bounds")

    def weighted(self, weights: Floats | None) -> Diagonal:
        bounds = self._bounds() * (1 if weights is None else weights[:, None])
        return Diagonal(np.repeat(bounds.mean(axis=0), self.layers), self.dimension)

    def model(self) -> Diagonal:
        return Diagonal(nonzero(self.diagonal()), self.dimension)

    def diagonal(self) -> Floats:
        return self.weighted(None).entries

    def tops(self, norm: Operator) -> Floats:
        largest = np.maximum.reduceat(norm.diagonal(), np.cumsum([0, *self.layers[:-1]]))
        return np.max(self._bounds() * largest, axis=1)

    def ells(self) -> Floats:
        return self.tops(self.identity)

    def shape_tops(self, shape: Shape) -> Floats:
        return self.tops(shape.w)

    def gap(self) -> float:
        """Left out: minimising each client's network would cost more than the training."""
        return 0.0
