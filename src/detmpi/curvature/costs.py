"""Compute each set-up quantity once, yet charge each run for all that it needed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class SetupCost:
    # Of this rank:
    seconds: float = 0.0
    uplink: int = 0
    downlink: int = 0
    # Known on the server only:
    client_bytes: Fraction = Fraction(0)  # what the mean client sent and received
    round_trips: int = 0


class CostCache:
    """The server's cached quantities, with what each cost and which others it needed.

    Each quantity has an id, which its questions carry, so that all ranks book their costs to it.
    The id 0 takes the work outside any quantity, for which no run is charged.
    """

    def __init__(self) -> None:
        self.costs: dict[int, SetupCost] = defaultdict(SetupCost)  # by id, without what it needed
        self._values: dict[Hashable, tuple[Any, int]] = {}  # by key: the value and its id
        self._needs: list[set[int]] = [set()]  # by id
        self._computing = [0]  # a stack of ids, since one quantity may call for another
        self._timed_until = perf_counter()

    @property
    def current(self) -> int:
        """The id of the quantity that is being computed."""
        return self._computing[-1]

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._values:
            quantity = len(self._needs)
            self._needs.append({quantity})
            self._book_time()
            self._computing.append(quantity)
            try:
                self._values[key] = compute(), quantity
            finally:
                self._book_time()
                self._computing.pop()
        value, quantity = self._values[key]
        self._needs[self.current] |= self._needs[quantity]
        return value

    def needs(self, key: Hashable) -> frozenset[int]:
        """The ids of a quantity and of all that it needed."""
        _, quantity = self._values[key]
        return frozenset(self._needs[quantity])

    def is_among(self, key: Hashable, quantities: frozenset[int]) -> bool:
        """Whether that quantity was computed, and these ids include it and all that it needed."""
        return key in self._values and self.needs(key) <= quantities

    def total(self, quantities: Iterable[int]) -> SetupCost:
        total = SetupCost()
        for quantity in quantities:
            for name, amount in vars(self.costs[quantity]).items():
                vars(total)[name] += amount
        return total

    def _book_time(self) -> None:
        now = perf_counter()
        self.costs[self.current].seconds += now - self._timed_until
        self._timed_until = now
