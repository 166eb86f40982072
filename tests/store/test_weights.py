"""A linear model's weights, in the units of the user's data."""

import generated
import h5py
import numpy as np
import pandas as pd
import pytest
from support import TESTS

import detmpi
from detmpi.store import linked

RNG = np.random.default_rng(6)
STANDARD = RNG.normal(size=(60, 3))
ROWS = np.c_[(STANDARD + 1) * [1e3, 1, 1e-3], np.zeros(60)]
WORDS = np.array(["high", "low", "middle"])[STANDARD.argmax(axis=1)]


@pytest.fixture
def run(tmp_path):
    def finished(**options):
        usual = {"data": (ROWS, WORDS == "low"), "scale": "columns", "method": "lbfgs", "reg": 0}
        config = detmpi.Config(**usual | {"rounds": 30} | options, out=tmp_path / "r.h5")
        return detmpi.read(detmpi.train(config).path).runs["lbfgs"]

    return finished


@pytest.mark.parametrize("intercept", [False, True])
def test_least_squares_recovers_the_planted_weights(run, intercept):
    planted = np.array([2e-3, -3, 500, 0])
    data = ROWS, ROWS @ planted + 7 * intercept
    weights = run(problem="least-squares", data=data, intercept=intercept, features=5).weights()
    np.testing.assert_allclose(weights.coefficients, [*planted, 0], rtol=1e-7)
    assert weights.intercept == pytest.approx(7 * intercept, rel=1e-7)
    assert (weights.features, weights.labels) == ((), {})


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("options", [{"problem": "softmax"}, {"positive": "low"}])
def test_a_classifier_scores_the_users_rows_as_the_run_did(run, options, intercept):
    table = pd.DataFrame(ROWS, columns=["mass", "µ", "dose", "nothing"]).assign(label=WORDS)
    done = run(data=table, test_data=table, intercept=intercept, **options)
    weights = done.weights()
    scores = ROWS @ weights.coefficients + weights.intercept
    guesses = scores.argmax(axis=1) if "problem" in options else np.sign(scores)
    right = guesses == [weights.labels[word] for word in WORDS]
    assert right.mean() == done["test_accuracy"][-1] > 0.8
    assert weights.features == ("mass", "µ", "dose", "nothing")


def test_without_scaling_they_are_x(run):
    done = run(scale="none")
    np.testing.assert_array_equal(done.weights().coefficients, done["x"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"scale": "rows"}, "--scale rows"), ({"problem": "mlp", "widths": [2, 2]}, "linear models")],
)
def test_weights_that_do_not_exist_are_refused(run, options, cause):
    with pytest.raises(detmpi.InputError, match=cause):
        run(rounds=1, **options).weights()


def test_a_result_without_the_factors_is_refused(run, tmp_path):
    run(rounds=1).source.close()
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        del file["data"].attrs["column_divisors"]
    with pytest.raises(detmpi.InputError, match="did not store the factors"):
        detmpi.read(tmp_path / "r.h5").runs["lbfgs"].weights()


def test_a_run_that_an_interrupted_job_set_aside_has_them_too(tmp_path, monkeypatch):
    monkeypatch.setattr(linked, "LINKED_FROM", 1)
    path = generated.republish(TESTS / "fixtures/format-1.h5", tmp_path / "r.h5")
    run = next(iter(detmpi.read(path).runs.values()))
    assert run.source.path != path
    np.testing.assert_array_equal(run.weights().coefficients, run["x"])
