"""The network that methods see, over real collectives, with every phase timed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detmpi import native
from detmpi.arrays import Floats
from detmpi.comm.channel import Channel
from detmpi.engine.meter import Meter
from detmpi.job.plan import RunSpec
from detmpi.methods.catalogue import METHODS
from detmpi.problems.base import Problem
from detmpi.randomness import Purpose, child, stream
from detmpi.sketches.base import Draw, Message, Sketch, Whole
from detmpi.store.layout import COMPRESS, DOWNLINK, GRADIENT, SERVER, UPLINK

DRAWS_A_ROUND = 2**16
_FLOAT64 = np.dtype(float)
_child = native.kernels.child if native.kernels else child


@dataclass(frozen=True)
class Transforms:
    """The step D in two factors: what clients apply to gradients, and the server to its g."""

    clients: Callable[[Floats], Floats] | None
    server: Callable[[Floats], Floats] | None


class Gathering:
    """Implements methods.base.Network. A method's own arithmetic counts to the running phase."""

    def __init__(
        self,
        spec: RunSpec,
        problem: Problem,
        transforms: Transforms,
        channel: Channel,
        meter: Meter,
        rows: int,
    ) -> None:
        self._rows = rows
        self._tallies: list[list[float]] = []
        self._problem, self._channel, self._enter = problem, channel, meter.enter
        self._on_clients, self._on_server = transforms.clients, transforms.server
        self._sketch = spec.build_sketch(problem.dimension)
        self.omega = self._sketch.omega
        self._trusted = spec.method in METHODS  # not to change its gradients in place
        self._whole = Whole(problem.dimension)
        self._wire = np.dtype(spec.wire)
        self._narrow = self._wire is not _FLOAT64
        self._move = np.empty(problem.dimension, self._wire)
        self._sketch_stream = stream(spec.seed, Purpose.SKETCH, spec.repeat)
        self._coin_stream = stream(spec.seed, Purpose.COIN, spec.repeat)
        self._no_draw = Draw(0, channel.first_client)
        self._unknown = np.zeros(problem.dimension)
        self._sketches = self._coins = 0
        self._last_point = self._last_gradients = np.empty(0)

    def begin_round(self, index: int) -> None:
        self._sketches = self._coins = index * DRAWS_A_ROUND
        self._tally = [0.0, 0.0]
        self._tallies.append(self._tally)
        self._enter(COMPRESS)

    def take_tallies(self) -> Floats:
        tallies, self._tallies = self._tallies, []
        return np.array(tallies)

    def true_gradients(self, x: Floats) -> Floats:
        """For observation: the built-in methods have just evaluated them, and a user's may not."""
        return (
            self._last_gradients
            if self._trusted and x is self._last_point
            else self._problem.gradients(x)
        )

    def step(self, x: Floats, g: Floats) -> Floats:
        # Sending the move, not the iterate, keeps x in full precision on a narrow wire.
        move = self._move
        if self._channel.is_server:
            self._enter(SERVER)
            move[:] = g if self._on_server is None else self._on_server(g)
        self._enter(DOWNLINK)
        self._channel.broadcast(move)
        self._tally[0] += move.nbytes
        return x - move

    def gradients(self, x: Floats) -> Floats:
        self._enter(GRADIENT)
        rows = self._last_gradients = self._problem.gradients(x)
        self._last_point = x
        self._tally[1] += self._rows
        self._enter(COMPRESS)
        return rows if self._on_clients is None else self._on_clients(rows)

    def compress(self, rows: Floats) -> Message:
        draw = Draw(_child(self._sketch_stream, self._sketches), self._channel.first_client)
        self._sketches += 1
        return self._message(self._sketch, rows, draw)

    def whole(self, rows: Floats) -> Message:
        return self._message(self._whole, rows, self._no_draw)

    def _message(self, sketch: Sketch, rows: Floats, draw: Draw) -> Message:
        payload = sketch.encode(rows, draw)
        if self._narrow and payload.dtype is _FLOAT64:
            payload = payload.astype(self._wire)
        return Message(sketch, payload, draw)

    def average(self, message: Message) -> Floats:
        self._enter(UPLINK)
        self._tally[0] += message.payload[0].nbytes
        messages = self._channel.gather(message.payload)
        self._enter(SERVER)
        # The server's first client is client 0, so its own draw is the draw of the whole batch.
        return self._unknown if messages is None else message.sketch.mean(messages, message.draw)

    def coin(self, p: float) -> bool:
        word = _child(self._coin_stream, self._coins)
        self._coins += 1
        return (word >> 11) * 2.0**-53 < p


class Reducing(Gathering):
    """Uncompressed messages are added up on their way, so the server receives one vector."""

    def average(self, message: Message) -> Floats:
        if not isinstance(message.sketch, Whole):
            return super().average(message)
        own = np.add.reduce(message.payload)
        self._enter(UPLINK)
        self._tally[0] += own.nbytes
        total = self._channel.reduce(own)
        self._enter(SERVER)
        return self._unknown if total is None else np.asarray(total, float) / self._channel.clients


class Relaying(Gathering):
    """The server passes on the messages, or their mean if that is smaller. Every rank steps."""

    def step(self, x: Floats, g: Floats) -> Floats:
        self._enter(SERVER)
        return x - (g if self._on_server is None else self._on_server(g))

    def average(self, message: Message) -> Floats:
        channel, mean = self._channel, self._move
        if channel.clients * message.payload[0].nbytes >= mean.nbytes:
            mean[:] = super().average(message)
            self._enter(DOWNLINK)
            channel.broadcast(mean)
            self._tally[0] += mean.nbytes
            return mean.astype(float)
        self._enter(UPLINK)
        channel.gather(message.payload)
        self._enter(DOWNLINK)
        messages = channel.inbox(message.payload)
        channel.broadcast(messages)
        self._tally[0] += message.payload[0].nbytes + messages.nbytes
        self._enter(SERVER)
        return message.sketch.mean(messages, Draw(message.draw.key, 0))


EXCHANGES = {"gather": Gathering, "reduce": Reducing, "relay": Relaying}
