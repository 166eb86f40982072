"""Paths as users write them."""

import os
from pathlib import Path
from string import Template
from typing import Any

from detmpi.core.errors import InputError

_PATH_OPTIONS = "data", "test_data", "out"


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` or `~user` replaced by that home folder. Any other `~` is part of a name.

    Shells leave the `~` of `--out=~/x` alone, and `Path.expanduser` raises for `~$book.csv`.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    return expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "detmpi"


def kernel_folder() -> Path:
    chosen = os.environ.get("DETMPI_KERNEL_CACHE")
    return expanded(chosen) if chosen else cache_folder() / "kernels"


def names_folder(path: str | os.PathLike[str]) -> bool:
    """By its closing slash, which `Path` drops."""
    return os.fspath(path).endswith("/")


def with_variables(options: dict[str, Any]) -> dict[str, Any]:
    """A config file's options, with `$NAME` and `${NAME}` in paths replaced, and `$$` by `$`."""
    return options | {
        name: _substituted(name, path)
        for name in _PATH_OPTIONS
        if isinstance(path := options.get(name), str)
    }


def without_variables(options: dict[str, Any]) -> dict[str, Any]:
    """What a config file must say to mean these options."""
    return options | {
        name: path.replace("$", "$$")
        for name in _PATH_OPTIONS
        if isinstance(path := options.get(name), str)
    }


def _substituted(option: str, path: str) -> str:
    """A path that exists with its dollar sign is left as it is."""
    if "$" not in path or os.path.lexists(expanded(path)):
        return path
    template = Template(path)
    if not (unset := [name for name in template.get_identifiers() if not os.environ.get(name)]):
        return template.safe_substitute(os.environ)
    if "$" not in Path(path).name and expanded(path).parent.is_dir():
        return path  # a new file in a folder that has such a name
    raise InputError(
        f"{option} = {path!r} needs the variable {unset[0]}, which is not set. Set it, or write $$ "
        "for a dollar sign"
    )
