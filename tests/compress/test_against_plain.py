"""Every declared compressor gives the bits of its plain form, and refuses what does not fit."""

import numpy as np
import plain_compressors as plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from detmpi.compress import packing, top
from detmpi.compress.base import Draw
from detmpi.compress.catalogue import COMPRESSORS, build
from detmpi.compress.dither import Dither
from detmpi.compress.perm import deal, draw_lots
from detmpi.compress.qsgd import Qsgd
from detmpi.compress.rand import Rand
from detmpi.core import randomness
from detmpi.jit.load import compiled

AWKWARD = [0.0, -0.0, 1, -1, 5e-324, 1e-300, 2.0**-126, 3.4e38, -1.7e308, np.inf, -np.inf, np.nan]
NAMES = [f"{c.name}:5" if c.argument else c.name for c in COMPRESSORS]
WITH_PLAIN = [c for c in COMPRESSORS if c.name != "coded"]  # see test_fixed_rate.py


def assert_as_plain(make, arguments, vectors, draw):
    ours, theirs = make(*arguments), getattr(plain, make.__name__)(*arguments)
    with np.errstate(all="ignore"):
        messages = ours.encode(vectors, draw)
        assert_array_equal(messages, theirs.encode(vectors, draw), strict=True)
        assert_array_equal(ours.decode(messages, draw), theirs.decode(messages, draw), strict=True)
        assert_array_equal(ours.mean(messages, draw), theirs.mean(messages, draw), strict=True)
        sums = np.array([vectors, vectors])
        ours.add(messages, draw, sums[0], 0.3)
        theirs.add(messages, draw, sums[1], 0.3)
        assert_array_equal(*sums)


@pytest.mark.parametrize("compressor", WITH_PLAIN, ids=lambda c: c.name)
@given(st.integers(0, 2**64 - 1), st.integers(0, 3), st.booleans())
def test_messages_and_their_sums(compressor, key, rows, awkward):
    rng = np.random.default_rng(key)
    d, first = int(rng.choice([1, 2, 64, 128, 5000, *rng.integers(3, 400, 8)])), key % 9
    allowed = compressor.allowed or [1]
    settings = {
        "tau": int(rng.integers(1, d + 1)),
        "clients": first + rows + int(rng.integers(1, 4)),
        "argument": allowed[int(len(allowed) ** rng.random()) - 1 if key % 5 else -1],
        "wire": rng.choice(["float64", "float32"]),
    }
    vectors = rng.normal(size=(rows, d)) * 10.0 ** rng.integers(-60, 60, (rows, 1))
    if awkward:
        vectors = np.where(rng.random((rows, d)) < 0.02, rng.choice(AWKWARD, (rows, d)), vectors)
    arguments = d, *(settings[name] for name in compressor.takes)
    assert_as_plain(compressor.make, arguments, vectors, Draw(key, first))


@pytest.mark.parametrize("compressor", WITH_PLAIN, ids=lambda c: c.name)
def test_vectors_of_zeros_and_at_both_ends_of_the_range(compressor):
    scales = np.array([0, 5e-324, 1e-310, 1e-302, 1e-38, 3.4e38, 1e300, 1.79e308])[:, None]
    vectors = np.random.default_rng(0).uniform(-1, 1, (len(scales), 70)) * scales
    settings = {"tau": 9, "clients": len(scales), "argument": 6, "wire": "float64"}
    arguments = 70, *(settings[name] for name in compressor.takes)
    assert_as_plain(compressor.make, arguments, vectors, Draw(1, 0))


@pytest.mark.parametrize("d", [1, 7, 64, 139])
def test_codes_of_every_width(d):
    vectors = np.random.default_rng(d).normal(size=(2, d))
    for bits in range(2, 17):
        assert_as_plain(Dither, (d, bits), vectors, Draw(bits, 0))
    for bits in range(2, 32):
        assert_as_plain(Qsgd, (d, 2 ** (bits - 1) - 1), vectors, Draw(bits, 0))


@pytest.mark.parametrize("tau", [1, 40, 2000, 4999])
def test_top_on_ties_and_on_rows_that_mislead_its_sample(tau):
    rng, d = np.random.default_rng(tau), 5000
    vectors = rng.normal(size=(4, d))
    vectors[0] = vectors[0].round(1)
    vectors[1, rng.random(d) < 0.99] = 0
    vectors[2] = np.sort(vectors[2])
    vectors[3, (randomness.uniforms(0, top.SAMPLE) * d).astype(int)] *= 1e6
    assert_as_plain(top.Top, (d, tau), vectors, Draw(0, 0))


def test_perm_orders_words_that_start_alike():
    d, n, number_bits, key = 200, 20, 59, 5  # which leaves 4 bits of each word
    lots, indices = np.empty(d + n, np.int64), np.empty((n, d // n), np.int64)
    compiled(draw_lots, lots, number_bits, d)(key)
    lots.sort()
    compiled(deal, lots, number_bits, np.ones(indices.shape), indices, np.ones(indices.shape))(key)
    assert_array_equal(indices, plain.Perm(d, n).shares(n, Draw(key, 0))[0])


def test_rand_does_not_mistake_a_draw_for_the_last():
    vectors, sketch = np.random.default_rng(0).normal(size=(6, 40)), Rand(40, 6)
    for key, first, rows in (0, 0, 2), (0, 0, 5), (0, 1, 3), (8, 1, 3), (8, 1, 5), (8, 1, 6):
        given = vectors[:rows], Draw(key, first)
        assert_array_equal(sketch.encode(*given), plain.Rand(40, 6).encode(*given))


@pytest.mark.parametrize("name", NAMES)
def test_arrays_of_any_layout_and_sizes_of_any_type(name):
    sketch, draw = build(name, *np.array([70, 9, 3])), Draw(1, 0)
    vectors = np.random.default_rng(0).normal(size=(70, 3)).astype(np.float32).T
    messages = sketch.encode(vectors, draw)
    assert_array_equal(
        messages, build(name, 70, 9, 3).encode(np.array(vectors, float, order="C"), draw)
    )
    for rows in np.zeros((70, 3)).T, np.zeros((3, 70), np.float32):
        sketch.add(np.asfortranarray(messages), draw, rows)
        assert_array_equal(rows, sketch.decode(messages, draw).astype(rows.dtype))


@pytest.mark.parametrize("name", NAMES)
def test_wrong_sizes_are_refused(name):
    sketch, draw = build(name, 70, 9, 3), Draw(1, 0)
    messages = sketch.encode(np.ones((3, 70)), draw)
    with pytest.raises(ValueError, match="do not fit"):
        sketch.encode(np.ones((3, 69)), draw)
    with pytest.raises(ValueError, match=r"do not fit|could not be broadcast"):
        sketch.mean(messages[:, 1:], draw)
    refusal = "could not be broadcast" if name.startswith("coded") else "do not fit"  # no kernel
    for shape in (3, 69), (2, 70), (0, 70):
        with pytest.raises(ValueError, match=refusal):
            sketch.add(messages, draw, np.zeros(shape))


def test_top_refuses_an_index_past_the_end_before_it_writes_there():
    message, rows = (
        packing.join(np.ones((1, 2)), packing.pack(np.array([[3, 70]]), 7)),
        np.zeros((2, 70)),
    )
    with pytest.raises(ValueError, match="do not fit"):
        top.Top(70, 2).add(message, Draw(0, 0), rows[:1])
    assert not rows[1].any()
