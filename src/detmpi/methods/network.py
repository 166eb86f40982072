"""What a method sees of the world: its clients' gradients, and messages up and down.

Every array that a call returns is the method's own, to keep or to change. A `Message` may share
memory with the rows that it was made from, so those must stay as they are until it is sent.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from math import inf, prod
from typing import Any

import numpy as np

from detmpi.comm.exchanges import EXCHANGES
from detmpi.comm.message import Message
from detmpi.comm.senders import Senders
from detmpi.comm.transport import Transport
from detmpi.compress.base import Draw, Sketch
from detmpi.compress.rounding import HALVES, pack, unpack
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import PluginError
from detmpi.core.operators.base import Explicit, Map
from detmpi.core.phases import COMPRESS, GRADIENT, OBSERVING, SERVER
from detmpi.core.plugins import is_reference
from detmpi.core.randomness import Purpose, normals
from detmpi.core.spec import RunValues
from detmpi.core.tensors import Factors
from detmpi.methods.downlink import Downlink
from detmpi.methods.loader import Loader
from detmpi.methods.local_work import LocalWork
from detmpi.methods.sampling import Draws, Sample, Sampler
from detmpi.methods.strings import as_string, one_for_each
from detmpi.methods.traits import Declaration
from detmpi.problems.base import Problem

_FLOAT64 = np.dtype(float)
_NO_DRAW = Draw(0, 0)
_COIN, _SKETCH = Purpose.COIN, Purpose.SKETCH  # an enum's members are slow to look up


@dataclass(frozen=True)
class Transforms:
    """The step D = γW in factors, each applied where it is named. None is the identity."""

    gamma: float
    shape: Explicit | None = None  # W, where a rank has it
    on_gradients: Map | None = None  # by the clients, before they compress
    on_server: Map | None = None
    on_arrival: Map | None = None  # by every rank, to a step that was compressed on its way
    fitted: Mapping[str, Sketch] = field(default_factory=dict)  # the compressors that read L and W


class Network:
    """Every rank runs the same method, and must make the same calls in the same order.

    A method's own arithmetic is timed as `compress`, or after an average as `server`.
    """

    def __init__(
        self,
        options: RunValues,
        traits: Declaration,
        problem: Problem,
        rows_per_client: Array,
        transforms: Transforms,
        transport: Transport,
    ) -> None:
        self._problem, self._enter = problem, transport.enter
        self._on_gradients, self._on_server = transforms.on_gradients, transforms.on_server
        self._on_arrival, self._transport = transforms.on_arrival, transport
        self._point_shape = (problem.dimension,)
        # On a wire of 16 bits, a compressor of that name stands for no compression.
        self._plain = options.wire if options.wire in HALVES else "none"
        self._wire = np.dtype(options.wire) if self._plain == "none" else _FLOAT64
        self._precision = np.dtype(options.x_precision)
        self._least_rounded = 8 if options.wire == "float64" else 4  # bytes of a float
        self._exchange = EXCHANGES[options.exchange](transport, options.wire)
        self._draws = draws = Draws(options)
        self._sampler = Sampler(options, transport, draws, rows_per_client, problem.factors)
        self._everyone, self._senders = self._sampler.everyone, transport.everyone
        loader = Loader(options, problem.dimension, transport, transforms.fitted)
        self._sketch_for = loader.sketch
        # Not in `gradients`, which a rank may skip. A user's method may need it with no sample.
        self._prepare_samples = cache(partial(loader.untimed, problem.prepare_samples))
        if is_reference(options.method):
            problem.prepare_samples()
        self._types_of_senders = partial(loader.untimed, transport.told_by_senders)
        # In a user's first rounds, the ranks compare the types of their arrays.
        is_spread = len(self._senders.counts) > 1
        self._checked_rounds = 2 if is_spread and is_reference(options.method) else 0
        self._whole = self._sketch_for(self._plain, problem.dimension)
        own = self._sketch_for(options.sketch, problem.dimension)
        self._sketch = self._whole if options.sketch == "none" else own
        self._usual_shape = problem.clients, problem.dimension
        self._down_wire = _FLOAT64 if traits.sends_steps_back else self._wire
        self._move_buffer = np.empty(problem.dimension, self._down_wire)
        self._plain_down = "none" if traits.sends_steps_back else self._plain
        self._down_sketch = self._plain_down if options.downlink == "none" else options.downlink
        self._values: Floats | None = None
        self._followed: float = -1  # messages up that `same_trip` may not follow

        # For methods.
        self.options = options
        self.layout = problem.layout  # the tensors in x
        self.round = 0  # 0 during `start`
        self.gamma = transforms.gamma  # of the step D = γW, with any multiplier
        self.shape: Any = transforms.shape  # W, on the server
        self.omega = own.omega
        self.downlink_omega = self._sketch_for(options.downlink, problem.dimension).omega
        self.clients, self.local_clients = options.clients, problem.clients
        self.samples = options.participation < 1 or options.batch is not None
        self.weighs_clients = problem.factors is not None  # by their rows
        # Whether the results of `average` and `direction` are true on this rank.
        self.is_server = transport.is_server or self._exchange.every_rank_serves
        self.local = LocalWork(self, problem, rows_per_client, transport, loader.untimed)
        self.compiled = loader.kernel  # for the package's own kernels

        # For the loop.
        self.sends_down = not self._exchange.every_rank_serves
        # A method that tries points plans from what arrived, so it needs no feedback.
        self.downlink = Downlink(
            transport, self._sketch_for, self._down_wire, draws, not traits.tries_points
        )
        is_whole = options.downlink == "none"
        self._send_move = self.downlink.send if is_whole else self.downlink.send_move
        travels_as = self._down_wire.name if self._plain_down == "none" else self._plain_down
        as_it_is = self._precision.name, "bfloat16" if self._precision == np.float32 else ""
        self._moves_as_it_is = is_whole and travels_as in as_it_is
        self.rows_read = 0
        self.involves_all = False  # for the bill of absent clients: whether all work in this round
        self.has_evaluated = False  # for the audit: a method that has gradients must send them
        # Sees each full evaluation before the method can change it, and so spares a second one.
        self.watcher: Callable[[Floats, Floats, Floats], None] | None = None

    def begin_round(self, index: int) -> None:
        self.round, self._values = index, None
        self._draws.round, self._draws.used = index, {}
        if not index:  # a resumed run has sent some before
            self._followed = self._transport.messages_up
        self._enter(COMPRESS)

    # Randomness, the same on every rank.

    def sample(self, same_clients: Sample | None = None) -> Sample:
        """Draw the participants and their batches; or new batches for the `same_clients`.

        Given a sample, the calls below take and give a row for each of its clients alone.
        """
        self._prepare_samples()
        return self._sampler.draw(same_clients)

    def awaited(self, unheard: Array) -> Sample:
        """Draw the participants, and keep those who are `unheard`: a flag for each of all clients.

        It clears their flags.
        """
        self.sample()
        return self._sampler.last_among(unheard)

    def coin(self, p: float) -> bool:
        """True with probability p."""
        return (self._draws.key(_COIN) >> 11) * 2.0**-53 < p

    def normals(self, *shape: int) -> Floats:
        """An array of standard normal numbers."""
        return normals(self._draws.key(Purpose.NORMALS), prod(shape)).reshape(shape)

    # What clients compute.

    def gradients(self, x: Floats, sample: Sample | None = None) -> Floats:
        """∇f_i(x), a row for each client. `x` is one point, or a row for each client."""
        self._enter(GRADIENT)
        if sample is None:
            sample = self._everyone
        if sample is self._everyone and x.shape == self._point_shape:
            values, rows = self._problem.evaluate(x, training=True)
            self._values = values
            if self.watcher:
                self._enter(OBSERVING)
                self.watcher(x, values, rows)
        else:
            points = self._points(x, len(sample.clients))
            _, rows = self._problem.evaluate(points, sample.clients, sample.rows, training=True)
            self._values = None
        self.rows_read += sample.rows_read
        self.has_evaluated = True
        self._enter(COMPRESS)
        return rows if self._on_gradients is None else self._on_gradients(rows)

    def gradients_at_both(self, x: Floats, y: Floats, sample: Sample) -> tuple[Floats, Floats]:
        """`gradients` at two points, in one pass over the sample's rows."""
        self._enter(GRADIENT)
        at_x, at_y = self._problem.sampled_pair(x, y, sample.clients, sample.rows)
        self.rows_read += 2 * sample.rows_read
        self._values, self.has_evaluated = None, True
        self._enter(COMPRESS)
        transform = self._on_gradients
        return (at_x, at_y) if transform is None else (transform(at_x), transform(at_y))

    def _points(self, x: Floats, clients: int) -> Floats:
        if x.shape not in (self._point_shape, each := (clients, *self._point_shape)):
            raise PluginError(
                f"net.gradients takes a point of shape {self._point_shape} or one for each client, "
                f"{each}, not the shape {x.shape}"
            )
        return np.ascontiguousarray(x, self._precision)

    def values(self) -> Floats:
        """f_i at the point of this round's last `gradients`, a number for each client."""
        if self._values is None:
            raise PluginError("net.values() must follow this round's net.gradients(x) at one point")
        return self._values.copy()

    def smoothness_diagonals(self, clients: Array) -> Floats:
        """diag L_i, a row for each of these clients of the rank, if L_i has a closed form."""
        rows = [self._problem.smoothness(i).diagonal() for i in clients.tolist()]
        return np.reshape(rows, (len(clients), self.layout.size))

    def layer_factors(self, x: Floats) -> list[Factors]:
        """K-FAC's factors of each tensor, from made-up inputs that are the same on every rank."""
        self._enter(COMPRESS)
        return self._problem.layer_factors(x, self._draws.key(Purpose.NORMALS))

    # Up to the server.

    def compress(
        self, rows: Floats, sample: Sample | None = None, *, sketch: str | None = None
    ) -> Message:
        """S_i of each row, with a fresh draw. `sketch` names another compressor than the run's."""
        senders = self._senders if sample is None else sample.senders
        # Draws go to the senders in their order, so they too are the same on any ranks.
        draw = Draw(self._draws.key(_SKETCH), senders.first)
        if sketch is None and sample is None and rows.shape == self._usual_shape:
            return Message(rows, self._sketch, draw, senders, self._wire, self._precision)
        name = sketch or self.options.sketch
        name = self._plain if name == "none" else name
        return self._of_any_shape(rows, name, draw, senders, self._wire, self._precision)

    def whole(self, rows: Floats, sample: Sample | None = None, *, exact: bool = False) -> Message:
        """Each row uncompressed, in the wire's type or a narrower one of its own.

        An `exact` one travels in float64, whatever the run's wire.
        """
        rows, senders = np.asarray(rows), self._senders if sample is None else sample.senders
        if exact:
            return self._of_any_shape(rows, "none", _NO_DRAW, senders, _FLOAT64, _FLOAT64)
        is_checked = self.round < self._checked_rounds
        is_usual = rows.dtype is self._precision and rows.shape == self._usual_shape
        if sample is None and is_usual and not is_checked:
            return Message(rows, self._whole, _NO_DRAW, senders, self._wire, self._precision)
        own = self._own_type(rows.dtype)
        # A rank without senders may not know the type: an empty list of anything is float64.
        if senders.total and (is_checked or not senders.counts.all()):
            own = self._agreed_type(own, senders)
        if own is None:
            name, wire = self._plain, self._wire
            return self._of_any_shape(rows, name, _NO_DRAW, senders, wire, self._precision)
        message = self._of_any_shape(
            rows, "none", _NO_DRAW, senders, np.dtype(own), self._precision
        )
        message.adds = False  # its sum may overflow
        return message

    def _own_type(self, given: np.dtype) -> str | None:
        """The name of the type in which such an array travels; None for the wire's."""
        if given.kind not in "biuf":
            raise PluginError(f"a message holds real numbers or booleans, not {given}")
        is_narrow = given.itemsize < (self._least_rounded if given.kind == "f" else 8)
        return given.name if is_narrow else None

    def _agreed_type(self, own: str | None, senders: Senders) -> str | None:
        first, *others = self._types_of_senders(own, senders)
        if others:
            raise PluginError(
                f"net.whole got {first or 'float64'} on one rank and {others[0] or 'float64'} on "
                "another. An array travels in its own type, so give it the same one everywhere"
            )
        return first

    def _of_any_shape(
        self, rows: Array, name: str, draw: Draw, senders: Senders, *types: np.dtype
    ) -> Message:
        """A client's part of a message may be a number, or an array of any shape."""
        length = prod(rows.shape[1:])
        if rows.shape[:1] != (senders.own,) or not length:
            raise PluginError(
                f"a message needs a row for each of this rank's {senders.own} senders, not the "
                f"shape {rows.shape}"
            )
        matrix, sketch = rows.reshape(senders.own, length), self._sketch_for(name, length)
        message = Message(matrix, sketch, draw, senders, *types)
        message.shape = None if rows.ndim == 2 else rows.shape[1:]
        return message

    def average(self, message: Message, *more: Message) -> Any:
        """Send the messages, and give their mean, or zeros if nobody sends. Only the server has it.

        Several messages of the same senders travel together, and give a tuple.
        """
        if message.senders.total and not more and message.shape is None:
            return self._exchange.mean(message)
        messages = message, *more
        if not message.senders.total:
            means = [sent.mean(None) for sent in messages]
        elif all(sent.senders is message.senders for sent in more):
            means = self._exchange.means(messages)
        else:
            raise PluginError("messages that travel together must have the same senders")
        shaped = tuple(
            mean if sent.shape is None else mean.reshape(sent.shape)[()]
            for sent, mean in zip(messages, means, strict=True)
        )
        return shaped if more else shaped[0]

    @contextmanager
    def same_trip(self) -> Iterator[None]:
        """One message up within this is no new round trip, if it could have gone with the last.

        So the last was paid for, all clients are there, and nothing comes down until this ends.
        """
        transport = self._transport
        up, down = transport.messages_up, transport.messages_down
        if not (up > self._followed and self.sends_down and self.options.participation == 1):
            yield
            return
        is_unanswered = transport.is_unanswered
        self._followed = inf  # for one within this
        yield
        if is_unanswered and transport.messages_up > up and transport.messages_down == down:
            transport.messages_up -= 1
        self._followed = transport.messages_up

    # Byte strings of any length, for a method that codes its messages itself.

    def gather_bytes(
        self, strings: Sequence[bytes], sample: Sample | None = None, *, to_all: bool = False
    ) -> list[bytes]:
        """Send a string for each sender. The server, or all, get all of them in client order."""
        senders = self._senders if sample is None else sample.senders
        own = one_for_each(strings, senders.own)
        if not senders.total:
            return []
        return self._transport.gather_bytes(own, senders, to_all or not self.sends_down)

    def broadcast_bytes(self, string: bytes | None) -> bytes:
        """The server's string, on every rank. What the others pass is ignored."""
        own = as_string(string, "net.broadcast_bytes") if self.is_server else b""
        return self._transport.broadcast_bytes(own) if self.sends_down else own

    # Down to every rank. Sending the move, not the iterate, keeps x exact on a narrow wire.

    def direction(self, g: Floats) -> Floats:
        """Dg, on the server."""
        self._enter(SERVER)
        return g if self._on_server is None else self._on_server(g)

    def step(self, x: Floats, g: Floats) -> Floats:
        """x − Dg from the server's g, on every rank."""
        if self.is_server:
            g = self.direction(g)
        if self.sends_down:
            g = self._send_move(g, self._move_buffer, self._down_sketch)
        x = x - (g if self._on_arrival is None else self._on_arrival(g))
        return x if x.dtype is self._precision else x.astype(self._precision)

    def move(self, x: Floats, move: Floats, *, in_place: bool = False) -> Floats:
        """x + the server's move, on every rank. --downlink compresses steps and moves.

        `in_place` spares all copies: it changes x, and may overwrite the move.
        """
        if np.shape(move) != self._point_shape:
            raise PluginError(f"a move needs the shape {self._point_shape}, but is {move!r:.60}")
        if self.sends_down and in_place and self._moves_as_it_is:
            move = self._room_for(move)
            self.downlink.send_in_place(move, self._down_sketch)
        elif self.sends_down:
            move = self._send_move(move, self._move_buffer, self._down_sketch)
        if in_place:
            x += move
            return x
        return (x + move).astype(self._precision, copy=False)

    def _room_for(self, move: Floats) -> Floats:
        if self.is_server:
            return np.require(move, self._precision, ["C", "W"])
        return self._move_buffer.view(self._precision)[: len(move)]

    def broadcast(
        self,
        values: Array,
        *,
        sketch: str | None = None,
        header: Array | None = None,
        norm: Floats | None = None,
    ) -> Any:
        """The server's array, on every rank. The others pass one of its shape and type.

        `sketch` compresses it, if it has to travel. A short `header` goes along as it is, in the
        same collective, and is overwritten with the server's. `coded` keeps its error small in
        the server's `norm`, a positive definite matrix.
        """
        values = np.asarray(values)
        form, name = values.dtype, sketch or "none"
        if form.kind == "f" and form.itemsize > 2:  # the wire may narrow it, but never widens it
            form = form if form.itemsize < self._down_wire.itemsize else self._down_wire
            name = self._plain_down if name == "none" else name
        if self.sends_down:
            arrived = self.downlink.send(values, np.empty(values.shape, form), name, header, norm)
        elif sketch or name == "none":
            arrived = values.copy() if sketch else values.astype(form)
        else:
            arrived = unpack(name, pack(name, values.reshape(1, -1))).reshape(values.shape)
        return arrived.astype(values.dtype, copy=False)[()]
