"""A method that needs no L pays nothing for it."""

import sys
import tracemalloc

import pytest
from support import OURS

import detmpi
from detmpi import InputError
from detmpi.run.setup import steps


class Plain(detmpi.Method, smoothness=False, compressed=False, tosses_coin=False):
    def start(self, net):
        pass

    def round(self, net):
        self.x = net.step(self.x, net.average(net.whole(net.gradients(self.x))))


@pytest.fixture
def peaks(monkeypatch):
    """The bytes that each call of `Steps` allocates."""
    found = []

    def traced(function):
        def call(*arguments):
            tracemalloc.start()
            try:
                return function(*arguments)
            finally:
                found.append(tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()

        return call

    for name in "__init__", "find", "install":
        monkeypatch.setattr(steps.Steps, name, traced(getattr(steps.Steps, name)))
    return found


def test_a_network_gets_no_estimate_message_solver_or_vector(train, small, peaks, monkeypatch):
    monkeypatch.delattr(steps, "curvature_for")
    for solver in "scipy.optimize", "scipy.linalg", "scipy.sparse.linalg":
        monkeypatch.setitem(sys.modules, solver, None)  # so that importing it fails
    runs = train(
        data=small[0], problem="mlp", widths=[400, 400], clients=2, rounds=1,
        method=[Plain, "lbfgs,pairs=1"], exchange=["gather", "peers"],
    )  # fmt: skip
    assert len(runs) == 4
    for run in runs.values():
        assert (run["status"], run["gamma"], run["step_geomean"]) == ("finished", 1, 1)
        assert run["setup/uplink"].sum() == run["setup/downlink"].sum() == 0
        assert run["setup/round_trips"] == 0
        assert list(run["grad_norm2_d"]) == list(run["grad_norm2"])
        assert 0 < max(peaks) < len(run["x"])  # under a byte for each weight


def test_listing_the_methods_imports_no_solver():
    """Beyond those that an old SciPy imports with its sparse matrices."""
    code = "import sys, scipy.sparse; before = {*sys.modules}\n"
    code += "import detmpi.methods.catalogue; print(*sys.modules.keys() - before)"
    modules = OURS.launch(0, "-c", code).stdout.split()
    assert "detmpi.methods.det_local" in modules
    assert not {"scipy.linalg", "scipy.optimize"} & set(modules)


def test_only_a_run_that_needs_l_is_refused_for_its_size(small, tmp_path, monkeypatch):
    def run(method, rounds):
        options = {"data": small[0], "clients": 2, "out": tmp_path / f"{method}.h5", "resume": True}
        return detmpi.train(detmpi.Config(method=method, rounds=rounds, **options)).runs[0]

    run("lbfgs", 2), run("det-gd", 2)  # both store --smoothness dense
    monkeypatch.setattr("detmpi.curvature.smoothness.MOST_DENSE_FEATURES", 3)
    assert run("lbfgs", 4).rounds == 4
    with pytest.raises(InputError, match="smoothness matrices would not fit"):
        run("det-gd", 4)
