import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import OURS

from detmpi import native
from detmpi.cli import doctor
from detmpi.comm.group import Group
from detmpi.store.schema import Node


def test_the_doctor_names_faults_and_gives_advice(tmp_path):
    command = "-m", "detmpi", "doctor", "--data", "no-such-data", "--out", "/proc/none"
    env = {"DETMPI_KERNEL": "scipy", "LOADEDMODULES": "gcc-compiler/12:cray-mpich/8.1.28"}
    done = OURS.launch(2, *command, status=2, cwd=tmp_path, env=env)
    for line in (
        "advice: the compiled kernel is missing",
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


def test_the_doctor_tells_why_a_kernel_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "kernels", None)
    monkeypatch.setattr(native, "fault", "they compute wrong values")
    with closing(Group()) as group:
        advice = doctor.examine(group, "synthetic", tmp_path).advice
    assert any(line.endswith(f"{group.host}: they compute wrong values") for line in advice)
