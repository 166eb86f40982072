"""The exchanges whose messages all go to rank 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi.compress.base import Draw, Whole
from detmpi.core.arrays import Array, Floats
from detmpi.exchange.base import Exchange
from detmpi.methods.network import Message
from detmpi.store.schema import SERVER, UPLINK

if TYPE_CHECKING:
    from detmpi.comm.rounds import Senders


class Gather(Exchange):
    """The server gets every message and adds them in client order: the same bits on any ranks."""

    def up(self, message: Message, senders: Senders) -> Floats:
        received = self._gather(message.payload, senders)
        if received is None:
            return np.zeros(message.sketch.dimension)
        # Rank 0's senders come first, so its own draw is the draw of the whole batch.
        return message.sketch.mean(received, message.draw)

    def up_together(self, messages: Sequence[Message], senders: Senders) -> list[Floats]:
        """In one collective, to spare a round trip."""
        parts = [message.payload.view(np.uint8) for message in messages]
        received = self._gather(np.concatenate(parts, axis=1), senders)
        if received is None:
            return [np.zeros(message.sketch.dimension) for message in messages]
        means, start = [], 0
        for message, part in zip(messages, parts, strict=True):
            own = received[:, start : start + part.shape[1]]
            if not isinstance(message.sketch, Whole):  # a compressor may need contiguous rows
                own = own.copy()
            means.append(message.sketch.mean(own.view(message.payload.dtype), message.draw))
            start += part.shape[1]
        return means

    def _gather(self, payload: Array, senders: Senders) -> Any:
        self._bill(payload, senders)
        self._enter(UPLINK)
        received = self._collectives.gather(payload, senders)
        self._enter(SERVER)
        return received


class Reduce(Gather):
    """Uncompressed messages are added up on their way, so the server receives one vector."""

    adds_on_the_way = True
    up_together = Exchange.up_together

    def up(self, message: Message, senders: Senders) -> Floats:
        if not isinstance(message.sketch, Whole):
            return super().up(message, senders)
        own = np.add.reduce(message.payload)
        self._bill(message.payload, senders)
        self._enter(UPLINK)
        total = self._collectives.reduce(own)
        self._enter(SERVER)
        return np.zeros(len(own)) if total is None else np.asarray(total, float) / senders.total


class Relay(Gather):
    """The server passes on the messages, or their mean if that is smaller. Every rank steps."""

    every_rank_serves = True
    up_together = Exchange.up_together

    def up(self, message: Message, senders: Senders) -> Floats:
        payload, sketch = message.payload, message.sketch
        # An exact message keeps its precision on the way back too.
        form = payload.dtype if isinstance(sketch, Whole) else self._wire
        if senders.total * payload.shape[1] * payload.itemsize >= sketch.dimension * form.itemsize:
            mean = super().up(message, senders).astype(form, copy=False)
            self.down(mean)
            self._enter(SERVER)
            return mean.astype(float, copy=False)
        self._gather(payload, senders)
        received = self._collectives.inbox(payload, senders)
        self.down(received)
        self._enter(SERVER)
        return sketch.mean(received, Draw(message.draw.key, 0))
