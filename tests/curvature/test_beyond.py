"""Whitened, optimal, matrix-free and estimated steps."""

import tracemalloc

import numpy as np
import pytest
import serial
from scipy.linalg import sqrtm
from support import PAPERS_METHODS, contents, real_data

from detmpi import InputError

A1A = {"data": "a1a", "clients": 16, "reg": 0.001, "tau": 10}


def model_of(mean, rank):
    """P = RRᵀ, and R."""
    if rank is None:
        return mean, sqrtm(mean)
    scales = np.sqrt(mean.diagonal())
    values, vectors = np.linalg.eigh(mean / scales / scales[:, None])
    root = scales[:, None] * (vectors * np.sqrt(np.maximum(values, values[-rank - 1])) @ vectors.T)
    return root @ root.T, root


@pytest.mark.parametrize("rank", [None, 3, 8])
def test_a_whitened_method_is_the_scalar_one_in_other_coordinates(train, small, rank):
    path, rows, labels = small
    problem = serial.Logistic(rows, labels, 3, 0.05)
    model, root = model_of(np.mean(problem.smoothness, axis=0), rank)
    back = np.linalg.inv(root)
    whitened = [back @ own @ back.T for own in problem.smoothness]
    mixed = np.mean([np.linalg.eigvalsh(own)[-1] * own for own in whitened], axis=0)
    runs = train(
        data=path, clients=3, partition="contiguous", reg=0.05, tau=3, rounds=30, whiten=True,
        method=["det-marina", "det-dasha"], smoothness=f"lowrank:{rank}" if rank else "dense",
    )  # fmt: skip
    for name, weight in ("det-marina", 2 / 3 * 2), ("det-dasha", 2 * 5 / 3 * 2):
        gamma = runs[name]["step_geomean"] * serial.geomean(model)
        used = gamma * np.linalg.eigvalsh(np.mean(whitened, axis=0) + gamma * weight * mixed)[-1]
        assert 0.99 < used <= 1 + 1e-9
        path = serial.iterates(
            problem,
            runs[name],
            gamma * np.linalg.inv(model),
            lambda run, k, v: serial.sketch(run, k, v @ back.T) @ root.T,
        )
        np.testing.assert_allclose(runs[name]["x"], path[-1], atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("data", "rank", "shapes"),
    [("small", 8, ["inverse"]), ("small", 2, ["identity", "diag"]), ("mushrooms", 4, ["diag"])],
)
def test_matrix_free_steps_are_just_below_dense_ones(train, small, data, rank, shapes):
    """With a rank of d − 1, or a diagonal shape, both have the same W."""
    options = {
        "data": small[0] if data == "small" else real_data(data),
        "clients": 3, "reg": 0.02, "method": PAPERS_METHODS, "shape": shapes, "target": 10,
        "rule": ["theorem", "sharp", "printed"],
    }  # fmt: skip
    dense, free = (train(smoothness=how, **options) for how in ("dense", f"lowrank:{rank}"))
    for name, run in dense.items():
        assert 0.98 <= free[name]["step_geomean"] / run["step_geomean"] <= 1 + 1e-7, name


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_set_up_is_the_same_to_the_bit_on_any_ranks(cli, train, small, tmp_path, ranks):
    methods = [f"{method},smoothness=lowrank:3" for method in PAPERS_METHODS]
    methods += ["det-cgd", "det-dasha,shape=optimal", "det-marina,smoothness=narrow,whiten=True"]
    options = "--clients", 5, "--reg", 0.001, "--rounds", 10, "--method", *methods
    cli("run", "--data", small[0], *options, "--out", tmp_path / "r.h5", ranks=ranks)
    alone = train(data=small[0], clients=5, reg=0.001, rounds=10, method=methods)
    for name, run in contents(tmp_path / "r.h5").items():
        np.testing.assert_allclose(run["x"], alone[name]["x"], atol=1e-14, rtol=0)
        for path in "step_geomean", "setup/client_bytes", "setup/round_trips":
            np.testing.assert_array_equal(run[path], alone[name][path], f"{name}: {path}")
        assert run["setup/uplink"].sum() == alone[name]["setup/uplink"].sum()


def test_a_wide_problem_gets_no_square_array(train):
    tracemalloc.start()
    options = {"problem": "quadratic", "features": 4096, "clients": 2, "condition": 30, "rounds": 3}
    runs = train(method=["det-gd", "det-cgd2", "det-marina", "dasha"], whiten=True, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4096**2 / 3
    assert all(run["loss"][-1] < run["loss"][0] for run in runs.values())
    with pytest.raises(InputError, match=r"would not fit.*--smoothness lowrank:8"):
        train(smoothness="dense", **options | {"features": 20_000})


@pytest.mark.parametrize("smoothness", ["dense", "lowrank:3"])
def test_optimal_is_never_worse_than_a_named_shape(train, small, smoothness):
    runs = train(
        data=small[0], clients=2, reg=0.01, tau=2, target=10, smoothness=smoothness,
        method=["det-gd", "det-cgd", "det-marina", "det-dasha"], rule=["theorem", "sharp"],
        shape=["identity", "diag", "inverse", "optimal"],
    )  # fmt: skip
    for name, run in runs.items():
        best = runs[name.replace(f"={run['shape']}", "=optimal")]
        assert best["step_geomean"] >= run["step_geomean"] * (1 - 1e-12)


def test_published_steps_and_savings_on_a1a(train):
    real_data("a1a")
    steps = train(method="det-marina", rule="sharp", shape=["inverse", "optimal"], target=10, **A1A)
    inverse, optimal = (run["step_geomean"] for run in steps.values())
    assert optimal >= 1.7 * inverse
    for smoothness, expected in ("lowrank:1", 7.2), ("lowrank:8", 12), ("dense", 24):
        [run] = train(
            method="det-marina", whiten=True, smoothness=smoothness, target=10, **A1A
        ).values()
        assert run["step_geomean"] == pytest.approx(expected, rel=0.05)

    runs = train(
        method="det-marina",
        whiten=[False, True],
        rule="theorem",
        seed=range(5),
        target=1e-6,
        rounds=20_000,
        **A1A,
    )
    assert {run["status"] for run in runs.values()} == {"converged"}
    sent = np.reshape(
        [run["bytes/uplink"].sum() + run["setup/uplink"].sum() for run in runs.values()], (5, 2)
    )
    plain, whitened = np.median(sent, axis=0)
    assert plain >= 10 * whitened


@pytest.mark.parametrize(
    ("data", "reg"), [("a1a", 0.001), ("mushrooms", 0.03), ("breast-cancer", 0.1)]
)
def test_estimated_smoothness_needs_at_most_twice_the_rounds(train, data, reg):
    options = {"data": real_data(data), "reg": reg, "clients": 4, "target": 1e-6, "rounds": 20_000}
    options |= {"method": ["det-gd", "det-marina"], "whiten": True}
    closed, estimated = (train(smoothness=how, **options) for how in ("dense", "estimate"))
    for name, run in estimated.items():
        assert run["status"] == closed[name]["status"] == "converged"
        assert run["rounds"] <= 2 * closed[name]["rounds"]
        assert np.isnan(run["step_over_proven"])


def test_a_wide_problem_is_estimated_in_low_rank(train):
    options = {"problem": "quadratic", "features": 2500, "condition": 10, "clients": 2}
    closed, estimated = (
        train(method="gd", smoothness=how, target=1e-8, **options)["gd"]
        for how in (None, "estimate")
    )
    assert estimated["status"] == "converged"
    assert estimated["rounds"] <= 2 * closed["rounds"]
