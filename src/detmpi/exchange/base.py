"""What every exchange offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.methods.network import Message
from detmpi.store.schema import COMPRESS, DOWNLINK

if TYPE_CHECKING:
    from detmpi.comm.rounds import Collectives, Senders


class Exchange(ABC):
    """When a collective returns, the clock goes back to computing."""

    every_rank_serves: ClassVar[bool] = False  # all learn the mean, so no step is sent
    adds_on_the_way: ClassVar[bool] = False  # uncompressed messages are never gathered

    def __init__(
        self, collectives: Collectives, enter: Callable[[int], None], clients: int, wire: str
    ) -> None:
        """`enter` starts the timer of a phase."""
        self._collectives, self._enter = collectives, enter
        self._clients, self._wire = clients, np.dtype(wire)
        self.is_server = collectives.is_server or self.every_rank_serves
        self.client_bytes = 0.0  # so far, in both directions; the mean over clients

    @abstractmethod
    def up(self, message: Message, senders: Senders) -> Floats:
        """The mean of the senders' decoded messages; zeros where it does not arrive."""

    def up_together(self, messages: Sequence[Message], senders: Senders) -> list[Floats]:
        return [self.up(message, senders) for message in messages]

    def down(self, buffer: Array) -> None:
        """Fill the buffer with the server's."""
        self._enter(DOWNLINK)
        self._collectives.broadcast(buffer)
        self._enter(COMPRESS)
        self.client_bytes += buffer.nbytes

    def _bill(self, payload: Array, senders: Senders) -> None:
        self.client_bytes += payload.shape[1] * payload.itemsize * senders.total / self._clients
