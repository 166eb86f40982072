"""The gradient kernel beside SciPy; samples; threads: python bench/kernels.py [PYTHON]

One process, no MPI. The contenders take turns, and each is given its fastest call, in CPU time
(but for threads). Given another installation's PYTHON, it compares their jobs' gradients instead.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import common
import h5py
import numpy as np

from detmpi.core.formatting import table
from detmpi.data.dataset import Dataset
from detmpi.data.load import read
from detmpi.data.readers import synthetic
from detmpi.data.shards import Shards
from detmpi.problems.linear import blocks as layout
from detmpi.problems.linear import links
from detmpi.problems.linear.gradients import Gradients
from detmpi.problems.linear.models import Logistic
from detmpi.run.system import keep_freed_memory

REG, SECONDS = 0.1, common.sized(0.6, 0.01)
POSITIVE = {"news20": [str(label) for label in range(1, 11)]}
RNG = np.random.default_rng(0)


def shuffled(name: str, clients: int, scale: str = "none") -> Shards:
    dataset = Dataset.for_problem("signs", read(name), POSITIVE.get(name), scale)
    rows = dataset.shape[0]
    return dataset.shards(RNG.permutation(rows), np.arange(clients + 1) * rows // clients)


def microseconds(
    *calls: Callable[[], object],
    seconds: float = SECONDS,
    clock: Callable[[], float] = time.process_time,
) -> list[float]:
    best, deadline = [np.inf] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for (at, call), _ in itertools.product(enumerate(calls), range(4)):
            started = clock()
            call()
            best[at] = min(best[at], 1e6 * (clock() - started))
    return best


def with_scipy(shards: Shards, x: np.ndarray, transpose: Callable) -> Callable[[], np.ndarray]:
    """As a careful script would have it. It computes no loss, and the kernel does."""
    clients = [shards.of(client) for client in range(shards.clients)]
    parts = [(own.matrix, transpose(own.matrix), own.labels) for own in clients]

    def gradients() -> np.ndarray:
        out, penalty = np.empty((len(parts), len(x))), 2 * REG * x / (1 + x * x) ** 2
        for gradient, (rows, columns, labels) in zip(out, parts, strict=True):
            slopes = labels / -len(labels) / (1 + np.exp(labels * (rows @ x)))
            np.add(columns @ slopes, penalty, out=gradient)
        return out

    return gradients


def bytes_in(item: object) -> int:
    if isinstance(item, tuple | list):
        return sum(map(bytes_in, item))
    return item.nbytes if isinstance(item, np.ndarray) else 0


def against_scipy(name: str, clients: int, scale: str, target: float | None) -> list[str]:
    shards = shuffled(name, clients, scale)
    problem = Logistic(shards, REG)
    x = RNG.normal(size=problem.dimension) / 10
    scripts = [with_scipy(shards, x, way) for way in (lambda a: a.T, lambda a: a.T.tocsr())]
    np.testing.assert_allclose(problem.evaluate(x)[1], scripts[0](), atol=1e-12)
    touched = np.ones(bytes_in(layout.arrange(shards).kinds) // 8 + clients * len(x))
    ours, limit, *theirs = microseconds(
        lambda: problem.evaluate(x), lambda: touched.dot(touched), *scripts
    )
    times = (f"{value:,.0f}" for value in (min(theirs), ours, limit))
    label = name if scale == "none" else f"{name}, {scale} scaled"
    return [label, str(clients), *times, f"{min(theirs) / ours:.1f}", str(target or "")]


def sampled(name: str, clients: int, by_batch: bool) -> list[str]:
    """A new sample for each call, so that its rows are not left in the cache by the last."""
    shards = shuffled(name, clients)
    problem, rows = Logistic(shards, REG), len(shards.labels) // clients
    x, y = RNG.normal(size=(2, problem.dimension)) / 10

    def draws() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        for _ in range(300):
            if by_batch:
                yield np.arange(clients), RNG.integers(rows, size=(clients, rows // 100))
            else:
                yield np.sort(RNG.permutation(clients)[: clients // 10]), None

    samples = itertools.cycle(list(draws()))
    whole, one, two = microseconds(
        lambda: problem.evaluate(x),
        lambda: problem.evaluate(x, *next(samples)),
        lambda: problem.sampled_pair(x, y, *next(samples)),
    )
    sample, target = ("1 row in 100", "0.1") if by_batch else ("1 client in 10", "0.2")
    shares = f"{one / whole:.3f}", f"{two / whole:.3f}"
    return [name, f"{clients:,}", sample, f"{whole:,.0f}", *shares, target]


def on_two_threads(rows: int) -> list[str]:
    shards = Shards(*synthetic.generate(rows), np.array([0, rows]))
    x = RNG.normal(size=shards.matrix.shape[1]) / 10
    problems = [
        Logistic(shards, REG, gradients=Gradients(shards, links.LOGISTIC, threads=threads))
        for threads in (1, 2)
    ]
    np.testing.assert_array_equal(*(problem.evaluate(x)[1] for problem in problems))
    one, two = microseconds(
        *(lambda p=p: p.evaluate(x) for p in problems),
        seconds=3 * SECONDS,
        clock=time.perf_counter,
    )
    return [f"{rows:,}", f"{one:,.0f}", f"{two:,.0f}", f"{one / two:.2f}", "1.6"]


def beside(other: Path, data: str, clients: int, problem: str, rounds: int) -> list[str]:
    """The quick gradients of `gd`'s rounds, in jobs of one process; the median of their turns."""
    options = {"data": data, "clients": clients, "problem": problem, "method": "gd", "force": True}
    options |= {"rounds": common.sized(rounds, 2), "reg": REG}
    if problem == "logistic" and data in POSITIVE:
        options["positive"] = POSITIVE[data]
    times = np.empty((common.sized(7, 1), 2))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.h5")
        for turn, side in np.ndindex(times.shape):
            python = Path(sys.executable) if side else other
            common.timed(0, "-m", "detmpi.run", *common.flags(out=out, **options), python=python)
            with h5py.File(out) as file:
                times[turn, side] = 1e6 * np.quantile(file["runs/gd/seconds/gradient"][0, 1:], 0.1)
    (theirs, ours), speed = np.median(times, axis=0), np.median(times[:, 0] / times[:, 1])
    return [data, str(clients), problem, f"{theirs:,.1f}", f"{ours:,.1f}", f"{speed:.2f}"]


