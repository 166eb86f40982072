from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, vstack
from scipy.special import expit

from detmpi import native
from detmpi.data.readers import synthetic
from detmpi.data.shards import Shards
from detmpi.problems.linear import blocks as layout
from detmpi.problems.linear import kernels, links, multiples, twin
from detmpi.problems.linear.twin import Twin
from detmpi.problems.penalty import Penalty

SETS = native.kernels.instruction_sets() if native.kernels else ()
compiled_only = pytest.mark.skipif(not SETS, reason="installed without a compiler")
PENALTY = Penalty(0.2)


def compiled(number, shards, link):
    return kernels.compiled(shards, link, 1, number)


def blas(shards, link):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(twin, "FEWEST_DENSE_PRODUCTS", 0)
        patch.setattr(twin, "DENSE_SHARE", 0.1)
        return Twin(shards, link)


COMPILED = [pytest.param(partial(compiled, i), id=name) for i, name in enumerate(SETS)]
EVERY = [pytest.param(Twin, id="scipy"), pytest.param(blas, id="blas"), *COMPILED]
both_links = pytest.mark.parametrize("link", kernels.COMPILED_LINKS, ids=lambda f: f.__name__)


def random_rows(rng, count, d, per_row, values):
    """`values` is that of every entry, or "counts", "normalised" counts, or "real"."""
    entries = rng.integers(count * d, size=int(count * per_row))
    matrix = csr_array((np.ones(len(entries)), divmod(entries, d)), (count, d))
    if values == "normalised":
        matrix.data /= np.repeat(rng.normal(size=count), np.diff(matrix.indptr))
    elif values != "counts":
        matrix.data[:] = rng.normal(size=matrix.nnz) if values == "real" else values
    return matrix


def generate(d, *clients):
    """Each client is (rows, entries a row, values)."""
    rng, sizes = np.random.default_rng(d), [client[0] for client in clients]
    matrix = vstack([random_rows(rng, size, d, *rest) for size, *rest in clients], format="csr")
    labels = rng.choice([-1.0, 1.0], sum(sizes))
    return Shards(matrix, labels, np.cumsum([0, *sizes])), rng.normal(size=d) / 3


def evaluate(kernel, clients, x, penalty=PENALTY):
    """Each client's value, and then its gradient, in a row."""
    out, values = np.empty((clients, len(x))), np.empty(clients)
    assert kernel.gradients(penalty, x, out, values) == pytest.approx(values.sum(), nan_ok=True)
    return np.column_stack([values, out])


def sample(kernel, x, clients, rows=None, penalty=PENALTY):
    out = np.empty((len(clients), x.shape[-1]))
    kernel.sample(penalty, x, np.array(clients, np.int64), rows, out)
    return out


