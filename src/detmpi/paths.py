"""Paths as users write them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` or `~user` replaced by that home folder. Any other `~` is part of a name.

    Shells leave the `~` of `--out=~/x` alone, and `Path.expanduser` raises for `~$book.csv`.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def names_folder(path: str | os.PathLike[str]) -> bool:
    """By its closing slash, which `Path` drops."""
    return os.fspath(path).endswith("/")
