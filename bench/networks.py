"""Gradients of mlp on CIFAR-10 beside plain PyTorch, on one thread: python bench/networks.py"""

import time
from collections.abc import Callable

import common
import numpy as np

import detmpi
from detmpi.core.formatting import table
from detmpi.core.options import Values
from detmpi.data.dataset import Dataset
from detmpi.data.load import read
from detmpi.data.shards import Shards
from detmpi.problems.base import ProblemSpec
from detmpi.problems.catalogue import declaration

common.need_modules("torch")
import torch  # noqa: E402
from torch import nn  # noqa: E402

IMAGES, REPEATS = common.sized((4000, 15), (50, 1))


def twin() -> nn.Module:
    layers = nn.Linear(3072, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10)
    return nn.Sequential(*layers)


def ours(shards: Shards, facts: dict, **options: object) -> Callable[[], object]:
    given = Values(vars(detmpi.Config(**options)) | {"reg": 0.0, "seed": 0})
    problem = declaration(given.problem).load().build(ProblemSpec(given, range(1), shards, facts))
    x = problem.start()
    return lambda: problem.evaluate(x)


def plain(shards: Shards, precision: str) -> Callable[[], object]:
    rows = torch.from_numpy(shards.matrix.toarray().astype(precision))
    classes, module = torch.from_numpy(shards.labels.astype(int)), twin().to(rows.dtype)
    return lambda: torch.autograd.grad(
        nn.functional.cross_entropy(module(rows), classes), list(module.parameters())
    )


def cpu_ms(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return 1e3 * (time.process_time() - started)


def main() -> None:
    common.need_data("cifar10")
    torch.set_num_threads(1)
    dataset = Dataset.for_problem("classes", read("cifar10"), None, "none")
    shards, facts = dataset.shards(np.arange(IMAGES), np.array([0, IMAGES])), dataset.facts()
    lines = []
    for precision in "float64", "float32":
        calls = [
            plain(shards, precision),
            ours(shards, facts, problem="mlp", precision=precision),
            ours(shards, facts, problem="torch", model=twin, precision=precision),
        ]
        theirs, mlp, wrapped = np.array([list(map(cpu_ms, calls)) for _ in range(REPEATS)]).T
        figures = theirs, mlp, theirs / mlp, wrapped
        lines.append([precision, *(f"{np.median(values):.2f}" for values in figures)])
    print(f"{common.hardware()}; {IMAGES:,} images; processor ms, medians of {REPEATS}")
    print(table(["precision", "PyTorch", "mlp", "ratio", "--problem torch"], lines))


if __name__ == "__main__":
    main()
