"""What a method sees of the world: its clients' gradients, and messages up and down."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from detmpi.compress.base import Draw, Sketch
from detmpi.core.arrays import Array, Floats


class Sample(NamedTuple):
    """The clients that take part in a round, and the batch of each."""

    clients: Array  # their places among this rank's, so an index into the clients' state
    senders: Any  # how many they are on each rank
    share: float  # of all clients
    chance: float  # that each had to take part: q
    rows: Array | None  # None for all of a client's rows
    rows_read: int  # on all ranks, for one gradient
    # `gradients` are those of n·w_i·f_i under --weights rows. Local steps must undo that.
    factors: Floats  # n·w_i of each, as a column; ones under equal weights
    mean_factor: float  # of the participants on all ranks

    @property
    def weight(self) -> float:
        """Turns the participants' mean into an unbiased estimate of all clients' mean."""
        return self.share / self.chance


class Message:
    """What each of a rank's clients is about to send."""

    __slots__ = ("draw", "payload", "sample", "shape", "sketch")

    def __init__(self, sketch: Sketch, payload: Array, draw: Draw, sample: Sample) -> None:
        self.sketch, self.payload, self.draw, self.sample = sketch, payload, draw, sample
        self.shape: tuple[int, ...] | None = None  # of a client's part, if that is no vector

    def add_to(self, rows: Floats, weight: float | Floats = 1.0) -> None:
        """Add to each client's row `weight` times what the server will decode from its message.

        `rows` are those of all this rank's clients, or of the message's senders alone.
        """
        if self.shape is None and len(rows) == len(self.payload):
            self.sketch.add(self.payload, self.draw, rows, float(weight))
        elif len(self.payload):
            decoded = self.sketch.decode(self.payload, self.draw).reshape(-1, *rows.shape[1:])
            rows[slice(None) if len(rows) == len(decoded) else self.sample.clients] += (
                weight * decoded
            )


class Network(Protocol):
    """Every rank runs the same method, and must make the same calls in the same order."""

    gamma: float  # of the step D = γW, with any multiplier
    omega: float  # of the run's compressor
    clients: int  # n, on all ranks together
    local_clients: int  # on this rank
    samples: bool  # whether --participation or --batch leaves anything out
    is_server: bool  # whether the results of `average` and `direction` are true here
    # For built-in methods: the run's options, and W on the server.
    options: Any
    shape: Any

    def sample(self, same_clients: Sample | None = None) -> Sample:
        """Draw the participants and their batches; or new batches for the `same_clients`.

        Given a sample, the calls below take and give a row for each of its clients alone.
        """

    def gradients(self, x: Floats, sample: Sample | None = None) -> Floats:
        """∇f_i(x), a row for each client, times the clients' matrix if the method has one.

        `x` is one point, or a row for each client.
        """

    def gradients_at_both(self, x: Floats, y: Floats, sample: Sample) -> tuple[Floats, Floats]:
        """For built-in methods: `gradients` at two points, in one pass over the sample's rows."""

    def smoothness_diagonals(self) -> Floats:
        """For built-in methods: diag L_i, a row for each client, if L_i has a closed form."""

    def values(self) -> Floats:
        """f_i at the point of the last `gradients`, a number for each client."""

    def compress(
        self, rows: Floats, sample: Sample | None = None, *, sketch: str | None = None
    ) -> Message:
        """S_i of each row, with a fresh draw. `sketch` names another compressor than the run's."""

    def whole(self, rows: Floats, sample: Sample | None = None, *, exact: bool = False) -> Message:
        """Each row uncompressed. An `exact` one is not narrowed by the run's wire."""

    def average(self, message: Message, *more: Message) -> Any:
        """Send the messages, and give their mean, or zeros if nobody sends. Only the server has it.

        Several messages of the same senders travel together, and give a tuple.
        """

    def direction(self, g: Floats) -> Floats:
        """Dg, on the server."""

    def step(self, x: Floats, g: Floats) -> Floats:
        """x − Dg from the server's g, made known to every client."""

    def move(self, x: Floats, move: Floats) -> Floats:
        """x + the server's move, made known to every client. --downlink compresses both kinds."""

    def send(
        self, vector: Floats, *, sketch: str | None = None, header: Array | None = None
    ) -> tuple[Floats, Any]:
        """For built-in methods: a move as it arrives, and a short array that travels with it."""

    def broadcast(self, values: Array) -> Array:
        """The server's array, on every rank. The others pass one of its shape and type."""

    def coin(self, p: float) -> bool:
        """True with probability p, the same for all clients."""
