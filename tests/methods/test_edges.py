import numpy as np
import pytest
from support import PAPERS_METHODS, real_data

from detmpi import InputError


def test_without_compression_every_method_is_gradient_descent(train, small):
    runs = train(
        data=small[0], clients=3, tau=9, method=PAPERS_METHODS, rounds=8, rule=["theorem", "sharp"]
    )
    for run in runs.values():
        twin = runs["det-gd" if run["shape"] == "inverse" else "gd"]
        np.testing.assert_allclose(run["x"], twin["x"], atol=1e-13)
        assert np.isnan(run["momentum"]) or run["momentum"] == 1


def test_marina_with_certain_coins_is_gradient_descent(train, small):
    runs = train(data=small[0], clients=3, p=1, method=["det-gd", "det-marina"], rounds=8)
    np.testing.assert_allclose(runs["det-marina"]["x"], runs["det-gd"]["x"], atol=1e-14)


def test_one_feature_and_one_client(train, tmp_path):
    (tmp_path / "line").write_text("1 1:2\n-1 1:1\n-1 1:-1\n")
    runs = train(
        data=tmp_path / "line", method=PAPERS_METHODS, rounds=100, rule=["theorem", "sharp"]
    )
    assert max(run["grad_norm2"][-1] for run in runs.values()) < 1e-20


def test_singular_l_refuses_only_what_inverts_it(train):
    real_data("a1a")
    options = {"data": "a1a", "reg": 0, "clients": 4, "rounds": 20}
    with pytest.raises(InputError, match=r"rank 98 of 123.*--reg above 0"):
        train(method="det-gd", **options)
    with pytest.raises(InputError, match="zero in every row"):
        train(method="det-dasha", shape="diag", **options)
    for run in train(method=["gd", "dcgd", "marina", "dasha"], **options).values():
        assert run["loss"][-1] < run["loss"][0]


def test_separable_shards_have_minimum_zero(train, tmp_path):
    (tmp_path / "opposed").write_text("1 1:1 2:1\n-1 1:1 2:1\n")
    run = train(data=tmp_path / "opposed", reg=0, clients=2, tau=1, method="dcgd", rounds=1)["dcgd"]
    nu, gap = 1 * 0.5 * 0.5, np.log(2)
    assert run["step_geomean"] == pytest.approx(2 * 0.01 / (4 * nu * gap), rel=1e-6)


def test_printed_step_over_its_theorem_is_warned_of(train, capfd):
    real_data("a1a")
    options = {"clients": 64, "partition": "contiguous", "reg": 0.9, "tau": 60, "rounds": 1}
    train(data="a1a", method=["det-marina", "det-dasha"], rule="printed", **options)
    [warning] = capfd.readouterr().err.unwrapped.splitlines()
    assert "det-dasha: the printed step is 1.22 times" in warning


def test_set_up_is_charged_as_if_each_run_were_alone(train, small):
    options = {"data": small[0], "clients": 3, "rounds": 2}
    together = train(method=PAPERS_METHODS, **options)
    for method in PAPERS_METHODS:
        alone = train(method=method, **options)[method]
        for cost in "setup/uplink", "setup/downlink":
            assert together[method][cost] == alone[cost]
    assert together["det-gd"]["setup/uplink"] == 3 * 45 * 8
