"""DASHA's kernel."""

from types import SimpleNamespace

import numpy as np
import pytest

from detmpi.jit.load import compiled
from detmpi.methods.innovation import innovation


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "C")])
def test_it_has_the_bits_of_its_formula(dtype, order):
    matrices = np.random.default_rng(0).normal(size=(3, 5, 37))
    now, before, believed = (matrix.astype(dtype, order) for matrix in matrices)
    expected = now - before - 0.3 * (believed - before)
    found = innovation(SimpleNamespace(compiled=compiled), now, before, believed, 0.3)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (found is before) == ((dtype, order) == ("f8", "C"))
