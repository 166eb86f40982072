"""The network that methods see, over real collectives, with every phase timed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from detmpi.comm.channel import clients_per_rank
from detmpi.comm.rounds import Collectives
from detmpi.compress import catalogue
from detmpi.compress.base import Draw, Sketch
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import PluginError
from detmpi.core.operators.base import Explicit, Map
from detmpi.core.randomness import Purpose, stream
from detmpi.exchange import EXCHANGES
from detmpi.exchange.downlink import Downlink, child
from detmpi.exchange.sampling import Sampler
from detmpi.methods.network import Message, Sample
from detmpi.problems.base import Problem
from detmpi.problems.weighted import factors_of
from detmpi.store.schema import COMPRESS, GRADIENT, SERVER

DRAWS_A_ROUND = 2**16
_FLOAT64 = np.dtype(float)
_NO_DRAW = Draw(0, 0)


@dataclass(frozen=True)
class Transforms:
    """The step D = γW in factors, each applied where it is named. None is the identity."""

    gamma: float
    shape: Explicit | None = None  # W, where a rank has it
    on_gradients: Map | None = None  # by the clients, before they compress
    on_server: Map | None = None
    on_arrival: Map | None = None  # by every rank, to a step that was compressed on its way


class TimedNetwork:
    """Implements methods.network.Network. A method's own arithmetic counts as computing."""

    def __init__(
        self,
        spec: Any,
        problem: Problem,
        rows_per_client: Array,
        transforms: Transforms,
        collectives: Collectives,
        enter: Callable[[int], None],
    ) -> None:
        self._problem, self._enter = problem, enter
        self._exchange = EXCHANGES[spec.exchange](collectives, enter, spec.clients, spec.wire)
        self.sends_steps = not self._exchange.every_rank_serves
        self.gamma, self.clients = transforms.gamma, spec.clients
        self.options, self.shape = spec, transforms.shape
        self.is_server = self._exchange.is_server
        self._on_gradients, self._on_server = transforms.on_gradients, transforms.on_server
        counts = clients_per_rank(spec.clients, collectives.ranks)
        self._sampler = Sampler(
            spec, counts, collectives.rank, rows_per_client, factors_of(problem)
        )
        self._everyone, self.local_clients = self._sampler.everyone, problem.clients
        self.samples = spec.participation < 1 or spec.batch is not None
        self._point_shape = (problem.dimension,)
        self._usual_shape = problem.clients, problem.dimension
        self._sketches: dict[tuple[str, int], Sketch] = {}
        self._sketch = self._sketch_for(spec.sketch, problem.dimension)
        self._whole = self._sketch_for("none", problem.dimension)
        self.omega = self._sketch.omega
        self._wire = np.dtype(spec.wire)
        self._narrow = self._wire != _FLOAT64
        self._on_arrival, self._down_with = transforms.on_arrival, spec.downlink
        # A step back must not be rounded, unless the method keeps the point to go back to.
        declares = spec.recipe.declares
        self._down_wire = _FLOAT64 if declares.sends_steps_back else self._wire
        is_plain = self.sends_steps and spec.downlink == "none"
        self._plain_step = np.empty(problem.dimension, self._down_wire) if is_plain else None
        self.downlink = Downlink(
            self._exchange,
            lambda name: self._sketch_for(name, problem.dimension),
            self._down_wire,
            stream(spec.seed, Purpose.DOWNLINK, spec.repeat),
            feeds_back=not declares.tries_points,
        )
        self._sketch_stream = stream(spec.seed, Purpose.SKETCH, spec.repeat)
        self._coin_stream = stream(spec.seed, Purpose.COIN, spec.repeat)
        self._draws = self._coins = 0
        self.rows_read = 0
        self.evaluated = self.from_start = False
        self.last_point: Floats | None = None
        self.last_gradients: Floats | None = None

    def begin_round(self, index: int) -> None:
        self._draws = self._coins = index * DRAWS_A_ROUND
        self.downlink.first_draw = self._sampler.draws = self._draws
        self.downlink.sent = 0
        self.from_start |= index == 0
        self.last_point = self.last_gradients = None  # the next ones can then use their memory
        self._enter(COMPRESS)

    def tallies(self) -> tuple[float, int]:
        """A client's bytes and the rows read, since the last call."""
        exchange = self._exchange
        tallies = exchange.client_bytes, self.rows_read
        exchange.client_bytes = self.rows_read = 0
        return tallies

    def sample(self, same_clients: Sample | None = None) -> Sample:
        return self._sampler.draw(same_clients)

    def gradients(self, x: Floats, sample: Sample | None = None) -> Floats:
        self._enter(GRADIENT)
        sample = sample or self._everyone
        if sample is self._everyone and x.shape == self._point_shape:
            rows = self.last_gradients = self._problem.gradients(x)
            self.last_point = x
        else:
            points = self._points(x, len(sample.clients))
            rows = self._problem.sampled_gradients(points, sample.clients, sample.rows)
            self.last_point = None
        self.rows_read += sample.rows_read
        self.evaluated = True
        self._enter(COMPRESS)
        return rows if self._on_gradients is None else self._on_gradients(rows)

    def gradients_at_both(self, x: Floats, y: Floats, sample: Sample) -> tuple[Floats, Floats]:
        self._enter(GRADIENT)
        at_x, at_y = self._problem.sampled_pair(x, y, sample.clients, sample.rows)
        self.rows_read += 2 * sample.rows_read
        self.last_point = None
        self._enter(COMPRESS)
        transform = self._on_gradients
        return (at_x, at_y) if transform is None else (transform(at_x), transform(at_y))

    def _points(self, x: Floats, clients: int) -> Floats:
        if x.shape not in (self._point_shape, each := (clients, *self._point_shape)):
            raise PluginError(
                f"net.gradients takes a point of shape {self._point_shape} or one for each client, "
                f"{each}, not the shape {x.shape}"
            )
        return np.ascontiguousarray(x, float)

    def smoothness_diagonals(self) -> Floats:
        return np.array([self._problem.smoothness(i).diagonal() for i in range(self.local_clients)])

    def values(self) -> Floats:
        if self.last_point is None:
            raise PluginError("net.values() must follow this round's net.gradients(x) at one point")
        self._enter(GRADIENT)
        values = self._problem.last_values()
        self._enter(COMPRESS)
        return values

    def compress(
        self, rows: Floats, sample: Sample | None = None, *, sketch: str | None = None
    ) -> Message:
        # Draws go to the senders in their order, so they too are the same on any ranks.
        draw = Draw(
            child(self._sketch_stream, self._draws), (sample or self._everyone).senders.first
        )
        self._draws += 1
        if sketch is None and sample is None and rows.shape == self._usual_shape:
            return self._encoded(self._sketch, rows, draw, self._everyone, self._narrow)
        return self._of_any_shape(sketch or self.options.sketch, rows, draw, sample, self._narrow)

    def whole(self, rows: Floats, sample: Sample | None = None, *, exact: bool = False) -> Message:
        rows, narrow = np.asarray(rows), self._narrow and not exact
        if sample is None and rows.shape == self._usual_shape:
            return self._encoded(self._whole, rows, _NO_DRAW, self._everyone, narrow)
        return self._of_any_shape("none", rows, _NO_DRAW, sample, narrow)

    def _encoded(
        self, sketch: Sketch, rows: Floats, draw: Draw, sample: Sample, narrow: bool
    ) -> Message:
        # A rank without senders still needs the form of a message, to receive or to be counted.
        payload = sketch.encode(rows if len(rows) else np.zeros((1, rows.shape[1])), draw)
        if narrow and payload.dtype == _FLOAT64:
            payload = payload.astype(self._wire)
        return Message(sketch, payload if len(rows) else payload[:0], draw, sample)

    def _of_any_shape(
        self, name: str, rows: Floats, draw: Draw, sample: Sample | None, narrow: bool
    ) -> Message:
        """A client's part may be a number, or an array of any shape."""
        sample, length = sample or self._everyone, prod(rows.shape[1:])
        if rows.shape[:1] != sample.clients.shape or not length:
            raise PluginError(
                f"a message needs a row for each of this rank's {len(sample.clients)} senders, not "
                f"the shape {rows.shape}"
            )
        flat = np.ascontiguousarray(rows, float).reshape(len(rows), length)
        message = self._encoded(self._sketch_for(name, length), flat, draw, sample, narrow)
        message.shape = None if rows.ndim == 2 else rows.shape[1:]
        return message

    def _sketch_for(self, name: str, length: int) -> Sketch:
        """A sparsifier keeps the same share of a message of any length."""
        if (name, length) not in self._sketches:
            spec, d = self.options, self._problem.dimension
            tau = -(-(spec.tau or d) * length // d)
            self._sketches[name, length] = catalogue.build(
                name, length, tau, spec.clients, spec.wire
            )
        return self._sketches[name, length]

    def average(self, message: Message, *more: Message) -> Any:
        senders = message.sample.senders
        if senders.total and not more and message.shape is None:
            return self._exchange.up(message, senders)
        messages = message, *more
        if not senders.total:
            means = [np.zeros(sent.sketch.dimension) for sent in messages]
        elif all(sent.sample.senders is senders for sent in more):
            means = self._exchange.up_together(messages, senders)
        else:
            raise PluginError("messages that travel together must have the same senders")
        shaped = tuple(
            mean if sent.shape is None else mean.reshape(sent.shape)[()]
            for sent, mean in zip(messages, means, strict=True)
        )
        return shaped if more else shaped[0]

    def direction(self, g: Floats) -> Floats:
        self._enter(SERVER)
        return g if self._on_server is None else self._on_server(g)

    def step(self, x: Floats, g: Floats) -> Floats:
        if self.is_server:
            self._enter(SERVER)
            g = g if self._on_server is None else self._on_server(g)
        # Sending the move, not the iterate, keeps x in full precision on a narrow wire.
        if (buffer := self._plain_step) is not None:  # the usual case, in the fewest calls
            if self.is_server:
                buffer[:] = g
            self._exchange.down(buffer)
            return x - buffer
        if self.sends_steps:
            g = self.downlink.send(g, self._down_with)
        return x - (g if self._on_arrival is None else self._on_arrival(g))

    def move(self, x: Floats, move: Floats) -> Floats:
        if np.shape(move) != self._point_shape:
            raise PluginError(f"a move has the shape {self._point_shape}, not {np.shape(move)}")
        return x + (self.downlink.send(move, self._down_with) if self.sends_steps else move)

    def send(
        self, vector: Floats, *, sketch: str | None = None, header: Array | None = None
    ) -> tuple[Floats, Any]:
        if not self.sends_steps:
            return vector, header
        header = None if header is None else header.copy()
        return self.downlink.send(vector, sketch or self._down_with, header).astype(float), header

    def broadcast(self, values: Array) -> Array:
        given = np.asarray(values)
        buffer = np.array(given, self._down_wire if given.dtype == _FLOAT64 else None, order="C")
        if self.sends_steps:
            self._exchange.down(buffer.reshape(-1).view(np.uint8))
        return buffer.astype(given.dtype, copy=False)[()]

    def coin(self, p: float) -> bool:
        word = child(self._coin_stream, self._coins)
        self._coins += 1
        return (word >> 11) * 2.0**-53 < p
