"""Methods that take moves back, on links that alter what they send."""

from itertools import pairwise

import numpy as np
import pytest

import detmpi
from detmpi.methods.network import Network
from detmpi.methods.search import Search

LOSSY = ["rand", "top", "natural", "qsgd:1", "dither:2"]


@pytest.fixture
def options(small, tmp_path):
    np.savez(tmp_path / "d.npz", X=small[1] * np.logspace(0, 2, 9), y=small[2])
    return {"data": tmp_path / "d.npz", "clients": 3, "reg": 0.01, "penalty": "l2"}


@pytest.fixture
def trials(monkeypatch):
    """(the anchor, the point, its loss, whether it was rejected) of each round."""
    seen, judge = [], Search.judge

    def watched(self, net, f, g):
        anchor, fall = self.x_a, judge(self, net, f, g)
        seen.append((anchor, self.x, f, self.rejections))
        return fall

    monkeypatch.setattr(Search, "judge", watched)
    return seen


@pytest.mark.parametrize("link", [*(f"downlink={name}" for name in LOSSY), "wire=float32"])
@pytest.mark.parametrize("method", ["lbfgs", "det-qn,shape=identity,safeguard=false"])
def test_a_step_back_lands_between_the_anchor_and_the_rejected_point(
    method, link, options, trials, train
):
    train(method=f"{method},{link}", step_multiplier=100, rounds=12, **options)
    steps_back = [
        (rejected - anchor, after[1] - anchor)
        for (anchor, rejected, _, rejections), after in pairwise(trials)
        if rejections % 2
    ]
    assert steps_back
    for tried, kept in steps_back:
        share = kept @ tried / (tried @ tried)
        assert 0.0999 < share < 0.5001
        np.testing.assert_allclose(kept, share * tried, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "method",
    [
        *(f"{method},downlink={name}" for method in ("lbfgs", "det-qn") for name in LOSSY),
        *(f"det-qn,sketch={name}" for name in ("perm", *LOSSY)),
    ],
)
def test_no_compressor_makes_a_search_run_away(method, small, trials, train):
    options = {"data": small[0], "clients": 3, "reg": 0.01, "penalty": "l2"}
    [best] = train(method="lbfgs", rounds=30, **options).values()
    trials.clear()
    train(
        method=method, tau=2 if "rand" in method or "top" in method else None, rounds=150, **options
    )
    losses = np.array([loss for _, _, loss, _ in trials])
    assert losses.min() < best["loss"].min() + 1e-3
    assert losses[-50:].max() < 10


class Halving(detmpi.Method, compressed=False, smoothness=False, tries_points=True):
    """It tries a step, and takes every other one back."""

    def start(self, net):
        self.last = 0 * self.x

    def round(self, net):
        g = net.average(net.whole(net.gradients(self.x)))
        self.last = -self.last if self.last.any() and self.x.any() else -g / 3
        self.x = net.move(self.x, self.last)


class Anchored(Halving, keeps_anchor=True):
    pass


def test_a_plug_ins_step_back_is_not_rounded_by_the_wire(small, train, monkeypatch):
    points, gradients = [], Network.gradients
    monkeypatch.setattr(Network, "gradients", lambda net, x: points.append(x) or gradients(net, x))
    options = {"data": small[0], "wire": "float32", "clients": 2, "rounds": 2}
    [run] = train(method=Halving, **options).values()
    assert np.any(points[1] != points[1].astype(np.float32))
    assert run["client_bytes"][1] == 4 * 9 + 8 * 9
    [run] = train(method=Anchored, **options).values()
    assert run["client_bytes"][1] == 4 * 9 + 4 * 9


def test_a_plug_in_that_sends_its_steps_back_gets_no_compressed_downlink(small, train):
    options = {"data": small[0], "downlink": "dither:4", "rounds": 2}
    with pytest.raises(detmpi.InputError, match=r"takes moves back.*keeps_anchor"):
        train(method=Halving, **options)
    [run] = train(method=Anchored, **options).values()
    assert run["bytes/downlink"][0, 1] == 7
