"""The values and gradients of a linear model on one rank's rows, from the kernels that fit them."""

from collections.abc import Callable
from concurrent import futures
from functools import cached_property
from typing import Any, Self

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.jit.load import compiled
from detmpi.problems.linear import blocks, links, picked, tasks
from detmpi.problems.penalty import Penalty

ENTRIES_A_THREAD = 250_000  # waking a thread takes half of their time
_WHOLE = np.empty((0, 0), np.int64)  # no batches
Kernel = Callable[..., None]


class Gradients:
    """It keeps nothing from call to call, so objectives that differ in their penalty share one."""

    def __init__(
        self,
        shards: Shards,
        link: links.Link,
        outputs: int = 1,
        has_intercept: bool = False,
        threads: int = 1,
        wide: bool = False,
    ) -> None:
        """With `wide`, values are kept in float64 even if they are exact in float32."""
        arranged, width = blocks.arrange(shards, outputs, wide), shards.matrix.shape[1]
        self._link, self._csr, self.is_wide = link, arranged.csr, arranged.is_wide
        self._dimension, self._everyone = outputs * width, np.arange(shards.clients)
        self._has_small = bool(arranged.csr.is_small.any())
        self._entries_a_row = outputs * shards.matrix.nnz / len(shards.labels)
        self._rows_a_client = len(shards.labels) / shards.clients
        self._spare_owners = arranged.spare_owners
        self._spare = np.empty((len(self._spare_owners), self._dimension + 1))
        threads = min(threads, shards.clients + len(self._spare))
        self._pool = futures.ThreadPoolExecutor(threads - 1) if threads > 1 else None
        self._works = [
            tasks.Work(
                width=width,
                penalised=width - has_intercept,
                base=np.zeros(self._dimension),
                point=np.zeros(width + 1),
                scores=np.zeros((outputs, arranged.most_lanes)),
                patterns=np.zeros(arranged.most_lanes),
                spare=self._spare,
            )
            for _ in range(threads)
        ]
        self._of_blocks = [
            self._threaded(tasks.add_blocks, add_block, link, data, table)
            for add_block, data, table in arranged.kinds
        ]

    def __deepcopy__(self, _: object) -> Self:
        """A copy's kernels would still be bound to this one's arrays."""
        return self

    @cached_property
    def of_picked(self) -> Kernel:
        """Compiled on demand, since many jobs take no samples."""
        return self._threaded(picked.add_picked, self._link, self._csr)

    def _threaded(self, kernel: Kernel, *bound: Any) -> Kernel:
        """The kernel, whose first argument is then the number of threads to use."""
        first, *others = (compiled(kernel, *bound, w, i) for i, w in enumerate(self._works))
        if not (pool := self._pool):
            return first

        def on_threads(threads: int, *arguments: Any) -> None:
            started = [pool.submit(other, threads, *arguments) for other in others[: threads - 1]]
            try:
                first(threads, *arguments)
            finally:
                for other in started:
                    other.result()

        return on_threads

    def _threads_for(self, rows: float) -> int:
        worth = int(rows * self._entries_a_row / ENTRIES_A_THREAD)
        return max(1, min(len(self._works), worth))

    def of_all(self, penalty: Penalty, x: Floats) -> tuple[Floats, Floats]:
        """Every client's value and gradient at one point."""
        count = len(self._everyone)
        out = np.empty((count, self._dimension))
        return self._from_blocks(penalty, x, self._everyone, True, out), out

    def of_some(
        self, penalty: Penalty, points: Floats, clients: Array, rows: Array | None
    ) -> Floats:
        """[points, clients, d]. A row of `points` is one x, or one for each client in turn."""
        count, dimension = len(clients), self._dimension
        out = np.empty((len(points) * count, dimension))
        if rows is not None or self._has_small:
            batches, (weight, is_l2) = _WHOLE if rows is None else rows, penalty
            threads = 1
            if self._pool:
                threads = self._threads_for(len(out) * (batches.shape[1] or self._rows_a_client))
            self.of_picked(threads, weight, is_l2, points, clients, batches, out)
        out = out.reshape(len(points), count, dimension)
        if rows is None:
            for point in range(len(points)):
                self._from_blocks(penalty, points[point], clients, False, out[point])
        return out

    def _from_blocks(
        self, penalty: Penalty, x: Floats, clients: Array, takes_shared: bool, out: Floats
    ) -> Floats:
        """Write these clients' gradients, and give their values."""
        threads = self._threads_for(len(clients) * self._rows_a_client) if self._pool else 1
        values, (weight, is_l2) = np.empty(len(clients)), penalty
        for kernel in self._of_blocks:
            kernel(threads, weight, is_l2, x, clients, takes_shared, out.ravel(), values)
        if self._spare_owners:
            places = {client: place for place, client in enumerate(clients.tolist())}
            for client, spare in zip(self._spare_owners, self._spare, strict=True):
                if (place := places.get(client)) is not None:
                    out[place] += spare[:-1]
                    values[place] += spare[-1]
        return values
