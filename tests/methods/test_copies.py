"""A built-in method, subclassed or copied into a user's file, behaves the same."""

import inspect

import numpy as np
import pytest

import detmpi
from detmpi.methods.catalogue import METHODS
from detmpi.problems.linear.models import Linear

SAME = "x", "loss", "grad_norm2", "client_bytes", "rows_read", "bytes/uplink", "setup/client_bytes"
SAME += "gamma", "momentum", "step_over_proven", "bounded", "sketch", "rule", "shape", "parameters"


@pytest.fixture
def evaluations(monkeypatch):
    """Counts a linear problem's evaluations."""
    calls, evaluate = [], Linear.evaluate
    monkeypatch.setattr(Linear, "evaluate", lambda *a, **k: calls.append(1) or evaluate(*a, **k))
    return calls


@pytest.mark.parametrize("name", METHODS)
def test_a_subclass_and_a_copy(name, train, small, tmp_path, monkeypatch, evaluations):
    cls, module = detmpi.method_class(name), f"copy_of_{name.replace('-', '_')}"
    subclass = f"\n\nclass Sub(__import__('detmpi').method_class({name!r})):\n    pass\n"
    (tmp_path / f"{module}.py").write_text(inspect.getsource(inspect.getmodule(cls)) + subclass)
    monkeypatch.chdir(tmp_path)
    found = []
    for method in name, f"{module}:{cls.__name__}", f"{module}:Sub":
        evaluations.clear()
        [run] = train(data=small[0], clients=3, rounds=8, method=method).values()
        found.append({key: run[key] for key in SAME} | {"evaluations": len(evaluations)})
    np.testing.assert_equal(found[1], found[0])
    np.testing.assert_equal(found[2], found[0])


class Damped(detmpi.method_class("det-dasha")):
    def round(self, net):
        super().round(net)
        self.g *= 0.99


class Stated(detmpi.method_class("dasha")):
    step_size = staticmethod(lambda ell, ell_hat, omega, n, p: 0.01)


def test_a_subclass_that_changes_the_method_keeps_its_step_and_loses_its_proof(train, small):
    methods = ["det-dasha", Damped, "dasha,rule=theorem", Stated]
    parent, damped, scalar, stated = train(data=small[0], rounds=3, method=methods).values()
    assert (damped["gamma"], damped["momentum"]) == (parent["gamma"], parent["momentum"])
    assert (parent["bounded"], damped["bounded"], stated["bounded"]) == (True, False, False)
    assert (stated["gamma"], stated["momentum"]) == (0.01, scalar["momentum"])


def test_a_parameter_that_the_rule_would_overwrite_is_refused(train, small):
    class Mine(detmpi.method_class("dasha")):
        momentum = detmpi.Parameter(0.5)

    with pytest.raises(detmpi.InputError, match="its rule sets momentum"):
        train(data=small[0], method=Mine)


def test_only_moves_have_error_feedback(train, small):
    class Telling(detmpi.method_class("gd")):
        def round(self, net):
            if net.round % 2:
                assert net.broadcast(np.arange(9.0), sketch="top").tolist() == [0] * 8 + [8]
            super().round(net)
            net.values()[:] = np.nan
            assert np.isfinite(net.values()).all()

    plain, telling = train(data=small[0], method=["gd", Telling], downlink="top", rounds=9).values()
    np.testing.assert_array_equal(telling["x"], plain["x"])


class Scribbling(detmpi.Method, compressed=False):
    """Gradient descent that spoils every array of the network's once it is done with it."""

    step_size = staticmethod(lambda ell, ell_hat, omega, n, p: 1 / ell)

    def start(self, net):
        self.h_i = net.gradients(self.x).copy()

    def round(self, net):
        g = net.average(net.whole(self.h_i))
        moved = net.step(self.x, g)
        self.x[:] = moved
        gradients = net.gradients(self.x)
        self.h_i = gradients.copy()
        for used in g, moved, gradients, net.values():
            used[:] = np.nan


class MovingAfterwards(Scribbling):
    """Changes x in place after its gradient, so that the observer must not take that for x's."""

    def round(self, net):
        self.x -= self.x - net.step(self.x, net.average(net.whole(net.gradients(self.x))))


@pytest.mark.parametrize("exchange", ["gather", "reduce", "relay", "peers"])
def test_a_method_owns_the_arrays_that_it_is_given(train, small, exchange):
    methods = ["gd", Scribbling, MovingAfterwards]
    gd, *ours = train(
        data=small[0], clients=3, rounds=9, method=methods, exchange=exchange
    ).values()
    for run in ours:
        for path in "x", "x_sampled", "loss", "grad_norm2":
            np.testing.assert_allclose(run[path], gd[path], 1e-9)
