"""Read result files. Needs no MPI."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from detmpi.arrays import Array, Floats
from detmpi.errors import InputError
from detmpi.plugins import is_reference
from detmpi.store.layout import (
    BYTES_DOWN,
    BYTES_UP,
    COSTS,
    FORMAT_VERSION,
    OBSERVED,
    PHASES,
    VALUES,
    Node,
)

SLAB_BYTES = 2**25
_RUN_ATTRIBUTES = ("method", "shape", "rule", "seed", "repeat", "tau", "p", "step_geomean")
_RUN_ARRAYS = (*OBSERVED, *COSTS, "setup/seconds", "setup/uplink", "setup/downlink")


def read(path: str | os.PathLike[str]) -> Result:
    """Open a result file. Its series are read when asked for."""
    path = Path(path)
    with explained(path):
        file = open_ours(path)
        if "runs" not in file and "collectives" in file:
            raise InputError(f"{path} is a calibration, not a result; pass it with --calibration")
        return Result(path, file)


def is_hdf5(path: Path) -> bool:
    """Without h5py's own test, which takes a lock."""
    with path.open("rb") as file:
        return file.read(8) == b"\x89HDF\r\n\x1a\n"


def open_ours(path: Path) -> h5py.File:
    if not is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 file, so it is not one of detmpi's")
    file = h5py.File(path, locking=False)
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
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(f"{path} is truncated or damaged: {error}") from None


def attributes_of(group: h5py.Group) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in group.attrs.items()}


def _arrays(group: h5py.Group, leaving: tuple[str, ...] = ()) -> dict[str, Any]:
    paths: list[str] = []
    group.visit(paths.append)
    found = {path: group[path] for path in paths if path not in leaving}
    return {
        path: item.asstr()[()].tolist() if h5py.check_string_dtype(item.dtype) else item[()]
        for path, item in found.items()
        if isinstance(item, h5py.Dataset)
    }


