"""Scaling and test sets."""

import numpy as np
import pytest
import serial
from sklearn.preprocessing import maxabs_scale, normalize
from support import as_arrays, assert_one_message, real_data

from detmpi import InputError, prepare


@pytest.mark.parametrize(("scale", "expected"), [("rows", normalize), ("columns", maxabs_scale)])
def test_scaling_equals_scikit_learns(small, tmp_path, scale, expected):
    for path in small[0], prepare(small[0], tmp_path / "small.detmpi"):
        padded = np.pad(expected(small[1]), [(0, 0), (0, 2)])
        np.testing.assert_allclose(as_arrays(path, scale, features=11)[0], padded, rtol=1e-14)


def test_test_rows_take_the_training_sets_columns_and_scaling(train, small, tmp_path):
    path, rows, labels = small
    # Zero-based by its extra column 0, wider than the training set, and of one class.
    lines = [
        "1 0:5 12:9 " + " ".join(f"{j}:{v}" for j, v in enumerate(row, 1))
        for row in rows[labels > 0]
    ]
    (tmp_path / "test").write_text("\n".join(lines))
    run = train(data=path, test_data=tmp_path / "test", scale="columns", method="gd", rounds=101)[
        "gd"
    ]
    assert run["test_round"][[0, 1, -2, -1]].tolist() == [0, 1, 96, 101]
    expected = np.mean(maxabs_scale(rows)[labels > 0] @ run["x"] > 0)
    assert 0.5 < run["test_accuracy"][-1] == expected < 1
    (tmp_path / "test").write_text("1 1:1\n0 1:1\n")
    with pytest.raises(InputError, match="line 2: the label 0 is not in the training data"):
        train(data=path, test_data=tmp_path / "test")


def test_badly_scaled_data_runs_and_earns_a_hint(train, capfd):
    real_data("breast-cancer")
    options = {"data": "breast-cancer", "clients": 4, "rounds": 200, "partition": "contiguous"}
    runs = train(**options)
    assert "--scale columns" in capfd.readouterr().err
    assert {run["status"] for run in runs.values()} == {"finished"}
    problem = serial.Logistic(*as_arrays("breast-cancer"), 4, 0.1)
    path = serial.iterates(problem, runs["det-gd"], serial.shape("inverse", problem.smoothness))
    np.testing.assert_allclose(runs["det-gd"]["x"], path[-1], rtol=1e-8)
    train(scale="columns", **options)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("content", [None, "1 1:1\n0 2:1 2:1\n"])
def test_refused_data_gives_one_message_on_three_ranks(cli, tmp_path, content):
    if content:
        (tmp_path / "w1a").write_text(content)
    elsewhere = {"DETMPI_DATA": str(tmp_path / "data"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = cli(
        "run", "--data", "w1a", "--out", "r.h5", ranks=3, status=2, cwd=tmp_path, env=elsewhere
    )
    missing = "data/w1a", "cache/detmpi/w1a", "detmpi data fetch w1a"
    assert_one_message(done, *(["w1a, line 2: duplicate"] if content else missing))
    assert not (tmp_path / "r.h5").exists()


def test_a_result_never_replaces_the_data_that_a_name_leads_to(train, tmp_path, monkeypatch):
    monkeypatch.setenv("DETMPI_DATA", str(tmp_path))
    (tmp_path / "rows").write_text("1 1:1\n0 2:1\n")
    for option in "data", "test_data":
        with pytest.raises(InputError, match="is an input"):
            train(
                **{"data": (np.eye(2), [0, 1]), option: "rows"}, out=tmp_path / "rows", force=True
            )


def test_a_test_set_that_is_now_read_otherwise_does_not_resume(train, tmp_path):
    (tmp_path / "test").write_text("1 1:1\n0 2:1\n")
    options = {"data": (np.eye(3), [0, 1, 1]), "test_data": tmp_path / "test", "method": "gd"}
    train(**options, index_base=0, out=tmp_path / "r.h5")
    with pytest.raises(InputError, match="--test-data was read as"):
        train(**options, index_base=1, out=tmp_path / "r.h5", resume=True)
