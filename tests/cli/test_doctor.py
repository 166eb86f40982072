import sys
from pathlib import Path

import pytest
from support import OURS

from detmpi.cli import doctor
from detmpi.store.schema import Node


def test_the_doctor_names_faults_and_gives_advice(tmp_path):
    command = "-m", "detmpi", "doctor", "--data", "no-such-data", "--out", "/proc/none"
    env = {
        "DETMPI_KERNEL_CACHE": "/proc/none",
        "TMPDIR": str(tmp_path),
        "LOADEDMODULES": "gcc-compiler/12:cray-mpich/8.1.28",
    }
    done = OURS.launch(2, *command, status=2, cwd=tmp_path, env=env)
    for line in (
        "advice: /proc/none cannot be written",
        "fault: data 'no-such-data' not found",
        "fault: cannot write",
    ):
        assert done.stdout.count(line) == 1
    has_own_mpi = any(Path(sys.prefix).glob("lib/libmpi.*"))
    for words in "hides cray-mpich/8.1.28", "load cray-mpich-abi":
        assert (words in done.stdout) == has_own_mpi


@pytest.mark.parametrize(
    ("ranks", "cores", "advised"),
    [
        ((4, 4), 4, []),
        ((2, 2), 8, ["6 of a host's 8 cores would be idle", "--threads 4"]),
        ((3, 1), 3, ["2 of a host's 3 cores", "from 1 to 3 ranks"]),
    ],
)
def test_the_doctor_points_out_idle_cores_and_uneven_hosts(ranks, cores, advised):
    places = [(f"node{host}", str(core)) for host, n in enumerate(ranks) for core in range(n)]
    hosts, affinity = zip(*places, strict=True)
    count, found = len(places), doctor.Diagnosis()
    machine = Node(
        {"mpi_library": "MPICH", "ranks": count, "kernel": "compiled"},
        {"host": hosts, "affinity": affinity, "threads": [1] * count, "kernel": ["compiled"]},
    )
    doctor._check_machine(found, machine, [cores] * count)
    assert bool(found.advice) == bool(advised)
    assert all(words in " ".join(found.advice) for words in advised)


def test_the_doctor_tells_why_no_kernel_can_be_compiled(tmp_path):
    (broken := tmp_path / "broken").mkdir()
    (broken / "numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    env = {"DETMPI_KERNEL_CACHE": str(tmp_path), "TMPDIR": str(tmp_path), "PYTHONPATH": str(broken)}
    done = OURS.launch(0, "-m", "detmpi", "doctor", status=2, cwd=tmp_path, env=env)
    assert "fault: no kernel can be compiled on " in done.stdout
    assert "Numba needs an older NumPy" in done.stdout
