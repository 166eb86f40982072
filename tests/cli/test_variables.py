"""Environment variables in the paths of config files."""

import shutil
from pathlib import Path

import pytest

from detmpi.cli.main import main
from detmpi.study.file import read_study
from detmpi.study.state import progress_of, write_config


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLACE", str(tmp_path / "place"))
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)
    Path("place").mkdir()
    shutil.copy(small[0], "place/rows.svm")


def run(out):
    Path("c.toml").write_text(f"data = '$PLACE/rows.svm'\nmethod = 'gd'\nrounds = 2\nout = '{out}'")
    return main(["run", "--config", "c.toml", "--resume"])


@pytest.mark.parametrize(
    ("out", "file"),
    [("${PLACE}/r.h5", "place/r.h5"), ("$$PLACE.h5", "$PLACE.h5"), ("5$.h5", "5$.h5")],
)
def test_variables_are_replaced(out, file):
    assert run(out) == 0
    assert [str(path) for path in Path().rglob("*.h5")] == [file]


@pytest.mark.parametrize("name", ["UNSET", "EMPTY"])
def test_one_that_is_not_set_is_refused(name, capsys):
    assert run(f"a/${name}/r.h5") == 2
    assert f"c.toml: out = 'a/${name}/r.h5' needs" in capsys.readouterr().err


def test_names_that_exist_are_taken_as_they_are():
    Path("$UNSET").mkdir()
    assert run("$UNSET/r.h5") == 0
    Path("$UNSET").rename("$PLACE")
    assert run("$PLACE/r.h5") == 0
    assert [str(path) for path in Path().rglob("*.h5")] == ["$PLACE/r.h5"]


def test_a_study_takes_variables_and_its_folder_may_have_a_dollar():
    Path("s.toml").write_text(
        "method = 'gd'\nrounds = 2\nsize.here.data = '$PLACE/rows.svm'\nsize.far.data = '$UNSET/a'"
    )
    study = read_study(Path("s.toml"), None, Path("$PLACE"))
    assert main(["run", "--config", str(write_config(study, study.jobs[0]))]) == 0
    assert progress_of(study, study.jobs[0]).state == "done"
