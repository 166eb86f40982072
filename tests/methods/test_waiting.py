"""Searches that wait for absent clients, and messages that share a round trip."""

import numpy as np
import pytest
from odd_columns import OPTIONS, rare, written
from support import as_flags, contents

import detmpi
from detmpi.methods.network import Network
from detmpi.run.progress import Progress

BOTH = ["det-qn", "lbfgs"]
NEWTONS = ["dane", "dane,everyone", "giant"]


@pytest.fixture
def options(unequal):
    return {"data": unequal[0], "reg": 0.05, "penalty": "l2"}


def points(run):
    """The loss of each point that was better than all before it, and the round of its record."""
    losses, rounds = np.unique(run["loss"], return_index=True)
    return losses[::-1], rounds[::-1]


class Bowl:
    dimension = 3

    def __init__(self, client):
        self.centre = client.index + np.arange(3.0)

    def value_and_gradient(self, x):
        lengths = np.hypot(1, x - self.centre)
        return lengths.sum(), (x - self.centre) / lengths


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"weights": "rows"},
        pytest.param({"exchange": "relay"}, marks=pytest.mark.slow),
        pytest.param({"problem": "mlp", "widths": [3, 3]}, marks=pytest.mark.slow),
        {"problem": Bowl, "clients": 8},
    ],
    ids=["plain", "rows", "relay", "mlp", "own"],
)
def test_the_points_are_those_of_full_participation(more, options, train):
    options = more if more.get("problem") is Bowl else options | more
    full = train(method=BOTH, rounds=4, **options)
    for name, run in train(method=BOTH, rounds=70, participation=0.25, **options).items():
        (expected, at_once), (losses, rounds) = points(full[name]), points(run)
        assert len(expected) > 2
        np.testing.assert_allclose(losses[: len(expected)], expected, rtol=1e-10)
        paid = run["client_bytes"][: rounds[len(expected) - 1] + 1].sum()
        most = 4 if "exchange" in more else 2  # without a server, all need each round's part
        assert 1 <= paid / full[name]["client_bytes"][: at_once[-1] + 1].sum() <= most


@pytest.mark.parametrize("method", BOTH)
def test_a_point_is_recorded_once_each_client_has_reported(method, options, train, monkeypatch):
    heard, awaited = [], Network.awaited

    def watched(net, unheard):
        heard.append((sample := awaited(net, unheard)).clients.tolist())
        return sample

    monkeypatch.setattr(Network, "awaited", watched)
    [run] = train(method=method, rounds=50, participation=0.25, **options).values()
    reported, complete = [], []
    for k, clients in enumerate(heard):
        reported += clients
        assert len(set(reported)) == len(reported)
        if len(reported) == 5:
            reported, complete = [], [*complete, k]
    assert 2 < len(complete) < 15
    assert {*complete[1:3]} <= {*points(run)[1][1:]} <= {*complete}
    assert run["messages/up"].tolist() == [bool(clients) for clients in heard]


@pytest.mark.slow
@pytest.mark.parametrize(("names", "rounds"), [(BOTH, 16), (NEWTONS, 40)])
def test_a_wait_is_the_same_on_any_ranks_and_under_each_exchange(
    names, rounds, options, train, cli, tmp_path
):
    exchanges = "gather", "reduce", "nodes", "relay", "peers"
    methods = [f"{method},downlink=none,exchange={e}" for method in names for e in exchanges]
    options |= {"method": methods, "participation": 0.5, "rounds": rounds, "weights": "rows"}
    alone = train(**options)
    cli("run", *as_flags(options), "--out", tmp_path / "r.h5", ranks=3)
    for name, run in contents(tmp_path / "r.h5").items():
        gathered = alone[f"{name.rpartition('=')[0]}=gather"]
        assert gathered["loss"][-1] < gathered["loss"][0]
        assert len(points(gathered)[0]) > 2
        np.testing.assert_allclose(run["loss"], gathered["loss"], rtol=1e-10)
        np.testing.assert_array_equal(run["client_bytes"], alone[name]["client_bytes"])


def costs(run, count):
    """Up to each of its first points: the loss, and the sums of bytes and of rows."""
    losses, rounds = (each[:count] for each in points(run))
    return losses, run["client_bytes"].cumsum()[rounds], run["rows_read"].cumsum()[rounds]


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ("", {"weights": "rows"}),
        (",ladder,warm=false", {}),
        (",sketch=none,downlink=none,adapt=false,mu=0", {"reg": 0.002}),  # its steps are cut
        pytest.param(",adapt=false", {"problem": Bowl, "clients": 8}, marks=pytest.mark.slow),
    ],
    ids=["rows", "ladder", "cut", "own"],
)
def test_newtons_pay_for_the_points_of_full_participation(keys, more, options, train):
    options = more if "problem" in more else options | more
    methods = [name + keys for name in NEWTONS]
    full = train(method=methods, rounds=4, **options)
    for name, run in train(method=methods, rounds=120, participation=0.4, **options).items():
        losses, bill, rows = costs(run, 4)
        expected = costs(full[name], 4)
        np.testing.assert_allclose(losses, expected[0], rtol=1e-9)
        # The absent pay for the verdict later. After a ladder, all take their gradient later.
        unpaid = (expected[1] - bill)[1:]
        assert len(unpaid) == 3 and (unpaid > -1e-9).all() and (unpaid < 1).all()
        np.testing.assert_array_equal(rows[1:], expected[2][1:] - 61 * ("ladder" in name))


