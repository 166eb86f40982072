import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.sparse import csr_array

from detmpi.core import operators
from detmpi.core.operators import Dense, Diagonal, LowRank, Repeated, lanczos
from detmpi.core.operators.gram import Woodbury
from detmpi.curvature import serialise
from detmpi.problems.quadratic import Rotated

D = 12
RNG = np.random.default_rng(3)
SCALES, BASIS = np.exp(RNG.normal(size=D)), np.linalg.qr(RNG.normal(size=(D, 3)))[0].T
MATRIX = SCALES[:, None] * (BASIS.T * [4.5, 2.5, 1.5] @ BASIS + 0.5 * np.eye(D)) * SCALES
LOW = LowRank(SCALES, BASIS, np.array([5.0, 3, 2]), 0.5)
OTHER = np.cov(RNG.normal(size=(D, 30)))
CASES = [(LOW, MATRIX), (Dense(MATRIX), MATRIX), (Diagonal(SCALES, D), np.diag(SCALES))]


@pytest.mark.parametrize(("operator", "matrix"), CASES, ids=["low rank", "dense", "diagonal"])
def test_an_operator_behaves_as_its_matrix(operator, matrix):
    back, forth = operator.halves()
    blended = 2 * np.diag(matrix.diagonal()) - 0.1 * matrix
    sandwich = operators.sandwich(operator, Rotated(SCALES))
    for ours, expected in [
        (operator.dense(), matrix),
        (operator.inverse().scaled(3).dense(), 3 * np.linalg.inv(matrix)),
        (operator.shifted(SCALES).dense(), matrix + np.diag(SCALES)),
        (operator.log_det(), np.linalg.slogdet(matrix)[1]),
        (forth(back(np.eye(D))), matrix),
        (back(np.eye(D)).T, forth(np.eye(D))),
        (serialise.unpack(*serialise.pack(operator.blend(-0.1, 2)), D).dense(), blended),
        (sandwich.diagonal(), np.diag(matrix @ Rotated(SCALES).dense() @ matrix)),
    ]:
        np.testing.assert_allclose(ours, expected, atol=1e-10)

    root = sqrtm(OTHER)
    top = np.linalg.eigvalsh(root @ matrix @ root)[-1]
    assert operators.top_of_product(operator, Dense(OTHER)) == pytest.approx(top, rel=1e-10)
    assert (
        1 - 1e-12 <= operators.top_of_product(operator, Dense(OTHER), lanczos.LOOSE) / top < 1.003
    )


def test_lanczos_finds_a_lone_eigenvalue_above_a_million_others():
    values = np.ones(10**6) + np.linspace(0, 1e-3, 10**6)
    values[123] = 1.2
    assert 1.2 <= lanczos.top(lambda v: values * v, np.copy, np.ones(10**6), lanczos.LOOSE) < 1.203


def test_woodbury_and_repeated_operators_behave_as_their_matrices():
    rows = RNG.normal(size=(5, D)) * (RNG.random((5, D)) < 0.5)
    rows[4] = rows[0]
    wide = Woodbury.of(csr_array(rows), SCALES).inverse()
    inverse = np.linalg.inv(rows.T @ rows + np.diag(SCALES))
    for operator, matrix in (wide, inverse), (Repeated(LOW, 3), np.kron(np.eye(3), MATRIX)):
        (back, forth), eye = operator.halves(), np.eye(len(matrix))
        for ours, expected in [
            (operator.apply(eye[1]), matrix[1]),
            (operator.diagonal(), matrix.diagonal()),
            (operator.inverse().scaled(3).dense(), 3 * np.linalg.inv(matrix)),
            (operator.inverse().diagonal(), np.linalg.inv(matrix).diagonal()),
            (operator.log_det(), np.linalg.slogdet(matrix)[1]),
            (forth(back(eye)), matrix),
            (serialise.unpack(*serialise.pack(operator), len(eye)).dense(), matrix),
            (operator.blend(-0.1, 2).dense(), 2 * np.diag(matrix.diagonal()) - 0.1 * matrix),
            (operators.sandwich(operator, operator).dense(), matrix @ matrix @ matrix),
        ]:
            np.testing.assert_allclose(ours, expected, atol=1e-10)
        assert operator.top() == pytest.approx(np.linalg.eigvalsh(matrix)[-1], rel=3e-3)

    total = operators.plus(wide.blend(1, 1), LOW)
    sent = serialise.unpack(*serialise.pack(total), D)
    np.testing.assert_allclose(sent.dense(), inverse + np.diag(inverse.diagonal()) + MATRIX)


def test_a_folded_operator_lies_above_the_whole():
    whole = operators.plus(Repeated(LOW, 2), Diagonal(RNG.random(2 * D), 2 * D))
    excess = np.linalg.eigvalsh(Repeated(operators.block_of(whole, 2), 2).dense() - whole.dense())
    assert -1e-12 < excess[0] <= excess[-1] < 1
