"""The memory check counts what a method declares."""

import re
import tracemalloc

import numpy as np
import pytest

import detmpi
from detmpi import InputError
from detmpi.run.setup import limits

D = 100_000


@pytest.fixture
def grant(tmp_path, monkeypatch):
    """Sets the megabytes that SLURM grants. What the tests' own process holds is left out."""
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    return lambda megabytes: monkeypatch.setenv("SLURM_MEM_PER_NODE", str(megabytes))


class Hoarding(detmpi.Method, smoothness=False):
    depth = detmpi.Parameter(2)
    past = detmpi.State("client", vectors=lambda self: self.depth)

    def start(self, net):
        self.past = np.zeros((net.local_clients, self.depth, len(self.x)))

    def round(self, net):
        pass


@pytest.mark.parametrize(
    ("lean", "greedy"),
    [("gd", "det-qn"), ("lbfgs,pairs=2", "lbfgs"), (Hoarding, Hoarding(depth=20))],
)
def test_declared_state_decides(lean, greedy, grant, small, train):
    grant(40)
    options = {"data": small[0], "features": D, "clients": 2, "rounds": 1}
    with pytest.raises(InputError, match=r"would not fit.*41.9 MB at hand"):
        train(method=greedy, **options)
    [run] = train(method=lean, **options).values()
    assert run["status"] == "finished"


@pytest.mark.parametrize("method", ["dasha", "scaffold", "det-qn", "det-gd"])
def test_the_estimate_is_near_the_peak(method, grant, small, train):
    options = {"data": small[0], "features": D, "clients": 4, "method": method, "rounds": 2}
    train(**options | {"features": 9})  # so that imports are done
    tracemalloc.start()
    train(keep_state=0, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    grant(16)
    with pytest.raises(InputError, match="would not fit") as refusal:
        train(**options)
    assert 0.75 < 1e6 * float(re.search(r"needs (\S+) MB", str(refusal.value))[1]) / peak < 1.25
