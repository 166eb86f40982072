"""All that users call, small and large: python bench/everything.py [--against PYTHON] [WORD ...]

The inputs are generated, and nothing was tuned on them. WORDs choose the cases that hold one.
PYTHON has another detmpi, and its mpirun beside it. The two take turns, each figure is the fastest
turn's, and the worst ratio comes first. A dash marks what the other cannot run.

So that other work on the machine matters little, a round is the median round of a run, and what
runs in one process is given its CPU time. Set-up, the job and the study are timed by the clock.
"""

import argparse
import gzip
import json
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

import common
import numpy as np
from scipy.sparse import csr_array, random_array

import detmpi
from detmpi.core.formatting import duration, table


class Size(NamedTuple):
    rows: int
    features: int
    wide_features: int  # for compressors and checkpoints
    clients: int
    rounds: int


SIZES = common.sized(
    {"small": Size(700, 37, 90, 6, 400), "large": Size(40_000, 260, 23_000, 24, 20)},
    {"tiny": Size(80, 20, 30, 2, 3)},
)
ROW_ENTRIES, CLASSES = 19, 7
Seconds = dict[str, float]
Case = Callable[[Path, Size], Seconds]

PLUG_INS = """
class Ridge:
    def __init__(self, client):
        self.rows, self.labels, self.dimension = client.rows, client.labels, client.rows.shape[1]

    def value_and_gradient(self, x):
        errors = (self.rows @ x - self.labels) / len(self.labels)
        return len(errors) * errors @ errors / 2, self.rows.T @ errors

def module():
    from torch import nn
    return nn.Sequential(nn.Linear({features}, 48), nn.Tanh(), nn.Linear(48, {classes}))

def regressor():
    from torch import nn
    return nn.Sequential(module(), nn.Linear({classes}, 1))
"""
STUDY = """
data = "rows.svm"
method = ["gd", "det-marina", "lbfgs"]
plot = "grad_norm2 by seconds"
[size.only]
ranks = [1, 2]
clients = {clients}
rounds = {rounds}
"""
CALLS = """
import json, time, numpy, scipy.sparse, detmpi
X, y = scipy.sparse.load_npz("wide.npz"), numpy.load("wide.npz")["y"]
job = dict(data=(X, y), method="dasha", smoothness="lowrank:1", clients={clients})
job |= dict(rule="theorem", rounds={rounds}, out="api.h5")
def train(**more):
    return detmpi.train(detmpi.Config(**job | more))
seconds = dict()
for name, statement in {statements}.items():
    started = time.process_time()
    exec(statement)
    seconds[name] = time.process_time() - started
print(json.dumps(seconds))
"""