def compare(other: Path) -> None:
    cases = [("a9a", 2, "logistic", 2000), ("w8a", 2, "logistic", 1000)]
    cases += [("a1a", 100, "logistic", 5000), ("news20", 8, "logistic", 300)]
    cases += [("news20", 8, "softmax", 12)]
    header = ["data", "clients", "problem", "other", "ours", "speed"]
    print(table(header, [beside(other, *case) for case in common.sized(cases, cases[2:3])]))


def main() -> None:
    keep_freed_memory()
    cases = [("a9a", 2, "none", None), ("w8a", 2, "none", None), ("a9a", 2, "rows", None)]
    cases += [("a1a", 100, "none", None), ("news20", 8, "none", 2.5), ("news20", 8, "rows", None)]
    header = ["data", "clients", "SciPy", "detmpi", "one read", "ratio", "target"]
    print(table(header, [against_scipy(*case) for case in cases[: common.sized(9, 1)]]), end="\n\n")

    samples = [(name, 1000, False) for name in ("a9a", "synthetic:100000", "w8a")]
    samples += [("a9a", 2, True), ("a9a", 100, True), ("synthetic:100000", 1000, True)]
    header = ["data", "clients", "sample", "all", "share, one point", "two points", "target"]
    print(table(header, [sampled(*case) for case in samples[: common.sized(9, 1)]]), end="\n\n")

    threads = on_two_threads(common.sized(10**6, 10**4))
    print(table(["rows", "one thread", "two", "ratio", "target"], [threads]))


if __name__ == "__main__":
    common.need_data("a1a", "a9a", "w8a", "news20")
    print(f"{common.hardware()}; us for all clients' gradients")
    if sys.argv[1:]:
        compare(Path(sys.argv[1]).absolute())
    else:
        main()
