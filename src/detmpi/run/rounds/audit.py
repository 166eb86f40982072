"""Checks that a method passes information through counted messages alone."""

from typing import Any

import numpy as np

from detmpi.comm.group import AgreedError, Group
from detmpi.comm.rounds import Collectives
from detmpi.core.arrays import Floats
from detmpi.core.operators import lanczos
from detmpi.exchange.network import TimedNetwork
from detmpi.methods.base import Method
from detmpi.methods.catalogue import Recipe

_TOLERANCE = 1e-6  # ranks on different CPUs may round a step differently


class UnsentError(AgreedError):
    """The run's bytes would be too few, or its iterates would depend on the ranks."""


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
        if self._first_x is None:  # `start` may set x as it likes
            self._first_x = np.array(self._method.x)
        collectives = self._collectives
        sent = collectives.uplink > self._bytes[0], collectives.downlink > self._bytes[1]
        probes = [_probe(getattr(self._method, name, None)) for name in self._shared]
        ranks = self._group.collect((sent, probes))
        fault = None
        if ranks:
            fault = self._disagreement(np.array([probes for _, probes in ranks]))
            fault = fault or self._missing_message(*np.any([sent for sent, _ in ranks], axis=0))
        if fault := self._group.share(fault):
            raise UnsentError(f"{self._name}: {fault}")

    def _disagreement(self, probes: Floats) -> str | None:
        apart = np.abs(probes[:, :, 0] - probes[0, :, 0]) > _TOLERANCE * probes[0, :, 1]
        if not apart.any():
            return None
        rank, index = np.argwhere(apart)[0]
        return (
            f"ranks 0 and {rank} disagree on {self._shared[index]}. Only the server has the result "
            "of net.average, and each rank only its own gradients; the rest learn of them through "
            "net.step, net.move or net.broadcast. Under relay and peers, "
            "unlike CPUs may be the cause"
        )

    def _missing_message(self, up: bool, down: bool) -> str | None:
        learned = self._network.evaluated and not np.array_equal(self._method.x, self._first_x)
        down = down or not self._network.sends_steps  # every rank has the mean, and steps by itself
        if (up and down) or not (learned and self._network.from_start):
            return None
        way = (
            "down to the clients by net.step, net.move or net.broadcast"
            if up
            else "up by net.average"
        )
        return f"information moved without a message: x has changed, but nothing went {way}"


def _probe(value: Any) -> tuple[float, float]:
    """A random projection of an array, and a bound on its size. Other state is not compared."""
    if not isinstance(value, np.ndarray | float | int):
        return 0.0, 0.0
    flat = np.ravel(value).astype(float)
    return float(flat @ lanczos.start(len(flat))), float(np.abs(flat).sum())
