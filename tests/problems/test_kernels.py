from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, vstack
from scipy.special import expit, logsumexp, softmax
from small_kernels import penalty_at

from detmpi.data.readers import synthetic
from detmpi.data.shards import Shards
from detmpi.jit.load import compiled
from detmpi.problems.linear import blocks, gradients, links, multiples
from detmpi.problems.linear.gradients import Gradients
from detmpi.problems.penalty import Penalty

PENALTY = Penalty(0.2)
CLASSES = 3
LINKS = links.LOGISTIC, links.SQUARE, links.SOFTMAX
every_link = pytest.mark.parametrize("link", LINKS)


def plainly(shards, link, x, client, rows=slice(None), penalty=PENALTY):
    """One client's value, and then its gradient."""
    own = shards.of(client)
    a, b = own.matrix[rows], own.labels[rows]
    products = a @ x.reshape(-1, a.shape[1]).T
    if link == links.SOFTMAX:
        right = np.eye(CLASSES)[b.astype(int)]
        losses = logsumexp(products, axis=1) - (right * products).sum(axis=1)
        slopes = softmax(products, axis=1) - right
    elif link == links.LOGISTIC:
        margins = b[:, None] * products
        losses, slopes = np.logaddexp(0, -margins), -b[:, None] * expit(-margins)
    else:
        slopes = products - b[:, None]
        losses = slopes**2 / 2
    spread = 1 if penalty.is_l2 else 1 + x**2
    value = losses.mean() + penalty.weight * np.sum(x**2 / spread)
    return np.append(value, (a.T @ slopes).T.ravel() / len(b) + 2 * penalty.weight * x / spread**2)


def for_link(link, shards, x, threads=1):
    """The kernel, and the shards and point that fit it."""
    if link != links.SOFTMAX:
        return Gradients(shards, link, threads=threads), shards, x
    shards = Shards(shards.matrix, np.arange(len(shards.labels)) % 7 % 3.0, shards.offsets)
    return Gradients(shards, link, CLASSES, threads=threads), shards, np.r_[x, x[::-1], x**2]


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


def evaluate(kernel, x, penalty=PENALTY):
    """Each client's value, and then its gradient, in a row."""
    return np.column_stack(kernel.of_all(penalty, x))


def sample(kernel, x, clients, rows=None, penalty=PENALTY):
    return kernel.of_some(penalty, x.reshape(1, -1), np.array(clients, np.int64), rows)[0]


