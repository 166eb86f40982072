"""The result file of a running job: its runs so far, those of earlier allocations included."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detmpi.core.arrays import Array
from detmpi.core.errors import InputError
from detmpi.core.paths import names_folder
from detmpi.store.destination import Destination, PathName
from detmpi.store.linked import Shelf
from detmpi.store.options import OutputOptions
from detmpi.store.schema import COSTS, VALUES, Node
from detmpi.store.spool import Spool, SpooledArray, arrays_checksum, pieces

if TYPE_CHECKING:
    from detmpi.store.reader import Result, Run


class Output:
    def __init__(self, config: OutputOptions, inputs: Iterable[PathName] = ()) -> None:
        from detmpi.store.reader import read  # spares the other ranks h5py

        if config.resume and config.out and names_folder(config.out):
            raise InputError(f"--resume needs the result's file, and {config.out} names a folder")
        replace = config.force or config.resume
        self._destination = Destination(config.out, replace, " or --resume", inputs)
        self._shelf = Shelf(self._destination)
        self.spool = Spool(self._destination.target)
        self.runs: dict[str, Node] = {}
        self.allocations: list[Node] = []
        self.earlier: Result | None = None
        if config.resume and self.path.exists():
            self.earlier = read(self.path)
        self.has_file = self.earlier is not None

    @property
    def path(self) -> Path:
        return self._destination.path

    def take_moves(self) -> list[str]:
        """Why `path` has changed since the last call, if it has."""
        moves, self._destination.moves = self._destination.moves, []
        return moves

    def checkpoint_spool(self) -> Spool:
        """For the state of an unfinished run, whose space is freed when the next replaces it."""
        self._destination.secure_folder()
        return Spool(self._destination.target)

    def take_over(self, earlier: Result, ranks: int) -> None:
        """Carry its runs over. The unfinished one goes last, with room for this many ranks."""
        self.allocations = earlier.allocations()
        checkpoints = self.checkpoint_spool()
        for run in sorted(earlier.runs.values(), key=lambda run: run.status == "interrupted"):
            series = self.spool.series(run.ranks, run.summarised, run.attributes["max_rounds"])
            series.carry_over(run)
            series.widen(ranks if run.status == "interrupted" else 0)
            arrays = _checked_arrays(
                run, checkpoints if run.status == "interrupted" else self.spool
            )
            arrays.setdefault("setup/client_bytes", run.setup_client_bytes())
            node = self.runs[run.name] = Node(run.attributes, arrays, series)
            self._shelf.note(run.name, node, run.source.path)
        earlier.close()

    def publish(self, root: dict[str, Any], system: Node, data: Node) -> Path:
        """A finished job is one file. An interrupted one may link to its finished runs."""
        from detmpi.store.writer import write_result

        groups = {"system": system, "data": data}
        groups |= {f"allocations/{i}": node for i, node in enumerate([*self.allocations, system])}
        ended = {
            n: run for n, run in self.runs.items() if run.attributes["status"] != "interrupted"
        }
        self._destination.secure_folder()
        aimed_at = self._destination.target
        linked = self._shelf.set_aside(ended) if root["status"] == "interrupted" else {}
        self._destination.publish(partial(write_result, root, groups, self.runs, elsewhere=linked))
        if linked and self._destination.target != aimed_at:
            return self.publish(root, system, data)  # with a folder of its own
        self.has_file = True
        self._shelf.keep_only(linked)
        return self.path


def _arrays(run: Run, spool: Spool) -> dict[str, Any]:
    """All its datasets but the series. The method's state is copied to the spool."""
    from detmpi.store.writer import group_of

    def read_pieces(path: str) -> Iterator[Array]:
        # In a generator, so that a full disk is not explained as a fault of the file being read.
        with run.source.group(group_of(run.name)) as group:
            yield from pieces(group[path])

    arrays, paths, state = {}, [], {}  # type: ignore[var-annotated]
    with run.source.group(group_of(run.name)) as group:
        group.visit(paths.append)
        for path in paths:
            top, item = path.partition("/")[0], group[path]
            if path in (*VALUES, *COSTS) or top in ("summary", "totals", "profile"):
                continue
            if not hasattr(item, "shape"):
                continue
            if top in ("checkpoint", "end") and "/state/" in path and item.ndim:
                state[path] = item.shape, np.dtype(item.dtype.name)
            else:
                arrays[path] = item[...].astype(item.dtype.name)
    for path, (shape, dtype) in state.items():
        arrays[path] = SpooledArray(spool, spool.size, shape, dtype)
        for piece in read_pieces(path):
            spool.write(piece.astype(dtype, copy=False))
    return arrays


def _checked_arrays(run: Run, spool: Spool) -> dict[str, Any]:
    """The run's arrays, checked by their own checksum: an edit removes the whole file's."""
    from detmpi.store import migrate  # spares the other ranks

    arrays, damaged = _arrays(run, spool), f"{run.source.path} is damaged: the run {run.name}"
    if run.status == "interrupted":
        for needed in "checkpoint/", "allocations":
            if not any(path.startswith(needed) for path in arrays):
                raise InputError(f"{damaged} has no {needed.rstrip('/')}")
    if run.arrays_checksum not in (None, arrays_checksum(arrays)):
        raise InputError(f"{damaged} is not as it was written")
    return migrate.checkpoint(arrays)
