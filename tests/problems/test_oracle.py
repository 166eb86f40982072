"""Values, cohorts, batches and the bound on a row, against plain dense transcriptions."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from detmpi.core.operators import Dense, Diagonal, LowRank, Repeated, plus
from detmpi.data.shards import Shards
from detmpi.problems.linear import blocks
from detmpi.problems.linear.models import LeastSquares, Logistic, Softmax
from detmpi.problems.quadratic import Quadratic
from detmpi.problems.weighted import weighted

RNG = np.random.default_rng(3)
OFFSETS, D, REG = np.array([0, 5, 6, 40, 52]), 7, 0.2
ROWS = RNG.normal(size=(52, D)) * (RNG.random((52, D)) < 0.6)
SIGNS, CLASSES = RNG.choice([-1.0, 1.0], 52), RNG.integers(3, size=52)
SHARDS = Shards(csr_array(ROWS), SIGNS, OFFSETS)
FACTORS = np.array([0.5, 2, 0.2, 1.3])


def logistic(x, i):
    """Row i's loss and gradient."""
    margin = SIGNS[i] * ROWS[i] @ x
    return np.logaddexp(0, -margin), -SIGNS[i] * expit(-margin) * ROWS[i]


def square(x, i):
    return (ROWS[i] @ x - SIGNS[i]) ** 2 / 2, (ROWS[i] @ x - SIGNS[i]) * ROWS[i]


def cross_entropy(x, i):
    shares = softmax(x.reshape(3, D) @ ROWS[i])
    return -np.log(shares[CLASSES[i]]), np.kron(shares - np.eye(3)[CLASSES[i]], ROWS[i])


def three_classes(fewest_dense=10**9):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "FEWEST_DENSE_ENTRIES", fewest_dense)
        return Softmax(Shards(SHARDS.matrix, CLASSES.astype(float), OFFSETS), REG, outputs=3)


CASES = {
    "logistic": (Logistic(SHARDS, REG), logistic, np.ones(4)),
    "least squares": (LeastSquares(SHARDS, REG), square, np.ones(4)),
    "softmax": (three_classes(), cross_entropy, np.ones(4)),
    "partly dense softmax": (three_classes(30), cross_entropy, np.ones(4)),
    "weighted": (weighted(Logistic(SHARDS, REG), FACTORS), logistic, FACTORS),
}


def points_for(problem):
    return np.random.default_rng(1).normal(size=(4, problem.dimension))


def plainly(case, x, client, rows=slice(None)):
    _, of_row, factors = CASES[case]
    own = np.arange(*OFFSETS[client : client + 2])[rows]
    losses, gradients = zip(*(of_row(x, i) for i in own), strict=True)
    value = np.mean(losses) + REG * np.sum(x**2 / (1 + x**2))
    gradient = np.mean(gradients, axis=0) + REG * 2 * x / (1 + x**2) ** 2
    return factors[client] * value, factors[client] * gradient


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("batch", [None, 1, 11])
def test_samples_follow_the_formula_and_leave_the_values(case, batch):
    problem = CASES[case][0]
    points = points_for(problem)
    found, gradients = problem.evaluate(points[3])
    for clients in (np.array(some, int) for some in ([], [1], [0, 2, 3], range(4))):
        sizes = np.diff(OFFSETS)[clients, None]
        rows = batch and np.random.default_rng(0).integers(sizes, size=(len(clients), batch))
        asked = points[0], points[clients], points[1], points[2], points[0], points[clients]
        answers = [problem.evaluate(x, clients, rows)[1] for x in asked[:2]]
        answers += problem.sampled_pair(*asked[2:4], clients, rows)
        answers += problem.sampled_pair(*asked[4:], clients, rows)
        for x, answer in zip(asked, answers, strict=True):
            assert answer.shape == (len(clients), problem.dimension)
            for at, client in enumerate(clients):
                own = rows[at] if batch else slice(None)
                expected = plainly(case, x if x.ndim == 1 else x[at], client, own)[1]
                np.testing.assert_allclose(answer[at], expected, atol=1e-14)
    values, expected = zip(*(plainly(case, points[3], client) for client in range(4)), strict=True)
    np.testing.assert_allclose(gradients, expected, atol=1e-14)
    np.testing.assert_allclose(found, values, rtol=1e-14)


@pytest.mark.parametrize("case", ["logistic", "least squares", "softmax", "weighted", "quadratic"])
def test_a_client_answers_alike_alone_in_a_cohort_and_among_all(case):
    problem = CASES[case][0] if case in CASES else Quadratic(D, 10, 0.5, range(4), 4)
    points = points_for(problem)
    values, gradients = problem.evaluate(points[0])
    for client in range(4):
        [value], [gradient] = problem.of(client).evaluate(points[0])
        np.testing.assert_array_equal(gradient, gradients[client])
        assert value == values[client]
    cohort = np.array([1, 3])
    np.testing.assert_allclose(
        problem.evaluate(points[cohort], cohort)[1],
        [problem.of(client).evaluate(points[client])[1][0] for client in cohort],
        atol=1e-14,
    )
    np.testing.assert_array_equal(problem.evaluate(points[0])[0], values)


@pytest.mark.parametrize("case", CASES)
def test_smoothness_bounds_the_hessian_and_is_attained(case):
    """Softmax attains it where two classes share all the probability; for that, one row."""
    problem = CASES[case][0]
    bound, alone, d = problem.smoothness(1).dense(), problem.of(1), problem.dimension
    two_classes = np.append(np.zeros(d - D), -30 * ROWS[5] / (ROWS[5] @ ROWS[5])) * (d > D)
    direction = np.kron([1, -1, 0] if d > D else 1, ROWS[5])

    def hessian(x):
        changes = [alone.evaluate(x + h)[1] - alone.evaluate(x - h)[1] for h in 1e-5 * np.eye(d)]
        return np.vstack(changes) / 2e-5

    for x in points_for(problem):
        assert np.linalg.eigvalsh(bound - hessian(x))[0] > -1e-8
    np.testing.assert_allclose(hessian(two_classes) @ direction, bound @ direction, atol=1e-7)


LOW_RANK = LowRank(1 + RNG.random(D), np.linalg.qr(ROWS[:4].T)[0].T, np.arange(2.0, 6), 0.7)
NORMS = [Diagonal(2.0, D), Diagonal(RNG.random(D), D), Dense(ROWS.T @ ROWS), LOW_RANK]


@pytest.mark.parametrize(
    ("case", "norm", "curvature"),
    [
        *(("logistic", norm, 1 / 4) for norm in NORMS),
        ("logistic", LOW_RANK.blend(0.3, 2), 1 / 4),
        ("weighted", plus(LOW_RANK, NORMS[1]), FACTORS[2] / 4),
        ("softmax", Repeated(LOW_RANK, 3), np.eye(3) / 2),
        ("softmax", Diagonal(np.tile(NORMS[1].entries, 3), 3 * D), np.eye(3) / 2),
    ],
)
def test_row_top_is_the_top_of_the_worst_rows_bound(case, norm, curvature):
    bounds = [np.kron(curvature, np.outer(row, row)) for row in ROWS[6:40]]
    tops = [np.linalg.eigvals(norm.dense() @ bound).real.max() for bound in bounds]
    assert CASES[case][0].row_top(2, norm) == pytest.approx(max(tops))
