"""A matrix that the server can apply but does not hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detmpi.core.arrays import Floats
from detmpi.core.operators import Operator

if TYPE_CHECKING:
    from detmpi.curvature.base import Curvature


class Remote(Operator):
    """mean w_i L_i, which stays with the clients: each product is a pass over the network.

    Of a repeated L it is one block.
    """

    def __init__(self, curvature: Curvature, weights: Floats | None) -> None:
        self._curvature, self._weights, self.dimension = curvature, weights, curvature.survey.side

    def apply(self, vectors: Floats) -> Floats:
        return self._curvature.ask("mean_product", vectors, self._weights).reshape(vectors.shape)

    def diagonal(self) -> Floats:
        if self._weights is None:
            return self._curvature.diagonal()[: self.dimension]
        return self._curvature.ask("mean_diagonal", None, self._weights)
