"""What every method must do, tested by real runs on a small quadratic."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from detmpi.comm.group import Group
from detmpi.compress import catalogue, conformance
from detmpi.compress.conformance import Checks
from detmpi.config import Config
from detmpi.core.arrays import Floats
from detmpi.core.errors import InputError
from detmpi.core.options import Affects, Option, between
from detmpi.problems.catalogue import TEST_PROBLEM
from detmpi.run.job import Job
from detmpi.run.plan import Plan
from detmpi.run.progress import Progress
from detmpi.run.rounds.audit import UnsentError
from detmpi.run.signals import StopRequest
from detmpi.run.spec import entries
from detmpi.store.reader import read

ROUNDS, TAU, DIMENSION = 150, 4, TEST_PROBLEM["features"]
_LARGEST_QUADRATIC = 256  # features. With more, the method is tried at the usual size
_ROUNDING, _STILL_ALIKE, _LEAP = 1e-15, 1e-12, 1e6
_CLAIMS = *conformance.CLAIMS, *conformance.STATED.values()
_SIZE = Option(int, Affects.NOTHING, "", valid=between(1, 10**7))


class Quiet(Progress):
    """Says nothing. Given a `stop`, it interrupts the run after a few rounds."""

    def __init__(self, stop: StopRequest | None = None) -> None:
        self._stop = stop

    def warn(self, message: str) -> None:
        pass

    def advance(self, rounds_done: int, grad_norm2: float, loss: float) -> None:
        if self._stop and rounds_done > 5:
            self._stop.made = True


def conform(
    method: Any = None,
    sketch: Any = None,
    comm: Any = None,
    dimension: int | None = None,
    tau: int | None = None,
) -> Checks:
    """{check: passed} for a compressor and a method together. Call it on all ranks of `comm`.

    Without a `sketch`, the method has the one that it would have in a job. Print the result to see
    the measured values beside the declared ones.
    """
    group = Group(comm)
    with group.ending_together():
        return checks(group, method, sketch, dimension, tau)


def _sizes(dimension: Any, tau: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    """d and τ for the compressor's checks, and for the method's."""
    for name, value in ("dimension", dimension), ("tau", tau):
        try:
            if value is not None:
                _SIZE.clean(value)
        except InputError as error:
            raise InputError(f"--{name} {error}") from None
    d = int(dimension or conformance.DIMENSION)
    tau = int(tau or (ceil(d / 10) if dimension else TAU))
    if tau > d:
        raise InputError(f"--tau {tau} exceeds the dimension, {d}; give a larger --dimension")
    if dimension and d <= _LARGEST_QUADRATIC:
        return (d, tau), (d, tau)
    return (d, tau), (DIMENSION, TAU if dimension else min(tau, DIMENSION))


def checks(group: Group, method: Any, sketch: Any, dimension: Any, tau: Any) -> Checks:
    with group.agreeing():
        size, (d, tau) = _sizes(dimension, tau)
        problem: dict[str, Any] = {**TEST_PROBLEM, "features": d}
        given = {} if sketch is None else {"sketch": sketch}
        config: Any = Config(
            **problem, **given, tau=tau, clients=group.size + 3,
            rounds=ROUNDS, method=method or "ef21", if_applicable=["sketch", "tau"],
        )  # fmt: skip
        [method], [entry], used = config.method, entries(config), _compressors(config)
        results, refused = Checks(), set()
        for name in dict.fromkeys([*(config.sketch if given else ()), *used]):
            catalogue.build(name, d, tau, 1)
            of_sketch = conformance.check_sketch(partial(catalogue.build, name), *size)
            results.include(name, of_sketch)
            if any(check.startswith(_CLAIMS) and not ok for check, ok in of_sketch.items()):
                refused.add(name)
    if refused.intersection(used):  # a run would not start
        sound = entry.text_with(sketch="rand", downlink="none")
        config = replace(config, method=sound, if_applicable=[*config.if_applicable, "method"])
    try:
        with tempfile.TemporaryDirectory() as folder:
            found = _check_method(group, config, Path(folder))
    except UnsentError as error:
        found = {f"passes information in messages alone ({str(error).partition(': ')[2]})": False}
    for check, passed in found.items():
        results.note(f"{method} {check}", passed)
    return group.share(results)


def _compressors(config: Config) -> list[str]:
    """Those that a job would use, whether the options, the entry or the method chose them."""
    return [name for name in Plan(config, 1, {}).compressors() if name != "none"]


def _check_method(group: Group, config: Any, folder: Path) -> dict[str, Any]:
    def run(ranks: Group, name: str, pauses: bool = False, **changes: Any) -> Floats:
        """x, every loss and every round's uplink, on all of these ranks."""
        stop, path = StopRequest(), folder / name
        options = replace(config, out=path, resume=True, **changes)
        Job(options, ranks, Quiet(stop if pauses else None), stop).run()
        return ranks.on_server(lambda: _trace(path))

    [entry] = entries(config)
    whole = run(group, "whole")
    stopped, resumed = run(group, "resumed", pauses=True), run(group, "resumed")
    # A relay sends no step, so the run that it is compared with must not compress one.
    plain = entry.text_with(downlink="none")
    d, [tau] = config.features, config.tau
    share = 1 - 0.1 * min(1, tau / d * DIMENSION / TAU) ** 2  # sparser messages take more rounds
    losses, alone = whole[d:][: ROUNDS + 1], group.alone()
    found = {
        "lowers the loss": len(losses) > ROUNDS and losses[-1] < share * losses[0],
        "resumes exactly": len(stopped) < len(whole) and np.array_equal(resumed, whole),
        "gives the same iterates on one rank": _alike(run(alone, "alone"), whole),
        "gives the same iterates by relay": _alike(
            run(group, "relay", method=plain, exchange="relay"), run(group, "plain", method=plain)
        ),
    }
    sketches = (catalogue.build(name, d, tau, 2) for name in _compressors(config))
    if entry.algorithm.traits.samples and all(sketch.independent for sketch in sketches):
        few = (run(ranks, f"few-{i}", participation=0.4) for i, ranks in enumerate((group, alone)))
        found["gives the same iterates on one rank with absent clients"] = _alike(*few)
    alone.close()
    if group.size > 1:  # above, a client's neighbours may be the same on both sides
        found["gives the same iterates with a rank for each client"] = keeps_clients_apart(
            group, config, folder
        )
    return found


