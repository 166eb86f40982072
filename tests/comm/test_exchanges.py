import numpy as np
import pytest
from support import contents

from detmpi.methods.catalogue import METHODS

D, TAU, CLIENTS, RANKS = 9, 2, 4, 3


@pytest.fixture(scope="module")
def runs(cli, small, tmp_path_factory):
    out = tmp_path_factory.mktemp("exchanges") / "r.h5"
    methods = "det-gd", "det-marina", "det-cgd2-vr", "det-dasha", "diana", "ef21"
    cli(
        "run", "--data", small[0], "--clients", CLIENTS, "--tau", TAU, "--rounds", 60,
        "--reg", 0.5, "--method", *methods, "--rule", "sharp", "--out", out,
        "--exchange", "gather", "reduce", "relay", "peers", "--wire", "float64", "float32",
        ranks=RANKS,
    )  # fmt: skip
    return {(r["method"], r["exchange"], r["wire"]): r for r in contents(out).values()}


def test_exchanges_and_wires_follow_the_same_path(runs):
    for (method, _, wire), run in runs.items():
        expected = runs[method, "gather", "float64"]["loss"]
        np.testing.assert_allclose(
            run["loss"], expected, atol=1e-13 if wire == "float64" else 1e-7, rtol=0
        )


def test_counters_follow_what_is_sent(runs):
    def sent(*key, k=1):
        return [runs[key][f"bytes/{way}"][:, k].tolist() for way in ("uplink", "downlink")]

    assert sent("det-gd", "gather", "float64") == [[16 * D, 8 * D, 8 * D], [8 * D] * RANKS]
    assert sent("det-gd", "reduce", "float32") == [[4 * D] * RANKS] * 2
    assert sent("det-gd", "relay", "float64")[1] == [8 * D] * RANKS
    assert sent("det-dasha", "relay", "float32") == [
        [8 * TAU, 4 * TAU, 4 * TAU],
        [4 * CLIENTS * TAU] * RANKS,
    ]
    assert sent("det-gd", "peers", "float64") == [[8 * D] * RANKS] * 2
    assert sent("det-dasha", "peers", "float64") == [
        [16 * TAU, 8 * TAU, 8 * TAU],
        [16 * TAU, 24 * TAU, 24 * TAU],
    ]
    relayed, gathered = (
        runs["det-dasha", way, "float64"]["setup/downlink"] for way in ("relay", "gather")
    )
    assert np.all(relayed - gathered >= 8 * D * (D + 1) / 2)


def test_a_clients_cost_is_the_same_under_gather_and_reduce(runs):
    for (method, exchange, wire), run in runs.items():
        if exchange == "reduce":
            for path in "client_bytes", "setup/client_bytes":
                np.testing.assert_array_equal(run[path], runs[method, "gather", wire][path])
    costs = [
        runs["det-dasha", way, "float64"]["client_bytes"][1] for way in ("gather", "relay", "peers")
    ]
    assert costs == [8 * (TAU + D), 8 * (TAU + CLIENTS * TAU), 8 * CLIENTS * TAU]


def test_a_narrow_wire_limits_only_methods_that_send_whole_gradients(train, small):
    runs = train(
        data=small[0], clients=CLIENTS, tau=TAU, rounds=900, reg=0.5, rule="sharp", wire="float32",
        method=["det-gd", "det-dasha"],
    )  # fmt: skip
    assert runs["det-dasha"]["grad_norm2"][-1] < 1e-28
    assert 1e-22 < runs["det-gd"]["grad_norm2"][-1] < 1e-14


def test_peers_runs_every_method_on_one_rank(train, small):
    options = {"data": small[0], "clients": 3, "rounds": 4, "smoothness": "dense"}
    methods = [name + ",downlink=none" for name in METHODS]
    gathered = train(method=methods, **options)
    for name, run in train(method=methods, exchange="peers", **options).items():
        np.testing.assert_allclose(run["x"], gathered[name]["x"], 0, 1e-12, err_msg=name)
