"""Which runs are ranked together, and what they are called."""

import csv
import json
import re
import shutil

import h5py
import numpy as np
import pytest
from support import contents

import detmpi
from detmpi.cli.main import main
from detmpi.config import OPTIONS
from detmpi.core.options import Affects
from detmpi.methods.catalogue import METHODS
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.render import colours, sweeps


def labels(found):
    return sorted(
        entry["label"] for comparison in found["contests"] for entry in comparison["entries"]
    )


def test_other_data_or_objectives_are_not_ranked_together(train, small, report, tmp_path):
    changes = [
        *({}, {"seed": 1}, {"reg": 0.5}, {"scale": "rows"}, {"positive": -1}),
        *({"data": "synthetic:99"}, {"penalty": "l2"}),
    ]
    for number, change in enumerate(changes):
        options = {"data": small[0], "method": "gd", "rounds": 2, "out": tmp_path / f"{number}.h5"}
        train(**options | change)
    found = report(*sorted(tmp_path.iterdir()))["contests"]
    assert [len(comparison["entries"][0]["runs"]) for comparison in found] == [2, 1, 1, 1, 1, 1]
    assert len({comparison["title"] for comparison in found}) == 6


class Bowl:
    """Its name stays the same when `centre` is edited, as that of a user's objective would."""

    dimension, smoothness, centre = 2, 1.0, 1.0

    def __init__(self, client):
        pass

    def value_and_gradient(self, x):
        return (x - self.centre) @ (x - self.centre) / 2, x - self.centre


def test_an_objective_that_was_edited_is_another(
    train, report, edited, tmp_path, monkeypatch, capsys
):
    old, new = tmp_path / "old.h5", tmp_path / "new.h5"
    options = {"problem": Bowl, "method": "gd", "rounds": 2}
    train(**options, seed=[0, 1], out=old)
    monkeypatch.setattr(Bowl, "centre", 1.001)
    train(**options, seed=[2, 1], out=new)
    assert "differs in its code" in report(old, new)["contests"][1]["title"]
    old = edited(old, {"data/code_sha256": None})  # as in a file from before that was stored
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


def test_a_batch_is_named_beside_a_file_without_one(train, small, report, tmp_path):
    train(data=small[0], method="dasha", rounds=2, out=tmp_path / "all.h5")
    train(data=small[0], method="dasha", rounds=2, batch=8, out=tmp_path / "some.h5")
    assert labels(report(tmp_path / "all.h5", tmp_path / "some.h5")) == ["dasha", "dasha batch=8"]


def test_every_declared_option_of_a_run_tells_entries_apart(train, small, report, tmp_path):
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "r.h5")
    [entry] = report(tmp_path / "r.h5")["contests"][0]["entries"]
    declared = {n for n, option in OPTIONS.items() if option.affects in (Affects.STEP, Affects.RUN)}
    in_other_form = {"step_multiplier", "layer_multipliers", "rounds", "repeats"}
    assert declared - entry["options"].keys() == in_other_form


def test_a_file_from_before_an_option_counts_as_its_default(train, small, report, tmp_path):
    options = {"data": small[0], "clients": 2, "method": "dasha", "rule": "sharp", "rounds": 2}
    train(**options, out=tmp_path / "old.h5")
    with h5py.File(tmp_path / "old.h5", "r+") as file:
        for name in "downlink", "participation", "batch", "parameters", "bounded":
            del file["runs/dasha"].attrs[name]
    train(**options, seed=1, downlink=["none", "dither:6"], out=tmp_path / "new.h5")
    [comparison] = report(tmp_path / "old.h5", tmp_path / "new.h5")["contests"]
    assert {entry["label"]: len(entry["runs"]) for entry in comparison["entries"]} == {
        "dasha downlink=none": 2,
        "dasha downlink=dither:6": 1,
    }


def test_a_copy_of_a_run_is_no_further_repeat(train, small, report, tmp_path):
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "a.h5")
    shutil.copy(tmp_path / "a.h5", tmp_path / "b.h5")
    files = tmp_path / "a.h5", tmp_path / "b.h5"
    assert labels(report(*files, files[0])) == [f"gd {path}" for path in files]


