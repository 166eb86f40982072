import numpy as np
import pytest
from support import OURS, contents

D, TAU, CLIENTS, RANKS = 9, 2, 4, 3


@pytest.fixture(scope="module")
def runs(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("exchanges") / "r.h5"
    methods = "det-gd", "det-marina", "det-cgd2-vr", "det-dasha", "diana", "ef21"
    OURS.run(
        RANKS, "--data", small[0], "--clients", CLIENTS, "--tau", TAU, "--rounds", 900,
        "--reg", 0.5, "--method", *methods, "--rule", "sharp", "--out", out,
        "--exchange", "gather", "reduce", "relay", "--wire", "float64", "float32",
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
    relayed, gathered = (
        runs["det-dasha", way, "float64"]["setup/downlink"] for way in ("relay", "gather")
    )
    assert np.all(relayed - gathered >= 8 * D * (D + 1) / 2)


def test_a_narrow_wire_limits_only_methods_that_send_whole_gradients(runs):
    assert runs["det-dasha", "gather", "float32"]["grad_norm2"][-1] < 1e-28
    assert 1e-22 < runs["det-gd", "gather", "float32"]["grad_norm2"][-1] < 1e-14


def test_calibration_feeds_the_model(small, tmp_path):
    OURS.launch(
        2, "-m", "detmpi", "calibrate", "--largest", 2**16, "--out", "link.h5", cwd=tmp_path
    )
    OURS.run(0, "--data", small[0], "--method", "gd", "--out", "r.h5", cwd=tmp_path)
    done = OURS.launch(
        0, "-m", "detmpi", "report", "r.h5", "--calibration", "link.h5", cwd=tmp_path
    )
    assert "Modelled, not measured" in done.stdout
    done = OURS.launch(0, "-m", "detmpi", "report", "link.h5", cwd=tmp_path, status=2)
    assert "pass it with --calibration" in done.stderr
