"""The batch scripts of a study."""

import sys
from importlib.resources import files
from pathlib import Path
from shlex import join, quote

from detmpi.study.file import Job, Study
from detmpi.study.state import config_path

# The scripts in jobs/ have these lines too, and a test holds them to it.
SURVIVAL = ("--signal=USR1@120", "--requeue", "--open-mode=append")


def _head(directives: list[str], site: Path | None) -> list[str]:
    sourced = (
        ["# shellcheck source=/dev/null", f"source {quote(str(site.absolute()))}"] if site else []
    )
    return [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        "# Paths are quoted so that they stay text.",
        "# shellcheck disable=SC2016",
        "set -eo pipefail",
        *sourced,
        f"[[ -n ${{DETMPI_PYTHON:-}} ]] || DETMPI_PYTHON={quote(sys.executable)}",
    ]


def array_script(study: Study, jobs: list[Job], site: Path | None) -> str:
    """A job array for these jobs, which must have the same number of ranks."""
    settings, ranks = study.slurm, jobs[0].ranks
    directives = [
        "--job-name=detmpi",
        f"--array=0-{len(jobs) - 1}%{settings.get('concurrent', 8)}",
        f"--ntasks={ranks}",
        f"--cpus-per-task={settings.get('cpus_per_task', 1)}",
        f"--time={settings.get('time', '1:00:00')}",
        *SURVIVAL,
    ]
    if per_node := settings.get("ranks_per_node"):
        nodes = -(-ranks // per_node)
        directives += [f"--nodes={nodes}", f"--ntasks-per-node={-(-ranks // nodes)}"]
    if settings.get("exclusive"):
        directives.append("--exclusive")
    lines = [
        *_head(directives, site),
        f"DETMPI_STATE={quote(str(study.folder.absolute()))}",
        files("detmpi.study").joinpath("launch.sh").read_text("utf-8").partition("\n")[2],
        "configs=(",
        *(f"    {quote(str(config_path(study, job).absolute()))}" for job in jobs),
        ")",
        'detmpi_run -- --config "${configs[SLURM_ARRAY_TASK_ID]}"',
    ]
    return "\n".join(lines) + "\n"


def report_script(study: Study, site: Path | None) -> str:
    arguments = [str(study.path.absolute()), f"--out={study.folder.absolute()}", "--report-only"]
    arguments += [f"--size={study.size}"] if study.size else []
    directives = ["--job-name=detmpi-report", "--ntasks=1", "--time=30", "--open-mode=append"]
    lines = [*_head(directives, site), f'"$DETMPI_PYTHON" -m detmpi study {join(arguments)}']
    return "\n".join(lines) + "\n"
