"""lbfgs and det-qn: against a transcription with a dense H, against SciPy, and at their edges."""

from collections import Counter

import numpy as np
import pytest
import serial
from scipy.optimize import lsq_linear, minimize
from support import as_flags, assert_same_runs, contents, real_data

from detmpi.compress.base import Draw
from detmpi.compress.dither import Dither
from detmpi.core.randomness import Purpose, child, stream
from detmpi.methods.sampling import DRAWS_A_ROUND
from detmpi.methods.search import Search

BOTH = ["lbfgs", "det-qn"]


@pytest.fixture
def saved(tmp_path):
    def save(rows, labels):
        np.savez(tmp_path / "data.npz", X=rows, y=labels)
        return tmp_path / "data.npz"

    return save


def bfgs(initial, pairs):
    h, identity = initial, np.eye(len(initial))
    for s, y in pairs:
        v = identity - np.outer(y, s) / (s @ y)
        h = v.T @ h @ v + np.outer(s, s) / (s @ y)
    return h


def dithered(rows, bits, purpose, k):
    sketch = Dither(rows.shape[1], bits)
    draw = Draw(child(stream(0, purpose, 0), k * DRAWS_A_ROUND), 0)
    return sketch.decode(sketch.encode(rows, draw), draw)


def transcription(problem, rounds, memory, w=None):
    """det-qn on 2 to 7 clients with this W, or lbfgs. Gives losses, x and the cases that arose."""
    x, losses, pairs, seen = np.zeros(problem.d), [], [], Counter()
    compressed, w = w is not None, np.eye(problem.d) if w is None else w
    units = np.sqrt(np.diag(np.linalg.inv(w)))
    scale = 2.0 ** np.rint(np.log2(units / units.max()))
    seen["scaled"] = np.ptp(scale)
    g_i, moves = np.zeros((problem.n, problem.d)), np.zeros((2, problem.d))
    bits = wanted = 4
    best, rejections, x_a, f_a, g_a = x, 0, None, None, None
    for k in range(rounds + 1):
        f, at_x = problem.loss(x), problem.gradients(x)
        if compressed:
            at_x = g_i + dithered((at_x - g_i) / scale, bits + 1, Purpose.SKETCH, k + 1) * scale
        g = at_x.mean(axis=0)
        losses.append(min([f, *losses]))  # a run records its best point so far
        best = x if f == losses[-1] else best
        if k == rounds:
            break
        if k == 0:
            h = w * (min(1, 2 * max(f, 1) / (g @ w @ g)) if compressed else 1 / np.linalg.norm(g))
        else:
            s, y = x - x_a, g - g_a
            slope = g_a @ s
            curved = s @ y > 1e-4 * abs(slope) and f - f_a < 100 * abs(slope)
            if curved:
                pairs = [*pairs, (s, y)][-memory:]
                fits = [np.array([y @ w @ y, y @ y]) / (s @ y) for s, y in pairs]
                a, b = (
                    lsq_linear(np.array(fits), np.ones(len(fits)), (0, np.inf), "bvls").x
                    if len(fits) > 2
                    else (1, 0)
                )
                h = a * w + b * np.eye(problem.d)
                h, seen["mixed"] = h * (s @ y) / (y @ h @ y), seen["mixed"] + (a * b > 0)
            rejections = 0 if f <= f_a + 1e-4 * min(slope, 0) else rejections + 1
            poor = not rejections and (f - f_a) / slope < 0.25
            if not rejections and not curved:
                h, seen["stretched"] = 4 * h, 1
            wanted = max(4, wanted + (2 if rejections else 1 if poor else -max(wanted - 4, 1) / 8))
            seen.update({f"rejected {min(rejections, 2)}": 1, "poor": poor})
        if not rejections:
            x_a, f_a, g_a, g_i = x, f, g, at_x
        steps_back = rejections and not (rejections % 2 == 0 and curved)
        if steps_back:
            t = np.clip(-slope / (2 * (f - f_a - slope)), 0.1, 0.5)
            move = (float(np.float16(t)) if compressed else t) * s
        else:
            move = -bfgs(h, pairs) @ g_a
        if compressed and not steps_back:
            gram = moves @ moves.T
            weights = np.linalg.pinv(gram + 1e-4 * np.diag(np.diag(gram))) @ moves @ (move * scale)
            known = weights.astype(np.float16).astype(float) @ moves
            sent = known + dithered((move * scale - known)[None], bits, Purpose.DOWNLINK, k + 1)[0]
            move = sent / scale
        moves = np.array([move * scale, moves[1 if rejections else 0]])
        x, bits = x_a + move, min(int(wanted), 16)
    return losses, best, +seen


