"""Closed pipes and terminals, and jobs that are too large."""

import io
import os
import signal
import subprocess
from contextlib import redirect_stdout

import pytest
from commands import leaving_no_trace
from support import OURS, assert_one_message, contents

from detmpi import InputError
from detmpi.cli.main import main
from detmpi.cli.options import config_from
from detmpi.cli.streams import tolerant_streams
from detmpi.run.setup import limits


def without_a_reader(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    command = OURS.command(0, "-m", "detmpi", *arguments)
    status = subprocess.run(
        command, env=OURS.environment(), stdout=writing, stderr=writing
    ).returncode
    os.close(writing)
    return status


def test_a_closed_pipe_costs_neither_the_result_nor_the_exit_status(small, tmp_path):
    out = tmp_path / "r.h5"
    assert without_a_reader("run", "--data", small[0], "--method", "gd", "--out", out) == 0
    assert contents(out)["gd"]["status"] == "finished"
    assert without_a_reader("report", out) == 0


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [("ascii", b"lambda tau \\u4e2d \xff"), ("utf-8", "λ τ 中 ".encode() + b"\xff")],
)
def test_a_terminal_gets_what_it_can_show(encoding, shown):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(terminal), tolerant_streams():
        print("λ τ 中", os.fsdecode(b"\xff"), end="")
    assert terminal.buffer.getvalue() == shown


@pytest.mark.parametrize("encoding", ["latin-1", "ascii", "utf-16"])
def test_commands_print_under_any_encoding(small, tmp_path, encoding):
    out = tmp_path / os.fsdecode("λ".encode() + b"\xff.h5")
    run = "run", "--data", str(small[0]), "--method", "gd", "--rounds", "2", "--out", str(out)
    terminal = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(terminal), leaving_no_trace(tmp_path, {}):
        assert main(run) == main(["report", str(out)]) == 0
        with pytest.raises(SystemExit, match="0"):
            main(["run", "--help"])
    assert "--checkpoint-every" in terminal.buffer.getvalue().decode(encoding, "replace")


def test_a_hang_up_leaves_a_checkpoint(small, tmp_path):
    flags = "--data", small[0], "--method", "gd", "--rounds", 2e6, "--out", tmp_path / "r.h5"
    job = subprocess.Popen(
        OURS.command(0, "-m", "detmpi.run", *flags),
        env=OURS.environment(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    job.stderr.readline()
    job.stderr.close()
    job.send_signal(signal.SIGHUP)
    assert job.wait() == 75
    assert contents(tmp_path / "r.h5")["gd"]["status"] == "interrupted"


def test_a_config_file_is_never_the_output(tmp_path):
    (path := tmp_path / "c.toml").write_text("force = true")
    with pytest.raises(InputError, match="is an input"):
        config_from([path], {"out": path})


def test_an_rlimit_is_heeded(small, tmp_path):
    program = "import resource as r, runpy; r.setrlimit(r.RLIMIT_AS, (6 * 10**9,) * 2); "
    program += "runpy.run_module('detmpi.run', run_name='__main__')"
    flags = "--data", small[0], "--features", 10**8, "--method", "gd"
    done = OURS.launch(0, "-c", program, *flags, cwd=tmp_path, status=2)
    assert_one_message(done, "would not fit", "6 GB at hand")


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/jobs/mine", "jobs/memory.max"),
        ("4:memory:/jobs/mine", "memory/jobs/memory.limit_in_bytes"),
    ],
)
def test_a_cgroup_is_heeded(train, small, tmp_path, monkeypatch, line, file):
    (tmp_path / "cgroup").write_bytes(b"3:cpu:/caf\xe9\n" + f"{line}\n".encode())
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("2000000\n")
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    with pytest.raises(InputError, match=r"would not fit.*2 MB at hand"):
        train(data=small[0], features=50_000, method="gd")
    with pytest.raises(InputError, match=r"steps of 30 objectives would not fit"):
        train(data=small[0], features=50, reg=range(1, 31), method="det-gd")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "det-marina", "whiten": True, "p": 1e-310}, "cannot be computed in float64"),
        ({"reg": 10**400}, "--reg must be finite"),
    ],
)
def test_extreme_numbers_get_a_message(train, small, options, cause):
    with pytest.raises(InputError, match=cause):
        train(data=small[0], clients=3, **options)


def test_a_script_whose_name_linux_cuts_within_a_letter_can_start_a_job(small, tmp_path):
    script = tmp_path / "эксперимент.sh"
    script.write_text('#!/bin/sh\n"$@"\nexit $?\n')
    script.chmod(0o755)
    flags = "--data", small[0], "--method", "gd", "--rounds", 1, "--out", "r.h5"
    command = [script, *OURS.command(0, "-m", "detmpi.run", *flags)]
    subprocess.run(command, env=OURS.environment(), cwd=tmp_path, check=True)
    assert list(contents(tmp_path / "r.h5")) == ["gd"]
