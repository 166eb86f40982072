"""Which runs are ranked together, and what they are called."""

import shutil

import h5py
import numpy as np
import pytest

from detmpi.cli.main import main
from detmpi.config import OPTIONS
from detmpi.methods.catalogue import METHODS
from detmpi.options import Affects
from detmpi.report import colours


def labels(found):
    return sorted(entry["label"] for contest in found["contests"] for entry in contest["entries"])


def test_other_data_or_objectives_are_not_ranked_together(train, small, report, tmp_path):
    changes = [
        *({}, {"seed": 1}, {"reg": 0.5}, {"scale": "rows"}, {"positive": -1}),
        *({"data": "synthetic:99"}, {"penalty": "l2"}),
    ]
    for number, change in enumerate(changes):
        options = {"data": small[0], "method": "gd", "rounds": 2, "out": tmp_path / f"{number}.h5"}
        train(**options | change)
    found = report(*sorted(tmp_path.iterdir()))["contests"]
    assert [len(contest["entries"][0]["runs"]) for contest in found] == [2, 1, 1, 1, 1, 1]
    assert len({contest["title"] for contest in found}) == 6


class Bowl:
    """Its name stays the same when `centre` is edited, as that of a user's objective would."""

    dimension, smoothness, centre = 2, 1.0, 1.0

    def __init__(self, client):
        pass

    def value_and_gradient(self, x):
        return (x - self.centre) @ (x - self.centre) / 2, x - self.centre


def test_an_objective_that_was_edited_is_another(train, report, tmp_path, monkeypatch, capsys):
    old, new = tmp_path / "old.h5", tmp_path / "new.h5"
    options = {"problem": Bowl, "method": "gd", "rounds": 2}
    train(**options, seed=[0, 1], out=old)
    monkeypatch.setattr(Bowl, "centre", 1.001)
    train(**options, seed=[2, 1], out=new)
    first, second = report(old, new)["contests"]
    assert [{run["file"] for run in c["entries"][0]["runs"]} for c in (first, second)] == [
        {str(old)},
        {str(new)},
    ]
    assert "differs in its first loss" in second["title"]
    assert main(["compare", str(old), str(new)]) == 2
    assert "another problem" in capsys.readouterr().err


def test_two_label_columns_of_one_table_are_two_objectives(train, report, tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c\n1,0,0.5\n0,1,0.5\n1,0,2\n0,1,2\n")
    for name in "ab":
        out = tmp_path / f"{name}.h5"
        train(data=tmp_path / "t.csv", label_column=name, method="gd", rounds=1, out=out)
    assert len(report(tmp_path / "a.h5", tmp_path / "b.h5")["contests"]) == 2
    assert main(["compare", str(tmp_path / "a.h5"), str(tmp_path / "b.h5")]) == 2


def test_methods_with_their_own_options_are_labelled_apart(train, small, report, tmp_path):
    methods = [
        *("dasha", "dasha,rule=sharp,sketch=dither:6", "marina,tau=3"),
        *("fedavg,local=2", "fedavg,local=3", "gd,step-multiplier=1.001"),
        "gd,step-multiplier=1.002",
    ]
    train(data=small[0], clients=2, method=methods, rounds=2, out=tmp_path / "r.h5")
    assert labels(report(tmp_path / "r.h5")) == [
        *("dasha", "dasha rule=sharp sketch=dither:6", "fedavg local=2", "fedavg local=3"),
        *("gd multiplier=1.001", "gd multiplier=1.002", "marina tau=3"),
    ]


def test_every_declared_option_of_a_run_tells_entries_apart(train, small, report, tmp_path):
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "r.h5")
    [entry] = report(tmp_path / "r.h5")["contests"][0]["entries"]
    declared = {n for n, option in OPTIONS.items() if option.affects in (Affects.STEP, Affects.RUN)}
    in_other_form = {"step_multiplier", "layer_multipliers", "tune", "rounds", "repeats"}
    assert declared - entry["options"].keys() == in_other_form


def test_a_file_from_before_an_option_counts_as_its_default(train, small, report, tmp_path):
    options = {"data": small[0], "clients": 2, "method": "dasha", "rule": "sharp", "rounds": 2}
    train(**options, out=tmp_path / "old.h5")
    with h5py.File(tmp_path / "old.h5", "r+") as file:
        for name in "downlink", "participation", "batch", "parameters", "bounded":
            del file["runs/dasha"].attrs[name]
    train(**options, seed=1, downlink=["none", "dither:6"], out=tmp_path / "new.h5")
    [contest] = report(tmp_path / "old.h5", tmp_path / "new.h5")["contests"]
    assert {entry["label"]: len(entry["runs"]) for entry in contest["entries"]} == {
        "dasha downlink=none": 2,
        "dasha downlink=dither:6": 1,
    }


def test_a_copy_of_a_run_is_no_further_repeat(train, small, report, tmp_path):
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "a.h5")
    shutil.copy(tmp_path / "a.h5", tmp_path / "b.h5")
    files = tmp_path / "a.h5", tmp_path / "b.h5"
    assert labels(report(*files, files[0])) == [f"gd {path}" for path in files]


def test_no_two_methods_share_a_colour_and_a_matrix_step_is_darker():
    found = colours.of([*METHODS, "mine:A", "mine:B", "mine:C"])
    assert len(set(found.values())) == len(found)
    twins = [(name, f"det-{name}") for name in METHODS if f"det-{name}" in METHODS]
    lightness = np.array([[sum(bytes.fromhex(found[name][1:])) for name in two] for two in twins])
    assert len(twins) >= 4
    assert all(lightness[:, 0] > lightness[:, 1])


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["gd"], ["gd multiplier=1", "gd multiplier=1e+06"]),
        (["*marina,step-multiplier=1.0,*"], ["det-marina multiplier=1", "marina multiplier=1"]),
        (["gd multiplier=1", "dcgd*e+06"], ["dcgd multiplier=1e+06", "gd multiplier=1"]),
    ],
)
def test_only_keeps_runs_by_name_label_or_method(result, report, patterns, expected):
    assert labels(report(result, "--only", *patterns)) == expected


def test_a_pattern_that_matches_nothing_is_refused(result, printed):
    text = printed(result, "--only", "gd", "sgd", status=2)
    assert "no run matches 'sgd'" in text
    assert "gd,step-multiplier=1.0" in text
