"""DANE and GIANT, against serial transcriptions and on hard data."""

import tracemalloc

import numpy as np
import pytest
from odd_columns import OPTIONS, empty_client, larger_elsewhere, own_columns, rare, sparse, written
from scipy.optimize import root
from scipy.special import expit
from support import as_flags, assert_same_runs, contents, real_data

import detmpi
from detmpi.core.options import Values
from detmpi.methods.catalogue import METHODS
from detmpi.run.setup.limits import _VECTORS_A_CLIENT

FORMS = "dane", "dane,everyone", "giant"
TEXTBOOK = "sketch=none,downlink=none,adapt=false,tolerance=1e-10"
REG, CLIENTS, ROUNDS = 0.002, 3, 5


class Serial:
    """Logistic regression with λ‖x‖², in dense arrays."""

    def __init__(self, rows, labels, sizes, by_rows):
        self.shards = np.split(labels[:, None] * rows, np.cumsum(sizes)[:-1])
        self.weights = np.array(sizes) / sum(sizes) if by_rows else np.full(CLIENTS, 1 / CLIENTS)
        self.eye = np.eye(rows.shape[1])

    def mean(self, of_shard):
        return self.weights @ np.array([of_shard(a) for a in self.shards])

    def loss(self, x):
        return self.mean(lambda a: np.logaddexp(0, -a @ x).mean()) + REG * x @ x

    def gradient(self, a, x):
        return -a.T @ expit(-a @ x) / len(a) + 2 * REG * x

    def hessian(self, a, x):
        return a.T * (expit(a @ x) * expit(-a @ x)) @ a / len(a) + 2 * REG * self.eye

    def argmin(self, a, x, linear, mu):
        def slope(z):
            return self.gradient(a, z) + linear + mu * (z - x)

        return root(slope, x, jac=lambda z: self.hessian(a, z) + mu * self.eye, method="lm").x

    def move(self, form, x, g, mu):
        """To the clients' own minimisers, if there is no g."""

        def of_shard(a):
            if g is None:
                return self.argmin(a, x, 0, mu) - x
            if form == "giant":
                return -np.linalg.solve(self.hessian(a, x) + mu * self.eye, g)
            return self.argmin(a, x, g - self.gradient(a, x), mu) - x

        return of_shard(self.shards[0]) if form == "dane" else self.mean(of_shard)

    def share(self, x, move, slope, ladder):
        t, armijo = 1.0, 0.01 if ladder else 1e-4
        while (rise := self.loss(x + t * move) - self.loss(x)) > armijo * t * slope:
            bottom = np.clip(-t * slope / (2 * (rise - t * slope)), 0.1, 0.5)
            t *= 0.25 if ladder or not slope else 2 ** (np.round(4 * np.log2(bottom)) / 4)
        if t == 1 and slope and not ladder and rise / slope < 0.35:
            return 2 ** (np.round(4 * np.log2(-slope / (2 * (rise - slope)))) / 4)
        return t

    def run(self, form, mu, warm, ladder, remembers):
        x, pairs, shares, last = np.zeros(len(self.eye)), [], [], None
        losses = [self.loss(x)]
        for k in range(ROUNDS):
            g = self.mean(lambda a: self.gradient(a, x))  # noqa: B023
            if warm and not k:
                move, slope = self.move(form, x, None, mu), 0.0
            else:
                if last and remembers:
                    pairs.append((x - last[0], g - last[1]))
                q, alphas, last = g, [], (x, g)
                for s, y in pairs[::-1]:
                    alphas.append(s @ q / (s @ y))
                    q = q - alphas[-1] * y
                r = -self.move(form, x, q, mu)
                for (s, y), alpha in zip(pairs, alphas[::-1], strict=True):
                    r = r + (alpha - y @ r / (s @ y)) * s
                move, slope = -r, -g @ r
            shares.append(self.share(x, move, slope, ladder))
            x = x + shares[-1] * move
            losses.append(self.loss(x))
        return x, losses, shares


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("mu", "warm", "ladder", "pairs", "weights"),
    [
        (0.0, True, False, 0, "equal"),
        (0.0, False, True, 0, "rows"),
        (0.05, True, False, 20, "rows"),
    ],
)
def test_it_follows_a_serial_transcription(form, mu, warm, ladder, pairs, weights, small, train):
    path, rows, labels = small
    method = f"{form},{TEXTBOOK},mu={2 * mu},warm={warm},ladder={ladder},pairs={pairs}"
    [run] = train(
        data=path, method=method, partition="contiguous", clients=CLIENTS, penalty="l2", reg=REG,
        weights=weights, rounds=ROUNDS, step_multiplier=2,
    ).values()  # fmt: skip
    serial = Serial(rows, labels, [21, 20, 20], weights == "rows")
    x, losses, shares = serial.run(form, mu, warm, ladder, pairs)
    np.testing.assert_allclose(run["loss"], losses, rtol=1e-7)
    np.testing.assert_allclose(run["x"], x, atol=1e-6)
    if form == "dane" and not mu:
        assert min(shares) < 1  # so the search was compared too


@pytest.mark.parametrize(("form", "vectors"), list(zip(FORMS, (2, 4, 4), strict=True)))
def test_a_whole_step_costs_its_vectors_a_loss_and_a_verdict(form, vectors, small, train):
    [run] = train(data=small[0], method=f"{form},{TEXTBOOK},mu=1", clients=3, rounds=3).values()
    assert run["client_bytes"].tolist() == [8, vectors * 36 + 9, *[vectors * 72 + 9] * 2]