class Stable(serial.Logistic):
    def loss(self, x):
        misfit = np.mean([np.logaddexp(0, -b * (a @ x)).mean() for a, b in self.shards])
        return misfit + self.reg * np.sum(x**2 / (1 + x**2))


@pytest.mark.parametrize(
    ("method", "spread", "reg", "cases"),
    [
        ("lbfgs", 0, 0.01, set()),
        ("lbfgs", 2, 0.05, {"rejected 1", "rejected 2"}),
        ("det-qn,shape=inverse", 0, 0.01, {"poor", "mixed", "rejected 1"}),
        ("det-qn,shape=diag", 1, 0.01, {"scaled", "rejected 1"}),
    ],
)
def test_iterates_follow_the_transcription(method, spread, reg, cases, small, saved, train):
    rows, labels = small[1] * np.logspace(0, spread, 9), small[2]
    problem = Stable(rows, labels, 3, reg)
    w = serial.shape(method.partition("=")[2], problem.smoothness) if "," in method else None
    losses, x, seen = transcription(problem, 14, 3, w)
    options = {"clients": 3, "partition": "contiguous", "reg": reg, "rounds": 14}
    method += "" if w is None else ",sketch=dither:4,downlink=dither:4,safeguard=false"
    [run] = train(data=saved(rows, labels), method=f"{method},pairs=3", **options).values()
    assert cases <= seen.keys()
    np.testing.assert_allclose(run["loss"], losses, rtol=1e-10)
    np.testing.assert_allclose(run["x"], x, rtol=0, atol=1e-10)


def test_every_byte_is_counted(small, saved, train):
    """9 values of 4 bits take 7 bytes, a loss 8, an error 1, a header 5, and the scales 1 + 3."""
    data = saved(np.sign(small[1] - 0.1) * [1, 1, 1, 2, 2, 2, 4, 4, 4], small[2])
    runs = train(data=data, clients=8, method=BOTH, rounds=2, reg=0.01)
    assert runs["lbfgs"]["client_bytes"].tolist() == [8 + 72, 8 + 144, 8 + 144]
    assert runs["det-qn"]["client_bytes"].tolist() == [4 + 8, 5 + 7 + 8, 7 + 1 + 5 + 7 + 8]
    for run in runs.values():
        assert not run["setup/uplink"].any() and not run["setup/downlink"].any()
        assert not run["bounded"]


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_change_neither_iterates_nor_a_clients_cost(
    ranks, cli, small, saved, train, tmp_path
):
    data = saved(small[1] * np.logspace(0, 2, 9), small[2])
    methods = [*BOTH, "lbfgs,exchange=relay", "det-qn,exchange=relay", "det-qn,exchange=reduce"]
    methods += ["lbfgs,downlink=rand", "det-qn,sketch=rand"]
    options = {"data": data, "clients": 5, "method": methods, "rounds": 20, "reg": 0.01}
    alone = train(**options)
    cli("run", *as_flags(options), "--out", tmp_path / "r.h5", ranks=ranks)
    for name, run in contents(tmp_path / "r.h5").items():
        np.testing.assert_allclose(run["x"], alone[name]["x"], rtol=0, atol=1e-9 * ("red" in name))
        np.testing.assert_array_equal(run["client_bytes"], alone[name]["client_bytes"])


def test_resume_is_exact(small, saved, train, train_with_stops):
    data = saved(small[1] * np.logspace(0, 2, 9), small[2])
    options = {"data": data, "clients": 3, "reg": 0.01, "rounds": 30}
    options["method"] = ["lbfgs,pairs=4", "det-qn,pairs=4", "lbfgs,downlink=top"]
    resumed, stops = train_with_stops(**options)
    assert stops >= 4
    assert_same_runs(resumed, train(**options))


@pytest.mark.parametrize(
    "options",
    [{}, {"wire": "float32"}, {"problem": "quadratic", "features": 12}, {"clients": 1, "reg": 1}],
    ids=str,
)
def test_a_run_stays_at_the_minimum_long_after_it_got_there(options, train):
    for run in train(**{"clients": 4, "method": BOTH, "rounds": 300} | options).values():
        assert run["status"] == "finished"
        assert run["grad_norm2"][100:].max() < 1e-16 * run["grad_norm2"][0]


