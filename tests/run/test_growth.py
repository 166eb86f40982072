"""More rounds and more methods for a finished file, and thinned observation."""

import numpy as np
import pytest
from support import assert_same_runs, contents

import detmpi
from detmpi import InputError
from detmpi.methods.catalogue import METHODS
from detmpi.run.rounds.observer import Observer

GROWING = [name for name, method in METHODS.items() if not method.rules["theorem"].needs_horizon]
SAMPLED = [
    *(
        f"{name},participation=0.5" + ",batch=3" * (METHODS[name].own("takes_batches") is not False)
        for name in GROWING
        if METHODS[name].traits.samples
    ),
    *("det-gd,downlink=top", "det-dasha,whiten,downlink=dither:5"),
]


def test_100_rounds_extended_by_100_equal_200(train, small, tmp_path):
    options = {"data": small[0], "test_data": small[0], "clients": 3, "reg": 1e-3}
    options |= {"method": GROWING + SAMPLED, "observe_every": 5}
    train(rounds=100, out=tmp_path / "r.h5", **options)
    grown = train(rounds=200, out=tmp_path / "r.h5", resume=True, **options)
    assert_same_runs(grown, train(rounds=200, **options))
    assert {tuple(run["allocations"][:, 2]) for run in grown.values()} == {(0, 101)}


def test_more_methods_repeat_no_work(cli, train, small, tmp_path):
    options = {"data": small[0], "clients": 3, "rounds": 20, "tau": [2, 3]}
    out = tmp_path / "r.h5"
    first = train(method="dasha", out=out, **options)
    flags = "--data", small[0], "--rounds", 20, "--tau", 2, 3, "--method", "dcgd", "dasha"
    cli("run", *flags, "--out", out, "--resume", ranks=2)
    grown = contents(out)
    assert_same_runs(grown, train(method=["dasha", "dcgd"], **options), tolerance=1e-9)
    for name, run in first.items():
        np.testing.assert_array_equal(grown[name]["seconds/gradient"], run["seconds/gradient"])
    with detmpi.read(out) as result:
        assert (result.status, result.config["method"]) == ("finished", ["dcgd", "dasha"])


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [
        *(
            ({"method": name}, {"rounds": 9}, "step was made for 5 rounds")
            for name in METHODS
            if name not in GROWING
        ),
        ({"keep_state": 0}, {"rounds": 9}, "has not kept the state"),
        ({"tune": 3}, {"rounds": 9}, "--rounds was 5 and is now 9"),
        ({}, {"rounds": 4}, "--rounds was 5 and is now 4"),
        ({}, {"method": "marina"}, "--method was gd and is now marina"),
    ],
)
def test_what_cannot_grow_is_refused_and_kept(train, small, tmp_path, first, then, cause):
    options = {"data": small[0], "method": "gd", "rounds": 5, "out": tmp_path / "r.h5"} | first
    train(**options)
    before = options["out"].read_bytes()
    with pytest.raises(InputError, match=cause):
        train(resume=True, **options | then)
    assert options["out"].read_bytes() == before


@pytest.mark.parametrize("shape", ["inverse", "optimal"])
def test_a_resumed_run_keeps_its_step(train, small, tmp_path, monkeypatch, shape):
    options = {"data": small[0], "method": "det-marina", "rule": "sharp", "shape": shape}
    options |= {"clients": 3, "reg": 0.01, "tau": 2}
    whole = train(rounds=30, **options)
    train(rounds=10, out=tmp_path / "r.h5", **options)
    # As on another machine, where a search ends elsewhere.
    monkeypatch.setattr("detmpi.curvature.shapes.TRIALS", 3)
    monkeypatch.setattr("detmpi.methods.marina._alpha", lambda c: 5.0)
    assert train(rounds=30, **options)["det-marina"]["gamma"] < 0.9 * whole["det-marina"]["gamma"]
    grown = train(rounds=30, out=tmp_path / "r.h5", resume=True, **options)
    assert_same_runs(grown, whole, tolerance=1e-13)


def test_thinned_observation_changes_no_iterate(train, small, monkeypatch):
    options = {"data": small[0], "method": "det-marina", "clients": 3, "rounds": 50}
    full = train(**options)["det-marina"]
    losses, observe = [], Observer.observe
    monkeypatch.setattr(Observer, "observe", lambda *given: losses.append(1) or observe(*given))
    thin = train(observe_every=8, **options)["det-marina"]
    seen = [*range(0, 50, 8), 50]
    assert (np.flatnonzero(~np.isnan(thin["loss"])).tolist(), len(losses)) == (seen, len(seen))
    np.testing.assert_array_equal(thin["grad_norm2"][seen], full["grad_norm2"][seen])
    np.testing.assert_array_equal(thin["x"], full["x"])
    assert thin["observation/uplink"] < full["observation/uplink"]
    first = next(k for k in seen if full["grad_norm2"][k] <= 0.1 * full["grad_norm2"][0])
    assert train(observe_every=8, target=0.1, **options)["det-marina"]["rounds"] == first
    wild = train(observe_every=8, step_multiplier=1e6, **options)["det-marina"]
    assert (wild["status"], wild["rounds"]) == ("diverged", 8)


def test_a_dropped_state_is_told_once_with_the_size_that_keeps_it(train, small, tmp_path, capsys):
    options = {"data": small[0], "features": 70_000, "method": ["gd", "dasha"], "rounds": 2}
    train(keep_state=0.1, **options)
    [line] = [
        line for line in capsys.readouterr().err.unwrapped.splitlines() if "--keep-state" in line
    ]
    assert "2 runs" in line
    needed = int(line.partition("--keep-state ")[2].split()[0])
    train(keep_state=needed - 1, **options)
    assert "cannot add rounds to dasha" in capsys.readouterr().err
    options |= {"keep_state": needed, "out": tmp_path / "r.h5", "resume": True}
    train(**options)
    assert train(**options | {"rounds": 3})["dasha"]["rounds"] == 3
    assert "--keep-state" not in capsys.readouterr().err


@pytest.mark.parametrize("fixed", [{"method": "dcgd"}, {"tune": 3}, {"rounds": [2, 3]}])
def test_nothing_is_told_of_runs_that_cannot_grow(train, small, capsys, fixed):
    train(**{"data": small[0], "method": "gd", "rounds": 2, "keep_state": 0} | fixed)
    assert "--keep-state" not in capsys.readouterr().err
