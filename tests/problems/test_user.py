"""Users' objectives: batches, test metrics, randomness and provenance."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import detmpi
from detmpi.core.options import Values
from detmpi.data.shards import Shards
from detmpi.problems.base import ProblemSpec
from detmpi.problems.user.problem import UserProblem

ROWS, LABELS = np.random.default_rng(0).normal(size=(10, 3)), np.arange(10.0)
SHARDS = Shards(csr_array(ROWS), LABELS, np.array([0, 4, 10]))


def built(factory):
    given = Values(vars(detmpi.Config(problem=factory)) | {"clients": 2, "reg": 0, "seed": 0})
    return UserProblem.build(ProblemSpec(given, range(2), SHARDS, {}))


class Squares:
    def __init__(self, client):
        self.rows, self.labels = client.rows, client.labels
        self.dimension = self.rows.shape[1]

    def batch_gradient(self, x, rows):
        return self.rows[rows].T @ (self.rows[rows] @ x - self.labels[rows]) / len(rows)

    def value_and_gradient(self, x):
        value = np.mean((self.rows @ x - self.labels) ** 2) / 2
        return value, self.batch_gradient(x, np.arange(len(self.labels)))

    def test_metrics(self, x, rows, labels):
        return {"worst": abs(rows @ x - labels).max(), "rows": len(labels)}


class Bowl:
    dimension = 3

    def __init__(self, client):
        self.client = client

    def value_and_gradient(self, x):
        return np.sum((x - 1) ** 2) / 2, x - 1


def test_values_cohorts_and_batches():
    problem, points = built(Squares), np.array([[1.0, 2, 3], [0, -1, 1]])
    values, full = problem.evaluate(points[0])
    batch = problem.evaluate(points, np.arange(2), np.array([[3], [1]]))[1]
    expected = [ROWS[r] * (ROWS[r] @ x - LABELS[r]) for r, x in zip((3, 5), points, strict=True)]
    np.testing.assert_allclose(batch, expected)
    np.testing.assert_array_equal(problem.evaluate(points[0], np.array([1]))[1], full[1:])
    squares = (ROWS @ points[0] - LABELS) ** 2 / 2
    np.testing.assert_allclose(values, [squares[:4].mean(), squares[4:].mean()])
    assert (problem.takes_batches, built(Bowl).takes_batches) == (True, False)


class Sampling(Squares):
    rng = np.random.default_rng(1)

    def value_and_gradient(self, x):
        return 0.0, self.batch_gradient(x, self.rng.integers(len(self.labels), size=2))


class QuietAtZero(Bowl):
    rng = np.random.default_rng(1)

    def value_and_gradient(self, x):
        return 0.0, x * self.rng.exponential(size=3) - 1


class NoisyValue(QuietAtZero):
    def value_and_gradient(self, x):
        return self.rng.random(), x - 1


@pytest.mark.parametrize("factory", [Sampling, QuietAtZero, NoisyValue])
def test_a_random_objective_is_refused(factory):
    with pytest.raises(detmpi.InputError, match=r"two different answers.*batch_gradient\(x, rows"):
        built(factory)


def test_only_undeclared_state_counts_as_remembering():
    class Counting(Bowl):
        def __init__(self, client):
            self.furthest = 0.0

        def value_and_gradient(self, x):
            self.furthest = max(self.furthest, x.max() * (x.max() > 0.1))
            return self.furthest, x - 1

    declaring = type("Declaring", (Counting,), {"furthest": detmpi.State("client")})
    assert [built(factory).remembers() for factory in (Counting, declaring)] == [True, False]


def test_whether_the_shard_was_read():
    class Late(Bowl):
        def value_and_gradient(self, x):
            return super().value_and_gradient(x - self.client.labels[0])

    class OwnRows(Bowl):
        def batch_gradient(self, x, rows):
            return x - 1

    assert [built(factory).reads_data for factory in (Squares, Late, Bowl)] == [True, True, False]
    with pytest.raises(detmpi.InputError, match="row_count"):
        built(OwnRows)
    OwnRows.row_count = 7
    assert built(OwnRows).row_counts.tolist() == [7, 7]


def scoring(*answers):
    left = iter(answers)
    return built(type("Scoring", (Bowl,), {"test_metrics": lambda self, x: next(left)}))


def test_metrics_on_held_out_rows_or_on_the_objective_s_own():
    x = np.zeros(3)
    assert built(Squares).test_metrics(SHARDS, x) == {"worst": 9, "rows": 10}
    assert built(Squares).test_metrics(None, x) == built(Bowl).test_metrics(SHARDS, x) == {}
    own = scoring({"f1": np.float32(0.5)})
    assert own.test_metrics(None, x) == {"f1": 0.5}
    assert np.isnan(own.test_metrics(None, x * np.nan)["f1"])


@pytest.mark.parametrize("second", [0.5, {"b": 1}, {"a": "high"}, {"a": np.ones(2)}, {"a/b": 1}])
def test_faulty_metrics_are_named(second):
    problem = scoring({"a": 1}, second)
    problem.test_metrics(None, np.zeros(3))
    with pytest.raises(detmpi.InputError, match="client 0: test_metrics returned"):
        problem.test_metrics(None, np.zeros(3))


def test_test_data_needs_metrics(train, small):
    with pytest.raises(detmpi.InputError, match=r"--test-data needs .* test_metrics\(x, rows"):
        train(problem=Bowl, data=small[0], test_data=small[0])


def test_a_run_records_metrics_and_names_only_data_that_was_read(train, small, tmp_path):
    path, rows, labels = small
    options = {"data": path, "clients": 2, "method": "gd", "rounds": 9}
    [run] = train(problem=Squares, test_data=path, batch=5, out=tmp_path / "a", **options).values()
    assert run["test_worst"][-1] == pytest.approx(abs(rows @ run["x"] - labels).max())
    train(problem=Bowl, out=tmp_path / "b", **options)
    with detmpi.read(tmp_path / "a") as reading, detmpi.read(tmp_path / "b") as ignoring:
        assert reading.data["sha256"]
        assert not ignoring.data.get("sha256")
