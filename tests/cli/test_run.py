import json
import os
import pty
import re
import subprocess

import h5py
import pytest
from support import OURS, SHARING_CORES, assert_one_message, contents

import detmpi
from detmpi.cli.options import config_from
from detmpi.methods.catalogue import DEFAULT_METHODS


def test_the_bare_job(tmp_path):
    done = OURS.run(2, cwd=tmp_path, env=SHARING_CORES)
    [path] = (tmp_path / "results").iterdir()
    lines = done.stdout.splitlines()
    assert "synthetic" in lines[0]
    assert lines[-1] == f"results/{path.name}"
    at_its_end = r"^(\S+)\s+(?:[a-z,]+ +)?(?:\d+|> 200)  "
    shown = re.findall(at_its_end, done.stdout, re.MULTILINE)
    assert sorted(shown) == sorted(DEFAULT_METHODS)
    assert max(map(len, lines + done.stderr.splitlines())) <= 80
    assert len(lines) < 52
    assert list(contents(path)) == list(DEFAULT_METHODS)
    assert f"Cheapest for a client: {shown[0]} " in done.stdout
    assert f"detmpi report results/{path.name} --html" in lines[-2]
    assert "\r" not in done.stderr
    with h5py.File(path) as file:
        assert file["data"].attrs["source"] == "synthetic"
        assert file["system/threads"][()].tolist() == [1, 1]


def test_a_terminal_behind_the_launcher_gets_a_bar(tmp_path, small):
    screen, terminal = pty.openpty()
    command = OURS.command(
        2, "-m", "detmpi.run", "--data", small[0], "--method", "gd", "--rounds", 9
    )
    subprocess.run(command, env=OURS.environment(), cwd=tmp_path, stderr=terminal, check=True)
    assert b"\r[1/1] gd:   0%|" in os.read(screen, 10_000)


def test_help_and_version_speak_once(cli):
    assert cli("run", "--version", ranks=2).stdout == f"detmpi {detmpi.__version__}\n"
    assert cli("run", "--help", ranks=2).stdout.count("examples:") == 1


def test_a_missing_mpi_library_is_explained():
    done = OURS.run(0, status=2, env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"})
    assert_one_message(done, "pip install mpich")


def test_flags_win_over_a_config_as_windows_saves_it(tmp_path):
    path = tmp_path / "c.toml"
    path.write_bytes(b"\xef\xbb\xbfstep-multiplier = [1, 2]\r\nrounds = 1e3\r\ntau = 4\r\n")
    config = config_from([path], {"tau": [7]})
    assert (config.step_multiplier, config.rounds, config.tau) == ((1.0, 2.0), (1000,), (7,))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"round = 3", "did you mean 'rounds'"),
        (b"reg = 0,5", "line 1"),
        (b"reg = nan", "must be finite"),
        (b"rounds = true", "whole number"),
        (b"# nothing", "is empty"),
        (b"tau = []", "at least one"),
        (b"data = ['a', 'b']", "one value"),
        ("tau = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(detmpi.InputError, match=f"c.toml.*{cause}"):
        config_from([tmp_path / "c.toml"], {})


def test_the_stored_config_repeats_the_run(train, small, tmp_path):
    first = train(data=small[0], clients=3, seed=9, rounds=9, out=tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        options = json.loads(file.attrs["config"])
    again = train(**options | {"out": tmp_path / "b.h5"})
    assert all((again[name]["x"] == run["x"]).all() for name, run in first.items())
