"""What a method sees: its clients' arrays and a network. Never ranks, clocks or counters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Protocol

from detmpi.arrays import Floats
from detmpi.sketches.base import Message


class Network(Protocol):
    def step(self, x: Floats, g: Floats) -> Floats:
        """x − Dg from the server's g, made known to every client."""

    def gradients(self, x: Floats) -> Floats:
        """∇f_i(x), a row for each client, times the clients' matrix if the method has one."""

    def compress(self, rows: Floats) -> Message:
        """S_i of each row, with a fresh draw."""

    def whole(self, rows: Floats) -> Message:
        """Each row uncompressed."""

    def average(self, message: Message) -> Floats:
        """Send the messages. Their mean is the server's: use it only to build the g of a step."""

    def coin(self, p: float) -> bool:
        """True with probability p, the same for all clients."""


class Method(ABC):
    """State lives in attributes: vectors are the server's, matrices have a row for each client."""

    needs_unbiased: ClassVar[bool] = True
    matrix_step: ClassVar[bool] = False
    # γ from ℓ, ℓ̂, ω, n and p. The built-in methods have theirs in methods/rules.py.
    step_size: ClassVar[Callable[[float, float, float, int, float], float] | None] = None

    # Set before `start`.
    x: Floats
    p: float
    omega: float
    momentum: Floats

    @abstractmethod
    def start(self, net: Network) -> None:
        """Set up the state at `self.x` = x⁰."""

    @abstractmethod
    def round(self, net: Network) -> None:
        """Move `self.x` to the next iterate."""
