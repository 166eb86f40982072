"""The examples of the manual, and users' code that misbehaves."""

import numpy as np
import pytest
from support import OURS, ROOT, assert_one_message, contents

import detmpi
from detmpi.methods.catalogue import METHODS

EXAMPLES = ROOT / "docs/examples"


def failed(results):
    return [check.partition(" ")[2] for check, passed in results.items() if not passed]


WITH_RAND = [
    pytest.param(name, "rand", marks=pytest.mark.slow)
    for name, method in METHODS.items()
    if "sketch" in method.traits.defaults
]


@pytest.mark.parametrize(("method", "sketch"), [*((name, None) for name in METHODS), *WITH_RAND])
def test_built_in_methods_conform(method, sketch, monkeypatch):
    monkeypatch.setattr("detmpi.compress.conformance.DRAWS", 50)
    assert failed(detmpi.conform(method, sketch)) == []


def test_the_examples_are_short_conform_and_run(cli, tmp_path, small):
    assert max(len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")) < 40
    pair = "--method", "feedback:ErrorFeedback", "--sketch", "signs:RandomSign"
    assert "FAIL" not in cli("conform", *pair, ranks=2, cwd=EXAMPLES).stdout
    job = "--problem", "robust:Cauchy", "--data", small[0], "--out", tmp_path / "r.h5"
    done = cli("run", *job, *pair, ranks=2, cwd=EXAMPLES)
    assert "no proven step exists for it; consider --tune" in done.stderr
    [run] = contents(tmp_path / "r.h5").values()
    assert run["bytes/uplink"][:, 1].tolist() == [8 + 2] * 2
    assert run["loss"][-1] < 0.9 * run["loss"][0]
    assert OURS.launch(0, EXAMPLES / "robust.py", cwd=tmp_path).stdout == "converged\n"


def test_the_optimiser_example_trains_on_the_server_and_in_local_steps(train, small, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    methods = ["lion:Server", "lion:Local,lr=0.003"]
    runs = train(data=small[0], problem="mlp", batch=32, clients=2, rounds=60, method=methods)
    assert [run["loss"][-1] < 0.7 * run["loss"][0] for run in runs.values()] == [True, True]


def test_the_two_way_example_is_short_conforms_and_converges(train, small, monkeypatch):
    assert len((EXAMPLES / "tracking.py").read_text().splitlines()) < 30
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("detmpi.compress.conformance.DRAWS", 50)
    assert failed(detmpi.conform("tracking:Tracking")) == []
    [run] = train(
        data=small[0], method="tracking:Tracking,beta=0.5", clients=8, participation=0.5,
        downlink="natural", tau=3, target=1e-12, rounds=2000,
    ).values()  # fmt: skip
    assert (run["status"], run["bytes/downlink"][0, 1]) == ("converged", 14)


class Halving(detmpi.Sketch):
    omega = 0.1

    def encode(self, vectors, draw):
        return (vectors / 2).astype(np.float16)

    def decode(self, messages, draw):
        return messages


class Forgetful(detmpi.Method):
    rounds_seen = 0

    @staticmethod
    def step_size(ell, ell_hat, omega, n, p):
        return 0.2 / ell

    def start(self, net):
        pass

    def round(self, net):
        Forgetful.rounds_seen += 1
        mean = net.average(net.whole(net.gradients(self.x)))
        self.x = net.step(self.x, mean * (1 + 1 / Forgetful.rounds_seen))


def compressors_in(results):
    return [check.split()[0] for check in results if check.endswith("turns zeros into zeros")]


class Natural(detmpi.method_class("ef21"), defaults={"sketch": "natural"}):
    def start(self, net):
        OMEGAS.add(self.omega)
        super().start(net)


OMEGAS = set()


@pytest.mark.parametrize(
    ("entry", "given", "tested", "omega"),
    [
        ("", {}, ["natural"], 1 / 8),
        ("", {"sketch": "rand"}, ["rand"], 12 / 4 - 1),
        (",sketch=rand,downlink=top", {}, ["rand", "top"], 12 / 4 - 1),
    ],
)
def test_a_method_is_tested_with_the_compressors_of_a_job(entry, given, tested, omega, monkeypatch):
    monkeypatch.setattr("detmpi.compress.conformance.DRAWS", 50)
    OMEGAS.clear()
    results = detmpi.conform(f"{__name__}:Natural{entry}", **given)
    assert (compressors_in(results), failed(results), OMEGAS) == (tested, [], {omega})


class Biased(detmpi.method_class("ef21"), defaults={"sketch": Halving}):
    pass


@pytest.mark.parametrize("method", ["Biased", f"Natural,downlink={__name__}:Halving"])
def test_a_fault_of_a_methods_own_compressor_is_found(method, cli, monkeypatch):
    monkeypatch.setattr("detmpi.compress.conformance.DRAWS", 50)
    said = " ".join(cli("conform", "--method", f"{__name__}:{method}", status=1).stdout.split())
    assert f"FAIL {__name__}:Halving is unbiased" in said
    assert f"ok {__name__}:{method} lowers the loss" in said


def test_conformance_finds_faults():
    assert failed(detmpi.conform(Forgetful, Halving)) == [
        *("stays finite on tiny and huge values", "has an error of at most omega", "is unbiased"),
        "has errors that average out over clients",
        *(
            "resumes exactly",
            "gives the same iterates on one rank",
            "gives the same iterates by relay",
        ),
    ]


def test_a_method_that_evaluates_elsewhere_is_still_observed_at_its_iterate(train, small):
    options = {"data": small[0], "rounds": 1}
    Forgetful.rounds_seen = 0
    [ours] = train(method=Forgetful, **options).values()
    np.testing.assert_allclose(
        ours["loss"], train(method="gd", step_multiplier=0.4, **options)["gd"]["loss"]
    )


def test_a_method_may_change_its_iterate_in_place(train, small):
    class InPlace(detmpi.Method):
        step_size = staticmethod(lambda ell, *_: 1 / ell)

        def start(self, net):
            pass

        def round(self, net):
            self.x[:] = net.step(self.x, net.average(net.whole(net.gradients(self.x))))

    ours, plain = train(data=small[0], method=[InPlace, "gd"], target=1e-4).values()
    assert ours["status"] == "converged"
    for name in "x", "x_sampled":
        np.testing.assert_allclose(ours[name], plain[name], rtol=1e-10)


def test_a_message_that_changes_size_is_refused(train, small):
    class Ragged(Halving):
        def encode(self, vectors, draw):
            return vectors[:, vectors[0] > 0]

    with pytest.raises(detmpi.InputError, match=r"Ragged.encode.*one size"):
        train(data=small[0], method="dasha", sketch=Ragged)


FAULTY = """
import numpy as np

class Bowl:
    dimension, smoothness, calls = 3, 1.0, 0
    def __init__(self, client):
        self.index = client.index
    def value_and_gradient(self, x):
        self.calls += 1
        good = np.sum((x - 1) ** 2) / 2, x - 1
        return self.spoil(*good) if self.index == 2 and self.calls > 8 else good

class Nan(Bowl):
    spoil = staticmethod(lambda value, gradient: (value, gradient * np.nan))

class Short(Bowl):
    spoil = staticmethod(lambda value, gradient: (value, gradient[:2]))

class Uneven(Bowl):
    def __init__(self, client):
        self.dimension = 3 + client.index // 2
"""


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Nan", "round 8: client 2: value_and_gradient returned NaN in its gradient"),
        (
            "Short",
            "round 8: client 2: value_and_gradient returned the shapes () and (2,), not () and "
            "(3,)",
        ),
        ("Uneven", "same dimension"),
        ("Absent", "cannot load faulty:Absent"),
    ],
)
def test_a_faulty_objective_is_named_with_client_and_round(cli, tmp_path, small, name, cause):
    (tmp_path / "faulty.py").write_text(FAULTY)
    options = "--data", small[0], "--clients", 4, "--method", "gd", "--problem", f"faulty:{name}"
    assert_one_message(cli("run", *options, ranks=2, cwd=tmp_path, status=2), cause)


def test_an_objective_without_smoothness_is_estimated_and_may_diverge(train, small):
    class Steep:
        dimension, start = 2, (1.0, 2.0)

        def __init__(self, client):
            pass

        def value_and_gradient(self, x):
            grown = np.exp(x) + np.exp(-x)
            return grown.sum(), np.tanh(x) * grown * grown / grown

    runs = train(problem=Steep, data=small[0], method="det-gd", step_multiplier=[1, 40], rounds=50)
    good, wild = runs.values()
    assert (np.abs(good["x"]).max() < 1e-3, wild["status"]) == (True, "diverged")
