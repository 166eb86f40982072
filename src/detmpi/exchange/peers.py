"""The exchange of data-parallel training, which has no server."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from detmpi.compress.base import Draw, Whole
from detmpi.core.arrays import Floats
from detmpi.exchange.base import Exchange
from detmpi.methods.network import Message
from detmpi.store.schema import SERVER, UPLINK

if TYPE_CHECKING:
    from detmpi.comm.rounds import Senders


class Peers(Exchange):
    """Allreduce for whole vectors, and Allgather for compressed ones. Every rank steps.

    One collective carries both directions, and its time counts as uplink.
    """

    every_rank_serves = adds_on_the_way = True

    def up(self, message: Message, senders: Senders) -> Floats:
        payload = message.payload
        self._bill(payload, senders)
        if isinstance(message.sketch, Whole):
            own = np.add.reduce(payload)
            self._enter(UPLINK)
            total = self._collectives.allreduce(own)
            self._enter(SERVER)
            self.client_bytes += total.nbytes
            return np.asarray(total, float) / senders.total
        self._enter(UPLINK)
        received = self._collectives.allgather(payload, senders)
        self._enter(SERVER)
        self.client_bytes += received.nbytes * (self._clients - 1) / self._clients  # not its own
        return message.sketch.mean(received, Draw(message.draw.key, 0))
