from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detmpi.compress import catalogue, packing
from detmpi.compress.base import Draw
from detmpi.compress.catalogue import COMPRESSORS, build, message_bytes
from detmpi.compress.conformance import check_sketch
from detmpi.compress.dither import Dither
from detmpi.core.operators import Dense

NAMES = [
    *(c.name for c in COMPRESSORS if not c.argument),
    *(f"{c.name}:{number}" for c in COMPRESSORS for number in c.allowed[:15:7]),
    "qsgd:300",
]


def received(sketch, vectors, key=0):
    return sketch.decode(sketch.encode(vectors, Draw(key, 0)), Draw(key, 0))


@given(st.integers(1, 32), st.integers(1, 20), st.randoms(use_true_random=False))
def test_packing_round_trips_without_gaps(bits, count, random):
    codes = np.array([[random.getrandbits(bits) for _ in range(count)] for _ in range(3)])
    packed = packing.pack(codes, bits)
    as_numbers = [sum(int(code) << bits * i for i, code in enumerate(row)) for row in codes]
    assert [row.tobytes() for row in packed] == [
        n.to_bytes(-(-bits * count // 8), "little") for n in as_numbers
    ]
    np.testing.assert_array_equal(packing.unpack(packed, bits, count), codes)


@pytest.mark.parametrize(
    ("name", "wire", "size"),
    [
        ("natural", "float64", 102),
        ("qsgd:7", "float64", 42),
        ("qsgd:7", "float32", 38),
        ("top", "float64", 8 * 8 + 7),
        ("perm", "float64", 8 * 14),
    ],
)
def test_nominal_sizes(name, wire, size):
    assert message_bytes(build(name, 68, 8, 5, wire)) == size


@pytest.mark.parametrize("name", NAMES)
def test_conformance(name):
    results = check_sketch(partial(catalogue.build, name))
    assert [check for check, passed in results.items() if not passed] == []


@pytest.mark.parametrize("name", NAMES)
def test_extreme_values(name):
    sketch = build(name, 6, 6, 1)
    pattern = np.array([[1, -0.3, 0, 1e-20, 0.5, -1]])
    # One may draw a value twice and add them, and the other tries a step of twice the peak.
    largest = 1e307 if name.startswith(("importance", "coded")) else 1e308
    for scale in 5e-324, 1e-310, 1e-200, 1e200, largest:
        back = received(sketch, scale * pattern)
        assert np.isfinite(back).all()
        if not isinstance(sketch, Dither):  # whose noise falls on small values as on large
            assert np.all(np.sign(back) * np.sign(pattern) >= 0)
            assert back[0, 2] == 0
    with np.errstate(all="ignore"):
        for broken in np.nan, np.inf:
            assert not np.isfinite(received(sketch, pattern + broken)).all()


@pytest.mark.parametrize(
    ("name", "d", "n"),
    [
        ("natural", 5, 2),
        ("qsgd:1", 5, 2),
        *(("perm", d, n) for d, n in [(6, 3), (5, 3), (3, 7), (1, 2), (4, 1)]),
    ],
)
def test_variance_maps_bound_the_error_of_the_mean(name, d, n):
    rng = np.random.default_rng(d + n)
    sketch, vectors, half = build(name, d, 1, n), rng.normal(size=(n, d)), rng.normal(size=(d, d))
    norm = half @ half.T
    means = [sketch.mean(sketch.encode(vectors, Draw(k, 0)), Draw(k, 0)) for k in range(4000)]
    errors = np.array(means) - vectors.mean(axis=0)
    measured = np.einsum("ki,ij,kj->k", errors, norm, errors).mean()
    variance = sketch.variance_map(Dense(norm)).dense()
    assert np.linalg.eigvalsh(sketch.diagonal_variance(Dense(norm)).dense() - variance)[0] > -1e-12
    if name == "perm":  # exact, for the clients' differences from their mean
        vectors -= vectors.mean(axis=0)
        assert measured == pytest.approx(np.sum(vectors @ variance * vectors) / n**2, rel=0.06)
    else:
        assert 0.1 < measured / (np.sum(vectors @ variance * vectors) / n**2) < 1
