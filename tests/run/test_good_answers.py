"""A run ends on its best point, and a small gradient alone is no answer."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from support import assert_same_runs, contents

import detmpi


class Scripted(detmpi.Method, compressed=False, smoothness=False, tries_points=True):
    """Tries these multiples of the first gradient. Most are far too long."""

    lengths = (0, 0.3, 900, 50, 0.6, -2, 700, 0.1, 0.9, 40, 60, 80, 100)

    def start(self, net):
        self.g, self.k = net.average(net.whole(net.gradients(self.x))), 0

    def round(self, net):
        self.k += 1
        self.x = net.move(self.x, -self.lengths[self.k] * self.g - self.x)


def loss_and_gradient(small, x):
    _, rows, labels = small
    margins = labels * (rows @ x)
    slopes = -labels * np.exp(-np.logaddexp(0, margins))
    return np.logaddexp(0, -margins).mean(), rows.T @ slopes / len(rows)


@pytest.mark.parametrize("every", [1, 5])
def test_each_round_holds_the_best_point_so_far(train, small, tmp_path, every):
    options = {"data": small[0], "test_data": small[0], "clients": 3, "weights": "rows", "reg": 0}
    options |= {"method": Scripted, "observe_every": every}
    [run] = (whole := train(rounds=12, **options)).values()
    points = -np.outer(Scripted.lengths, loss_and_gradient(small, np.zeros(9))[1])
    losses, gradients = map(
        np.array, zip(*(loss_and_gradient(small, x) for x in points), strict=True)
    )
    best, seen = [losses[: k + 1].argmin() for k in range(13)], [*range(0, 12, every), 12]
    assert best[-1] < 12
    assert np.flatnonzero(~np.isnan(run["loss"])).tolist() == seen
    np.testing.assert_allclose(run["loss"][seen], losses[best][seen])
    np.testing.assert_allclose(run["grad_norm2"][seen], np.sum(gradients**2, 1)[best][seen])
    np.testing.assert_allclose(run["x"], points[best[-1]])
    assert run["test_accuracy"][-1] == np.mean((small[1] @ run["x"] > 0) == (small[2] > 0))
    train(rounds=6, out=tmp_path / "r.h5", **options)
    assert_same_runs(train(rounds=12, out=tmp_path / "r.h5", resume=True, **options), whole)


def test_quasi_newton_runs_end_on_no_rejected_trial(cli, small, tmp_path):
    flags = "--clients", 3, "--weights", "rows", "--reg", 0, "--step-multiplier", 1000
    flags += "--rounds", 1, 2, 30, "--method", "lbfgs", "det-qn"
    cli("run", *flags, "--data", small[0], "--out", tmp_path / "r.h5", ranks=2)
    for name, run in contents(tmp_path / "r.h5").items():
        assert np.all(np.diff(run["loss"]) <= 1e-12), name
        assert run["loss"][-1] == pytest.approx(loss_and_gradient(small, run["x"])[0])
        assert (run["loss"][-1] < run["loss"][0]) == (run["rounds"] == 30), name


@pytest.mark.parametrize("intercept", [False, True])
def test_one_large_column_does_not_meet_the_target_alone(train, small, tmp_path, intercept):
    _, rows, labels = small
    rows = np.column_stack([rows, 1e6 * (1 + np.arange(61) % 7)])
    options = {"data": (rows, labels), "reg": 0.01, "penalty": "l2", "intercept": intercept}
    runs = train(method=["gd", "det-gd"], target=1e-6, out=tmp_path / "r.h5", **options)
    fit = LogisticRegression(C=1 / (0.02 * 61), fit_intercept=intercept, solver="newton-cholesky")
    w = fit.fit(rows, labels).coef_[0]
    least = np.logaddexp(0, -labels * fit.decision_function(rows)).mean() + 0.01 * w @ w
    assert runs["gd"]["grad_norm2"][-1] < 1e-6 * runs["gd"]["grad_norm2"][0]
    assert (runs["gd"]["status"], runs["det-gd"]["status"]) == ("finished", "converged")
    assert runs["det-gd"]["loss"][-1] == pytest.approx(least, rel=1e-4)
    first = rows.T @ labels / 122 / np.abs(rows).max(axis=0)
    expected = first @ first + intercept * (labels.mean() / 2) ** 2
    assert runs["gd"]["grad_norm2_scaled"][0] == pytest.approx(expected)
    assert detmpi.read(tmp_path / "r.h5").runs["gd"].gradient_left().min() > 1e-6


def test_well_scaled_data_stops_on_the_plain_norm(train, small):
    [run] = train(data=small[0], method="gd", target=1e-4).values()
    assert run["grad_norm2"][-1] <= 1e-4 * run["grad_norm2"][0] < run["grad_norm2"][-2]
    assert "grad_norm2_scaled" not in run


@pytest.mark.parametrize("start", [4, 16])
def test_a_dead_network_wins_no_tuning(train, start):
    rows = np.random.default_rng(0).random((120, 6))
    options = {"data": (rows, rows[:, 0] > rows[:, 1]), "problem": "mlp", "widths": [6, 6]}
    runs = train(method="gd", tune=6, target=1e-3, rounds=150, step_multiplier=start, **options)
    assert any(run["status"] == "converged" and run["loss"][-1] > 0.6 for run in runs.values())
    assert runs["gd"]["loss"][-1] < 0.3


def test_a_grown_run_has_the_longer_jobs_series(train, small, tmp_path):
    options = {"data": small[0], "method": ["gd", "lbfgs"], "observe_every": 4, "reg": 1e-3}
    train(rounds=10, out=tmp_path / "r.h5", **options)
    grown = train(rounds=19, out=tmp_path / "r.h5", resume=True, **options)
    assert_same_runs(grown, train(rounds=19, **options))
    assert np.flatnonzero(~np.isnan(grown["gd"]["grad_norm2"])).tolist() == [0, 4, 8, 12, 16, 19]