def keeps_clients_apart(group: Group, config: Config, folder: Path) -> bool:
    """Whether the runs on one rank are those with a rank for each client. Call it on all ranks.

    A method that reads a neighbour's row, as a client or as the server, then has none to read.
    """
    return _alike(*_together_and_apart(group, config, folder, _trace))


def stays_apart(group: Group, config: Config, folder: Path) -> bool:
    """The same for a run so long that rounding may part the two."""
    return not parts_abruptly(*_together_and_apart(group, config, folder, _gradient_norms))


def parts_abruptly(ours: Floats, theirs: Floats) -> bool:
    """Rounding opens a gap by degrees. A value that was never sent opens it in one round."""
    both = np.array([series[: min(len(ours), len(theirs))] for series in (ours, theirs)])
    ours, theirs = both[:, np.isfinite(both).all(axis=0)]
    gaps = abs(ours - theirs) / np.maximum.accumulate(ours).clip(np.finfo(float).tiny)
    before = np.maximum.accumulate(gaps).clip(_ROUNDING)[:-1]
    return bool(np.any((before < _STILL_ALIKE) & (gaps[1:] > _LEAP * before)))


def _together_and_apart(
    group: Group, config: Config, folder: Path, traced: Callable[[Path], Floats]
) -> tuple[Floats, Floats]:
    def trace(ranks: Group, name: str) -> Floats:
        options = config.overridden(clients=group.size, out=folder / name, force=True)
        Job(options, ranks, Quiet(), StopRequest()).run()
        return ranks.on_server(lambda: traced(folder / name))

    def together() -> Floats:
        with closing(group.alone()) as alone:
            return trace(alone, "together")

    return group.on_server(together), trace(group, "apart")


def _gradient_norms(path: Path) -> Floats:
    with read(path) as result:
        return np.sqrt(next(iter(result.runs.values()))["grad_norm2"])


def _alike(ours: Floats, theirs: Floats) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-12, 1e-9, equal_nan=True)


def _trace(path: Path) -> Floats:
    with read(path) as result:
        parts = [(r["x"], r["loss"], r["bytes/uplink"].sum(axis=0)) for r in result.runs.values()]
        return np.concatenate([part for of_run in parts for part in of_run])