def sizes(found):
    """The number of runs in each entry of each comparison."""
    return [sorted(len(entry["runs"]) for entry in c["entries"]) for c in found["contests"]]


@pytest.fixture(scope="module")
def seeds(small, tmp_path_factory):
    """A file for each of three seeds."""
    folder = tmp_path_factory.mktemp("seeds")
    options = {"data": small[0], "test_data": small[0], "clients": 2, "partition": "dirichlet:1"}
    return [
        detmpi.train(detmpi.Config(**options, method="gd", seed=n, out=folder / f"{n}.h5")).path
        for n in range(3)
    ]


@pytest.mark.parametrize(
    ("fact", "values", "expected"),
    [
        ("runs/gd/code_sha256", ["a", "b", "a"], [[1, 2]]),
        ("runs/gd/code_sha256", ["", "b", None], [[3]]),
        ("runs/gd/code_sha256", [None, "a", "b"], [[1, 2]]),
        ("runs/gd/outdated", ["It was wrong.", None, None], [[1, 2]]),
        ("data/code_sha256", [None, "a", "b"], [[2], [1]]),
        ("data/code_sha256", ["a", "", "a"], [[3]]),
        ("data/partition_version", [None, 1, 2], [[2], [1]]),
        ("data/test_sha256", ["a", "b", "a"], [[2], [1]]),
        ("data/test_reading", ["a", None, "b"], [[2], [1]]),
    ],
)
def test_what_differs_between_results_is_not_pooled(seeds, edited, report, fact, values, expected):
    found = report(*(edited(path, {fact: v}) for path, v in zip(seeds, values, strict=True)))
    assert sizes(found) == expected
    named = [(c["title"], entry["label"]) for c in found["contests"] for entry in c["entries"]]
    assert len(set(named)) == len(named)


def test_an_outdated_run_says_why(seeds, edited, report, printed):
    old = edited(seeds[0], {"runs/gd/outdated": "It was wrong."})
    assert report(old)["contests"][0]["entries"][0]["marks"] == ["outdated"]
    assert "gd is outdated: It was wrong." in printed(old)


def test_edited_code_can_be_compared_with_the_old(seeds, edited, capsys):
    files = [str(edited(seeds[0], {"data/code_sha256": code})) for code in "ab"]
    assert main(["compare", *files]) == 0
    assert "code differs" in capsys.readouterr().out


def test_the_version_of_a_partition_matters_only_to_dirichlet(
    train, small, edited, report, tmp_path
):
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "r.h5")
    other = edited(tmp_path / "r.h5", {"data/partition_version": 1, "runs/gd/seed": 1})
    assert sizes(report(tmp_path / "r.h5", other)) == [[2]]


def test_scores_on_different_test_sets_stay_apart(train, small, report, tmp_path):
    (tmp_path / "few.svm").write_text("".join(small[0].read_text().splitlines(True)[:7]))
    scores = []
    for seed, test in enumerate([small[0], tmp_path / "few.svm"]):
        options = {"test_data": test, "seed": seed, "out": tmp_path / f"{seed}.h5"}
        scores.append(train(data=small[0], method="gd", **options)["gd"]["test_accuracy"][-1])
    found = report(tmp_path / "0.h5", tmp_path / "1.h5", "--latex", tmp_path / "t.tex")["contests"]
    assert [comparison["entries"][0]["last"]["test_accuracy"] for comparison in found] == scores
    assert [comparison["title"].split()[-1] for comparison in found] == ["small.svm", "few.svm"]
    assert (tmp_path / "t.tex").read_text().count("Cost until") == 2


