"""Runs that are judged by their scores: sampled observation, and --target-metric."""

import json
from signal import SIGUSR1, raise_signal

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import as_flags, assert_one_message, assert_same_runs, contents

import detmpi
from detmpi.cli.progress import LogLines
from detmpi.core.errors import InputError
from detmpi.problems.neural.base import NeuralNetwork


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("rows"), np.random.default_rng(0).normal(size=(400, 5))
    labels = (rows[:, 0] * rows[:, 1] > 0) + 1 * (rows[:, 2] > 0)
    np.savez(folder / "train.npz", X=rows[:300], y=labels[:300])
    np.savez(folder / "test.npz", X=rows[300:], y=labels[300:])
    data = {"data": folder / "train.npz", "test_data": folder / "test.npz", "clients": 2}
    return data | {"problem": "mlp", "widths": [8, 8], "batch": 8, "method": "muon", "steps": 40}


def only(runs):
    [run] = runs.values()
    return run


def test_steps_take_no_gradient_over_all_rows_unless_a_target_asks(train, network, monkeypatch):
    sizes, real = [], NeuralNetwork.evaluate

    def noting(self, x, clients=None, rows=None, **how):
        sizes.append(len(self._shards[0][1]) if rows is None else rows.shape[1])
        return real(self, x, clients, rows, **how)

    monkeypatch.setattr(NeuralNetwork, "evaluate", noting)
    sampled = only(train(**network))
    assert max(sizes) <= 32
    assert np.isnan(sampled["grad_norm2"]).all()
    looks = list(range(0, 41, 5))
    assert sampled["test_round"].tolist() == looks
    assert np.flatnonzero(np.isfinite(sampled["loss"])).tolist() == looks
    exact = only(train(**network, target=1e-9))
    assert max(sizes) == 150 and exact["grad_norm2"][-1] > 0
    np.testing.assert_array_equal(sampled["x"], exact["x"])


def test_the_sampled_loss_of_small_clients_is_the_true_one(train, network):
    small = network | {"clients": 12, "weights": "rows", "partition": "contiguous", "steps": 4}
    sampled, exact = only(train(**small)), only(train(**small, target=1e-9, observe_every=1))
    np.testing.assert_allclose(sampled["loss"], exact["loss"], rtol=1e-12)


def test_a_run_stops_at_the_first_look_that_meets_its_metric(train, network, cli, tmp_path):
    whole = only(train(**network))
    wanted = float(whole["test_accuracy"][:5].max())
    first = int(whole["test_round"][np.argmax(whole["test_accuracy"] >= wanted)])
    options = network | {"target_metric": f"test_accuracy={wanted}"}
    stopped = train(**options)
    assert 0 < first < 40
    assert (only(stopped)["status"], only(stopped)["rounds"]) == ("converged", first)
    done = cli("run", *as_flags(options), "--out", tmp_path / "two.h5", ranks=2)
    assert f"test accuracy is at least {wanted:g}" in done.stdout
    assert_same_runs(contents(tmp_path / "two.h5"), stopped)


def test_a_linear_model_stops_at_a_metric_too(train, small):
    rows = small[1], small[1] @ np.arange(9.0)
    options = {"data": rows, "test_data": rows, "problem": "least-squares", "method": "gd"}
    losses = only(train(**options, rounds=16))["test_loss"]
    run = only(train(**options, target_metric=f"test_loss={(losses[6] + losses[7]) / 2}"))
    assert (run["status"], run["rounds"]) == ("converged", 7)
    np.testing.assert_array_equal(run["test_loss"], losses[:8])


