"""Results of the release that guessed labels and headers. It made both fixtures."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TESTS

import detmpi
from detmpi import Config, InputError
from detmpi.comm.group import Group
from detmpi.run.setup.distribute import Data
from detmpi.store.identity import differences
from detmpi.store.migrate import reading_options

# For each job: its files, its options, its /data, and x after three rounds of gd.
JOBS = json.loads((TESTS / "fixtures/guessed-tables.json").read_text())
MISREAD = {
    "misread NA": "rows: 3 then, 2 now.*misread.*anew",
    "misread order of levels": "cp1252.*misread.*anew",
}


@pytest.fixture
def options_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(name):
        job = JOBS[name]
        for path, content in job["files"].items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(content, "cp1252")
        return job["config"] | reading_options(job["facts"], job["config"])

    return write_files


def changes(name, options):
    job = JOBS[name]
    return differences(Data(Config(**options), Group()).facts, job["facts"], job["config"])


@pytest.mark.parametrize("name", [name for name in JOBS if name not in MISREAD])
def test_a_table_is_read_as_it_was(train, options_of, name):
    options = options_of(name)
    assert changes(name, options) == []
    run = train(**options, method="gd", rounds=3)["gd"]
    np.testing.assert_allclose(run["x"], JOBS[name]["x"], rtol=1e-6)


@pytest.mark.parametrize(("name", "cause"), MISREAD.items())
def test_a_table_that_was_misread_is_other_data(options_of, name, cause):
    assert re.search(cause, "; ".join(changes(name, options_of(name))))


def test_one_hot_is_told_the_columns_that_it_once_took(options_of):
    options = options_of("misread thousands") | {"one_hot": "text"}
    assert "--one-hot price keeps them" in "".join(changes("misread thousands", options))


def test_row_numbers_that_were_left_out_unasked_stay_out(tmp_path):
    (tmp_path / "t.csv").write_text("0,5,1\n1,7,0\n2,4,1\n")
    options = {"data": tmp_path / "t.csv", "label_column": "3"}
    facts = Data(Config(**options, drop_column="1"), Group()).facts
    released = {name: facts[name] for name in JOBS["no header"]["facts"]}
    assert Data(Config(**options | reading_options(released, {})), Group()).facts == facts


def test_a_result_with_a_guessed_label_resumes(train, options_of):
    options_of("first column")
    shutil.copy(TESTS / "fixtures/guessed-label.h5", "r.h5")
    with detmpi.read("r.h5") as result:
        options = result.config | reading_options(result.data, result.config)
    longer = options | {"data": pd.read_csv("t.csv"), "rounds": 6, "force": False}
    resumed = train(**longer | {"resume": True})["gd"]["x"]
    np.testing.assert_allclose(resumed, train(**longer | {"out": "new.h5"})["gd"]["x"], rtol=1e-6)
    with pytest.raises(InputError, match="--data differs"):
        train(**longer | {"resume": True, "label_column": "outcome"})


@pytest.mark.parametrize("form", ["prepared", "pair", "frame"])
def test_data_without_lines_gets_only_options_that_it_takes(tmp_path, form):
    frame = pd.DataFrame({"1": [0, 1], "a": [2, 3]})
    ready = detmpi.prepare(frame, tmp_path / "t.detmpi", label_column="1")
    data = {"prepared": ready, "pair": (frame, [1, 0]), "frame": frame}[form]
    facts = Data(Config(data=data, label_column="1" if form == "frame" else None), Group()).facts
    released = {name: facts[name] for name in facts.keys() & JOBS["no header"]["facts"].keys()}
    again = Data(Config(data=data, **reading_options(released, {})), Group()).facts
    assert again == facts
