import os
import shutil
import subprocess

import pytest
from support import ROOT

from detmpi.study import scripts
from detmpi.study.file import read_study

JOBS = ROOT / "jobs"


@pytest.fixture
def written(tmp_path):
    (tmp_path / "s.toml").write_text("ranks = [1, 2]\n")
    study = read_study(tmp_path / "s.toml", None, tmp_path / "a b'\"$(touch x)`touch y`")
    array = scripts.array_request(study, study.jobs[:1], JOBS / "site.sh")
    return array.script, scripts.report_request(study, None).script


def test_every_script_survives_the_time_limit_through_the_one_launch(written):
    assert (JOBS / "launch.sh").is_symlink()
    assert (JOBS / "launch.sh").read_text().partition("\n")[2] in written[0]
    for script in written[0], *(path.read_text() for path in JOBS.glob("*.sbatch")):
        assert {f"#SBATCH {line}" for line in scripts.REQUEUE_DIRECTIVES} <= set(
            script.splitlines()
        )
        assert "detmpi_run" in script


def test_all_scripts_pass_shellcheck(written, tmp_path):
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    for number, script in enumerate(written):
        (tmp_path / f"{number}.sbatch").write_text(script)
    files = *JOBS.iterdir(), *tmp_path.glob("*.sbatch"), *(ROOT / ".ci").iterdir()
    done = subprocess.run(
        ["shellcheck", "-x", *files],
        cwd=ROOT,
        capture_output=True,
        text=True,
        env=os.environ | {"LC_ALL": "C.UTF-8"},
    )
    assert done.stdout == ""
    assert done.returncode == 0