def test_a_report_ranks_by_the_last_score_or_by_bytes_to_a_metric(train, network, cli, tmp_path):
    path = tmp_path / "a.h5"
    runs = train(**network | {"method": ["diloco,local=10,lr=0.003", "muon,lr=0.05"]}, out=path)
    cheap, good = runs.values()
    assert good["test_accuracy"][-1] > cheap["test_accuracy"][-1] > cheap["test_accuracy"][0]

    def ranked(*more):
        [contest] = json.loads(cli("report", path, "--json", *more).stdout)["contests"]
        return [
            (e["options"]["method"], e["to_target"]["client_bytes"]) for e in contest["entries"]
        ]

    spent = [run["client_bytes"].sum() for run in (good, cheap)]
    assert ranked() == [("muon", spent[0]), ("diloco", spent[1])]
    wanted = cheap["test_accuracy"].max()
    until = cheap["test_round"][cheap["test_accuracy"].argmax()]
    by_bytes = ranked("--target-metric", f"test_accuracy={wanted}")
    assert by_bytes[0] == ("diloco", cheap["client_bytes"][: until + 1].sum())
    assert (
        "Best for fewer bytes: diloco" in cli("report", path, "--html", tmp_path / "a.html").stdout
    )
    assert detmpi.plot(path, ax=Figure().gca()).get_ylabel() == "test accuracy"
    assert_one_message(cli("report", path, "--target", 0.1, status=2), "--target-metric")


def test_nothing_speaks_of_a_target_that_nobody_set(network, cli, tmp_path, monkeypatch):
    line = "run", *as_flags(network), "--out", tmp_path / "r.h5", "--resume"
    with monkeypatch.context() as patch:
        patch.setattr(LogLines, "advance", lambda _, k, *__: k and raise_signal(SIGUSR1))
        stopped = cli(*line, status=75).stdout
    assert "No method has finished yet" in stopped
    assert "unfinished" in cli("report", tmp_path / "r.h5").stdout
    for text in stopped, cli(*line).stdout:
        assert "target" not in text.replace(str(tmp_path), "")
    cli("report", tmp_path / "r.h5", "--latex", tmp_path / "r.tex")
    assert "Budget: 40 steps" in (tmp_path / "r.tex").read_text()
    missed = cli("report", tmp_path / "r.h5", "--target-metric", "loss=0").stdout
    assert "run more --steps" in missed


@pytest.mark.parametrize("metric", [None, "test_accuracy=0.4"])
def test_tuning_sees_the_validation_rows_and_never_the_test_rows(train, network, metric, tmp_path):
    other = np.load(network["test_data"])
    np.savez(tmp_path / "wrong.npz", X=other["X"], y=(other["y"] + 1) % 3)
    options = network | {"validation": 0.2, "tune": 3, "target_metric": metric}
    runs, misled = train(**options), train(**options | {"test_data": tmp_path / "wrong.npz"})
    trials = {name: run for name, run in runs.items() if "trial" in name}
    assert [run["rounds"] for run in trials.values()] == [misled[n]["rounds"] for n in trials]
    if metric:
        met = [run for run in trials.values() if run["validation_accuracy"][-1] >= 0.4]
        best = min(met, key=lambda run: (run["rounds"], -run["validation_accuracy"][-1]))
        assert best["status"] == "converged"
    else:
        best = min(trials.values(), key=lambda run: run["validation_loss"][-1])
    assert runs["muon"]["step_multiplier"] == misled["muon"]["step_multiplier"]
    assert runs["muon"]["step_multiplier"] == best["step_multiplier"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target_metric": "test_f1=0.5"}, "NAME>=VALUE"),
        ({"target_metric": "test_f1>=0.5"}, "there is no test_f1, only loss, test_accuracy"),
        ({"target_metric": "test_accuracy=0.5", "tune": 3}, "--validation"),
        ({"target_metric": "loss=1", "target": 0.1}, "not both"),
        ({"tune": 3, "tune_for": "rounds"}, "--tune-for needs --target-metric"),
    ],
)
def test_a_metric_that_cannot_be_met_is_refused(train, network, options, cause):
    with pytest.raises(InputError, match=cause):
        train(**network, **options)
