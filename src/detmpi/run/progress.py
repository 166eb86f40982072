"""What a job tells its caller: its progress while it runs, and its outcome at the end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, nan
from pathlib import Path

from detmpi.core import prose
from detmpi.core.formatting import duration
from detmpi.core.quality import has_risen
from detmpi.store.run_result import RunResult
from detmpi.store.schema import BYTES_DOWN, BYTES_UP

NOTICEABLE_SECONDS = 5  # of observation
MOST_NAMES = 12  # of runs, in one warning


class Progress:
    """Only the server calls it. The command line adds a bar or log lines to these warnings."""

    _topics: frozenset[str] = frozenset()  # of which it has warned

    def warn(self, message: str) -> None:
        prose.say(f"warning: {message}")

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics |= {topic}
            self.warn(message)

    def say(self, message: str) -> None:
        pass

    def begin_run(self, label: str, rounds: int) -> None:
        pass

    def advance(self, rounds_done: int, grad_norm2: float) -> None:
        pass

    def end_run(self) -> None:
        pass


@dataclass(frozen=True)
class RunSummary:
    """One run's totals. Bytes are summed over ranks; G is the paper's G_K."""

    name: str
    method: str
    status: str
    rounds: int
    loss: float
    grad_norm2: float
    g: float
    uplink_bytes: int
    downlink_bytes: int
    setup_bytes: int
    seconds: float
    setup_seconds: float
    test_accuracy: float | None
    client_bytes: float = nan  # in both directions, with set-up
    wall_seconds: float = nan  # of the rounds with their observation
    first_loss: float = nan


@dataclass(frozen=True)
class Outcome:
    """What `train` returns, the same on every rank."""

    path: Path
    status: str
    data: str
    runs: tuple[RunSummary, ...]

    def _repr_html_(self) -> str:
        """In a notebook, its ranking."""
        from detmpi.report import closing

        return closing.html(self.path)


def summarise(name: str, run: RunResult) -> RunSummary:
    series, setup = run.series, run.setup
    last = series.last if run.has_ended else series.last_observed
    norms, count = series.before_last("grad_norm2_d")
    client_bytes = series.before_last("client_bytes")[0] + series.last["client_bytes"]
    accuracy = run.scores[max(run.scores)].get("accuracy") if run.scores else None
    return RunSummary(
        name=name,
        method=run.attributes["method"],
        status=run.status,
        rounds=run.attributes["rounds"],
        loss=last["loss"],
        grad_norm2=last["grad_norm2"],
        g=norms / count if count else nan,
        uplink_bytes=int(series.cost_totals[:, BYTES_UP].sum()),
        downlink_bytes=int(series.cost_totals[:, BYTES_DOWN].sum()),
        setup_bytes=int(setup.uplink.sum() + setup.downlink.sum()),
        seconds=float(run.attributes["seconds"]),
        setup_seconds=float(setup.seconds.max()),
        test_accuracy=None if accuracy is None else float(accuracy),
        client_bytes=float(client_bytes + setup.client_bytes),
        wall_seconds=float(run.loop_seconds[0]),
        first_loss=series.first["loss"],
    )


def warn_at_the_end(
    runs: Sequence[RunSummary], unkept_states: Mapping[str, int], progress: Progress
) -> None:
    """`unkept_states` has the bytes of each run's state that was larger than --keep-state."""
    if unkept_states:
        first, count = next(iter(unkept_states)), len(unkept_states)
        names = f"{count:,} runs, such as {first}" if count > 1 else first
        progress.warn(
            f"--resume cannot add rounds to {names}: the state at the end was too large to keep. "
            f"--keep-state {ceil(max(unkept_states.values()) / 1e6)} would have kept it"
        )
    if risen := [run.name for run in runs if has_risen(run.loss, run.first_loss)]:
        more = f" and {len(risen) - MOST_NAMES:,} more" if len(risen) > MOST_NAMES else ""
        progress.warn(
            f"the loss ended above its first value in {' '.join(risen[:MOST_NAMES])}{more}"
        )
    timed = sum(run.seconds for run in runs)
    wall = sum(run.wall_seconds for run in runs)
    if wall - timed > max(timed, NOTICEABLE_SECONDS):
        progress.warn(
            f"observing losses and true gradients took {duration(wall - timed)} of the "
            f"{duration(wall)} in rounds; a larger --observe-every takes them less often"
        )
