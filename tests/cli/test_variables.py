"""Environment variables in the paths of config files."""

import shutil
from pathlib import Path

import pytest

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


@pytest.fixture
def run(cli):
    def with_output(out, status=0):
        config = f"data = '$PLACE/rows.svm'\nmethod = 'gd'\nrounds = 2\nout = '{out}'"
        Path("c.toml").write_text(config)
        return cli("run", "--config", "c.toml", "--resume", status=status)

    return with_output


@pytest.mark.parametrize(
    ("out", "file"),
    [("${PLACE}/r.h5", "place/r.h5"), ("$$PLACE.h5", "$PLACE.h5"), ("5$.h5", "5$.h5")],
)
def test_variables_are_replaced(run, out, file):
    run(out)
    assert [str(path) for path in Path().rglob("*.h5")] == [file]


@pytest.mark.parametrize("name", ["UNSET", "EMPTY"])
def test_one_that_is_not_set_is_refused(run, name):
    done = run(f"a/${name}/r.h5", status=2)
    assert f"c.toml: out = 'a/${name}/r.h5' needs" in done.stderr


def test_names_that_exist_are_taken_as_they_are(run):
    Path("$UNSET").mkdir()
    run("$UNSET/r.h5")
    Path("$UNSET").rename("$PLACE")
    run("$PLACE/r.h5")
    assert [str(path) for path in Path().rglob("*.h5")] == ["$PLACE/r.h5"]


def test_a_study_takes_variables_and_its_folder_may_have_a_dollar(cli):
    Path("s.toml").write_text(
        "method = 'gd'\nrounds = 2\nsize.here.data = '$PLACE/rows.svm'\nsize.far.data = '$UNSET/a'"
    )
    study = read_study(Path("s.toml"), None, Path("$PLACE"))
    cli("run", "--config", write_config(study, study.jobs[0]))
    assert progress_of(study, study.jobs[0]).state == "done"
