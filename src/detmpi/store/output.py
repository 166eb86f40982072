"""The result file of a running job: its runs so far, those of earlier allocations included."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detmpi.store.destination import Destination
from detmpi.store.layout import Node
from detmpi.store.options import OutputOptions
from detmpi.store.spool import Spool

if TYPE_CHECKING:
    from detmpi.store.reader import Result


class Output:
    def __init__(self, config: OutputOptions) -> None:
        from detmpi.store.reader import read  # spares the other ranks h5py

        self._destination = Destination(config.out, config.force or config.resume, " or --resume")
        self.spool = Spool(self.path)
        self.runs: dict[str, Node] = {}
        self.allocations: list[Node] = []
        self.earlier: Result | None = None
        if config.resume and self.path.exists():
            self.earlier = read(self.path)

    @property
    def path(self) -> Path:
        return self._destination.path

    def take_over(self, earlier: Result, ranks: int) -> None:
        """Carry its runs over. The unfinished one goes last, with room for this many ranks."""
        self.allocations = earlier.allocations()
        for run in sorted(earlier.runs.values(), key=lambda run: run.status == "interrupted"):
            series = self.spool.series(max(run.ranks, ranks * (run.status == "interrupted")))
            for _, values, costs in run.slabs():
                series.append(values, costs)
            self.runs[run.name] = Node(run.attributes, run.small_arrays(), series)
        earlier.close()

    def publish(self, root: dict[str, Any], system: Node, data: Node) -> Path:
        from detmpi.store.writer import write_result

        groups = {"system": system, "data": data}
        groups |= {f"allocations/{i}": node for i, node in enumerate([*self.allocations, system])}
        return self._destination.publish(partial(write_result, root, groups, self.runs))
