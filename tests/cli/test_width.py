"""What every command prints fits the 80 columns of a job's log, however long the names are."""

import shutil

import pytest
from support import too_wide

from detmpi.cli.main import COMMANDS

LONG = "a_name_that_somebody_made_long_enough_to_describe_it"
PLUGIN = f"""
import detmpi

class {LONG}(detmpi.Method, compressed=False):
    def start(self, net):
        self.gradients = net.gradients(self.x)

    def round(self, net):
        self.x = net.step(self.x, net.average(net.whole(self.gradients)))
        self.gradients = net.gradients(self.x)
"""
METHOD = f"{LONG}:{LONG}"
RUN = "run", "--data", f"{LONG}.svm", "--rounds", 12, "--clients", 4
ACTIONS = "list", "fetch", "describe", "prepare"


@pytest.fixture
def shown(cli, small, tmp_path):
    (tmp_path / f"{LONG}.py").write_text(PLUGIN)
    shutil.copy(small[0], tmp_path / f"{LONG}.svm")

    def checked(*arguments, **how):
        done = cli(*arguments, cwd=tmp_path, env={"COLUMNS": "200"}, **how)
        assert done.stdout or done.stderr
        assert not too_wide(done.stdout + done.stderr), arguments
        return done

    return checked


def test_help_and_refusals(shown):
    for command in [(), *zip(COMMANDS), *(("data", action) for action in ACTIONS)]:
        shown(*command, "--help")
        shown(*command, f"--{LONG}", f"--{LONG}-too", status=2)
    assert f"{LONG}.absent" in shown("run", "--data", f"{LONG}.absent", status=2).stderr


def test_jobs_and_their_reports(shown):
    one, two = files = [f"{LONG}/{LONG}-{ranks}.h5" for ranks in (1, 2)]
    methods = "--method", METHOD, "det-marina,sketch=dither:4", "--step-multiplier", 1, 1e6
    for ranks, file in enumerate(files, 1):
        shown(
            *RUN,
            *methods,
            "--test-data",
            f"{LONG}.svm",
            "--tag",
            f"{LONG} {LONG}",
            "--out",
            file,
            ranks=ranks,
        )
    shown(*RUN, "--method", METHOD, "--tune", 3, "--out", "tuned.h5")
    link = "--latency", "1ms", "--bandwidth", "10Mbit"
    assert METHOD in shown("report", *files, "tuned.h5", *link, "--trace", f"{LONG}.json").stdout
    for table in "--runs", "--by-rank", "--scaling":
        shown("report", *files, table)
    shown("compare", one, two, status=None)


def test_the_commands_that_check(shown, tmp_path):
    shown("data", "list")
    shown("data", "describe", f"{LONG}.svm")
    shown("data", "prepare", f"{LONG}.svm", "--out", f"{LONG}/{LONG}.detmpi")
    shown("doctor", "--data", f"{LONG}.absent", "--out", f"{LONG}/{LONG}", status=2)
    shown("conform", "--method", METHOD)
    shown("calibrate", "--largest", 2048, "--out", f"{LONG}/{LONG}.h5", ranks=2, status=None)


def test_a_study(shown, tmp_path):
    study = f"{LONG}.toml"
    options = f'data = "{LONG}.svm"\nmethod = ["gd", "{METHOD}"]\nrounds = 3\n'
    (tmp_path / study).write_text(f"{options}[experiment.{LONG}]\n")
    shown("study", study, "--report-only", status=None)
    [config] = shown("study", study, "--list").stdout.split()
    shown("submit", study, "--status")
    shown("run", "--config", config)
    assert METHOD in shown("study", study).stdout
