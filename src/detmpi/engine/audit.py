"""Checks that a user's method passes information through counted messages alone."""

from typing import Any

import numpy as np

from detmpi.arrays import Floats
from detmpi.comm.group import Group
from detmpi.comm.rounds import Collectives
from detmpi.errors import InputError
from detmpi.exchange.network import TimedNetwork
from detmpi.methods.base import Method
from detmpi.methods.catalogue import Recipe
from detmpi.operators import lanczos

_TOLERANCE = 1e-6  # ranks on different CPUs may round a step differently


class Audit:
    def __init__(
        self,
        method: Method,
        recipe: Recipe,
        network: TimedNetwork,
        collectives: Collectives,
        group: Group,
    ) -> None:
        self._method, self._name, self._network, self._group = method, recipe.name, network, group
        self._shared = ["x", *(name for name, owner in recipe.owners.items() if owner == "shared")]
        self._collectives, self._bytes = collectives, (collectives.uplink, collectives.downlink)
        self._first_x: Any = None

    def __call__(self) -> None:
        """After each block, on all ranks."""
        if self._first_x is None:  # `start` may set x as it likes, and a resumed run has moved
            self._first_x = np.array(self._method.x)
        collectives = self._collectives
        sent = collectives.uplink > self._bytes[0], collectives.downlink > self._bytes[1]
        probes = [_probe(getattr(self._method, name, None)) for name in self._shared]
        ranks = self._group.collect((sent, probes))
        with self._group.agreeing():
            if ranks:
                self._check_agreement(np.array([probes for _, probes in ranks]))
                self._check_messages(*np.any([sent for sent, _ in ranks], axis=0))

    def _check_agreement(self, probes: Floats) -> None:
        apart = np.abs(probes[:, :, 0] - probes[0, :, 0]) > _TOLERANCE * probes[0, :, 1]
        for rank, index in np.argwhere(apart):
            raise InputError(
                f"{self._name}: ranks 0 and {rank} disagree on {self._shared[index]}. Only the "
                "server has the result of net.average, and each rank only its own gradients; the "
                "rest learn of them through net.step, net.move or net.broadcast"
            )

    def _check_messages(self, up: bool, down: bool) -> None:
        moved = not np.array_equal(self._method.x, self._first_x)
        if moved and self._network.evaluated and self._network.from_start and not (up and down):
            missing = "net.step, net.move or net.broadcast" if up else "net.average"
            raise InputError(
                f"{self._name}: information moved without a message. x has changed, but nothing "
                f"went {'down to' if up else 'up from'} the clients through {missing}"
            )


def _probe(value: Any) -> tuple[float, float]:
    """A random projection of an array, and a bound on its size. Other state is not compared."""
    if not isinstance(value, np.ndarray | float | int):
        return 0.0, 0.0
    flat = np.ravel(value).astype(float)
    return float(flat @ lanczos.start(len(flat))), float(np.abs(flat).sum())
