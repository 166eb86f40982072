"""A user's compressor, checked at every use."""

import numpy as np

from detmpi.compress.base import Draw, Sketch
from detmpi.core import plugins
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError, PluginError


class UserSketch(Sketch):
    """Checks every message, since MPI would silently cut or pad one of the wrong size."""

    def __init__(self, name: str, dimension: int, tau: int, clients: int) -> None:
        """`name` refers to a subclass of Sketch, a partial of one, or a ready instance."""
        given = plugins.load(name, Sketch)
        inner = given if isinstance(given, Sketch) else given(dimension, tau, clients)
        if inner.dimension != dimension:
            raise InputError(f"{name} is made for {inner.dimension} coordinates, not {dimension}")
        super().__init__(inner.dimension, inner.tau, inner.clients)
        self._name, self._inner, self.unbiased = name, inner, inner.unbiased
        self.independent = inner.independent
        self._form: tuple[int, np.dtype] | None = None  # the length and type of a message
        self.encode(np.ones((1, self.dimension)), Draw(0, 0))  # sets it
        stated = getattr(inner, "omega", None)
        self.proven = stated is not None
        self.omega = self._measured_omega() if stated is None else float(stated)
        if not 0 <= self.omega < (np.inf if self.unbiased else 1):
            raise InputError(
                f"{name}: omega is {self.omega:.3g}, but must be at least 0, and below 1 if the "
                "compressor is biased"
            )

    def _measured_omega(self) -> float:
        errors = []
        for key in range(32):
            vectors, draw = Draw(1000 + key, 0).uniforms(1, self.dimension) - 0.5, Draw(key, 0)
            error = self.decode(self.encode(vectors, draw), draw) - vectors
            errors.append(np.sum(error**2) / np.sum(vectors**2))
        return float(np.mean(errors))

    def encode(self, vectors: Floats, draw: Draw) -> Array:
        if not len(vectors):  # users need not think of a round without participants
            return self.encode(np.ones((1, self.dimension)), draw)[:0]
        messages = np.ascontiguousarray(self._inner.encode(vectors.copy(), draw))
        if messages.ndim != 2 or len(messages) != len(vectors) or messages.dtype.kind not in "biuf":
            raise PluginError(
                f"{self._name}.encode returned {messages.dtype} of shape {messages.shape}, not "
                f"numbers in a row for each of {len(vectors)} clients"
            )
        form = messages.shape[1], messages.dtype
        self._form = self._form or form
        if form != self._form:
            raise PluginError(
                f"{self._name}.encode returned {form[0]} × {form[1]} a client, after "
                f"{self._form[0]} × {self._form[1]}; all messages must have one size"
            )
        # MPI has no half precision.
        return messages.view(np.uint16) if messages.dtype == np.float16 else messages

    def decode(self, messages: Array, draw: Draw) -> Floats:
        if not len(messages):
            return np.zeros((0, self.dimension))
        if self._form and self._form[1] == np.float16:
            messages = messages.view(np.float16)
        vectors = np.array(self._inner.decode(messages, draw), dtype=float)
        if vectors.shape != (wanted := (len(messages), self.dimension)):
            raise PluginError(
                f"{self._name}.decode returned the shape {vectors.shape}, not {wanted}"
            )
        return vectors
