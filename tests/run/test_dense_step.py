"""The product with a dense step."""

import numpy as np
import pytest

from detmpi.core.operators.explicit import Dense
from detmpi.run.setup.dense_step import dense_step


@pytest.mark.parametrize("d", [1, 3, 4, 5, 8, 9, 12, 123])
def test_it_is_the_matrix_times_any_array(d):
    rows = np.random.default_rng(d).normal(size=(d, d))
    step = dense_step(0.3, Dense(matrix := rows + rows.T))
    step(np.full(d, np.nan))  # which must leave no trace
    for g in rows[0], rows[:, 0], rows[0].astype("f4"), rows:
        np.testing.assert_allclose(step(g), 0.3 * g.astype(float) @ matrix, atol=1e-12)