@pytest.mark.parametrize("penalty", [PENALTY, Penalty(0.2, is_l2=True)])
@every_link
def test_gradients_match_finite_differences(link, penalty):
    clients = (17, 3, "real"), (90, 20, "real"), (401, 1, "counts")
    kernel, _, x = for_link(link, *generate(6, *clients))
    at = partial(evaluate, kernel, penalty=penalty)
    slopes = [(at(x + h) - at(x - h))[:, 0] / 2e-6 for h in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(at(x)[:, 1:], np.transpose(slopes), atol=1e-8)


CLIENTS = st.tuples(
    st.sampled_from([1, 7, 8, 257, 399, 400, 2049]),
    st.sampled_from([0, 0.5, 6, 70]),
    st.sampled_from(["real", "counts", "normalised", 1.0, -0.3]),
)


@given(
    st.lists(CLIENTS, min_size=1, max_size=4),
    st.sampled_from([(d, link) for link in LINKS for d in (1, 13, 300, 65_535)])
    | st.just((65_536, links.LOGISTIC)),  # its indices need 32 bits
    st.booleans(),
)
def test_the_kernels_follow_the_formulas(clients, form, is_l2):
    d, link = form
    clients = [*clients, (3, 2, "real")]  # each type of values would cost another compile
    kernel, shards, x = for_link(link, *generate(d, *clients))
    cohort, penalty = np.arange(len(clients) % 2, len(clients)), Penalty(0.2, is_l2)
    points, sizes = x + cohort[:, None] / 9, np.diff(shards.offsets)[cohort, None]
    batch = np.random.default_rng(0).integers(sizes, size=(len(cohort), 70))
    plain = partial(plainly, shards, link, penalty=penalty)
    close = partial(np.testing.assert_allclose, atol=1e-13, rtol=1e-12)
    close(evaluate(kernel, x, penalty), [plain(x, client) for client in range(len(clients))])
    at_points = [plain(*each)[1:] for each in zip(points, cohort, strict=True)]
    close(sample(kernel, points, cohort, None, penalty), at_points)
    on_batches = [plain(x, *each)[1:] for each in zip(cohort, batch, strict=True)]
    close(sample(kernel, x, cohort, batch, penalty), on_batches)


@pytest.fixture(scope="module")
def one_hot():
    matrix, labels = synthetic.generate(71_000)
    scales = np.random.default_rng(1).uniform(-1, 1, (len(labels), 1))
    shards = Shards(csr_array(csr_array(matrix) * scales), labels, np.array([0, 30, 930, 71_000]))
    return shards, np.random.default_rng(0).normal(size=matrix.shape[1])


@every_link
def test_one_hot_rows_are_factored(one_hot, link):
    kernel, shards, x = for_link(link, *one_hot)
    [(_, rows, _)] = blocks.arrange(shards).kinds
    assert (np.diff(rows.members.rows.starts[:, 0]) > 0).tolist() == [False] + [True] * 4
    expected = [plainly(shards, link, x, client) for client in range(3)]
    np.testing.assert_allclose(evaluate(kernel, x), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("odd", [2**24, 2**24 + 1, -2, 2.5, 0.1])
def test_values_are_stored_no_narrower_than_is_exact(odd):
    shards, x = generate(200, (50, 60, "counts"))
    shards.matrix.data[::7] = odd
    [ours], plain = (
        evaluate(Gradients(shards, links.SQUARE), x),
        plainly(shards, links.SQUARE, x, 0),
    )
    np.testing.assert_allclose(ours, plain, rtol=0, atol=1e-14 * abs(plain).max())


def test_only_rows_that_are_multiples_of_whole_numbers_lose_their_factor():
    counts = np.array([[1, 0, 7, 1], [0, 0, 0, 0], [3, -1, 0, 1], [1, 1, 1, 1], [1, 2, 0, 0.0]])
    rows = counts / np.array([[51**0.5], [1], [-3], [7], [9]])
    rows[3, 2] *= 1 + 1e-14
    matrix = csr_array(rows)
    matrix.data[-1] = 0  # stored
    scales, rest = multiples.factor(matrix)
    np.testing.assert_array_equal(scales, [1 / 51**0.5, 1, -1 / 3, 1, 1])
    np.testing.assert_array_equal(rest.toarray(), [*counts[:3], *matrix.toarray()[3:]])


def test_a_row_without_a_count_of_one_becomes_whole_too():
    matrix = csr_array(np.array([[3, 4, 0], [1, 0, 2]]) / [[5], [5**0.5]])
    scales, rest = multiples.factor(matrix)
    np.testing.assert_array_equal(rest.toarray(), [[840, 1120, 0], [1, 0, 2]])
    np.testing.assert_allclose(scales[:, None] * rest.toarray(), matrix.toarray(), rtol=1e-15)


def test_results_do_not_depend_on_the_threads(one_hot, monkeypatch):
    monkeypatch.setattr(gradients, "ENTRIES_A_THREAD", 10)
    mixed = generate(90, (9000, 200, "real"), (20, 3, 1.0), (17_000, 25, "counts"))
    batches = np.arange(57).reshape(3, -1) % 20
    for shards, x in one_hot, mixed:
        assert len(blocks.arrange(shards).spare_owners) >= 2
        points = x + np.array([[0.0], [0.1]])
        one, *more = (
            [
                evaluate(kernel, x),
                sample(kernel, points, [1, 2]),
                sample(kernel, x, range(3), batches),
            ]
            for kernel in (Gradients(shards, links.LOGISTIC, threads=n) for n in (1, 2, 7))
        )
        np.testing.assert_equal(more, [one, one])
        plain = partial(plainly, shards, links.LOGISTIC)
        np.testing.assert_allclose(one[0], [plain(x, i) for i in range(3)], rtol=0, atol=1e-12)
        np.testing.assert_allclose(one[1][1], plain(points[1], 2)[1:], rtol=0, atol=1e-12)


@pytest.mark.parametrize("link", [links.LOGISTIC, links.SOFTMAX])
def test_a_client_has_the_same_bits_whoever_shares_the_rank(link):
    kinds = [(8, "real"), (8, 1.0), (8, -0.3), (2, "counts"), (9, "normalised"), (999, "real")]
    clients = [(size, *kind) for size in (5, 40, 2100) for kind in kinds]
    kernel, shards, x = for_link(link, *generate(30, *clients))
    numbers, outputs = range(len(clients)), len(x) // 30
    together, sampled = evaluate(kernel, x), sample(kernel, x, numbers)
    for client in numbers:
        alone = Gradients(shards.of(client), link, outputs)
        np.testing.assert_array_equal(evaluate(alone, x)[0], together[client])
        np.testing.assert_array_equal(sample(alone, x, [0])[0], sampled[client])
        np.testing.assert_array_equal(sample(kernel, x, [client])[0], sampled[client])


@pytest.mark.parametrize("rows", [1, 512])
def test_accurate_and_finite_at_any_margin(rows):
    shards = Shards(csr_array(np.ones((rows, 1))), np.ones(rows), np.array([0, rows]))
    at = partial(evaluate, Gradients(shards, links.LOGISTIC))
    sizes = [0.0, 1e-300, *np.geomspace(1e-9, 590, 100), 750.0, 1e5, 1e200, 1e305]
    for z in [*sizes, *np.negative(sizes)]:
        expected = np.logaddexp(0, -z), -expit(-z)
        tolerance = 2e-15 if rows == 1 else 2e-14
        np.testing.assert_allclose(at(np.array([z]), Penalty(0))[0], expected, tolerance, 1e-260)
        assert np.isfinite(at(np.array([z]))).all()
    assert np.isnan(at(np.array([np.nan]))).all()


def test_softmax_is_finite_at_any_scores_and_passes_on_a_nan():
    kernel, shards, x = for_link(links.SOFTMAX, *generate(9, (600, 4, "real")))
    for scale in 1e3, 1e100:
        expected = plainly(shards, links.SOFTMAX, scale * x, 0, penalty=Penalty(0, True))
        np.testing.assert_allclose(
            evaluate(kernel, scale * x, Penalty(0))[0], expected, 1e-9, 1e-13
        )
    x[12] = np.nan
    assert np.isnan(evaluate(kernel, x, Penalty(0))[0, [0, 1, -1]]).all()


@pytest.mark.parametrize("values", ["real", 1.0])
def test_two_points_in_one_pass_have_the_bits_of_two_passes(values):
    shards, x = generate(21, *[(size, 5, values) for size in (1, 30, 131, 450)])
    kernel, points = Gradients(shards, links.LOGISTIC), np.array([x, x[::-1]])
    batches = np.random.default_rng(0).integers(30, size=(2, 67))
    for clients, rows in ([0, 1, 2], None), ([2, 3], None), ([1, 3], batches), ([], None):
        out = kernel.of_some(PENALTY, points, np.array(clients, np.int64), rows)
        np.testing.assert_array_equal(out, [sample(kernel, p, clients, rows) for p in points])


@pytest.mark.parametrize("rows", [2, 500])
def test_wrong_buffers_and_numbers_are_refused(rows):
    kernel = Gradients(generate(3, (rows, 1, 1.0), (rows, 1, 1.0))[0], links.LOGISTIC)
    with pytest.raises(TypeError, match="array of float64 for `x`"):
        evaluate(kernel, np.zeros(3, np.int64))
    calls = [
        *(partial(evaluate, kernel, np.zeros(length)) for length in (2, 6)),
        *(partial(sample, kernel, np.zeros(3), some) for some in ([1, 0], [0, 0], [2], [-1])),
        *(partial(sample, kernel, np.zeros(3), [1], np.array([[0, row]])) for row in (-1, rows)),
        partial(sample, kernel, np.zeros(3), [0, 1], np.array([[0]])),
        partial(sample, kernel, np.zeros((3, 3)), [0, 1]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="do not fit"):
            call()


def test_nobody_takes_part():
    """Without its check, the kernel reads a point that is not there."""
    kernel = Gradients(generate(3 * 10**6, (2, 1, 1.0))[0], links.LOGISTIC)
    assert sample(kernel, np.empty((0, 3 * 10**6)), []).shape == (0, 3 * 10**6)


def test_the_penalty_has_the_same_bits_wherever_x_lies():
    for d in range(4, 30):
        shards, x = generate(d, (3, 1, "real"))
        room = np.zeros(200)
        work = Gradients(shards, links.LOGISTIC)._works[0]._replace(base=room[100 : 100 + d])
        penalise, values = compiled(penalty_at, work), set()
        for start in *range(100 - d), *range(100 + d, 200 - d):
            room[start : start + d] = x
            values.add(penalise(room[start : start + d]))
        assert len(values) == 1
