"""--intercept, against scikit-learn and against plain dense formulas."""

from functools import partial

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from support import as_flags, assert_same_runs, contents

import detmpi
from detmpi.core.options import Values
from detmpi.data.shards import Shards
from detmpi.problems import catalogue
from detmpi.problems.base import ProblemSpec
from detmpi.report.analysis.objectives import objectives

REG = 0.03
POOLED = {"intercept": True, "penalty": "l2", "weights": "rows", "reg": REG}
RNG = np.random.default_rng(2)
ROWS = (1 + RNG.normal(size=(90, 4))) * [1, 3, 0.5, 1] * (RNG.random((90, 4)) < 0.8)
SCORES = (ROWS - ROWS.mean(axis=0)) @ RNG.normal(size=(4, 3)) + RNG.gumbel(size=(90, 3)) + [2, 0, 1]
LABELS = {
    "logistic": np.where(SCORES[:, 0] > 0, 1.0, -1.0),
    "least-squares": SCORES[:, 0] + 50,
    "softmax": SCORES.argmax(axis=1).astype(float),
}


def scikit_learns(problem, rows=ROWS):
    """Its fitted model, and that model's x."""
    if problem == "least-squares":
        model = Ridge(2 * REG * len(rows))
    else:
        model = LogisticRegression(C=1 / (2 * REG * len(rows)), solver="newton-cg", tol=1e-13)
    model.fit(rows, LABELS[problem])
    return model, np.c_[np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)].ravel()


@pytest.mark.parametrize("problem", LABELS)
def test_it_reaches_scikit_learns_optimum_on_any_partition(train, tmp_path, problem):
    labels, folder = LABELS[problem], tmp_path / "clients"
    folder.mkdir()
    for client, own in enumerate(np.split(labels.argsort(), [7, 60])):
        np.savez(folder / f"{client}.npz", X=ROWS[own], y=labels[own])
    options = POOLED | {"problem": problem, "method": "lbfgs", "target": 1e-20}
    partitions = ["shuffle", "contiguous", "dirichlet:0.3"]
    runs = train(data=(ROWS, labels), clients=7, partition=partitions, **options)
    runs |= train(data=folder, **options)
    assert len(runs) == 4
    for run in runs.values():
        np.testing.assert_allclose(run["x"], scikit_learns(problem)[1], atol=1e-6)


@pytest.mark.parametrize("problem", LABELS)
@pytest.mark.parametrize("scale", ["rows", "columns"])
def test_the_ones_follow_scaling_and_padding_in_the_test_set_too(train, tmp_path, problem, scale):
    data = ROWS, LABELS[problem]
    prepared = detmpi.prepare(data, tmp_path / "rows.detmpi")
    options = POOLED | {"problem": problem, "scale": scale, "features": 6, "test_data": data}
    run = train(data=prepared, method="lbfgs", target=1e-20, **options)["lbfgs"]
    sizes = np.linalg.norm(ROWS, axis=1)[:, None] if scale == "rows" else np.abs(ROWS).max(axis=0)
    scaled = np.pad(ROWS / sizes, [(0, 0), (0, 2)])
    model, x = scikit_learns(problem, scaled)
    np.testing.assert_allclose(run["x"], x, atol=1e-6)
    if problem == "least-squares":
        errors = model.predict(scaled) - LABELS[problem]
        assert run["test_loss"][-1] == pytest.approx(np.mean(errors**2) / 2)
    else:
        assert run["test_accuracy"][-1] == model.score(scaled, LABELS[problem])


def test_a_threshold_far_from_zero_needs_one(train):
    data = np.linspace(36, 39.8, 20)[:, None], np.arange(20) // 10
    options = {"data": data, "test_data": data, "method": "lbfgs", "reg": 0}
    assert train(**options)["lbfgs"]["test_accuracy"][-1] == 0.5
    assert train(**options, intercept=True)["lbfgs"]["test_accuracy"][-1] == 1


OFFSETS = np.array([0, 1, 30, 90])


def built(problem, labels, **options):
    config = detmpi.Config(problem=problem, intercept=True, **options)
    shards = Shards(csr_array(ROWS), labels, OFFSETS)
    facts = {"label_mapping": '{"last class": 2}'}
    spec = ProblemSpec(Values(vars(config) | {"reg": REG}), range(3), shards, facts)
    return catalogue.declaration(problem).load().build(spec)


