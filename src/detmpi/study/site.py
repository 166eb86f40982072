"""The site file, which holds what is particular to a cluster."""

import os
from importlib.resources import files
from pathlib import Path
from shlex import quote

from detmpi.core.errors import InputError
from detmpi.study.slurm import call

FAILURE = "the site file failed"  # as read_site.sh says it


def shipped_script(name: str) -> str:
    """Without its first line, which is for shellcheck."""
    return files("detmpi.study").joinpath(name).read_text("utf-8").partition("\n")[2]


def reading(site: Path) -> str:
    """The lines of bash that source it."""
    return f"detmpi_site={quote(str(site.absolute()))}\n{shipped_script('read_site.sh')}"


def take_environment(site: Path) -> None:
    """Source the site file and adopt its environment, as the jobs will."""
    if not site.is_file():
        raise InputError(f"the site file {site} does not exist")
    try:
        listing = call("bash", "-c", f"exec 3>&1 >&2\n{reading(site)}env -0 >&3")
    except InputError as error:
        printed, named, cause = str(error).partition(f"detmpi: error: {FAILURE}")
        if not named:
            raise InputError(f"the site file {site} could not be read: {error}") from None
        if printed := printed.removeprefix("bash failed: ").strip():
            cause += f"\nIt printed:\n{printed}"
        raise InputError(FAILURE + cause) from None
    os.environ.clear()
    os.environ.update(entry.partition("=")[::2] for entry in listing.split("\0") if "=" in entry)