class Result:
    """One file. `system` and `data` hold the attributes and the datasets of those groups."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path, self._file = path, file
        self.status: str = file.attrs["status"]
        self.version: str = file.attrs["detmpi_version"]
        self.config: dict[str, Any] = json.loads(file.attrs["config"])
        self.system = _arrays(file["system"]) | attributes_of(file["system"])
        self.data = _arrays(file["data"]) | attributes_of(file["data"])
        count = len(file.get("allocations", ()))
        groups = [file[f"allocations/{i}"] for i in range(count)] or [file["system"]]
        self._allocations = [Node(attributes_of(group), _arrays(group)) for group in groups]
        self.runs = {name: Run(path, name, group) for name, group in file["runs"].items()}

    def allocations(self) -> list[Node]:
        """What `system` was each time that the job was started."""
        return self._allocations

    def machine(self, allocation: int) -> dict[str, Any]:
        return self._allocations[allocation].arrays | self._allocations[allocation].attributes

    def table(self) -> dict[str, Array]:
        """The tables of all runs, one below the other, with a first column `run`."""
        tables = [
            {"run": np.full(run.rounds + 1, name, dtype=object), **run.table()}
            for name, run in self.runs.items()
        ]
        columns = tables[0] if tables else {}
        return {column: np.concatenate([table[column] for table in tables]) for column in columns}

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Result:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Run:
    """`run[path]` is a dataset of the file as an array."""

    def __init__(self, path: Path, name: str, group: h5py.Group) -> None:
        self.name, self._path, self._group = name, path, group
        self.attributes = attributes_of(group)
        self.status: str = self.attributes["status"]
        missing = [key for key in _RUN_ATTRIBUTES if key not in self.attributes]
        if missing := missing + [key for key in _RUN_ARRAYS if key not in group]:
            raise ValueError(f"the run {name} has no {missing[0]}")
        self.ranks: int = group[COSTS[0]].shape[0]
        self.rounds: int = len(group["loss"]) - 1

    def __contains__(self, path: str) -> bool:
        return path in self._group

    def __getitem__(self, path: str) -> Array:
        dataset = self._group[path]
        with explained(self._path):
            return dataset[()]

    def small_arrays(self) -> dict[str, Any]:
        with explained(self._path):
            return _arrays(self._group, (*VALUES, *COSTS))

    def spans(self) -> list[tuple[int, int, int, int]]:
        """(allocation, its ranks, first index, stop) for each part of the series."""
        if "allocations" not in self:
            return [(0, self.ranks, 0, self.rounds + 1)]
        rows = self["allocations"].tolist()
        stops = [first for _, _, first in rows[1:]] + [self.rounds + 1]
        return [(*row, stop) for row, stop in zip(rows, stops, strict=True)]

    def slabs(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """(rounds, [rounds, 5] values, [rounds, ranks, 7] costs), each within one allocation."""
        step = max(1, SLAB_BYTES // (8 * len(COSTS) * self.ranks))
        for _, ranks, first, stop in self.spans():
            for start in range(first, stop, step):
                rounds = slice(start, min(start + step, stop))
                with explained(self._path):
                    stored = [self._group[path][rounds] for path in VALUES if path in self]
                    costs = np.array([self._group[path][:ranks, rounds] for path in COSTS], float)
                derived = [] if len(stored) == len(VALUES) else self._derived_tallies(costs)
                yield rounds, np.array([*stored, *derived]).T, costs.T

    def _derived_tallies(self, costs: Floats) -> list[Floats]:
        """For a file without them. There, every client reads all its rows once a round."""
        facts, uplink = self.attributes, costs[BYTES_UP].sum(axis=0)
        whole = len(self["x"]) * np.dtype(facts.get("wire", "float64")).itemsize
        added_up = (facts.get("exchange") == "reduce") & (uplink == costs.shape[1] * whole)
        sent = np.where(added_up, whole, uplink / facts["clients"])
        known = "rows_per_client" in self and not is_reference(facts["method"])
        rows = self["rows_per_client"].sum() if known else np.nan
        return [sent + costs[BYTES_DOWN, 0], np.full(len(sent), rows)]

    def setup_client_bytes(self) -> float:
        """What the step size cost a client, in both directions."""
        if "setup/client_bytes" in self:
            return float(self["setup/client_bytes"])
        received = self["setup/downlink"][: self.spans()[0][1]].min()
        return float(self["setup/uplink"].sum() / self.attributes["clients"] + received)

    def table(self) -> dict[str, Array]:
        """A row for each iterate: its values, and the seconds and bytes spent until then."""
        seconds, sent = np.empty(self.rounds + 1), np.empty((self.rounds + 1, 2))
        tallies = np.empty((self.rounds + 1, 2))
        firsts = {first for _, _, first, _ in self.spans()}
        for rounds, row, costs in self.slabs():
            tallies[rounds] = row[:, len(OBSERVED) :]
            if rounds.start in firsts:  # all ranks of an allocation start together
                clocks = seconds[rounds.start - 1] if rounds.start else 0.0
            elapsed = clocks + np.cumsum(costs[:, :, : len(PHASES)].sum(axis=2), axis=0)
            seconds[rounds], clocks = elapsed.max(axis=1), elapsed[-1]
            sent[rounds] = costs[:, :, BYTES_UP:].sum(axis=1)
        values = {path: self[path] for path in OBSERVED}
        rounds_done = np.arange(self.rounds + 1)
        g = np.append(np.nan, np.cumsum(values["grad_norm2_d"][:-1]) / rounds_done[1:])
        uplink, downlink = np.cumsum(sent.astype(np.int64), axis=0).T
        spent = {"seconds": seconds, "uplink_bytes": uplink, "downlink_bytes": downlink}
        client_bytes, spent["rows_read"] = np.cumsum(tallies, axis=0).T
        spent["client_bytes"] = client_bytes + self.setup_client_bytes()
        return {"round": rounds_done, **values, "g": g, **spent}