def plainly(problem, x, rows):
    """The value and the gradient on these rows, with the nonconvex penalty."""
    a, b, weights = ROWS[rows], LABELS[problem][rows, None], x.reshape(-1, 5)
    w = weights[:, :-1]
    scores = a @ w.T + weights[:, -1]
    if problem == "logistic":
        losses, slopes = np.logaddexp(0, -b * scores), -b * expit(-b * scores)
    elif problem == "least-squares":
        losses, slopes = (scores - b) ** 2 / 2, scores - b
    else:
        right = b == np.arange(3)
        losses, slopes = logsumexp(scores, axis=1) - scores[right], softmax(scores, axis=1) - right
    of_w = slopes.T @ a / len(a) + 2 * REG * w / (1 + w**2) ** 2
    return losses.mean() + REG * np.sum(w**2 / (1 + w**2)), np.c_[of_w, slopes.mean(axis=0)].ravel()


@pytest.mark.parametrize("name", LABELS)
def test_values_gradients_and_batches_follow_the_formula(name):
    problem, close = built(name, LABELS[name]), partial(np.testing.assert_allclose, atol=1e-12)
    points, own = RNG.normal(size=(2, problem.dimension)), np.split(np.arange(90), OFFSETS[1:-1])
    values, gradients = zip(*(plainly(name, points[0], rows) for rows in own), strict=True)
    close(problem.evaluate(points[0])[1], gradients)
    close(problem.evaluate(points[0])[0], values)
    close(problem.of(2).evaluate(points[0])[1][0], gradients[2])
    cohort, batches = np.array([1, 2]), np.array([[0, 5, 5], [59, 3, 8]])
    for rows, picked in (None, own[1:]), (batches, OFFSETS[cohort, None] + batches):
        expected = np.array([[plainly(name, x, some)[1] for some in picked] for x in points])
        close(problem.sampled_pair(*points, cohort, rows), expected)
        close(problem.evaluate(points[0], cohort, rows)[1], expected[0])
        close(problem.evaluate(points, cohort, rows)[1], expected[[0, 1], [0, 1]])


@pytest.mark.parametrize("name", LABELS)
def test_smoothness_bounds_the_hessian(name):
    problem = built(name, LABELS[name])
    alone, steps = problem.of(1), 1e-5 * np.eye(problem.dimension)
    for x in 0 * steps[0], RNG.normal(size=problem.dimension):
        changes = [alone.evaluate(x + h)[1] - alone.evaluate(x - h)[1] for h in steps]
        hessian = np.vstack(changes) / 2e-5
        assert np.linalg.eigvalsh(problem.smoothness(1).dense() - hessian)[0] > -1e-7


def test_a_large_intercept_costs_the_loss_no_digits():
    problem = built("least-squares", np.full(90, 1e9 + 1), penalty="l2")
    values, _ = problem.evaluate(np.array([0, 0, 0, 0, 1e9]))
    np.testing.assert_allclose(values, 0.5, rtol=1e-14)


def test_it_samples_and_resumes_on_two_ranks_as_on_one(cli, train, small, tmp_path):
    options = {"data": small[0], "test_data": small[0], "weights": "rows", "method": "det-marina"}
    options |= {"clients": 5, "partition": "dirichlet:1", "participation": 0.6, "batch": 3}
    options |= {"observe_every": 1, "intercept": True}
    out = tmp_path / "grown.h5"
    train(**options, rounds=10, out=out)
    with pytest.raises(detmpi.InputError, match="--intercept was"):
        train(**options | {"intercept": False}, rounds=30, out=out, resume=True)
    cli("run", *as_flags(options), "--rounds=30", "--resume", "--out", out, ranks=2)
    assert_same_runs(contents(out), train(**options, rounds=30), tolerance=1e-13)


def test_a_report_keeps_it_apart_from_the_plain_objective(train, tmp_path):
    """With balanced labels the two share their first loss and gradient."""
    paths = [tmp_path / "plain.h5", tmp_path / "intercept.h5"]
    for intercept, out in zip([False, True], paths, strict=True):
        train(data=(ROWS, np.arange(90) % 2), method="gd", rounds=1, intercept=intercept, out=out)
    plain, other = objectives(list(map(detmpi.read, paths)))
    assert "logistic, intercept, " in other.title() and "intercept" not in plain.title()


@pytest.mark.parametrize("problem", ["mlp", "quadratic", "mine:factory"])
def test_other_problems_refuse_it(problem):
    with pytest.raises(detmpi.InputError, match="takes no --intercept"):
        detmpi.Config(problem=problem, intercept=True)


def test_tiny_columns_are_badly_scaled_beside_its_ones(train, capsys):
    for intercept in False, True:
        train(data=(ROWS * 1e-6, LABELS["logistic"]), method="gd", rounds=1, intercept=intercept)
        assert ("badly scaled" in capsys.readouterr().err) == intercept
