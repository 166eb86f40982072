"""What a rank concludes from its launcher, and how it starts."""

import os

import pytest
from support import OURS

from detmpi.comm import launch, mpi
from detmpi.core.errors import InputError


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


def test_a_command_typed_in_an_interactive_step_runs_alone_with_a_note(environment):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS": "2", "SLURM_PTY_PORT": "1"}
    environment.update(step, SLURM_TASK_PID=str(os.getppid()))
    launch.refuse_singletons(1, "MPICH")
    assert "allocation of 2 tasks" in launch.note_on_idle_tasks(1, "MPICH")
    assert not launch.note_on_idle_tasks(2, "MPICH")

    environment["SLURM_TASK_PID"] = str(os.getpid())  # srun started us, and the other task too
    with pytest.raises(InputError, match="DETMPI_ALONE=1"):
        launch.refuse_singletons(1, "MPICH")
    environment["DETMPI_ALONE"] = "1"
    launch.refuse_singletons(1, "MPICH")


@pytest.mark.parametrize(
    ("variables", "launcher_cores", "yields"),
    [
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "32"}, 128, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "32"}, 2, True),
        ({"MPI_LOCALNRANKS": "32"}, 2, True),
        ({"SLURM_GTIDS": ",".join(map(str, range(32))), "SLURM_CPUS_ON_NODE": "64"}, 2, False),
        ({"SLURM_GTIDS": ",".join(map(str, range(32))), "SLURM_CPUS_ON_NODE": "2"}, 128, True),
    ],
)
def test_ranks_bound_to_two_cpus_yield_only_if_the_job_lacks_cores(
    environment, monkeypatch, tmp_path, variables, launcher_cores, yields
):
    environment.update(variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launcher_cores if pid else 2))
    (slack := tmp_path / "slack").write_text("50000")
    monkeypatch.setattr(launch, "Path", lambda _: slack)
    launch.yield_if_oversubscribed()
    assert ("MPIR_CVAR_ENABLE_HEAVY_YIELD" in environment) == yields
    assert (int(slack.read_text()) > 50000) == yields
    assert ("OMPI_MCA_mpi_yield_when_idle" in environment) == yields


def test_crays_library_gets_its_own_plugin(monkeypatch):
    banner = "MPI VERSION    : CRAY MPICH version 8.1.25.17 (ANL base 3.4a2)\n"
    monkeypatch.setattr(mpi.MPI, "Get_library_version", lambda: banner)
    libraries = mpi.library(), "MPICH 4.2.0", "Open MPI 5.0.1"
    assert list(map(launch.slurm_plugin, libraries)) == ["cray_shasta", "pmi2", "pmix"]


def test_only_the_server_reads_modules_and_mpi_starts_without_full_threading(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("from . import inner\n")
    (tmp_path / "package/inner.py").write_text("def answer():\n    return 42\n")
    (tmp_path / "package/later.py").write_text("")
    (tmp_path / "broken.py").write_text("raise KeyError\n")
    program = """if True:
        import inspect, sys, contextlib
        from detmpi.comm import launch
        from detmpi.comm.group import MPI, Group
        from detmpi.comm import imports
        from detmpi.comm.imports import import_together
        opened, group, imports.FEWEST_RANKS = [], Group(), 2
        sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
        import_together(group, "package")
        assert any("inner" in path for path in opened) == group.is_server
        import package.later
        assert package.inner.answer() == 42 and "42" in inspect.getsource(package.inner.answer)
        with contextlib.suppress(KeyError):
            import_together(group, "broken")
            sys.exit("no error")
        assert (MPI.Query_thread() == MPI.THREAD_SERIALIZED) != launch.is_oversubscribed()
    """
    OURS.launch(2, "-c", program, cwd=tmp_path)


def test_modules_are_not_sent_over_a_slow_link():
    program = """if True:
        import time
        from detmpi.comm import imports
        group, imports.FEWEST_RANKS = imports.Group(), 2
        share = group.bare_share
        group.bare_share = lambda data: time.sleep(len(data) / 1e5) or share(data)
        assert imports._is_worth_sending(group)
        group.host_numbers = lambda: [0, 1]
        assert not imports._is_worth_sending(group)
        imports.SLOW_LINK = 1e4
        assert imports._is_worth_sending(group)
    """
    OURS.launch(2, "-c", program)


@pytest.mark.skipif(len(launch.cpus()) < 2, reason="it binds two ranks to a core each")
def test_bound_ranks_behind_a_wrapper_do_not_count_as_sharing_a_core():
    wrapper = """if True:
        import os, subprocess, sys
        rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(os.getppid()))[rank]])
        check = "from detmpi.comm import launch; assert launch.ranks_per_core() <= 1"
        subprocess.run([sys.executable, "-c", check], check=True)
        from mpi4py import MPI
    """
    OURS.launch(2, "-c", wrapper)


def test_a_rank_loads_no_unused_numpy_and_sleeps_while_it_waits():
    program = """if True:
        import sys, time
        from detmpi.comm.imports import Group, start_together
        start_together(["scipy.sparse"], [])
        assert "numpy.testing._private" not in sys.modules
        import numpy
        numpy.testing.assert_equal(1, 1)
        group = Group()
        group.barrier()
        started = time.process_time()
        group.on_server(lambda: time.sleep(0.3))
        with group.agreeing():
            time.sleep(0.3 * group.rank)
        assert time.process_time() - started < 0.1
    """
    OURS.launch(2, "-c", program)
