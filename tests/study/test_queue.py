"""What needs no real SLURM, or one with an accounting database. tests/cluster has the rest."""

import os
from pathlib import Path

import pytest

from detmpi.cli.main import main

STAND_INS = {
    "sbatch": 'echo "$@" >> submitted; echo "7;far"',
    "squeue": '[[ $* == *--clusters=far* ]] && echo "CLUSTER: far" && echo "7_0|PENDING"; true',
}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, script in STAND_INS.items():
        Path(name).write_text(f"#!/bin/bash\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": f"{tmp_path}:{os.environ['PATH']}"})


def test_a_job_on_another_cluster_is_looked_for_there(capsys):
    Path("s.toml").write_text("method = 'gd'")
    for _ in range(2):
        assert main(["submit", "s.toml"]) == 0
    assert "1 pending" in capsys.readouterr().out
    submitted = Path("submitted").read_text()
    assert submitted.count("1-ranks.sbatch") == 1
    assert "--dependency=afterany:7 --clusters=far" in submitted


def test_nothing_is_queued_or_run_for_data_that_the_jobs_would_not_find(capsys):
    Path("s.toml").write_text("data = ['synthetic', 'rows.svm']")
    for command in "submit", "study":
        assert main([command, "s.toml"]) == 2
        assert "'rows.svm' not found" in capsys.readouterr().err
    assert not [path for path in ("submitted", "results") if Path(path).exists()]

    Path("store").mkdir()
    Path("store/rows.svm").write_text("1 1:1\n-1 2:1\n")
    Path("site.sh").write_text("export DETMPI_DATA=$PWD/store")
    assert main(["submit", "s.toml", "--site", "site.sh"]) == 0
