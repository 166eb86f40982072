"""A job that 5ee68fd stored goes on with its own settings and shards, unless its method changed."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from record_stored import FOLDER, JOBS
from support import assert_same_runs, contents

import detmpi

LOSSES = json.loads((FOLDER / "losses.json").read_text())  # of that release, after 9 rounds


@pytest.fixture
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER)
    return lambda job: shutil.copy(f"{job}.h5", tmp_path)


@pytest.mark.parametrize("job", ["defaults", "doses", "generated"])
@pytest.mark.parametrize("repeats_its_options", [False, True])
def test_it_ends_as_it_would_have_in_its_release(train, copied, job, repeats_its_options):
    runs = train(out=copied(job), resume=True, rounds=9, **JOBS[job] if repeats_its_options else {})
    assert {name: run["loss"][-1] for name, run in runs.items()} == pytest.approx(LOSSES[job], 1e-9)
    assert {tuple(run["allocations"][:, 2]) for run in runs.values()} == {(0, 5)}


def test_a_resume_names_the_settings_that_it_inherits(cli, copied):
    done = cli("run", "--resume", "--out", copied("defaults"), "--rounds", 5)
    assert " --rule theorem " in done.stderr


def test_a_corrected_method_starts_again_and_says_why(train, copied, capsys, monkeypatch):
    out = copied("corrected")
    before = contents(out)
    with detmpi.read(out) as result:
        assert "by their rows" in result.runs["fedavg"].attributes["outdated"]
        assert "outdated" not in result.runs["gd"].attributes
    kept = train(out=out, resume=True, method=[*before, "det-gd"])["fedavg"]
    np.testing.assert_array_equal(kept["loss"], before["fedavg"]["loss"])
    assert "by their rows" in kept["outdated"]
    grown = train(out=out, resume=True, rounds=9)
    assert "fedavg starts again" in capsys.readouterr().err
    assert not any("outdated" in run for run in grown.values())
    monkeypatch.setattr("detmpi.run.setup.distribute.VERSION", 2)  # its shards
    assert_same_runs(grown, train(**JOBS["corrected"] | {"method": [*grown], "rounds": 9}), 1e-12)


def test_a_run_stays_outdated_behind_a_link_from_a_newer_file(copied, tmp_path):
    newer = shutil.copy(old := copied("corrected"), tmp_path / "newer.h5")
    with h5py.File(newer, "r+") as file:
        file.attrs["format_version"] = 3
        del file["runs/fedavg"]
        file["runs/fedavg"] = h5py.ExternalLink(Path(old).name, "runs/fedavg")
    assert "outdated" in detmpi.read(newer).runs["fedavg"].attributes


def test_a_method_that_is_added_must_use_its_keys(train, copied):
    with pytest.raises(detmpi.InputError, match="gd,tau=1: this run has no use for --tau"):
        train(out=copied("doses"), resume=True, method=["gd", "gd,tau=1"])


def test_searches_with_earlier_messages_start_again(small, train, tmp_path, capsys):
    """Files of today's format that lack the parameter `in_norm` had other messages."""
    changed = ["det-qn", "dane", "giant", "lbfgs,sketch=dither:4", "lbfgs,wire=float16"]
    same = ["lbfgs", "lbfgs,downlink=natural", "dane,sketch=none,downlink=none"]
    options = {"data": small[0], "clients": 3, "method": changed + same}
    train(out=(out := tmp_path / "earlier.h5"), rounds=2, **options)
    with h5py.File(out, "r+") as file:
        for name, run in file["runs"].items():
            run.attrs["parameters"] = json.dumps({"pairs": 20})
            if name in ("det-qn", "dane", "giant"):
                run.attrs.update(sketch="dither:4", downlink="dither:4")
    with detmpi.read(out) as result:
        outdated = {name for name, run in result.runs.items() if "outdated" in run.attributes}
    assert outdated == {*changed}
    grown, said = train(out=out, resume=True, rounds=4), capsys.readouterr().err
    assert [name for name in grown if f"{name} starts again" in said] == [
        name for name in grown if name in changed
    ]
    assert_same_runs(grown, train(rounds=4, **options))
