"""Write a prepared file, from any data that a run could read."""

import os
import warnings
from pathlib import Path
from typing import Any

from detmpi.config import Config
from detmpi.core.errors import InputError
from detmpi.data import known
from detmpi.data.load import read_with_test
from detmpi.data.options import READ_OPTIONS, ReadOptions
from detmpi.data.readers import prepared
from detmpi.data.rows import RowsInMemory, Source
from detmpi.store.destination import Destination


def prepare(data: Any, out: str | os.PathLike[str], *, force: bool = False, **reading: Any) -> Path:
    """Make a binary copy of `data`, from which each rank reads only its own rows. Needs no MPI.

    `data` is a name, a path, a pair (X, y) or a data frame. `reading` holds the options of `Config`
    that say how it is read. A doubt about a table is a UserWarning.
    """
    if unknown := sorted(set(reading) - set(READ_OPTIONS)):
        raise InputError(f"prepare takes {', '.join(READ_OPTIONS)} and force, not {unknown[0]}")
    config = Config(data=data, out=out, force=force, **reading)
    source, path = write_prepared(config)
    for warning in source.warnings:
        warnings.warn(warning, stacklevel=2)
    return path


def write_prepared(config: Any) -> tuple[Source, Path]:
    destination = Destination(config.out, config.force, inputs=known.places(config.data))
    source = read_with_test(config.data, None, ReadOptions.of(config))
    if source.files:
        raise InputError(f"{source.path} is a folder, which ranks read in parallel as it is")
    if not isinstance(source.rows, RowsInMemory):
        raise InputError(f"{source.path} is in a binary form already")
    whole = source.rows, source.width, source.name, source.sha256
    return source, destination.publish(lambda file: prepared.write(file, *whole))
