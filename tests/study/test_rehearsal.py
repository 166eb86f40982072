"""A rehearsal refuses what the job itself does, and in the same words."""

from pathlib import Path

import pytest

import detmpi
from detmpi.run.rehearsal import sample
from detmpi.run.rehearsal.job import Rehearsal


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sites").mkdir()
    for name in "rows.svm", "sites/a.svm", "sites/b.svm":
        Path(name).write_text("1 1:1\n-1 2:1\n")
    Path("other.svm").write_text("7 1:1\n-1 2:1\n")
    Path("text.svm").write_text("no rows")


def rehearse(ranks=1, **options):
    return Rehearsal().check(options | {"out": "r.h5"}, ranks)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gd", "tau": 3},
        {"method": "dasha", "sketch": "top"},
        {"method": "lbfgs", "batch": 4},
        {"method": "absent:Method"},
        {"problem": "absent:Objective"},
        {"problem": "quadratic", "features": 5, "tau": 6, "method": "dasha"},
        {"problem": "mlp", "method": "gd", "layer_multipliers": [1, 2]},
        {"data": "synthetic:5", "clients": [2, 6]},
        {"data": "synthetic:20000000", "partition": "dirichlet:1"},
        {"data": "rows.svm", "clients": 3},
        {"data": "rows.svm", "test_data": "other.svm"},
        {"data": "rows.svm", "partition": "files"},
        {"data": "text.svm"},
        {"data": "sites", "clients": 3},
    ],
    ids=str,
)
def test_it_refuses_what_the_job_does(options):
    with pytest.raises(detmpi.InputError) as rehearsed:
        rehearse(**options)
    if "dirichlet" in str(options):  # the job would first weigh the memory of this machine
        assert "one process would make all 20,000,000" in str(rehearsed.value)
        return
    with pytest.raises(detmpi.InputError) as real:
        detmpi.train(detmpi.Config(**options, out="r.h5"))
    assert str(rehearsed.value) == str(real.value)


def test_it_counts_the_ranks_that_the_job_will_have():
    assert rehearse(2, data="sites") == rehearse(4096, data="synthetic:10000000000") == ""
    with pytest.raises(detmpi.InputError, match="fewer than the 3 ranks"):
        rehearse(3, data="sites")
    with pytest.raises(detmpi.InputError, match="2 rows, fewer than the 3 clients"):
        rehearse(3, data="rows.svm")


def test_it_reads_no_large_data_but_the_head_of_a_prepared_file(cli, monkeypatch):
    cli("data", "prepare", "rows.svm", "--out", "rows.bin")
    monkeypatch.setattr(sample, "MOST_BYTES", 5)
    assert "too large" in rehearse(data="text.svm")
    with pytest.raises(detmpi.InputError, match="2 rows, fewer than the 3 clients"):
        rehearse(3, data="rows.bin")


def test_a_stored_job_is_checked_with_the_options_that_it_goes_on_with():
    detmpi.train(detmpi.Config(method="gd", rounds=2, data="synthetic:5", clients=4, out="r.h5"))
    assert rehearse(resume=True, method="gd", rounds=3) == ""
    with pytest.raises(detmpi.InputError, match="--clients 4 is fewer than the 5 ranks"):
        rehearse(5, resume=True, method="gd", rounds=3)
