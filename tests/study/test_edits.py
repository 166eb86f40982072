"""A study's folder is recognised as done only for the study that made it."""

import shutil
from pathlib import Path

import pytest

import detmpi
from detmpi.cli.main import main
from detmpi.config import read_toml
from detmpi.study.conclude import figure_names
from detmpi.study.file import read_study
from detmpi.study.state import write_config

STUDY = """
data = "train.svm"
test_data = "test.svm"
method = "gd"
rounds = 3
smoothness = "lowrank:2"
"""


@pytest.fixture
def finished(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    for name in "train.svm", "test.svm":
        shutil.copy(small[0], name)
    Path("other.svm").write_text(small[0].read_text().partition("\n")[2])
    finish(STUDY)


def finish(text):
    Path("s.toml").write_text(text)
    study = read_study(Path("s.toml"), None, None)
    detmpi.train(detmpi.Config(**read_toml(write_config(study, study.jobs[0]))))


def status(capsys, text=STUDY):
    Path("s.toml").write_text(text)
    code = main(["submit", "s.toml", "--status"])
    printed = capsys.readouterr()
    return printed.err if code == 2 else printed.out.splitlines()[-1]


def test_each_edit_that_would_change_a_result_is_refused_by_name(finished, capsys):
    edits = {
        STUDY.replace("train.svm", "other.svm"): "data was train.svm and is now other.svm",
        STUDY.replace("train.svm", "absent.svm"): "data was train.svm and is now absent.svm",
        STUDY.replace("train.svm", "synthetic"): "data was train.svm and is now synthetic",
        STUDY.replace("test.svm", "other.svm"): "test_data was test.svm and is now other.svm",
        STUDY.replace("test_data", "#"): "test_data was test.svm and is now unset",
        STUDY.replace("smoothness", "#"): "smoothness was lowrank:2 and is now unset",
        STUDY + "ranks = 2": "ranks was 1 and is now 2",
        STUDY + "scale = 'rows'": "scale was none and is now rows",
        STUDY + "clients = 2": "clients was 1 and is now 2",
        STUDY + "reg = 0.5": "reg was unset and is now 0.5",
    }
    for text, difference in edits.items():
        assert difference in status(capsys, text)
        for how in [], ["--list"], ["--report-only"]:
            assert main(["study", "s.toml", *how]) == 2
            assert difference in capsys.readouterr().err
    assert status(capsys) == "1 done"
    shutil.copy("other.svm", "train.svm")
    assert "the contents of data train.svm changed" in status(capsys)


def test_a_folder_of_clients_is_compared_by_its_files(tmp_path, monkeypatch, small, capsys):
    monkeypatch.chdir(tmp_path)
    Path("sites").mkdir()
    for name in "ab":
        shutil.copy(small[0], f"sites/{name}.svm")
    text = "data = 'sites'\nmethod = 'gd'\nrounds = 2"
    finish(text)
    assert status(capsys, text) == "1 done"
    shutil.copy(small[0], "sites/c.svm")
    assert "the contents of data sites changed" in status(capsys, text)


def test_what_changes_no_result_is_no_edit(finished, capsys):
    assert status(capsys, STUDY + "checkpoint_every = 5\nclients = 1") == "1 done"
    Path("train.svm").rename("moved.svm")
    assert status(capsys, STUDY.replace("train.svm", "moved.svm")) == "1 done"
    assert status(capsys) == "1 done"  # as on a laptop without the data


def test_more_rounds_or_methods_are_work_still_to_do(finished, capsys):
    assert status(capsys, STUDY.replace("= 3", "= 4")) == "1 partial"
    assert status(capsys, STUDY.replace('"gd"', '["gd", "dasha"]')) == "1 partial"
    assert "rounds was 3 and is now 2" in status(capsys, STUDY.replace("= 3", "= 2"))


def test_a_folder_of_the_release_is_recognised(tmp_path, monkeypatch, capsys):
    released = Path(__file__).with_name("released")
    shutil.copytree(released, tmp_path / "results/s")
    monkeypatch.chdir(tmp_path)
    text = (released / "s.toml").read_text()
    assert status(capsys, text) == "2 done"
    assert "data was synthetic:20" in status(capsys, text.replace(":20", ":21"))


def test_experiments_of_any_names_get_files_of_their_own(tmp_path):
    names = ["τ", "ε", "+", "-", "job", "job-2", "a b", "a/b", "τ=1", "ε=1", "weak scaling"]
    tables = (f'[experiment."{name}"]\nseed = {seed}\n' for seed, name in enumerate(names))
    (tmp_path / "s.toml").write_text("".join(tables))
    study = read_study(tmp_path / "s.toml", None, None)
    figures = figure_names(study)
    assert len(set(map(study.result, study.jobs))) == len(names)
    assert len(set(figures.values()) - {"", "weak-scaling"}) == len(names)
    assert (figures["τ"], figures["a b"]) == ("τ", "a-b")


def test_a_tag_keeps_its_job_apart(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    common = "method = 'gd'\nrounds = 2\n"
    finish(common + "part = [{tag = 'a'}, {tag = 'b'}]")
    assert status(capsys, common + "part = [{tag = 'b'}, {tag = 'a'}]") == "1 missing, 1 done"
    assert "tag was a and is now unset" in status(capsys, common + "part = [{}, {tag = 'b'}]")
