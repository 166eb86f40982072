"""Whole jobs under real launchers."""

import re
import time

import numpy as np
import pytest
from support import (
    OURS,
    PAPERS_METHODS,
    ROOT,
    SHARING_CORES,
    as_flags,
    assert_one_message,
    contents,
    open_mpi,
)


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
@pytest.mark.parametrize("mpi", ["own MPI", pytest.param("Open MPI", marks=pytest.mark.slow)])
def test_seven_clients_give_the_same_iterates_on_any_ranks(mpi, ranks, cli, small, train, tmp_path):
    options = {"data": small[0], "clients": 7, "method": PAPERS_METHODS, "rounds": 25, "tau": 2}
    flags = *as_flags(options), "--out", tmp_path / "r.h5"
    if mpi == "Open MPI":
        open_mpi().run(ranks, *flags)
    elif ranks in (2, 3):  # which other tests have started already
        cli("run", *flags, ranks=ranks)
    else:
        OURS.run(ranks, *flags, env=SHARING_CORES)
    ours = contents(tmp_path / "r.h5")
    for name, alone in train(**options).items():
        for series in "x", "x_sampled", "loss":
            np.testing.assert_allclose(ours[name][series], alone[series], rtol=0, atol=1e-12)
        assert ours[name]["bytes/uplink"].shape == (ranks, 26)
        assert ours[name]["bytes/uplink"].sum() == alone["bytes/uplink"].sum()


TWO_WAY = (
    "det-dasha,sketch=dither:6,downlink=dither:5",
    "det-qn",
    "lbfgs",
    "scaffold,participation=0.5",
)


def run_monitored(folder, *flags):
    """Run on three ranks. Open MPI writes what it counts for each to count.RANK.prof."""
    settings = {"enable": 2, "enable_output": 3, "filename": folder / "count"}
    launcher = [part for k, v in settings.items() for part in ("--mca", f"pml_monitoring_{k}", v)]
    open_mpi().run(3, *flags, "--out", folder / "r.h5", launcher=launcher)


def monitored(folder):
    """{communicator: (bytes from rank 0, bytes to rank 0)}, as Open MPI counted them."""
    found = re.findall(
        r"^D\t(\S+)\t.*\nO2A\t0\t(\d+) bytes.*\nA2O\t0\t(\d+) bytes",
        (folder / "count.0.prof").read_text(),
        re.MULTILINE,
    )
    return {name: (int(down), int(up)) for name, down, up in found}


@pytest.mark.parametrize("clients", [3, 7])
def test_byte_counters_equal_open_mpis_own_count(small, tmp_path, clients):
    options = "--data", small[0], "--clients", clients, "--tau", 2, "--rounds", 50
    run_monitored(tmp_path, *options, "--method", *PAPERS_METHODS, *TWO_WAY)
    runs, outside = contents(tmp_path / "r.h5").values(), monitored(tmp_path)

    def others(name):
        return sum(run[name][1:].sum() for run in runs)

    assert outside["detmpi-rounds"] == (others("bytes/downlink"), others("bytes/uplink"))
    assert outside["detmpi-observation"] == (0, others("observation/uplink"))


@pytest.mark.parametrize("method", ["gd", "dasha"])
def test_peers_counters_equal_open_mpis_own_count(small, tmp_path, method):
    """It counts what a rank hands over, once for each other rank."""
    options = "--data", small[0], "--clients", 6, "--method", method, "--exchange", "peers"
    run_monitored(tmp_path, *options)
    run = contents(tmp_path / "r.h5")[method]
    for rank in range(3):
        text = (tmp_path / f"count.{rank}.prof").read_text()
        outside = int(re.search(r"detmpi-rounds\t.*\n.*\n.*\nA2A\t\d+\t(\d+) bytes", text)[1])
        assert outside == 2 * run["bytes/uplink"][rank].sum()
    if method == "dasha":
        assert run["bytes/downlink"][0, 1:].sum() == run["bytes/uplink"][1:, 1:].sum()


FAULTY = """
import sys
from detmpi.cli.main import main
from detmpi.comm.mpi import MPI
from detmpi.problems.linear.models import Logistic

def fail(*_, **__):
    print("failing at", __import__("time").time(), file=sys.stderr, flush=True)
    raise ZeroDivisionError("planted")

if MPI.COMM_WORLD.rank == int(sys.argv[1]):
    assert hasattr(Logistic, sys.argv[2])
    setattr(Logistic, sys.argv[2], fail)
sys.exit(main(["run", "--method", "marina", "--out", "r.h5"]))
"""


@pytest.mark.parametrize(("rank", "where"), [(2, "evaluate"), (0, "evaluate"), (1, "smoothness")])
def test_an_exception_on_one_rank_ends_the_job(tmp_path, rank, where):
    done = OURS.launch(3, "-c", FAULTY, rank, where, status=None, cwd=tmp_path)
    assert done.returncode != 0
    assert f"error on rank {rank}" in done.stderr
    assert "ZeroDivisionError: planted" in done.stderr
    assert time.time() - float(re.search(r"failing at ([\d.]+)\n", done.stderr)[1]) < 20
    assert not list(tmp_path.iterdir())


def test_a_launcher_of_another_mpi_is_refused(tmp_path):
    python = open_mpi().python
    done = OURS.launch(
        3,
        "-c",
        f"import os; os.execv('{python}', ['{python}', '-m', 'detmpi.run'])",
        status=None,
        cwd=tmp_path,
    )
    assert done.returncode != 0
    assert_one_message(done, "started 3 processes", "--mpi=pmix")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--p", "2", "--rounds", "0"], "at most 1, not 2.0; --rounds must be between"),
        (["--tau", "10"], "--tau 10 exceeds the dimension, 9"),
        (["--clients", "2"], "fewer than the 3 ranks"),
        (["--clients", "62"], "61 rows, fewer than the 62 clients"),
        (["--reg", "0", "--features", "10"], "L is singular"),
        (["--features", "200000", "--smoothness", "dense"], "would not fit"),
        (["--out", "/proc/nowhere/r.h5"], "cannot write /proc/nowhere/r.h5"),
    ],
)
def test_refusals_come_once_and_before_training(cli, small, tmp_path, options, cause):
    done = cli(
        "run", "--data", small[0], "--out", "r.h5", *options, ranks=3, status=2, cwd=tmp_path
    )
    assert_one_message(done, cause)
    assert "[1/" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--metod", "gd"], "unrecognized arguments: --metod gd; did you mean '--method'"),
        (["--clients", "2"], "fewer than the 3 ranks"),
    ],
    ids=["by the parser", "by the ranks together"],
)
def test_the_launcher_passes_on_a_refusal_and_its_status(tmp_path, options, cause):
    done = OURS.run(3, "--out", "r.h5", *options, status=2, cwd=tmp_path)
    assert_one_message(done, cause)
    assert "[1/" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_multi_rank_tests_pass_under_mpirun():
    arguments = "-m", "pytest", "--with-mpi", "-q", "-p", "no:cacheprovider", "tests/ranks"
    done = OURS.launch(3, *arguments, cwd=ROOT, env=SHARING_CORES)
    assert done.stdout.count(" passed") == 3
    assert "skipped" not in done.stdout