def test_more_bits_carry_det_qn_through_correlated_columns(saved, train):
    """No scaling of columns helps here, and 4 bits drown the flat directions."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(20, 20)))[0]
    rows = rng.normal(size=(400, 20)) * np.logspace(-1, 2, 20) @ rotation
    options = {"problem": "least-squares", "clients": 2, "reg": 1e-4, "target": 1e-14}
    data = saved(rows, rng.normal(size=400))
    run = train(data=data, method="det-qn", rounds=600, **options)["det-qn"]
    assert run["status"] == "converged"
    assert run["client_bytes"].max() > 2 * run["client_bytes"][1] - 17


class Wall:
    """Nearly flat up to a minimum, where it rises so steeply that a long move overflows."""

    dimension = 3

    def __init__(self, client):
        self.shift = 30 + client.index + np.arange(3)

    def value_and_gradient(self, x):
        wall = np.exp(x - self.shift)
        return np.sum(wall - x), wall - 1


@pytest.mark.parametrize("method", BOTH)
def test_a_move_that_overflows_is_taken_back(train, method, monkeypatch):
    tried, judge = [], Search.judge
    monkeypatch.setattr(
        Search, "judge", lambda s, net, f, g: tried.append(f) or judge(s, net, f, g)
    )
    [run] = train(problem=Wall, clients=2, method=method, target=1e-16).values()
    assert run["status"] == "converged"
    assert not np.max(tried) < 1e30
    np.testing.assert_allclose(run["x"], 30 + np.arange(3) - np.log(0.5 + 0.5 / np.e))


class Slope:
    """No curvature until a minimum that is a million moves of length 1 away."""

    dimension = 1

    def __init__(self, client):
        pass

    def value_and_gradient(self, x):
        beyond = np.maximum(x - 1e6, 0)
        return np.sum(beyond**2 / 2e6 - x), beyond / 1e6 - 1


def test_moves_grow_where_there_is_no_curvature(train):
    for run in train(problem=Slope, clients=1, method=BOTH, target=1e-16, rounds=60).values():
        np.testing.assert_allclose(run["x"], 2e6)


def test_a_start_at_a_stationary_point_stays_there(saved, train):
    data = saved(np.array([[1.0, 2], [1, 2]]), np.array([1, -1]))
    for run in train(data=data, clients=1, method=BOTH, rounds=5).values():
        assert not run["x"].any()


def test_they_train_a_network_without_estimating_its_smoothness(small, train):
    options = {"problem": "mlp", "widths": [6, 4], "clients": 3, "reg": 1e-4, "rounds": 60}
    for run in train(data=small[0], method=BOTH, **options).values():
        assert run["loss"].min() < 0.2 * run["loss"][0]
        assert not run["setup/uplink"].any()


def scipy_evaluations(problem, target):
    norms = []

    def both(x):
        gradient = problem.gradients(x).mean(axis=0)
        norms.append(gradient @ gradient)
        return problem.loss(x), gradient

    settings = {"maxcor": 20, "ftol": 0, "gtol": 1e-8}
    minimize(both, np.zeros(problem.d), jac=True, method="L-BFGS-B", options=settings)
    return 1 + np.flatnonzero(np.array(norms) <= target * norms[0])[0]


def test_lbfgs_is_as_good_as_scipy_and_det_qn_far_cheaper(saved, train):
    rng = np.random.default_rng(1)
    rows = 1.0 * (rng.random((1600, 128)) < np.logspace(-2.5, -0.3, 128))
    labels = np.sign(rows @ rng.normal(size=128) + rng.normal(size=1600))
    evaluations = scipy_evaluations(Stable(rows, labels, 8, 1e-3), 1e-6)
    options = {"clients": 8, "partition": "contiguous", "reg": 1e-3, "target": 1e-6}
    runs = train(data=saved(rows, labels), method=BOTH, **options)
    assert [run["status"] for run in runs.values()] == ["converged"] * 2
    assert runs["lbfgs"]["rounds"] + 1 <= 1.25 * evaluations
    assert runs["det-qn"]["client_bytes"].sum() <= evaluations * (16 * 128 + 8) / 10


def test_det_qn_converges_on_unscaled_columns(train):
    options = {"clients": 16, "reg": 1e-3, "target": 1e-12, "rounds": 100}
    run = train(data=real_data("breast-cancer"), method="det-qn", **options)["det-qn"]
    assert run["status"] == "converged"
