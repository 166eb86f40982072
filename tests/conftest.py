import itertools
from pathlib import Path

import numpy as np
import pytest
from commands import Commands
from hypothesis import settings
from support import OURS, SHARING_CORES, Printed, contents
from threadpoolctl import threadpool_limits

import detmpi
from detmpi.comm import launch
from detmpi.run.rounds import lost_cpu

launch.default_to_one_thread()
threadpool_limits(1)  # NumPy has loaded its BLAS already
lost_cpu._THREAD = Path("/nowhere")  # tests share the cores, which would mark runs at random
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def _reading_printed(capture):
    read = capture.readouterr
    capture.readouterr = lambda: type(found := read())(*map(Printed, found))
    return capture


@pytest.fixture
def capsys(capsys):
    return _reading_printed(capsys)


@pytest.fixture
def capfd(capfd):
    return _reading_printed(capfd)


@pytest.fixture
def train(tmp_path):
    """Run in this process, which is MPI with one rank, and return the file's runs."""
    numbers = itertools.count()

    def run(**options):
        options.setdefault("out", tmp_path / f"result-{next(numbers)}.h5")
        return contents(detmpi.train(detmpi.Config(**options)).path)

    return run


@pytest.fixture(scope="session")
def cli():
    """`cli("run", ..., ranks=2)` is `mpirun -n 2 detmpi run ...`, without the cost of a start.

    One rank is this process, and more are real ranks that serve every test. A test of signals, of
    how a process starts or ends, or of what it imports, launches its own with `support.OURS`.
    """
    with Commands(OURS, OURS.environment(**SHARING_CORES)) as commands:
        yield commands


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """(path, rows, labels) of a LIBSVM file with 61 rows and 9 unevenly scaled features."""
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(61, 9)) * np.linspace(0.3, 2, 9) * (rng.random((61, 9)) < 0.5)
    labels = np.where(rows.sum(axis=1) + rng.normal(size=61) > 0, 1, -1)
    path = tmp_path_factory.mktemp("data") / "small.svm"
    lines = [
        f"{label} " + " ".join(f"{j}:{value!r}" for j, value in enumerate(row, 1) if value)
        for label, row in zip(labels, rows.tolist(), strict=True)
    ]
    path.write_text("\n".join(lines) + "\n")
    return path, rows, labels