def test_newtons_wait_for_the_diagonals_of_misjudged_columns(tmp_path, train):
    data, least = written(rare, tmp_path)
    runs = train(data=data, method=NEWTONS, rounds=400, participation=0.6, **OPTIONS)
    assert [run["loss"][-1] for run in runs.values()] == pytest.approx([least] * 3, abs=1e-8)


def test_newtons_wait_alike_on_any_ranks_and_resume_in_any_wait(cli, tmp_path, train):
    options = OPTIONS | {
        "data": written(rare, tmp_path)[0],
        "weights": "rows",
        "participation": 0.5,
    }
    options["method"] = [*NEWTONS, "giant,ladder", "dane,downlink=none,exchange=peers"]
    whole, out = train(rounds=80, **options), tmp_path / "parts.h5"
    for rounds in 1, 10, 19:
        train(out=out, resume=True, rounds=rounds, **options)
    cli("run", "--resume", "--out", out, "--rounds", 50, ranks=3)
    for rounds in 61, 80:
        train(out=out, resume=True, rounds=rounds, **options)
    for name, run in contents(out).items():
        assert run["loss"][-1] < run["loss"][0]
        for path in "x", "rows_read", "client_bytes", "messages/up":
            np.testing.assert_array_equal(run[path], whole[name][path])


def test_passes_end_a_wait_at_the_last_point_that_all_reported_on(options, train):
    options |= {"method": [*BOTH, *NEWTONS], "participation": 0.25}
    longer = train(rounds=60, **options)
    for name, run in train(passes=3.5, **options).items():
        least = 2.5 if name in BOTH else 1  # a round with solves takes several passes
        assert least * 61 < run["rows_read"].sum() <= 3.5 * 61
        np.testing.assert_array_equal(run["loss"], longer[name]["loss"][: len(run["loss"])])


def test_the_default_job_includes_them(options, train):
    assert {*BOTH, "dane"} <= train(participation=0.5, rounds=1, **options).keys()


@pytest.mark.parametrize("method", [*BOTH, "dane", "giant"])
def test_batches_are_refused(method, train):
    with pytest.raises(detmpi.InputError, match=f"{method} compares whole losses"):
        train(method=method, clients=2, batch=4)


class Script(detmpi.Method, compressed=False, smoothness=False, samples=True):
    """In each round: u goes up, d comes down, and brackets enclose a `same_trip`."""

    does = detmpi.Parameter("")

    def start(self, net):
        pass

    def round(self, net):
        self.play(net, iter(self.does))

    def play(self, net, letters):
        for letter in letters:
            if letter == "u":
                net.average(net.whole(np.ones(net.local_clients)))
            elif letter == "d":
                net.broadcast(np.ones(1))
            elif letter == "(":
                with net.same_trip():
                    self.play(net, letters)
            else:
                return


def test_a_shared_trip_hides_no_real_one(train):
    trips = {
        "u(u)d": [1, 1],
        "(u)du": [2, 1],
        "(u)d": [1, 1],
        "ud(u)d": [2, 2],
        "u(du)d": [2, 2],
        "u(udu)d": [3, 3],
        "u(uu)d": [2, 2],
        "u((uu))d": [2, 2],
        "u(u)(u)(u)(u)d": [3, 3],
        "u(u)d,exchange=peers": [2, 2],
        "u(u)d,participation=0.5": [2, 2],
    }
    methods = [f"{__name__}:Script,does={script}" for script in trips]
    runs = train(method=methods, problem=Bowl, clients=2, rounds=2)
    found = {name.partition("=")[2]: run["messages/up"][1:].tolist() for name, run in runs.items()}
    assert found == trips


def test_a_job_tells_how_long_a_point_waits(small, train, monkeypatch):
    said = []
    monkeypatch.setattr(Progress, "warn", lambda _, message: said.append(message))
    methods = ["det-qn", "diana", "dane", "giant"]
    train(data=small[0], method=methods, clients=20, participation=0.25, rounds=78)
    assert [note.partition(", about ")[2] for note in said if "waits" in note] == [
        f"{rounds} rounds, so --rounds 78 allows about {count} points"
        for rounds, count in [(13, 6), (26, 3), (39, 2)]
    ]
