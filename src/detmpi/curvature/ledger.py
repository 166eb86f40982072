"""Compute each set-up quantity once, yet charge each run for all that it needed."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from fractions import Fraction
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from detmpi.core.arrays import Floats

T = TypeVar("T")


class Ledger:
    """Each quantity has an account of (seconds, uplink bytes, downlink bytes) on each rank."""

    def __init__(self) -> None:
        self._costs: dict[int, Floats] = defaultdict(lambda: np.zeros(3))
        self._trips: dict[int, int] = defaultdict(int)
        self._client_bytes: dict[int, Fraction] = defaultdict(Fraction)
        self._known: dict[Hashable, tuple[Any, int]] = {}
        self._needs: list[set[int]] = [set()]
        self._open = [0]
        self._mark = perf_counter()

    @property
    def account(self) -> int:
        return self._open[-1]

    def charge(self, account: int, seconds: float, uplink: int = 0, downlink: int = 0) -> None:
        self._costs[account] += seconds, uplink, downlink

    def charge_trip(self, client_bytes: Fraction) -> None:
        """On the server: one question and its answers, which cost the mean client that much."""
        self._trips[self.account] += 1
        self._client_bytes[self.account] += client_bytes

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._known:
            account = len(self._needs)
            self._needs.append({account})
            self._charge_time()
            self._open.append(account)
            try:
                self._known[key] = compute(), account
            finally:
                self._charge_time()
                self._open.pop()
        value, account = self._known[key]
        self._needs[self.account] |= self._needs[account]
        return value

    def needs(self, key: Hashable) -> frozenset[int]:
        """The accounts that a quantity drew on, its own included."""
        return frozenset(self._needs[self._known[key][1]])

    def drew_on(self, accounts: frozenset[int], key: Hashable) -> bool:
        return key in self._known and self._known[key][1] in accounts

    def client_bytes(self, accounts: frozenset[int]) -> float:
        """On the server: what the mean client would send and receive on a link of its own."""
        return float(sum(self._client_bytes[account] for account in accounts))

    def round_trips(self, accounts: frozenset[int]) -> int:
        """On the server: how often it asked the clients, and waited."""
        return sum(self._trips[account] for account in accounts)

    def cost(self, accounts: frozenset[int]) -> Floats:
        """This rank's seconds, uplink bytes and downlink bytes."""
        return sum((self._costs[account] for account in accounts), np.zeros(3))

    def _charge_time(self) -> None:
        now = perf_counter()
        self.charge(self.account, now - self._mark)
        self._mark = now
