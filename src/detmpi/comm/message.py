"""What a rank's clients send up in one go."""

import numpy as np

from detmpi.comm.transport import Senders
from detmpi.compress.base import Draw, Sketch, Whole
from detmpi.core.arrays import Array, Floats


class Message:
    """The `payload` has a row for each sender on this rank, exactly as it goes to MPI."""

    __slots__ = (
        "clients",
        "draw",
        "is_whole",
        "payload",
        "precision",
        "senders",
        "shape",
        "sketch",
    )

    def __init__(
        self,
        payload: Array,
        sketch: Sketch,
        draw: Draw,
        senders: Senders,
        clients: Array,
        precision: np.dtype,
        shape: tuple[int, ...] | None,
    ) -> None:
        self.payload, self.sketch, self.draw, self.senders = payload, sketch, draw, senders
        self.is_whole = type(sketch) is Whole
        self.clients = clients  # the senders' places among this rank's clients
        self.precision = precision  # of the mean
        self.shape = shape  # of a client's part, if that is no vector

    def add_to(self, rows: Floats, weight: float | Floats = 1.0) -> None:
        """Add to each client's row `weight` times what the server will decode from its message.

        `rows` are those of all this rank's clients, or of the message's senders alone.
        """
        if self.shape is None and len(rows) == len(self.payload) and rows.itemsize == 8:
            self.sketch.add(self.payload, self.draw, rows, float(weight))
        elif len(self.payload):
            decoded = self.sketch.decode(self.payload, self.draw).reshape(-1, *rows.shape[1:])
            rows[slice(None) if len(rows) == len(decoded) else self.clients] += weight * decoded

    def mean(self, received: Array | None) -> Array:
        """Of all senders' payloads, added in client order; zeros where they did not arrive."""
        if received is None:
            return np.zeros(self.sketch.dimension, self.precision)
        if self.is_whole:
            total = np.add.reduce(received, 0, self.precision)
            total /= float(len(received))
            return total
        draw = Draw(self.draw.key, 0) if self.draw.first_client else self.draw
        return self.sketch.mean(received, draw).astype(self.precision, copy=False)
