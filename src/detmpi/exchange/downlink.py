"""The server's step on its way to everyone, compressed or not."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from detmpi import native
from detmpi.compress.base import Draw, Sketch, Whole
from detmpi.core import randomness
from detmpi.core.arrays import Array, Floats
from detmpi.exchange.base import Exchange

child = native.kernels.child if native.kernels else randomness.child


class Downlink:
    """Everyone, the server too, moves by what was sent, so an unbiased compressor leaves no error.

    What a biased one leaves out is added to the next step, as in EF21-P, if it `feeds_back`. That
    would spoil a step back, and a method that tries points plans from what arrived anyway.
    """

    def __init__(
        self,
        exchange: Exchange,
        build: Callable[[str], Sketch],
        wire: np.dtype,
        stream: int,
        feeds_back: bool,
    ) -> None:
        self._feeds_back = feeds_back
        self._exchange, self._build, self._wire, self._stream = exchange, build, wire, stream
        self._known: dict[str, tuple[Sketch, Array]] = {}  # each with a buffer for its message
        self.first_draw = self.sent = 0  # of this round; the network sets them as it begins
        self.unsent: dict[int, Floats] = {}  # by the place of a message in its round

    def send(self, vector: Floats, name: str, header: Array | None = None) -> Floats:
        """What arrives. An uncompressed `header` travels along, and is filled in place."""
        sketch, buffer = self._known.get(name) or self._prepare(name)
        if type(sketch) is Whole:
            arrived = buffer[0]
            if self._exchange.is_server:
                arrived[:] = vector
            self._carry(buffer, header)
            return arrived
        place, self.sent = self.sent, self.sent + 1
        draw = Draw(child(self._stream, self.first_draw + place), 0)
        keeps_error = self._exchange.is_server and self._feeds_back and not sketch.unbiased
        if keeps_error:
            vector = vector + self.unsent.get(place, 0.0)
        if self._exchange.is_server:
            buffer[:] = sketch.encode(vector[None], draw)
        self._carry(buffer, header)
        arrived = sketch.mean(buffer, draw)
        if keeps_error:
            self.unsent[place] = vector - arrived
        return arrived

    def _prepare(self, name: str) -> tuple[Sketch, Array]:
        sketch = self._build(name)
        message = sketch.encode(np.zeros((1, sketch.dimension)), Draw(0, 0))
        self._known[name] = (
            sketch,
            message.astype(self._wire if message.dtype == float else message.dtype),
        )
        return self._known[name]

    def _carry(self, buffer: Array, header: Array | None) -> None:
        if header is None:
            self._exchange.down(buffer)
            return
        front, back = header.view(np.uint8), buffer[0].view(np.uint8)
        joined = np.concatenate([front, back])
        self._exchange.down(joined)
        front[:], back[:] = joined[: len(front)], joined[len(front) :]
