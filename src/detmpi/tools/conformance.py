"""What every method must do, tested by real runs on a small quadratic."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detmpi.arrays import Floats
from detmpi.comm.group import Group
from detmpi.config import Config
from detmpi.engine.signals import StopRequest
from detmpi.job.job import Job
from detmpi.job.progress import Progress
from detmpi.problems.catalogue import TEST_PROBLEM
from detmpi.sketches import catalogue
from detmpi.sketches.conformance import check_sketch
from detmpi.spec import entries
from detmpi.store.reader import read

ROUNDS = 150


class _Quiet(Progress):
    def __init__(self, stop: StopRequest | None) -> None:
        self._stop = stop

    def warn(self, message: str) -> None:
        pass

    def advance(self, rounds_done: int, grad_norm2: float) -> None:
        if self._stop and rounds_done > 5:
            self._stop.made = True


def conform(method: Any = None, sketch: Any = "rand", comm: Any = None) -> dict[str, bool]:
    """{check: passed} for a compressor and a method together. Call it on all ranks of `comm`."""
    group = Group(comm)
    with group.ending_together():
        return checks(group, method, sketch)


def checks(group: Group, method: Any, sketch: Any) -> dict[str, bool]:
    with group.agreeing():
        config: Any = Config(
            **TEST_PROBLEM, tau=4, clients=group.size + 3,
            rounds=ROUNDS, sketch=sketch, method=method or "ef21", rule="sharp",
        )  # fmt: skip
        [sketch], [method] = config.sketch, config.method
        catalogue.build(sketch, 12, 4, 1)
        entries(config)
    results = {f"{sketch} {check}": passed for check, passed in check_sketch(sketch).items()}
    with tempfile.TemporaryDirectory() as folder:

        def run(ranks: Group, name: str, pauses: bool = False, **changes: Any) -> Floats:
            """x, every loss and every round's uplink, on all of these ranks."""
            stop, path = StopRequest(), Path(folder, name)
            options = replace(config, out=path, resume=True, **changes)
            Job(options, ranks, _Quiet(stop if pauses else None), stop).run()
            return ranks.on_server(lambda: _trace(path))

        whole = run(group, "whole")
        stopped = run(group, "resumed", pauses=True)
        resumed = run(group, "resumed")
        alone = group.alone()
        twins = {
            "on one rank": run(alone, "alone"),
            "by relay": run(group, "relay", exchange="relay"),
        }
        alone.close()
    losses = whole[12 : 13 + ROUNDS]
    found = {
        "lowers the loss": len(losses) > ROUNDS and losses[-1] < 0.9 * losses[0],
        "resumes exactly": len(stopped) < len(whole) and np.array_equal(resumed, whole),
        **{
            f"gives the same iterates {how}": twin.shape == whole.shape
            and np.allclose(twin, whole, 0, 1e-9)
            for how, twin in twins.items()
        },
    }
    return group.share(results | {f"{method} {check}": bool(ok) for check, ok in found.items()})


def _trace(path: Path) -> Floats:
    with read(path) as result:
        [run] = result.runs.values()
        return np.concatenate([run["x"], run["loss"], run["bytes/uplink"].sum(axis=0)])
