"""What every method must do, tested by real runs on a small quadratic."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.compress import catalogue
from detmpi.compress.conformance import CLAIMS, check_sketch
from detmpi.config import Config
from detmpi.core.arrays import Floats
from detmpi.problems.catalogue import TEST_PROBLEM
from detmpi.run.job import Job
from detmpi.run.progress import Progress
from detmpi.run.rounds.audit import UnsentError
from detmpi.run.signals import StopRequest
from detmpi.run.spec import entries
from detmpi.store.reader import read

ROUNDS, TAU, DIMENSION = 150, 4, TEST_PROBLEM["features"]


class _Quiet(Progress):
    """Says nothing. Given a `stop`, it interrupts the run after a few rounds."""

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
            **TEST_PROBLEM, tau=TAU, clients=group.size + 3,
            rounds=ROUNDS, sketch=sketch, method=method or "ef21", if_applicable=["sketch", "tau"],
        )  # fmt: skip
        [sketch], [method] = config.sketch, config.method
        catalogue.build(sketch, DIMENSION, TAU, 1)
        entries(config)
    of_sketch = check_sketch(partial(catalogue.build, sketch))
    results = {f"{sketch} {check}": passed for check, passed in of_sketch.items()}
    if not all(of_sketch.get(claim, True) for claim in CLAIMS):  # a run would refuse it
        config = replace(config, sketch="rand")
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = _check_method(group, config, Path(folder))
    except UnsentError as error:
        found = {f"passes information in messages alone ({str(error).partition(': ')[2]})": False}
    return group.share(results | {f"{method} {check}": bool(ok) for check, ok in found.items()})


def _check_method(group: Group, config: Any, folder: Path) -> dict[str, Any]:
    def run(ranks: Group, name: str, pauses: bool = False, **changes: Any) -> Floats:
        """x, every loss and every round's uplink, on all of these ranks."""
        stop, path = StopRequest(), folder / name
        options = replace(config, out=path, resume=True, **changes)
        Job(options, ranks, _Quiet(stop if pauses else None), stop).run()
        return ranks.on_server(lambda: _trace(path))

    def alike(ours: Floats, theirs: Floats) -> bool:
        return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, 1e-9)

    [entry] = entries(config)
    whole = run(group, "whole")
    stopped, resumed = run(group, "resumed", pauses=True), run(group, "resumed")
    # A relay sends no step, so the run that it is compared with must not compress one.
    plain = ",".join([*(p for p in entry.text.split(",") if "downlink=" not in p), "downlink=none"])
    losses, alone = whole[DIMENSION:][: ROUNDS + 1], group.alone()
    found = {
        "lowers the loss": len(losses) > ROUNDS and losses[-1] < 0.9 * losses[0],
        "resumes exactly": len(stopped) < len(whole) and np.array_equal(resumed, whole),
        "gives the same iterates on one rank": alike(run(alone, "alone"), whole),
        "gives the same iterates by relay": alike(
            run(group, "relay", method=plain, exchange="relay"), run(group, "plain", method=plain)
        ),
    }
    if (
        entry.algorithm.traits.samples
        and catalogue.build(config.sketch[0], DIMENSION, TAU, 2).independent
    ):
        few = (run(ranks, f"few-{i}", participation=0.4) for i, ranks in enumerate((group, alone)))
        found["gives the same iterates on one rank with absent clients"] = alike(*few)
    alone.close()
    return found


def _trace(path: Path) -> Floats:
    with read(path) as result:
        [run] = result.runs.values()
        return np.concatenate([run["x"], run["loss"], run["bytes/uplink"].sum(axis=0)])
