"""Whatever ends a job, the runs that finished are in its file, and the job can go on from there."""

from pathlib import Path

import pytest
from support import OURS, assert_one_message, assert_same_runs, contents, open_mpi

import detmpi
from detmpi.run import publisher
from detmpi.run.progress import Progress

METHODS = ["gd", "marina", "mishaps:Unlucky"]
OPTIONS = {"data": "synthetic:40", "clients": 2, "method": METHODS, "rounds": 20}
FLAGS = "--data", "synthetic:40", "--clients", 2, "--rounds", 20, "--out", "r.h5"
WHERE = "r.h5 is intact, and holds every run that finished; continue with --resume --out r.h5"
FOUND = {"PYTHONPATH": str(Path(__file__).parent)}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parent)


def assert_resumes(train, finished, **more):
    stored = contents("r.h5")
    assert [name for name, run in stored.items() if run["status"] == "finished"] == finished
    Path("mishap").unlink(missing_ok=True)
    resumed = train(**OPTIONS | more, out="r.h5", resume=True)
    assert_same_runs(resumed, train(**OPTIONS | more), tolerance=1e-12)
    assert all(resumed[name]["seconds"] == stored[name]["seconds"] for name in finished)


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("exception", ZeroDivisionError),
        ("memory", MemoryError),
        ("interrupt", KeyboardInterrupt),
        ("refusal", detmpi.InputError),
    ],
)
def test_a_rank_alone_publishes_before_it_raises(train, kind, error):
    Path("mishap").write_text(f"{kind} 0")
    with pytest.raises(error, match=WHERE):
        train(**OPTIONS, out="r.h5")
    assert_resumes(train, METHODS[:2])


@pytest.mark.parametrize(
    ("installation", "mishap", "status", "cause"),
    [
        (lambda: OURS, "exception 1", 1, "ZeroDivisionError"),
        (lambda: OURS, "interrupt 0 1", 130, "detmpi: interrupted"),
        pytest.param(lambda: OURS, "memory 0", 2, "out of memory", marks=slow),
        pytest.param(lambda: OURS, "interrupt 1", 130, "detmpi: interrupted", marks=slow),
        pytest.param(lambda: OURS, "exception 0 1", 1, "ZeroDivisionError", marks=slow),
        pytest.param(open_mpi, "exception 1", 1, "ZeroDivisionError", marks=slow),
    ],
)
def test_the_server_publishes_whichever_rank_fails(train, installation, mishap, status, cause):
    Path("mishap").write_text(mishap)
    env = FOUND | {"DETMPI_FAILED_FILE": "failed"}
    done = installation().run(2, *FLAGS, "--method", *METHODS, env=env, status=status, timeout=60)
    assert cause in done.stderr
    assert done.stderr.count(WHERE) == 1
    assert ("Traceback" in done.stderr) == (status == 1)
    assert Path("failed").read_text() == str(status)
    assert_resumes(train, METHODS[:2])


@slow
def test_a_job_that_is_slow_to_stop_publishes_before_it_is_killed(train):
    Path("mishap").write_text("stall 0")
    assert OURS.run(2, *FLAGS, "--method", *METHODS, env=FOUND, status=None).returncode
    assert_resumes(train, METHODS[:2])


def test_a_failure_while_a_run_grows_keeps_that_run_as_it_was(train):
    train(**OPTIONS | {"rounds": 5}, out="r.h5")
    Path("mishap").write_text("exception 0")
    with pytest.raises(ZeroDivisionError):
        train(**OPTIONS, out="r.h5", resume=True)
    assert len(contents("r.h5")["mishaps:Unlucky"]["loss"]) == 6
    assert_resumes(train, METHODS[:2])


def test_a_long_job_publishes_between_runs_in_case_it_is_killed(train, monkeypatch):
    seen = []

    def look(*_):
        seen.append(list(contents("r.h5")) if Path("r.h5").exists() else None)

    monkeypatch.setattr(Progress, "begin_run", look)
    monkeypatch.setattr(publisher, "LEAST_SECONDS_BETWEEN_RUNS", 0)
    monkeypatch.setattr(publisher, "PAUSE_BETWEEN_RUNS", 10**6)
    train(**OPTIONS, out="r.h5")
    assert seen == [None, ["gd"], ["gd"]]  # the second was too soon after the first


LIMITED = """
import resource, sys
from detmpi.cli.main import main
from detmpi.comm import mpi  # its shared memory is a file too
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(["run", *sys.argv[2:]]))
"""


def test_a_full_disk_with_nothing_published_claims_nothing():
    done = OURS.launch(0, "-c", LIMITED, 10_000, *FLAGS, "--method", "gd", status=1)
    assert_one_message(done, "cannot write", "runs that finished could not be published")
    assert "intact" not in done.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("ranks", "command"), [(2, "run"), (0, "report")])
def test_ctrl_c_during_start_up_gives_one_line(ranks, command):
    program = """
import os, signal, sys
from detmpi.cli.main import main
from detmpi.comm import launch

def interrupt(event, details):
    ranks, rank = launch.launched()
    if event == "import" and details[0].startswith("numpy") and rank == ranks - 1:
        os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
sys.addaudithook(interrupt)
sys.exit(main())
"""
    done = OURS.launch(ranks, "-c", program, command, status=130)
    assert done.stderr == "detmpi: interrupted\n"
    assert not list(Path().iterdir())


def test_ctrl_c_that_kills_a_rank_before_it_loads_leaves_none_waiting():
    program = """
import os, signal, sys
from detmpi.cli.main import main

def interrupt(event, details):
    if event == "import" and details[0].startswith("mpi4py.MPI"):
        os.system(f"(sleep 0.3; kill -INT {os.getpid()}) &")

if os.environ["PMI_RANK"] == "0":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(interrupt)
    main(["run"])
"""
    done = OURS.launch(2, "-c", program, status=None, timeout=30)
    assert "Traceback" not in done.stderr
    assert not list(Path().iterdir())
