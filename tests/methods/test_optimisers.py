"""Optimisers and aggregators as parts of methods, against PyTorch and plain transcriptions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import OURS, SHARING_CORES, as_arrays, assert_same_runs, contents

import detmpi
from detmpi.core.randomness import Purpose, child, normals, stream, uniforms

HERE = Path(__file__).parent
CASES = [("mlp", "float64"), ("cnn", "float64"), ("cnn", "float32")]


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("twins")
    OURS.launch(2, HERE / "pytorch_twins.py", cwd=folder, env=SHARING_CORES, timeout=600)
    return folder


@pytest.fixture
def script(twins, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return __import__("pytorch_twins")


def test_adamw_and_powersgd_follow_pytorch_and_resume_on_other_ranks(twins, script, tmp_path):
    for network, precision in CASES:
        name, tolerance = f"{network}-{precision}", 1e-10 if precision == "float64" else 1e-4
        runs, theirs = contents(twins / f"{name}.h5"), np.load(twins / f"{name}.npz")
        for method, entry in script.METHODS.items():
            assert runs[entry]["x"].dtype == precision
            np.testing.assert_allclose(runs[entry]["x"], theirs[method], 0, tolerance)
        assert np.abs(theirs["adamw"] - theirs["start"]).max() > 0.1
        assert np.abs(theirs["adamw"] - theirs["powersgd"]).max() > 0.03

        batches = {"method": [*script.METHODS.values()], "clients": 5, "batch": 8}
        batches |= {"participation": 0.6, "observe_every": 2}
        resumed = shutil.copy(twins / f"{name}-9.h5", tmp_path)
        detmpi.train(script.job(network, precision, **batches, out=resumed, resume=True))
        whole = detmpi.train(script.job(network, precision, **batches, out=tmp_path / name)).path
        assert_same_runs(contents(resumed), contents(whole))


def test_powersgd_sends_two_thin_factors_and_the_small_tensors(train, small):
    options = {"data": small[0], "problem": "mlp", "widths": [30, 20], "clients": 3, "rounds": 4}
    runs = train(method=["adamw", "powersgd,rank=2"], precision="float32", **options)
    whole = 4 * (10 * 30 + 31 * 20 + 21 * 2)
    thin = 4 * (2 * (9 + 30) + 2 * (30 + 20) + 20 * 2 + 30 + 20 + 2)
    assert runs["adamw"]["client_bytes"].tolist() == [0, *[2 * whole] * 4]
    run = runs["powersgd,rank=2"]
    assert run["client_bytes"].tolist() == [0, 2 * whole, 2 * whole, 2 * thin, 2 * thin]
    assert run["messages/up"].tolist() == run["messages/down"].tolist() == [0, 1, 1, 2, 2]
    assert run["setup/client_bytes"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "powersgd", "downlink": "natural"}, "runs with --downlink none"),
        ({"method": "adamw", "precision": "float32", "wire": "float64"}, "--wire float32"),
    ],
)
def test_options_that_would_do_nothing_are_refused(train, small, options, cause):
    with pytest.raises(detmpi.InputError, match=cause):
        train(data=small[0], problem="mlp", **options)


class Peeking(detmpi.Method, smoothness=False):
    def start(self, net):
        self.types = [str(self.x.dtype), str(net.gradients(self.x).dtype)]

    def round(self, net):
        assert self.types == ["float64", "float64"]


def test_a_method_gets_float64_unless_it_asks(train, small):
    [run] = train(data=small[0], problem="mlp", precision="float32", method=Peeking).values()
    assert (run["status"], run["x"].dtype) == ("finished", np.float64)


class TwoAdams(detmpi.method_class("fedavg"), smoothness=False):
    """AdamW in local steps, and another on the server along the mean move."""

    optimiser = detmpi.Part(detmpi.AdamW(lr=0.05), "client")
    outer = detmpi.Part(detmpi.AdamW(), "shared", prefix="outer_")

    def start(self, net):
        super().start(net)
        self.outer.start(self.x)

    def round(self, net):
        before = self.x
        super().round(net)
        self.x = before + self.outer.move(before, before - self.x, 1.0, net.layout)


def adam(state, x, g, lr):
    state[:] = 0.9 * state[0] + 0.1 * g, 0.999 * state[1] + 0.001 * g * g, state[2] + 1
    m, v = state[0] / (1 - 0.9 ** state[2]), state[1] / (1 - 0.999 ** state[2])
    return x * (1 - 0.01 * lr) - lr * m / (np.sqrt(v) + 1e-8)


def test_one_optimiser_serves_clients_and_server_and_its_state_resumes(train, small, tmp_path):
    options = {"data": small[0], "clients": 3, "partition": "contiguous", "reg": 0}
    options |= {"problem": "least-squares", "participation": 0.5, "out": tmp_path / "r.h5"}
    options["method"] = f"{detmpi.Config(method=TwoAdams).method[0]},local=2,outer_lr=0.02"
    train(rounds=5, **options)
    [run] = train(rounds=12, resume=True, **options).values()

    rows, labels = as_arrays(small[0])
    shards = np.split(np.arange(61), np.cumsum(run["rows_per_client"])[:-1])
    x, states, outer = np.zeros(9), np.zeros((3, 3, 9)), np.zeros((3, 9))
    for k in range(1, 13):
        ends = []
        for i in np.flatnonzero(uniforms(child(stream(0, Purpose.SAMPLE), k << 16), 3) < 0.5):
            y, a, b = x, rows[shards[i]], labels[shards[i]]
            for _ in range(2):
                y = adam(states[i], y, a.T @ (a @ y - b) / len(b), 0.05)
            ends.append(y)
        x = adam(outer, x, x - np.mean(ends, axis=0) if ends else 0 * x, 0.02)
    assert len({*states[:, 2, 0]}) > 1  # the clients have taken different numbers of steps
    np.testing.assert_allclose(run["x"], x, 0, 1e-9)


def test_parts_whose_names_clash_are_refused():
    class Clashing(TwoAdams):
        outer = detmpi.Part(detmpi.AdamW(), "shared")

    with pytest.raises(detmpi.InputError, match="twice; give one Part a prefix"):
        Clashing()


def test_shared_normals_are_standard():
    from scipy.stats import kstest

    assert kstest(normals(7, 20_000), "norm").pvalue > 0.01


class Momentum(detmpi.Optimiser):
    """Its state is not declared."""

    def start(self, x):
        self.m = np.zeros(x.shape)

    def move(self, x, g, gamma, layout):
        self.m = 0.5 * self.m + g
        return -gamma * self.m


class DeclaredMomentum(Momentum):
    m = detmpi.State()


def varied(method, **members):
    return type(f"Varied{id(members)}", (detmpi.method_class(method),), members)


def test_undeclared_rows_of_a_local_optimiser_follow_the_participants(train, small):
    kinds = Momentum, DeclaredMomentum
    methods = [varied("fedavg", optimiser=detmpi.Part(kind(), "client")) for kind in kinds]
    job = {"data": small[0], "clients": 4, "participation": 0.5, "rounds": 6}
    [[plain], [declared]] = (train(method=method, **job).values() for method in methods)
    np.testing.assert_array_equal(plain["x"], declared["x"])


@pytest.mark.parametrize(
    ("method", "members", "cause"),
    [
        ("fedavg", {"optimiser": detmpi.Part(Momentum(), "server")}, 'owner is "client"'),
        ("adamw", {"optimizer": detmpi.Part(Momentum(), "server")}, "did you mean 'optimiser'"),
        ("adamw", {"lr": 0.05}, "lr would not reach its Part"),
    ],
)
def test_a_part_that_would_not_work_as_meant_is_refused(train, method, members, cause):
    with pytest.raises(detmpi.InputError, match=cause):
        train(method=varied(method, **members))


class Bowl:
    dimension, layers = 104, ((10, 10), 4)

    def __init__(self, client):
        self.centre = np.sin(np.arange(104.0) * (client.index + 1))

    def value_and_gradient(self, x):
        return np.sum((x - self.centre) ** 2) / 2, x - self.centre


def test_powersgd_compresses_the_matrices_of_a_users_objective(train):
    runs = train(problem=Bowl, method=["adamw", "powersgd,rank=1"], rounds=4).values()
    sent = [(run["bytes/uplink"][0, -1], "aggregated" in run) for run in runs]
    assert sent == [(8 * 104, False), (8 * (10 + 10 + 4), True)]
