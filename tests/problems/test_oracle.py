"""Values, cohorts, batches and the bound on a row, against plain dense transcriptions."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from detmpi.data.shards import Shards
from detmpi.operators import Dense, Diagonal, LowRank
from detmpi.problems.base import Problem
from detmpi.problems.linear import LeastSquares, Logistic
from detmpi.problems.quadratic import Quadratic

RNG = np.random.default_rng(3)
OFFSETS, D, REG = np.array([0, 5, 6, 40, 52]), 7, 0.2
ROWS = RNG.normal(size=(52, D)) * (RNG.random((52, D)) < 0.6)
LABELS = RNG.choice([-1.0, 1.0], 52)
SHARDS = Shards(csr_array(ROWS), LABELS, OFFSETS)
POINTS = RNG.normal(size=(4, D))
# A row's loss and its derivative, from ⟨a, x⟩ and the label.
LOSSES = {
    Logistic: (lambda z, b: np.logaddexp(0, -b * z), lambda z, b: -b * expit(-b * z)),
    LeastSquares: (lambda z, b: (z - b) ** 2 / 2, lambda z, b: z - b),
}


def plainly(kind, x, client, rows=slice(None)):
    own = np.arange(*OFFSETS[client : client + 2])[rows]
    loss, slope = (part(ROWS[own] @ x, LABELS[own]) for part in LOSSES[kind])
    value = loss.mean() + REG * np.sum(x**2 / (1 + x**2))
    return value, slope @ ROWS[own] / len(own) + REG * 2 * x / (1 + x**2) ** 2


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("clients", [[], [1], [0, 2, 3]])
@pytest.mark.parametrize("batch", [None, 1, 11])
@pytest.mark.parametrize("shared", [False, True])
def test_sampled_gradients_follow_the_formula_and_leave_the_values(kind, clients, batch, shared):
    problem, clients = kind(SHARDS, REG), np.array(clients, int)
    problem.gradients(POINTS[3])
    sizes = np.diff(OFFSETS)[clients, None]
    rows = batch and np.random.default_rng(0).integers(sizes, size=(len(clients), batch))
    sampled = problem.sampled_gradients(POINTS[0] if shared else POINTS[clients], clients, rows)
    assert sampled.shape == (len(clients), D)
    for at, client in enumerate(clients):
        own = rows[at] if batch else slice(None)
        expected = plainly(kind, POINTS[0 if shared else client], client, own)[1]
        np.testing.assert_allclose(sampled[at], expected, atol=1e-14)
    values = [plainly(kind, POINTS[3], client)[0] for client in range(4)]
    np.testing.assert_allclose(problem.last_values(), values, rtol=1e-14)
    assert problem.last_loss() == pytest.approx(sum(values), rel=1e-14)


@pytest.mark.parametrize(
    "problem",
    [Logistic(SHARDS, REG), LeastSquares(SHARDS, REG), Quadratic(D, 10, 0.5, range(4), 4)],
    ids=lambda problem: type(problem).__name__,
)
def test_a_client_answers_alike_alone_in_a_cohort_and_among_all(problem):
    gradients, values = problem.gradients(POINTS[0]), problem.last_values()
    for client in range(4):
        alone = problem.of(client)
        np.testing.assert_array_equal(alone.gradients(POINTS[0])[0], gradients[client])
        assert alone.last_values() == values[client]
    cohort = np.array([1, 3])
    np.testing.assert_allclose(
        problem.sampled_gradients(POINTS[cohort], cohort),
        Problem.sampled_gradients(problem, POINTS[cohort], cohort),
        atol=1e-14,
    )
    np.testing.assert_array_equal(problem.last_values(), values)


LOW_RANK = LowRank(1 + RNG.random(D), np.linalg.qr(POINTS.T)[0].T, np.arange(2.0, 6), 0.7)


@pytest.mark.parametrize(
    "norm",
    [
        Diagonal(2.0, D),
        Diagonal(RNG.random(D), D),
        Dense(ROWS.T @ ROWS),
        LOW_RANK,
        LOW_RANK.blend(0.3, 2),
    ],
)
def test_row_top_is_the_top_of_the_worst_rows_hessian(norm):
    hessians = [np.outer(row, row) / 4 for row in ROWS[6:40]]
    tops = [np.linalg.eigvals(norm.dense() @ hessian).real.max() for hessian in hessians]
    assert Logistic(SHARDS, REG).row_top(2, norm) == pytest.approx(max(tops))
