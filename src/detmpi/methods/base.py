"""What a method sees: its clients' arrays and a network. Never ranks, clocks or counters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from detmpi.arrays import Floats
from detmpi.methods.network import Network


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