def test_where_every_rank_serves_dane_sends_its_solution_and_not_its_damping(small, train):
    options = {"data": small[0], "clients": 3, "rounds": 3, "exchange": "peers", "reg": 0.05}
    [run] = train(method="dane,sketch=none,downlink=none,ladder", **options).values()
    gradients, solution, losses = 2 * 72, 72, 2 * 80
    assert run["client_bytes"][2:].tolist() == [gradients + solution + losses] * 2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spoil", [rare, larger_elsewhere, empty_client, own_columns, sparse])
def test_it_reaches_the_optimum_where_clients_misjudge_columns(form, spoil, tmp_path, train):
    data, least = written(spoil, tmp_path)
    [run] = train(data=data, method=form, rounds=35, **OPTIONS).values()
    assert run["loss"][-1] == pytest.approx(least, abs=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"problem": "softmax", "intercept": True, "weights": "rows"},
        {"problem": "least-squares", "intercept": True, "reg": 0.0},
        {"penalty": "nonconvex", "reg": 0.1},
        {"wire": "float32", "sketch": "none", "downlink": "none"},
        {"sketch": "top", "tau": 4, "downlink": "natural"},
        {"problem": "quadratic", "features": 12},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_it_converges_with_other_features(options, small, train):
    given = {"clients": 3, "rounds": 150, "target": 1e-8} | options
    if "features" not in options:
        given["data"] = small[0]
    runs = train(method=list(FORMS), **given)
    assert [run["status"] for run in runs.values()] == ["converged"] * 3


def test_it_does_not_stall_once_clients_fit_some_rows_perfectly(train):
    options = {"data": real_data("w1a"), "clients": 16, "reg": 0, "intercept": True}
    runs = train(method="dane", weights="rows", target=1e-8, rounds=60, seed=[0, 1, 2], **options)
    assert {run["status"] for run in runs.values()} == {"converged"}


def test_it_trains_a_network_from_gradients_alone(small, train):
    options = {"problem": "mlp", "widths": [4, 4], "precision": "float32", "reg": 0.001}
    for run in train(data=small[0], method=list(FORMS), clients=2, rounds=8, **options).values():
        assert run["loss"][-1] < 0.7 * run["loss"][0]


def test_any_ranks_and_a_resume_give_the_same_iterates_and_rows(
    cli, tmp_path, train, train_with_stops
):
    options = OPTIONS | {"data": written(rare, tmp_path)[0], "rounds": 10, "weights": "rows"}
    options["method"] = [*FORMS, "dane,exchange=relay", "giant,ladder"]
    whole = train(**options)
    cli("run", *as_flags(options), "--out", tmp_path / "three.h5", ranks=3)
    resumed, stops = train_with_stops(**options)
    assert stops
    assert_same_runs(resumed, whole)
    for runs in contents(tmp_path / "three.h5"), resumed:
        for name, run in runs.items():
            for path in "x", "rows_read", "client_bytes":
                np.testing.assert_array_equal(run[path], whole[name][path])


@pytest.mark.parametrize("form", FORMS)
def test_it_conforms(form):
    checks = detmpi.conform(form, sketch="dither:5")
    assert all(checks.values()), checks


def test_tuning_mu_by_name_tries_each_weight_once(small, train):
    runs = train(data=small[0], method="dane,mu=tune", clients=3, rounds=4, tune=5)
    trials = [run for name, run in runs.items() if "trial=" in name]
    assert {run["step_multiplier"] for run in trials} == {1}
    assert len({run["parameters"] for run in trials}) == len(trials) == 5


@pytest.mark.parametrize("form", FORMS)
def test_the_memory_check_counts_the_clients_that_solve(form, small, train):
    """By what twelve more clients add to the peak."""
    options, peaks = {"data": small[0], "method": form, "rounds": 3, "keep_state": 0}, []
    train(clients=4, **options)  # so that imports are done
    for clients in 4, 16:
        tracemalloc.start()
        train(clients=clients, features=20_000, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    name, _, everyone = form.partition(",")
    declared = METHODS[name].vectors(Values({"everyone": True} if everyone else {}))["client"]
    assert 0.8 < (declared + _VECTORS_A_CLIENT) / (np.diff(peaks)[0] / (12 * 8 * 20_000)) < 1.6


def test_it_trains_a_pytorch_module_as_it_does_the_same_linear_model(small, train, monkeypatch):
    torch = pytest.importorskip("torch")

    def module():
        layer = torch.nn.Linear(9, 1, bias=False)
        torch.nn.init.zeros_(layer.weight)
        return layer

    monkeypatch.setattr("detmpi.problems.linear.models.Linear.has_hessian", False)
    options = {"data": small[0], "clients": 3, "weights": "rows", "penalty": "l2", "reg": 0.01}
    options |= {"method": [f"{form},sketch=none,downlink=none" for form in FORMS], "rounds": 3}
    linear = train(**options)
    for name, run in train(problem="torch", model=module, **options).items():
        assert run["loss"][-1] < 0.9 * run["loss"][0]
        np.testing.assert_allclose(run["loss"], linear[name]["loss"], rtol=1e-5)
