"""What the launcher's environment tells, before MPI starts."""

import os
from contextlib import suppress
from pathlib import Path

from detmpi.core.errors import STOPPED, InputError

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# The variables for the number of processes and the rank. Those of mpirun take precedence, since
# under sbatch it may itself go through srun.
_OF_MPIRUN = [("PMI_SIZE", "PMI_RANK"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")]
_OF_SRUN = "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"
_SLACK_PER_SHARER = 8000  # nanoseconds, about what it costs to wake a rank
_PLUGINS = {"Open MPI": "pmix", "Cray": "cray_shasta"}


def launched() -> tuple[int, int]:
    """How many processes the launcher started, and which one this is."""
    if os.environ.get("DETMPI_ALONE"):
        return 1, 0
    variables = _OF_MPIRUN if _is_in_interactive_step() else [*_OF_MPIRUN, _OF_SRUN]
    for size, rank in variables:
        if size in os.environ:
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0


def _is_in_interactive_step() -> bool:
    """Under `srun --pty sh`, SLURM's tasks are the shells, and a command typed there runs alone."""
    return "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid())


def leave_status(status: int) -> None:
    """Write the exit status to a file for the batch script, if that names one.

    srun itself returns the largest status of any rank, which is 137 once it has killed one.
    """
    variable = "DETMPI_STOPPED_FILE" if status == STOPPED else "DETMPI_FAILED_FILE"
    if path := os.environ.get(variable):
        with suppress(OSError):
            Path(path).write_text(str(status))


def slurm_plugin(library: str) -> str:
    return next((plugin for name, plugin in _PLUGINS.items() if name in library), "pmi2")


def load_without_starting() -> None:
    """MPI_Init in a batch script, outside any step, would look for a launcher."""
    os.environ["MPI4PY_RC_INITIALIZE"] = "0"


def refuse_singletons(world_size: int, library: str) -> None:
    """A launcher of another MPI library starts processes that each think they are alone."""
    started, _ = launched()
    if world_size == 1 < started:
        raise InputError(
            f"the launcher started {started} processes, but each is alone in its own MPI world: "
            f"it does not match the MPI library ({library}). Use that library's own mpirun, "
            f"or `srun --mpi={slurm_plugin(library)}`. If they are meant to be separate jobs, set "
            "DETMPI_ALONE=1."
        )


def note_on_idle_tasks(world_size: int, library: str) -> str | None:
    tasks = int(os.environ.get("SLURM_NTASKS") or 1)
    if world_size > 1 or tasks == 1 or os.environ.get("DETMPI_ALONE"):
        return None
    return (
        f"this is one rank in an allocation of {tasks} tasks, so the others are idle. To use "
        f"them, start it with `srun --mpi={slurm_plugin(library)}`"
    )


def cpus(process: int = 0) -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(process))
    return list(range(os.cpu_count() or 1))


def cores_of_job() -> int:
    """The job's cores on this host. A bound rank sees only its own, so ask its launcher too."""
    if "SLURM_CPUS_ON_NODE" in os.environ and "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return min(int(os.environ["SLURM_CPUS_ON_NODE"]), os.cpu_count() or 1)
    return len({*cpus(), *cpus(_launcher())})


def _launcher() -> int:
    """Its process. A script or a profiler that wraps a rank has the rank's variables and cores."""
    process, marks = os.getppid(), tuple(f"{rank}=".encode() for _, rank in _OF_MPIRUN)
    with suppress(OSError):
        while any(
            variable.startswith(marks)
            for variable in Path(f"/proc/{process}/environ").read_bytes().split(b"\0")
        ):
            process = parent_of(process)
    return process


def parent_of(process: int) -> int:
    return stat_field(process, 4)  # ppid


def stat_field(process: int | str, number: int) -> int:
    """Of Linux's /proc/PROCESS/stat, numbered as in proc(5). Field 2, a name, may hold spaces."""
    after_name = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2]
    return int(after_name.split()[number - 3])


def ranks_per_core() -> float:
    """On this host, of the cores that the job has there."""
    by_mpirun = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") or os.environ.get("MPI_LOCALNRANKS")
    ranks = int(by_mpirun or len(os.environ.get("SLURM_GTIDS", "").split(",")))
    return ranks / cores_of_job() if ranks > 1 else 1


def is_oversubscribed() -> bool:
    return ranks_per_core() > 1


def yield_if_oversubscribed() -> None:
    """MPI spins while it waits, which is ruinous if ranks share a core."""
    if not is_oversubscribed():
        return
    os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    # MPICH then takes the shortest sleep that Linux grants. Many such sleepers would fill a core.
    with suppress(OSError):
        slack, wanted = Path("/proc/self/timerslack_ns"), _SLACK_PER_SHARER * ranks_per_core()
        slack.write_text(str(max(int(slack.read_text()), int(wanted))))


def default_to_one_thread() -> list[str]:
    """Limit BLAS libraries that load later, unless the user did. Returns the variables set."""
    if any(os.environ.get(name) for name in THREAD_VARIABLES):
        return []
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    return list(THREAD_VARIABLES)


def blas_threads() -> int:
    if all(os.environ.get(name) == "1" for name in THREAD_VARIABLES):
        return 1
    from threadpoolctl import threadpool_info  # resolves the path of every loaded library

    return max((pool["num_threads"] for pool in threadpool_info()), default=1)
