"""The one way from the server down to every rank, compressed or not."""

from collections.abc import Callable

import numpy as np

from detmpi.comm.transport import Transport
from detmpi.compress.base import Draw, Sketch
from detmpi.compress.rounding import pack, widened
from detmpi.core.arrays import Array, Floats
from detmpi.core.randomness import Purpose
from detmpi.methods.sampling import Draws


class Downlink:
    """Everyone, the server too, goes on with what arrived. So all ranks stay in step.

    If it `feeds_back`, what a biased compressor leaves out of a move is added to the next round's,
    as in EF21-P.
    """

    def __init__(
        self,
        transport: Transport,
        sketch_for: Callable[[str, int], Sketch],
        wire: np.dtype,
        draws: Draws,
        feeds_back: bool,
    ) -> None:
        self._transport, self._is_server = transport, transport.is_server
        self._sketch_for, self._wire, self._draws = sketch_for, wire, draws
        self._feeds_back = feeds_back
        self._buffers: dict[Sketch, Array] = {}
        self.unsent: dict[int, Floats] = {}  # by the place of a move in its round
        self._last_move = -1, 0  # its round, and that place

    def send_move(self, move: Array, into: Array, sketch: str) -> Array:
        """As `send`, with the feedback."""
        keeps_error = self._is_server and self._feeds_back
        if not keeps_error or self._sketch_for(sketch, into.size).unbiased:
            return self.send(move, into, sketch)
        last_round, last_place = self._last_move
        place = last_place + 1 if last_round == self._draws.round else 0
        self._last_move = self._draws.round, place
        wanted = np.asarray(move, float) + self.unsent.get(place, 0.0)
        arrived = self.send(wanted, into, sketch)
        self.unsent[place] = wanted - arrived
        return arrived

    def send(
        self,
        values: Array,
        into: Array,
        sketch: str,
        header: Array | None = None,
        norm: Floats | None = None,
    ) -> Array:
        """What arrives of the server's `values`. Uncompressed, they travel in the buffer `into`.

        A `header` travels along as it is, and is filled in place.
        """
        if sketch == "none":
            if self._is_server:
                into[...] = values
            self._transport.broadcast(into, header)
            return into

        compressor = self._sketch_for(sketch, into.size)
        buffer, draw = self._buffer_for(compressor), Draw(self._draws.key(Purpose.DOWNLINK), 0)
        if self._is_server:
            vector = np.empty(into.size)
            vector.reshape(into.shape)[...] = values
            if norm is None:
                buffer[:] = compressor.encode(vector[None], draw)
            else:
                buffer[:] = compressor.encode_in_norm(vector, draw, norm)
        self._transport.broadcast(buffer, header)
        return compressor.mean(buffer, draw).reshape(into.shape)

    def send_in_place(self, values: Array, sketch: str) -> None:
        """As `send` into the `values` themselves, for "none", or "bfloat16" of float32."""
        if sketch == "none":
            self._transport.broadcast(values)
            return
        rows = values[None]
        sent = pack(sketch, rows) if self._is_server else np.empty((1, 2 * len(values)), np.uint8)
        self._transport.broadcast(sent)
        widened(sent, rows)

    def _buffer_for(self, compressor: Sketch) -> Array:
        """Receivers learn the size and type of its messages by encoding zeros."""
        if compressor not in self._buffers:
            message = compressor.encode(np.zeros((1, compressor.dimension)), Draw(0, 0))
            form = self._wire if message.dtype == float else message.dtype
            self._buffers[compressor] = message.astype(form)
        return self._buffers[compressor]
