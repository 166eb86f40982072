"""How a method that needs an answer from every client gets it while some are absent."""

from collections.abc import Iterator

import numpy as np

from detmpi.comm.message import Message
from detmpi.core.arrays import Array, Floats
from detmpi.core.state import State, Stateful
from detmpi.methods.network import Network
from detmpi.methods.sampling import Sample


class Wait(Stateful):
    """Each client answers a question once, in the first round in which it is there."""

    unheard = State("shared", vectors=0)  # a flag for each of all clients
    wanted = State("shared", vectors=0)  # the question, in the method's own words
    means = State("server", vectors=2)  # of the answers over all clients, by name

    def ask(self, net: Network, wanted: str) -> None:
        self.unheard, self.wanted, self.means = np.ones(net.clients, bool), wanted, {}

    @property
    def are_in(self) -> bool:
        return not self.unheard.any()

    def turns(self, net: Network) -> Iterator[Sample | None]:
        """Those who answer in this round, if any. They count as heard from here on.

        If all take part that is None, and what is asked meanwhile is answered in this round too.
        """
        if net.options.participation == 1:
            while not self.are_in:
                self.unheard[:] = False
                yield None
        elif (sample := net.awaited(self.unheard)).share:
            yield sample

    def send(self, net: Network, sample: Sample | None, **named: list[Message]) -> None:
        """In one trip. Each message adds to the mean of its name."""
        share = 1.0 if sample is None else sample.share
        pairs = [(name, message) for name, messages in named.items() for message in messages]
        means = net.average(*(message for _, message in pairs))
        for (name, _), mean in zip(pairs, means if len(pairs) > 1 else [means], strict=True):
            self.means[name] = self.means.get(name, 0.0) + share * mean


def evaluations(net: Network, x: Floats, sample: Sample | None) -> tuple[Floats, Floats]:
    """The losses and gradients of those whose turn it is."""
    if sample is not None:
        return net.local.evaluations(x, sample)
    rows = net.gradients(x)
    return net.values(), rows


def places(sample: Sample | None) -> Array | slice:
    """Their rows in the clients' state."""
    return slice(None) if sample is None else sample.clients
