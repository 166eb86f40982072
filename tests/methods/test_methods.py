import numpy as np
import pytest
import serial
from scipy.stats import chisquare
from support import PAPERS_METHODS, real_data


def test_every_method_follows_its_serial_transcription(train, small):
    path, rows, labels = small
    runs = train(
        data=path,
        clients=5,
        partition="contiguous",
        reg=0.05,
        method=PAPERS_METHODS,
        shape=["identity", "diag", "inverse"],
        tau=3,
        rounds=40,
        seed=4,
        repeats=2,
    )
    assert len(runs) == 2 * (4 + 6 * 3)
    problem = serial.Logistic(rows, labels, 5, 0.05)
    for run in runs.values():
        step = serial.step_matrix(problem, run)
        path = serial.iterates(problem, run, step)
        gradients = np.array([problem.gradients(x).mean(axis=0) for x in path])
        expected = {
            "x": path[-1],
            "loss": [problem.loss(x) for x in path],
            "grad_norm2": np.sum(gradients**2, axis=1),
            "grad_norm2_d": np.sum(gradients @ step * gradients, axis=1) / serial.geomean(step),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(run[name], values, rtol=0, atol=1e-10)
        assert np.abs(path[:-1] - run["x_sampled"]).max(axis=1).min() < 1e-10

        floats = np.full(41, run["tau"])
        floats[0] = 0 if np.isnan(run["p"]) and np.isnan(run["momentum"]) else 9
        floats[[k for k in range(1, 41) if serial.coin(run, k)]] = 9
        np.testing.assert_array_equal(run["bytes/uplink"], [5 * 8 * floats])
        np.testing.assert_array_equal(run["bytes/downlink"], [[0] + [9 * 8] * 40])


@pytest.mark.parametrize("data", ["a1a", "a8a", "mushrooms", "phishing", "w8a"])
def test_variance_reduction_reaches_rounding_error_and_the_rest_stall(train, data):
    real_data(data)
    options = {"data": data, "reg": 0.3, "clients": 8, "tau": 150 if data == "w8a" else 50}
    reduced = ["marina", "det-marina", "det-cgd2-vr", "dasha", "det-dasha"]
    runs = train(method=reduced, rule=["theorem", "sharp"], rounds=20_000, target=1e-27, **options)
    for run in runs.values():
        assert run["status"] == "converged"
        rounds = np.arange(1, run["rounds"] + 1)
        bound = 2 * (run["loss"][0] - run["loss"].min()) / (run["step_geomean"] * rounds)
        assert np.all(np.cumsum(run["grad_norm2_d"][:-1]) / rounds <= bound)
    for run in train(method=["dcgd", "det-cgd"], rounds=1000, **options).values():
        middle, late = np.median(run["grad_norm2"][600:800]), np.median(run["grad_norm2"][800:])
        assert late > max(1e-8, middle / 3)


def test_target_stops_at_the_very_round(train, small):
    options = {"data": small[0], "clients": 3, "method": "det-marina", "rounds": 400}
    whole = train(**options)["det-marina"]
    cut = train(target=1e-5, **options)["det-marina"]
    first = np.argmax(whole["grad_norm2"] <= 1e-5 * whole["grad_norm2"][0])
    assert (cut["status"], cut["rounds"], whole["status"]) == ("converged", first, "finished")
    short = train(**options | {"rounds": int(first)})["det-marina"]
    for name in "x", "x_sampled", "bytes/uplink":
        np.testing.assert_array_equal(cut[name], short[name])


def test_the_sampled_iterate_is_uniform_over_the_first_k(train, small):
    runs = train(data=small[0], method="gd", rounds=6, repeats=90)
    _, counts = np.unique([run["x_sampled"][0] for run in runs.values()], return_counts=True)
    assert len(counts) == 6
    assert chisquare(counts).pvalue > 1e-3


def test_divergence_is_a_result(train, small):
    runs = train(data=small[0], method="det-dasha", step_multiplier=[1e6, 1e300, 1], rounds=30)
    assert [run["status"] for run in runs.values()] == ["diverged", "diverged", "finished"]


def test_a_sweep_runs_each_distinct_case_once(train, small):
    runs = train(data=small[0], method=["gd", "marina"], tau=[1, 2], clients=[2, 3], rounds=1)
    assert list(runs) == [
        name.format(clients)
        for clients in (2, 3)
        for name in ("gd,clients={}", "marina,clients={},tau=1", "marina,clients={},tau=2")
    ]