@pytest.mark.parametrize("make", EVERY)
@pytest.mark.parametrize("penalty", [PENALTY, Penalty(0.2, is_l2=True)])
@both_links
def test_gradients_match_finite_differences(make, link, penalty):
    shards, x = generate(6, (17, 3, "real"), (90, 20, "real"), (401, 1, "counts"))
    at = partial(evaluate, make(shards, link), 3, penalty=penalty)
    slopes = [(at(x + h) - at(x - h))[:, 0] / 2e-6 for h in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(at(x)[:, 1:], np.transpose(slopes), atol=1e-8)


CLIENTS = st.tuples(
    st.sampled_from([1, 7, 8, 257, 399, 400, 2049]),
    st.sampled_from([0, 0.5, 6, 70]),
    st.sampled_from(["real", "counts", "normalised", 1.0, -0.3]),
)


@pytest.mark.parametrize("make", COMPILED)
@given(
    st.lists(CLIENTS, min_size=1, max_size=4),
    st.sampled_from([1, 13, 300, 65_535, 65_536]),
    st.sampled_from(kernels.COMPILED_LINKS),
    st.booleans(),
)
def test_compiled_kernel_equals_its_twin(make, clients, d, link, is_l2):
    shards, x = generate(d, *clients)
    cohort, penalty = np.arange(len(clients) % 2, len(clients)), Penalty(0.2, is_l2)
    points, sizes = x + cohort[:, None] / 9, np.diff(shards.offsets)[cohort, None]
    batch = np.random.default_rng(0).integers(sizes, size=(len(cohort), 70))

    def answers(kernel):
        yield evaluate(kernel, len(clients), x, penalty)
        yield sample(kernel, points, cohort, None, penalty)
        yield sample(kernel, x, cohort, batch, penalty)

    for ours, twins in zip(answers(make(shards, link)), answers(Twin(shards, link)), strict=True):
        np.testing.assert_allclose(ours, twins, atol=1e-13, rtol=1e-12)


@pytest.fixture(scope="module")
def one_hot():
    matrix, labels = synthetic.generate(71_000)
    scales = np.random.default_rng(1).uniform(-1, 1, (len(labels), 1))
    shards = Shards(csr_array(csr_array(matrix) * scales), labels, np.array([0, 30, 930, 71_000]))
    return shards, np.random.default_rng(0).normal(size=matrix.shape[1])


@compiled_only
@both_links
def test_one_hot_rows_are_factored_and_give_the_twins_gradient(one_hot, link):
    shards, x = one_hot
    arranged = layout.arrange(shards)
    assert [block.sparse.members is not None for block in arranged.blocks] == [False] + [True] * 4
    expected = evaluate(Twin(shards, link), 3, x)
    for number in range(len(SETS)):
        kernel = native.kernels.Gradient(arranged, kernels.COMPILED_LINKS.index(link), 1, number)
        np.testing.assert_allclose(evaluate(kernel, 3, x), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("make", COMPILED)
@pytest.mark.parametrize("odd", [2**15 - 1, 2**15, -2, 2.5, 0.1])
def test_values_are_stored_no_narrower_than_is_exact(make, odd):
    shards, x = generate(200, (50, 60, "counts"))
    shards.matrix.data[::7] = odd
    ours, twins = (evaluate(way(shards, links.square), 1, x) for way in (make, Twin))
    np.testing.assert_allclose(ours, twins, rtol=0, atol=1e-14 * abs(twins).max())


def test_only_rows_that_are_multiples_of_whole_numbers_lose_their_factor():
    counts = np.array([[1, 0, 7, 1], [0, 0, 0, 0], [3, -1, 0, 1], [1, 1, 1, 1], [1, 2, 0, 0.0]])
    rows = counts / np.array([[51**0.5], [1], [-3], [7], [9]])
    rows[3, 2] *= 1 + 1e-14
    matrix = csr_array(rows)
    matrix.data[-1] = 0  # stored
    scales, rest = multiples.factor(matrix)
    np.testing.assert_array_equal(scales, [1 / 51**0.5, 1, -1 / 3, 1, 1])
    np.testing.assert_array_equal(rest.toarray(), [*counts[:3], *matrix.toarray()[3:]])


@compiled_only
def test_results_do_not_depend_on_the_threads(one_hot):
    mixed = generate(90, (9000, 200, "real"), (20, 3, 1.0), (17_000, 25, "counts"))
    for shards, x in one_hot, mixed:
        arranged = layout.arrange(shards)
        assert sum(block.opens_task for block in arranged.blocks) >= 5
        points = x + np.array([[0.0], [0.1]])
        one, *more = (
            np.vstack([evaluate(kernel, 3, x)[:, 1:], sample(kernel, points, [0, 2])]).tobytes()
            + evaluate(kernel, 3, x).tobytes()
            for kernel in (native.kernels.Gradient(arranged, 0, threads) for threads in (1, 2, 7))
        )
        assert more == [one, one]
        twins = evaluate(Twin(shards, links.logistic), 3, x)
        ours = evaluate(native.kernels.Gradient(arranged, 0, 2), 3, x)
        np.testing.assert_allclose(ours, twins, rtol=0, atol=1e-12)


@pytest.mark.parametrize("make", EVERY)
def test_a_client_has_the_same_bits_whoever_shares_the_rank(make):
    kinds = [(8, "real"), (8, 1.0), (8, -0.3), (2, "counts"), (9, "normalised"), (99, "real")]
    clients = [(size, *kind) for size in (5, 40, 2100) for kind in kinds]
    shards, x = generate(30, *clients)
    kernel, numbers = make(shards, links.logistic), range(len(clients))
    together, sampled = evaluate(kernel, len(clients), x), sample(kernel, x, numbers)
    for client in numbers:
        alone = make(shards.of(client), links.logistic)
        np.testing.assert_array_equal(evaluate(alone, 1, x)[0], together[client])
        np.testing.assert_array_equal(sample(alone, x, [0])[0], sampled[client])
        np.testing.assert_array_equal(sample(kernel, x[None], [client])[0], sampled[client])


@pytest.mark.parametrize("make", EVERY)
@pytest.mark.parametrize("rows", [1, 512])
def test_accurate_and_finite_at_any_margin(make, rows):
    shards = Shards(csr_array(np.ones((rows, 1))), np.ones(rows), np.array([0, rows]))
    at = partial(evaluate, make(shards, links.logistic), 1)
    sizes = [0.0, 1e-300, *np.geomspace(1e-9, 590, 100), 750.0, 1e5, 1e200, 1e305]
    for z in [*sizes, *np.negative(sizes)]:
        expected = np.logaddexp(0, -z), -expit(-z)
        tolerance = 2e-15 if rows == 1 else 2e-14
        np.testing.assert_allclose(at(np.array([z]), Penalty(0))[0], expected, tolerance, 1e-260)
        assert np.isfinite(at(np.array([z]))).all()
    assert np.isnan(at(np.array([np.nan]))).all()


@pytest.mark.parametrize("make", COMPILED)
@pytest.mark.parametrize("values", ["real", 1.0])
@both_links
def test_two_points_in_one_pass_have_the_bits_of_two_passes(make, values, link):
    shards, x = generate(21, *[(size, 5, values) for size in (1, 30, 131, 450)])
    kernel, points = make(shards, link), np.array([x, x[::-1]])
    batches = np.random.default_rng(0).integers(30, size=(2, 67))
    for clients, rows in ([0, 1, 2], None), ([2, 3], None), ([1, 3], batches), ([], None):
        out = np.empty((2, len(clients), 21))
        kernel.sample_pair(PENALTY, points, np.array(clients, np.int64), rows, out)
        np.testing.assert_array_equal(out, [sample(kernel, p, clients, rows) for p in points])


@compiled_only
def test_wrong_buffers_and_numbers_are_refused():
    kernel = kernels.compiled(generate(3, (4, 2, 1.0), (2, 2, 1.0))[0], links.logistic)
    for x in np.zeros(2), np.zeros(3, np.int64):
        with pytest.raises(ValueError, match="expected 3 float64"):
            kernel.gradients(PENALTY, x, np.empty((2, 3)), np.empty(2))
    for clients in [1, 0], [0, 0], [2], [-1]:
        with pytest.raises(ValueError, match="ascending"):
            sample(kernel, np.zeros(3), clients)
    for row in -1, 2:
        with pytest.raises(ValueError, match="does not have"):
            sample(kernel, np.zeros(3), [1], np.array([[0, row]]))
    with pytest.raises(ValueError, match="one for each client"):
        sample(kernel, np.zeros((3, 3)), [0, 1])
