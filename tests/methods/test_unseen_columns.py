"""det-qn, where the server's own client tells the sizes of the columns wrongly."""

import numpy as np
import pytest
from odd_columns import OPTIONS, empty_client, larger_elsewhere, own_columns, rare, sparse, written
from support import as_flags, assert_same_runs, contents


@pytest.mark.parametrize(
    ("spoil", "clients"),
    [
        *((spoil, 4) for spoil in (rare, larger_elsewhere, empty_client, own_columns, sparse)),
        (sparse, 100),
    ],
)
def test_it_reaches_the_optimum(spoil, clients, tmp_path, train):
    data, least = written(spoil, tmp_path)
    options = OPTIONS | {"clients": clients, "rounds": 30}
    run = train(data=data, method="det-qn", **options)["det-qn"]
    assert run["loss"].min() == pytest.approx(least, abs=1e-8)


def test_a_sound_shape_is_checked_once_and_late(small, train):
    """The check is 9 values of 12 bits up. Round 1 has no gradient yet."""
    run = train(data=small[0], method="det-qn,sketch=none,downlink=none", clients=3, rounds=140)
    [costs] = (one["client_bytes"][2:] for one in run.values())
    assert {k: extra for k, extra in enumerate(costs - costs[0], 2) if extra} == {67: 14}


def test_the_new_start_is_the_same_on_any_ranks_and_after_a_resume(
    cli, tmp_path, train, train_with_stops
):
    options = OPTIONS | {"data": written(rare, tmp_path)[0], "rounds": 12}
    methods = ["det-qn", "det-qn,exchange=relay"]
    whole = train(method=methods, **options)
    cli("run", *as_flags(options), "--method", *methods, "--out", tmp_path / "two.h5", ranks=2)
    for name, run in contents(tmp_path / "two.h5").items():
        np.testing.assert_array_equal(run["client_bytes"], whole[name]["client_bytes"])
        np.testing.assert_allclose(run["loss"], whole[name]["loss"], rtol=1e-13)
    resumed, stops = train_with_stops(method=methods, **options)
    assert stops
    assert_same_runs(resumed, whole)