def generate(size: Size) -> None:
    """Into the working folder."""
    rng = np.random.default_rng(24)

    def sparse(rows: int, features: int) -> csr_array:
        shape, density = (rows, features), ROW_ENTRIES / features
        matrix = random_array(shape, density=density, format="csr", random_state=rng)
        matrix.data = (matrix.data * rng.lognormal(0, 0.5, features)[matrix.indices]).round(5)
        return matrix

    def save(name: str, matrix: csr_array, labels: np.ndarray) -> None:
        parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
        np.savez(name, y=labels, format="csr", **parts)

    matrix, wide = sparse(size.rows, size.features), sparse(size.rows // 4, size.wide_features)
    scores = matrix @ rng.normal(size=size.features) + rng.normal(size=size.rows)
    labels = np.where(scores > np.median(scores), 1, -1)
    save("matrix.npz", matrix, labels)
    save("classes.npz", matrix, scores.argsort().argsort() * CLASSES // size.rows)
    save("wide.npz", wide, labels[: wide.shape[0]])
    listed = matrix.tolil()
    lines = [
        " ".join([str(label), *map("{}:{}".format, indices, values)]) + "\n"
        for label, indices, values in zip(labels, listed.rows, listed.data, strict=True)
    ]
    Path("rows.svm").write_text("".join(lines))
    Path("rows.svm.gz").write_bytes(gzip.compress("".join(lines).encode(), 1))
    Path("folder").mkdir()
    for client in range(size.clients):
        Path("folder", f"{client}.svm").write_text("".join(lines[client :: size.clients]))
    header = ",".join(["label", *(f"x{j}" for j in range(ROW_ENTRIES)), "town"])
    cells = np.c_[
        labels, rng.normal(size=(size.rows, ROW_ENTRIES)), rng.integers(9, size=size.rows)
    ]
    style = "%d," + "%.6g," * ROW_ENTRIES + "town %d"
    np.savetxt("table.csv", cells, style, header=header, comments="")
    Path("own.py").write_text(PLUG_INS.format(classes=CLASSES, **size._asdict()))
    Path("study.toml").write_text(STUDY.format(**size._asdict()))


def runs(figure: Callable[[detmpi.Run], float], ranks: int = 1, **options: object) -> Case:
    """A figure of each run of a job."""

    def case(python: Path, size: Size) -> Seconds:
        usual = {"data": "matrix.npz", "clients": size.clients, "rounds": size.rounds}
        given = {name: value for name, value in (usual | options).items() if value is not None}
        flags = common.flags(out="runs.h5", force=True, **given)
        common.timed(ranks, "-m", "detmpi.run", *flags, python=python)
        with detmpi.read("runs.h5") as result:
            return {name: figure(run) for name, run in result.runs.items()}

    return case


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def command(line: str, ranks: int = 0, clock: Callable[[], float] = cpu_of_children) -> Case:
    """A whole process. `{new}` stands for a path that does not exist."""

    def case(python: Path, size: Size) -> Seconds:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            words = line.format(new=Path(folder, "new"), **size._asdict()).split()
            started = clock()
            common.timed(ranks, "-m", "detmpi", *words, python=python)
            return {"": clock() - started}

    return case


def calls(**statements: str) -> Case:
    """One after another in a fresh process, each with what it imports."""

    def case(python: Path, size: Size) -> Seconds:
        program = CALLS.format(statements=statements, **size._asdict())
        return json.loads(common.timed(0, "-c", program, python=python)[1].splitlines()[-1])

    return case


rounds = partial(runs, lambda run: np.median(np.diff(run.table()["seconds"])))
set_ups = partial(runs, lambda run: run["setup/seconds"].max(), rounds=1)
SKETCHES = ["rand", "perm", "natural", "qsgd:5", "dither:5"]
METHODS = ["det-gd", "det-cgd", "det-marina", "det-dasha", "diana", "nesterov", "fedavg"]
METHODS += ["scaffold", "lbfgs", "det-qn", "det-dasha,participation=0.3", "dasha,batch=8"]
JOB = "run --data rows.svm --clients {clients} --rounds {rounds} --force --out"
# Each installation makes its own of these, for the cases that read them.
MADE_FIRST = [command(f"{JOB} result.h5", 2), command("data prepare rows.svm --out rows.detmpi")]
CASES: dict[str, Case] = {
    "round, logistic": rounds(method="gd"),
    "round, least-squares": rounds(method="gd", problem="least-squares"),
    "round, softmax": rounds(method="gd", problem="softmax", data="classes.npz"),
    "round, quadratic": rounds(method="gd", problem="quadratic", data=None),
    "round, own objective": rounds(method="gd", problem="own:Ridge"),
    "round, mlp": rounds(method="fedavg", problem="mlp", data="classes.npz", batch=16),
    "round, torch": rounds(
        method="fedavg", problem="torch", model="own:module", data="classes.npz", batch=16
    ),
    "round, torch regression": rounds(
        method="fedavg", problem="torch-regression", model="own:regressor", batch=16
    ),
    "round, aggregator": rounds(2, method="powersgd", problem="mlp", data="classes.npz", batch=16),
    "round, downlink": rounds(2, method="det-dasha", downlink=["natural", "dither:5"]),
    "round, compressor": rounds(
        data="wide.npz",
        method=[*(f"dasha,sketch={sketch}" for sketch in SKETCHES), "ef21,sketch=top"],
    ),
    "round, exchange": rounds(
        2, method=["gd", "det-dasha"], exchange=["gather", "reduce", "relay", "peers"]
    ),
    "round, method": rounds(2, method=METHODS),
    # A job each, since the runs of a job share what they can.
    "set-up, dense": set_ups(method="det-dasha", smoothness="dense"),
    "set-up, narrow": set_ups(method="det-dasha", smoothness="narrow", whiten=True),
    "set-up, low rank": set_ups(method="det-marina", smoothness="lowrank:5", data="wide.npz"),
    "set-up, estimate": set_ups(method="gd", smoothness="estimate"),
    "load LIBSVM": command("data describe rows.svm"),
    "load LIBSVM, gzip": command("data describe rows.svm.gz"),
    "load CSV": command("data describe table.csv --one-hot town"),
    "load folder": command("data describe folder"),
    "load prepared": command("data describe rows.detmpi"),
    "prepare": command("data prepare rows.svm --out {new}.detmpi"),
    "job of the default methods": command(JOB + " {new}.h5", 2, time.perf_counter),
    "report": command("report result.h5"),
    "report, page": command("report result.h5 --html {new}.html"),
    "study": command("study study.toml --out {new}", clock=time.perf_counter),
    "Python": calls(
        first_train="train(force=True)",
        train="train(force=True)",
        checkpoints="train(force=True, checkpoint_every=1e-6)",
        resume="train(resume=True, rounds=job['rounds'] + 1)",
        prepare="detmpi.prepare((X, y), 'api.detmpi', force=True)",
        read="result = detmpi.read('result.h5'); result.table()",
        frame="result.frame()",
        plot="detmpi.plot(result).figure.savefig('api.png')",
    ),
}


def measure(cases: dict[str, Case], pythons: list[Path], turns: int) -> dict[str, list[float]]:
    """For each row, each installation's least seconds; infinite if another one failed."""
    best: dict[str, list[float]] = defaultdict(lambda: [np.inf] * len(pythons))
    for label, size in SIZES.items():
        with tempfile.TemporaryDirectory() as name:
            folders = [Path(name, str(side)) for side in range(len(pythons))]
            for folder, python in zip(folders, pythons, strict=True):
                folder.mkdir()
                with chdir(folder):
                    generate(size)
                    for make in MADE_FIRST:
                        make(python, size)
            for case in cases:
                print(f"{label}: {case}", file=sys.stderr)
                for _, side in product(range(turns), range(len(pythons))):
                    with chdir(folders[side]), suppress(SystemExit) if side else nullcontext():
                        for part, seconds in cases[case](pythons[side], size).items():
                            row = best[f"{label}: {case} {part}".strip()]
                            row[side] = min(row[side], seconds)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", default=[""])
    parser.add_argument("--against", type=Path, metavar="PYTHON")
    parser.add_argument("--turns", type=int, default=common.sized(2, 1))
    given = parser.parse_args()
    cases = {name: case for name, case in CASES.items() if any(w in name for w in given.words)}
    if not find_spec("torch"):
        cases = {name: case for name, case in cases.items() if "torch" not in name}
    if not cases:
        parser.error(f"choose among: {'; '.join(CASES)}")
    pythons = [Path(python).absolute() for python in (sys.executable, given.against) if python]
    best = measure(cases, pythons, given.turns)
    rows = {
        name: [name, *(duration(seconds) if seconds < np.inf else "-" for seconds in sides)]
        for name, sides in best.items()
    }
    header = ["fastest", "ours"]
    if given.against:
        ratios = {name: ours / other for name, (ours, other) in best.items()}
        order = sorted(ratios, key=lambda name: -ratios[name])
        rows = {n: [*rows[n], f"{ratios[n]:.2f}" if 0 < ratios[n] < np.inf else "-"] for n in order}
        header += ["other", "ours over other"]
    print(f"{common.hardware()}; {given.turns} turns")
    print(table(header, list(rows.values())))


if __name__ == "__main__":
    main()
