import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from detmpi.compress import fixed_rate, ranges
from detmpi.compress.base import Draw
from detmpi.compress.catalogue import build, is_sketch, message_bytes, tau_of

DRAW, BITS = Draw(0, 0), range(2, 7)


def coded(bits, d):
    return build(f"coded:{bits}", d, 1, 1)


def received(sketch, vectors):
    return sketch.decode(sketch.encode(vectors, DRAW), DRAW)


def in_norm(sketch, vector, norm):
    return sketch.decode(sketch.encode_in_norm(vector, DRAW, norm), DRAW)[0]


def awkward(d):
    """Rows whose largest size is about 1."""
    rng = np.random.default_rng(d)
    normal, signs, spike = rng.normal(size=d), rng.choice([-1.0, 1], d), np.arange(d) == d // 2
    rows = [normal, signs, np.ones(d), spike, spike + normal / 999, spike + signs / 3]
    rows += [rng.standard_cauchy(d), signs * np.geomspace(1, 1e-9, d), rng.uniform(-1, 1, d)]
    return np.array([row / np.abs(np.array(row, float)).max() for row in rows])


def assert_fits_and_contracts(bits, d, scales):
    sketch, rows = coded(bits, d), awkward(d)
    for scale in scales:
        messages = sketch.encode(scale * rows, DRAW)
        assert messages.shape == (len(rows), 2 + -(-bits * d // 8) + ((bits, d) == (2, 4)))
        errors = sketch.decode(messages, DRAW) / scale - rows
        assert np.all(np.abs(errors) <= np.abs(rows) * (1 + 1e-12))
        assert np.all(np.square(errors).sum(axis=1) < np.square(rows).sum(axis=1))


@pytest.mark.parametrize("bits", BITS)
def test_any_vector_fits_and_leaves_less_error_than_it_had(bits):
    for d in *range(1, 18), 123, 3000:
        assert_fits_and_contracts(bits, d, [1e-300, 0.7, 1, 1e300])


@pytest.mark.slow
@pytest.mark.parametrize("bits", [2, 6])
def test_so_does_a_million_values(bits):
    assert_fits_and_contracts(bits, 10**6, [1.1])


@pytest.mark.parametrize("count", [1, 3, 40, 2000])
def test_the_coder_takes_no_more_than_its_stated_bits(count):
    rng = np.random.default_rng(count)
    for weights in fixed_rate._tables():
        model, bits = ranges.weighted_model(weights), ranges.weighted_bits(weights)
        likely = rng.choice(len(weights), count, p=weights / weights.sum())
        for symbols in (
            likely,
            rng.integers(0, 511, count),
            np.full(count, 510),
            np.full(count, 255),
        ):
            writer, size = ranges.RangeWriter(), int(rng.integers(2, 2**24))
            writer.uniform([size - 2], size)
            writer.modelled(symbols, model)
            stated = ranges.uniform_bits(size) + bits[symbols].sum()
            assert len(writer.finish()) <= np.ceil(stated / 8)


@pytest.mark.parametrize("bits", BITS)
def test_it_rounds_to_the_nearest_and_omega_is_typical(bits):
    sketch, rows = coded(bits, 123), np.random.default_rng(bits).normal(size=(60, 123))
    arrived = received(sketch, rows)
    steps = np.array([[np.diff(np.unique(row)).min()] for row in arrived])
    assert_array_equal(arrived, np.rint(rows / steps) * steps)
    assert 0.6 < np.square(arrived - rows).mean() / sketch.omega < 1.1


def ideal_bits(values):
    """Of a step and a table, and of the values under the best of the tables."""
    sizes = np.abs(np.arange(-255, 256))
    widths = np.outer(2.0 ** np.arange(-3, 5), [0.75, 1]).reshape(-1, 1)
    laws = np.vstack([stats.t(9).pdf(sizes / widths), stats.lomax(2, scale=3).pdf(sizes / widths)])
    weights = np.vstack([laws / laws.max(axis=1, keepdims=True), sizes < 2]) + 1e-6
    chances = (weights / weights.sum(axis=1, keepdims=True))[:, values.astype(int) + 255]
    return 14 + np.log2(len(weights)) - np.log2(chances).sum(axis=1).max()


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_its_step_fits_and_the_next_finer_one_would_not(bits):
    sketch, rng = coded(bits, 123), np.random.default_rng(bits)
    rows = np.vstack([rng.normal(size=(30, 123)), rng.laplace(size=(30, 123))])
    steps = np.outer(2.0 ** np.arange(-9, 3), np.arange(8, 16) / 8).ravel()
    for row, arrived in zip(rows, received(sketch, rows), strict=True):
        place = steps.tolist().index(np.diff(np.unique(arrived)).min())
        finer, own = (ideal_bits(np.rint(row / steps[k])) for k in (place - 1, place))
        assert own <= 8 * message_bytes(sketch) < finer + 1  # a bit for the coder's rounding


def test_zeros_broken_vectors_and_no_senders():
    sketch, rows = coded(3, 20), np.tile(np.linspace(-1, 2, 20), (6, 1))
    rows[0], rows[1:5, 7] = 0, [np.nan, np.inf, -np.inf, 1.7e308]
    zeros, *broken, sound = received(sketch, rows)
    assert not zeros.any()
    assert np.isnan(broken).all()
    assert_array_equal(sound, received(sketch, rows[5:])[0])
    nothing = sketch.encode(rows[:0], DRAW)
    assert nothing.shape == (0, 10)
    assert_array_equal(sketch.mean(nothing, DRAW), np.zeros(20))


def test_a_sender_adds_what_a_receiver_decodes():
    sketch, draw = coded(3, 40), Draw(0, 0)
    vectors = np.random.default_rng(0).standard_cauchy((3, 40)) * [[0], [1], [1e-200]]
    for which in 0, 1:
        messages = [sketch.encode(-vectors, draw), sketch.encode(vectors, draw)][which]
        rows = np.zeros(vectors.shape)
        sketch.add(messages, draw, rows, 0.5)
        np.testing.assert_array_equal(rows, 0.5 * sketch.decode(messages, draw))


def correlated(d, seed):
    rng = np.random.default_rng(seed)
    half = rng.normal(size=(d, d)) * np.geomspace(1, 0.03, d)
    return rng.normal(size=d), half @ half.T


def nearest_plane(target, basis):
    """Babai's algorithm as in textbooks, for the lattice of the basis's columns."""
    orthogonal, counts = [], np.zeros(len(target))
    for column in basis.T:
        orthogonal.append(column - sum(o * (o @ column) / (o @ o) for o in orthogonal))
    for j, o in reversed(list(enumerate(orthogonal))):
        counts[j] = np.rint(target @ o / (o @ o))
        target = target - counts[j] * basis[:, j]
    return counts


@pytest.mark.parametrize("seed", range(3))
def test_rounding_in_a_norm_is_babais_and_lowers_the_error_there(seed):
    sketch, (vector, norm) = coded(3, 60), correlated(60, seed)
    arrived = in_norm(sketch, vector, norm)
    step, order = np.abs(arrived[arrived != 0]).min(), np.argsort(-norm.diagonal())
    sizes, axes = np.linalg.eigh(norm + 1e-4 * np.diag(norm.diagonal()))
    root = (axes * np.sqrt(sizes)).T
    assert_allclose(arrived[order], step * nearest_plane(root @ vector, step * root[:, order]))
    new, old = arrived - vector, received(sketch, vector[None])[0] - vector
    assert new @ norm @ new < 0.6 * (old @ norm @ old)
    for size, other in (2.0**-990, 2.0**990), (2.0**990, 2.0**-990):
        assert_array_equal(in_norm(sketch, size * vector, other * norm), size * arrived)


@pytest.mark.parametrize("d", [1, 2, 4, 13])
def test_a_norm_never_does_harm(d):
    sketch = coded(2, d)
    for seed in range(40):
        vector, norm = correlated(d, seed)
        new = in_norm(sketch, vector, norm) - vector
        old = received(sketch, vector[None])[0] - vector
        assert new @ new < vector @ vector
        assert new @ norm @ new <= old @ norm @ old * (1 + 1e-12)


def test_a_norm_that_sees_few_directions_still_leaves_less_error_than_the_vector():
    """Else an error that is fed back could grow where the norm is blind."""
    rng = np.random.default_rng(0)
    for d in [8, 16] * 100:
        vector, steep = rng.normal(size=d), rng.normal(size=(4, d))
        error = in_norm(coded(2, d), vector, steep.T @ steep) - vector
        assert error @ error < vector @ vector


def test_singular_norms_serve_and_broken_ones_are_ignored():
    sketch, (vector, norm) = coded(3, 30), correlated(30, 0)
    plain, holed = received(sketch, vector[None])[0], norm.copy()
    holed[3] = holed[:, 3] = 0
    for singular in holed, norm[:, :4] @ norm[:4]:
        new, old = in_norm(sketch, vector, singular) - vector, plain - vector
        assert new @ singular @ new < 0.8 * (old @ singular @ old)
    places = np.eye(30, k=1) + np.eye(30, k=-1), np.eye(30)
    broken = [np.where(at, bad, norm) for at in places for bad in (np.nan, np.inf, -1e9)]
    for useless in 0 * norm, *broken:
        assert_array_equal(in_norm(sketch, vector, useless), plain)
    assert not in_norm(sketch, 0 * vector, norm).any()
    assert np.isnan(in_norm(sketch, vector + np.inf, norm)).all()


def test_sizes_and_names():
    assert message_bytes(sketch := coded(3, 123)) == 2 + 47
    assert tau_of("coded:3", sketch) is None
    assert [bits for bits in range(20) if is_sketch(f"coded:{bits}")] == list(BITS)


@pytest.mark.parametrize("entry", ["ef21,sketch", "gd,downlink"])
def test_a_step_that_rests_on_its_omega_is_not_proven(entry, small, train):
    methods = [f"{entry}={name}" for name in ("natural", "coded:3")]
    proven, run = train(data=small[0], method=methods, rounds=3).values()
    assert proven["step_over_proven"] <= 1
    assert not run["bounded"]
    assert np.isnan(run["step_over_proven"])
