"""Every declared compressor gives the same bits compiled as in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detmpi import native
from detmpi.compress.base import Draw
from detmpi.compress.catalogue import COMPRESSORS
from detmpi.compress.rand import CompiledRand, Rand
from detmpi.compress.top import CompiledTop, Top
from detmpi.core import randomness

pytestmark = pytest.mark.skipif(not native.kernels, reason="installed without a compiler")
AWKWARD = [0.0, -0.0, 1.0, -1.0, 1e-300, 2.0**-126, 3.4e38, -1.7e308, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("compressor", COMPRESSORS, ids=lambda c: c.name)
@given(st.integers(0, 2**64 - 1), st.integers(0, 3), st.booleans())
def test_compiled_equals_twin(compressor, key, rows, awkward):
    rng = np.random.default_rng(key)
    d, first = (
        int(rng.choice([1, 2, 64, 128, 5000, *rng.integers(3, 400, 8)])),
        int(rng.integers(9)),
    )
    allowed = compressor.allowed or [1]
    settings = {
        "tau": int(rng.integers(1, d + 1)),
        "clients": first + rows + int(rng.integers(1, 4)),
        "argument": allowed[int(len(allowed) ** rng.random()) - 1 if key % 5 else -1],
        "wire": rng.choice(["float64", "float32"]),
    }
    arguments = d, *(settings[name] for name in compressor.takes)
    vectors = rng.normal(size=(rows, d)) * 10.0 ** rng.integers(-60, 60, (rows, 1))
    if awkward:
        vectors = np.where(rng.random((rows, d)) < 0.02, rng.choice(AWKWARD, (rows, d)), vectors)
    twin, draw = compressor.twin(*arguments), Draw(key, first)
    for instructions in native.kernels.instruction_sets():
        fast = compressor.compiled(*arguments)
        fast.instructions = instructions
        with np.errstate(all="ignore"):
            messages = fast.encode(vectors, draw)
            np.testing.assert_array_equal(messages, twin.encode(vectors, draw), strict=True)
            decoded = twin.decode(messages, draw)
            np.testing.assert_array_equal(fast.decode(messages, draw), decoded)
            if np.all(abs(decoded) < 1e300):
                rounding = 1e-15 * abs(decoded).max(initial=0)
                mean, sums = fast.mean(messages, draw), np.zeros((rows, d))
                np.testing.assert_allclose(mean, twin.mean(messages, draw), 0, rounding)
                for _ in range(2):
                    fast.add(messages, draw, sums, 0.3)
                np.testing.assert_allclose(sums, 0.6 * decoded, 0, rounding)


@pytest.mark.parametrize("tau", [1, 40, 2000, 4999])
def test_top_on_ties_and_on_rows_that_mislead_its_sample(tau):
    rng, d = np.random.default_rng(tau), 5000
    vectors = rng.normal(size=(4, d))
    vectors[0] = vectors[0].round(1)
    vectors[1, rng.random(d) < 0.99] = 0
    vectors[2] = np.sort(vectors[2])
    # randomness.child(key, 0) mixes key + its increment, and the sample is at the mixed 0 … 1023.
    keys = np.arange(1024, dtype=np.uint64) - np.uint64(0x9E3779B97F4A7C15)
    vectors[3, (randomness.child(keys, 0) >> 32) * d >> 32] *= 1e6
    fast, twin = CompiledTop(d, tau), Top(d, tau)
    messages = fast.encode(vectors, Draw(0, 0))
    np.testing.assert_array_equal(messages, twin.encode(vectors, Draw(0, 0)))
    sizes = np.sort(abs(fast.decode(messages, Draw(0, 0))))
    np.testing.assert_array_equal(sizes[:, -tau:], np.sort(abs(vectors))[:, -tau:])


def test_perm_orders_words_that_differ_only_in_their_last_bits():
    key, count = 1, 2**22
    words, order = randomness.words(key, count), np.empty(count, np.int64)
    native.kernels.order(key, 0, order)
    ordered = words[order]
    assert (ordered[1:] > ordered[:-1]).all()
    assert ((np.diff(ordered >> 22) == 0) & (np.diff(order) < 0)).any()  # so that case was met


def test_rand_does_not_mistake_a_draw_for_the_last():
    vectors = np.random.default_rng(0).normal(size=(5, 40))
    steps = (7, 0, 2, 6, 40), (7, 0, 5, 6, 40), (7, 1, 3, 6, 40), (7, 1, 3, 5, 40), (7, 1, 3, 5, 30)
    for key, first, rows, tau, d in (*steps, (8, 1, 3, 5, 30), (8, 1, 5, 5, 30)):
        given = vectors[:rows, :d], Draw(key, first)
        np.testing.assert_array_equal(
            CompiledRand(d, tau).encode(*given), Rand(d, tau).encode(*given)
        )
