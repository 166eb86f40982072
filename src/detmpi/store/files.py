"""Open our HDF5 files, however many, and say what is wrong with one that cannot be read."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import h5py
import numpy as np

from detmpi.core.errors import InputError
from detmpi.store import checksum
from detmpi.store.destination import identity
from detmpi.store.schema import FORMAT_VERSION

MOST_OPEN_FILES = 32
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# What the system says when a damaged file sends HDF5 to an impossible address.
_BAD_ADDRESS = (None, errno.EINVAL, errno.EOVERFLOW, errno.EFBIG)


def is_hdf5(path: Path) -> bool:
    """Checks the signature, because h5py's own test takes a file lock."""
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def _open(path: Path) -> h5py.File:
    """Without a lock, which often fails on Lustre and NFS.

    HDF5 refuses a file that the process has open with other flags, unless the driver differs too.
    """
    return h5py.File(path, driver="stdio", locking=False)


def open_ours(path: Path) -> h5py.File:
    """Refuses a file that is damaged, another program's, or of a newer format."""
    with path.open("rb") as raw:
        if checksum.is_broken(raw):
            raise ValueError("its checksum does not match")
    if not is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 file, so it is damaged or not one of detmpi's")
    file = _open(path)
    if "detmpi_version" not in file.attrs:
        raise InputError(f"{path} is an HDF5 file, but not one of detmpi's")
    if (version := file.attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, from detmpi {file.attrs['detmpi_version']}; this one "
            f"reads up to format {FORMAT_VERSION}. Upgrade detmpi"
        )
    return file


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading this file into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, LookupError, ValueError, TypeError, OverflowError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno not in _BAD_ADDRESS:
            raise InputError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from None
        raise InputError(f"{path} is truncated or damaged: {error}") from None


class FileHandle:
    """A file to read from. Only those used last stay open, so a report may have thousands."""

    # The open files, from the one used longest ago to the one used last.
    _open: ClassVar[WeakKeyDictionary[FileHandle, h5py.File]] = WeakKeyDictionary()

    def __init__(self, path: Path) -> None:
        self.path, self._absolute = path, path.absolute()
        with explained(path):
            self._identity = identity(path)
            self._keep(open_ours(path))

    @contextmanager
    def group(self, name: str = "/") -> Iterator[h5py.Group]:
        with explained(self.path):
            file = self._open.pop(self, None) or self._reopen()
            self._keep(file)
            yield file[name]

    def _reopen(self) -> h5py.File:
        if identity(self._absolute) != self._identity:
            raise InputError(f"{self.path} was replaced while it was being read; try again")
        return _open(self._absolute)

    def _keep(self, file: h5py.File) -> None:
        self._open[self] = file
        if len(self._open) > MOST_OPEN_FILES:
            next(iter(self._open)).close()

    def close(self) -> None:
        if file := self._open.pop(self, None):
            file.close()


class AbsentError(InputError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class GroupContents(dict[str, Any]):
    """What a group holds. Asking for what it lacks gives a message, and not a bare KeyError."""

    def __init__(self, where: str, found: Mapping[str, Any]) -> None:
        super().__init__(found)
        self._where = where

    def __missing__(self, name: str) -> Any:
        raise AbsentError(f"{self._where} has no {name!r}: it is damaged, or never had one")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # unpickling this class would load h5py on every rank


def attributes_of(group: h5py.Group) -> dict[str, Any]:
    found = {name: np.asarray(value).tolist() for name, value in group.attrs.items()}
    return GroupContents(_place(group), found)


def arrays_of(group: h5py.Group, leaving: tuple[str, ...] = ()) -> dict[str, Any]:
    """`leaving` names datasets or whole subgroups to leave out."""
    paths: list[str] = []
    group.visit(paths.append)
    kept = [p for p in paths if p not in leaving and p.partition("/")[0] not in leaving]
    items = {path: group[path] for path in kept}
    found = {
        path: np.asarray(item.asstr()[()]).tolist()
        if h5py.check_string_dtype(item.dtype)
        else item[()]
        for path, item in items.items()
        if isinstance(item, h5py.Dataset)
    }
    return GroupContents(_place(group), found)


def contents_of(group: h5py.Group) -> dict[str, Any]:
    return GroupContents(_place(group), arrays_of(group) | attributes_of(group))


def _place(group: h5py.Group) -> str:
    return f"{group.name} of {group.file.filename}"