def test_a_tuned_parameter_makes_one_entry_whatever_won(train, small, report, printed, tmp_path):
    options = {"method": "ef21,beta=tune", "tune": 8, "seed": [0, 1, 2], "rounds": 30, "batch": 2}
    runs = train(data=small[0], clients=6, **options, out=tmp_path / "r.h5").values()
    won = [json.loads(run["parameters"])["beta"] for run in runs if run["tuning"] == "winner"]
    assert len(set(won)) > 1
    found = report(tmp_path / "r.h5", "--csv", tmp_path / "r.csv")
    assert (labels(found), sizes(found)) == (["ef21 beta=tuned"], [[3]])
    rows = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert [float(row["beta"]) for row in rows] == won
    assert f"beta={won[0]:.4g}" in printed(tmp_path / "r.h5")


def test_ranks_split_only_the_times_of_a_resumed_job(
    cli, small, train_until, report, printed, tmp_path
):
    path = tmp_path / "r.h5"
    train_until(2, data=small[0], clients=4, method="dasha", seed=[*range(5)], rounds=60, out=path)
    options = "--clients", 4, "--method", "dasha", "--seed", *range(5), "--rounds", 60
    cli("run", "--data", small[0], *options, "--resume", "--out", path, ranks=2)
    found = report(path, "--target", 0.7)
    [entry] = found["contests"][0]["entries"]
    alone, others = ([run for run in entry["runs"] if run["ranks"] == n] for n in (1, 2))
    assert len(alone) + len(others) == 5
    assert (entry["label"], "mixed ranks" in entry["marks"]) == ("dasha", True)
    norms = [run["grad_norm2"] for run in contents(path).values()]
    assert entry["to_target"]["rounds"] == np.median([np.argmax(g <= 0.7 * g[0]) for g in norms])
    assert entry["to_target"]["seconds"] == np.median([r["to_target"]["seconds"] for r in others])
    [times] = entry["times_on_other_ranks"]
    assert times["timed_seconds"] == np.median([run["timed_seconds"] for run in alone])
    assert found["scaling"][0]["repeats"] == [len(alone), len(others)]
    assert re.findall("^dasha on (. ranks?) ", printed(path), re.M)[:2] == ["2 ranks", "1 rank"]


def test_a_job_that_was_resumed_elsewhere_sweeps_only_its_options(
    cli, small, train, edited, printed, tmp_path
):
    path, methods = tmp_path / "r.h5", ["marina,tau=2", "marina,tau=4"]
    train(data=small[0], clients=4, method=methods[0], rounds=30, out=path)
    cli("run", "--method", *methods, "--resume", "--out", path, ranks=2)
    for file in path, edited(path, {"allocations/1/cpu_model": "another"}):
        with detmpi.read(file) as result:
            [found] = comparisons([result], 0.7)
        assert [(one.label, one.varying, one.timed[0].ranks) for one in found.variants] == [
            ("marina tau=2", ["tau"], 1),
            ("marina tau=4", ["tau"], 2),
        ]
        [chart] = sweeps.within(found)
        assert [line.label for line in chart.lines] == ["marina"]
        assert "not all from the same ranks" in chart.note
        assert "ranks=" not in printed(file)


def test_no_two_methods_share_a_colour_and_a_baseline_is_the_darker():
    found = colours.of_methods([*METHODS, "mine:A", "mine:B", "mine:C"])
    assert len(set(found.values())) == len(found)
    twins = [(name, f"det-{name}") for name in METHODS if f"det-{name}" in METHODS]
    lightness = np.array([[sum(bytes.fromhex(found[name][1:])) for name in two] for two in twins])
    assert len(twins) >= 4
    assert all(lightness[:, 0] < lightness[:, 1])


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


def test_a_file_that_repeats_anothers_draw_keeps_all_its_runs(train, small, tmp_path):
    paths = [tmp_path / f"{repeats}.h5" for repeats in (1, 3)]
    for path in paths:
        train(data=small[0], method="dasha", rounds=3, repeats=int(path.stem), out=path)
    [comparison] = comparisons([detmpi.read(path) for path in paths])
    held = [[run.path for run in entry.runs] for entry in comparison.variants]
    assert held == [paths[:1], paths[1:] * 3]
