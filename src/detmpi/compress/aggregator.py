"""An aggregator compresses with memory, in as many messages as it needs. A `Sketch` has neither."""

from abc import ABC, abstractmethod
from typing import Any

from detmpi.core.arrays import Array
from detmpi.core.state import Stateful


class Aggregator(Stateful, ABC):
    """A `Part` of a method, which passes on its `Network` and its `Sample`."""

    def start(self, net: Any, x: Array) -> None:
        """Set up the state, for rows like x."""

    @abstractmethod
    def mean(self, net: Any, rows: Array, sample: Any) -> Array:
        """What stands for the mean of the sample's rows, on every rank. It may overwrite them."""
