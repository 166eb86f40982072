"""Notice early that observation takes more of a slow link than the method does.

Observing less often is left to the user, since what a run records must not depend on a clock.
"""

from math import ceil

from detmpi.core.formatting import duration

NOTICEABLE_SECONDS = 2
BEARABLE_SHARE = 0.1  # of the rounds' time


class SlowLink:
    def __init__(self) -> None:
        self._in_rounds = self._travelling = 0.0
        self._rounds = self._observed = 0

    def add(self, rounds: int, seconds: float, observed: int, travel_seconds: float) -> None:
        """A block's rounds, and those observed, whose gradients then went between the hosts."""
        self._rounds, self._in_rounds = self._rounds + rounds, self._in_rounds + seconds
        self._observed += observed
        self._travelling += travel_seconds

    def advice(self) -> str | None:
        """Not before a few observations, since the first rounds of a run are unlike the rest."""
        if self._travelling < max(NOTICEABLE_SECONDS, 2 * self._in_rounds) or self._observed < 3:
            return None
        each, a_round = self._travelling / self._observed, self._in_rounds / self._rounds
        every = ceil(each / a_round / BEARABLE_SHARE)
        return (
            "observation is filling the link between the hosts: true gradients have travelled "
            f"for {duration(self._travelling)}, beside {duration(self._in_rounds)} of rounds. "
            f"Recorded times leave that out. Try `--observe-every {every}`, which also tests the "
            "target only that often"
        )
