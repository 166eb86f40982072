"""A job keeps its result when the lists of a study change around it."""

import json
import shutil
from pathlib import Path

import pytest

from detmpi import InputError
from detmpi.study.file import read_study
from detmpi.study.state import progress_of, write_config

A, B = "synthetic:20", "synthetic:30"


def study(methods, data=A, ranks=1, more="rounds = 2"):
    parts = ", ".join(f"{{ method = {method} }}" for method in methods)
    text = f"data = {json.dumps(data)}\nranks = {ranks}\npart = [{parts}]\n{more}"
    Path("s.toml").write_text(text)
    return read_study(Path("s.toml"), None, None)


def finish(cli, study):
    for job in study.jobs:
        cli("run", "--config", write_config(study, job))


def states(study):
    assert len({job.name for job in study.jobs}) == len(study.jobs)
    return [progress_of(study, job).state for job in study.jobs]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


GD, RAND, RAND_2 = "'gd'", "'dasha'", "'dasha', tau = 2"


@pytest.mark.parametrize("with_configs", [True, False])
def test_only_new_jobs_are_missing(cli, with_configs):
    finish(cli, study([GD, RAND]))
    finish(cli, study([RAND_2, GD, RAND]))
    if not with_configs:  # as on a laptop to which only the results were copied
        shutil.rmtree("results/s/jobs")
    new, done = "missing", "done"
    assert states(study([RAND, GD, RAND_2])) == [done] * 3
    assert states(study(["'dasha', tau = 3", RAND, RAND_2, GD])) == [new, done, done, done]
    assert states(study(["'marina'", RAND])) == [new, done]
    assert states(study([GD, RAND], data=[B, A])) == [new, new, done, done]
    assert states(study([RAND, GD], ranks=[2, 1])) == [new, new, done, done]
    assert states(study([RAND_2])) == [done]


def test_a_single_job_may_become_one_of_many(cli):
    finish(cli, study([GD]))
    found = states(study([RAND, GD], data=[B, A], ranks=[1, 2]))
    assert found == ["missing"] * 5 + ["done"] + ["missing"] * 2


def test_a_job_is_followed_through_an_edit_too(cli):
    finish(cli, study([RAND, GD]))
    moved = [RAND_2, GD, RAND]
    assert states(study(moved, more="rounds = 3")) == ["missing", "partial", "partial"]
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        states(study(moved, more="rounds = 2\nseed = 1"))


def test_names_stay_while_their_config_files_are_being_written(cli):
    finish(cli, study([GD, RAND]))
    grown = study([RAND_2, "'marina'", GD, "'ef21'", RAND])
    for job in grown.jobs:
        write_config(grown, job)
        assert read_study(Path("s.toml"), None, None).jobs == grown.jobs


def test_a_folder_of_the_release_takes_a_new_first_experiment():
    released = Path(__file__).with_name("released")
    shutil.copytree(released, "results/s")
    text = (released / "s.toml").read_text()
    Path("s.toml").write_text(text.replace("[exp", '[experiment."-"]\nseed = 1\n[exp', 1))
    assert states(read_study(Path("s.toml"), None, None)) == ["missing", "done", "done"]
