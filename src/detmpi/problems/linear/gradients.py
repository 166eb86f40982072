"""The values and gradients of a linear model on one rank's rows, from the kernels that fit them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from detmpi.core.arrays import Array, Floats
from detmpi.data.shards import Shards
from detmpi.jit.load import compiled
from detmpi.problems.linear import blocks, links, picked, tasks
from detmpi.problems.penalty import Penalty

ENTRIES_A_THREAD = 400_000  # waking a thread takes a tenth of their time
_WHOLE = np.empty((0, 0), np.int64)  # no batches


class Gradients:
    """It keeps nothing from call to call, so objectives that differ in their penalty share one."""

    def __init__(
        self,
        shards: Shards,
        link: links.Link,
        outputs: int = 1,
        has_intercept: bool = False,
        threads: int = 1,
    ) -> None:
        arranged, width = blocks.arrange(shards, outputs), shards.matrix.shape[1]
        self._dimension, self._everyone = outputs * width, np.arange(shards.clients)
        self._has_small = bool(arranged.csr.is_small.any())
        self._entries_a_row = outputs * shards.matrix.nnz / len(shards.labels)
        self._rows_a_client = len(shards.labels) / shards.clients
        self._spare_owners = arranged.spare_owners
        self._spare = np.empty((len(self._spare_owners), self._dimension + 1))
        self._threads = threads = min(threads, shards.clients + len(self._spare))
        self._pool = ThreadPoolExecutor(threads - 1) if threads > 1 else None
        works = [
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

        def for_threads(kernel: Callable[..., None], *bound: Any) -> list[Callable[..., None]]:
            return [compiled(kernel, *bound, work, thread) for thread, work in enumerate(works)]

        self._of_blocks = [
            for_threads(tasks.add_blocks, add_block, link, data, table)
            for add_block, data, table in arranged.kinds
        ]
        self._of_picked = for_threads(picked.add_picked, link, arranged.csr)

    def of_all(self, penalty: Penalty, x: Floats) -> tuple[Floats, Floats]:
        """Every client's value and gradient at one point."""
        clients = self._everyone
        values, out = np.empty(len(clients)), np.empty((len(clients), self._dimension))
        self._from_blocks(penalty, x, clients, True, out, values)
        return values, out

    def of_some(
        self, penalty: Penalty, points: Floats, clients: Array, rows: Array | None
    ) -> Floats:
        """[points, clients, d]. A row of `points` is one x, or one for each client in turn."""
        count, dimension = len(clients), self._dimension
        out = np.empty((len(points) * count, dimension))
        if rows is not None or self._has_small:
            batches = _WHOLE if rows is None else rows
            size = len(out) * (batches.shape[1] or self._rows_a_client)
            self._run(self._of_picked, size, *penalty, points, clients, batches, out)
        out = out.reshape(len(points), count, dimension)
        if rows is None:
            for point in range(len(points)):
                self._from_blocks(
                    penalty, points[point], clients, False, out[point], np.empty(count)
                )
        return out

    def _from_blocks(
        self,
        penalty: Penalty,
        x: Floats,
        clients: Array,
        takes_shared: bool,
        out: Floats,
        values: Floats,
    ) -> None:
        rows = len(clients) * self._rows_a_client
        for kernels in self._of_blocks:
            self._run(kernels, rows, *penalty, x, clients, takes_shared, out.ravel(), values)
        if self._spare_owners:
            places = {client: place for place, client in enumerate(clients.tolist())}
            for client, spare in zip(self._spare_owners, self._spare, strict=True):
                if (place := places.get(client)) is not None:
                    out[place] += spare[:-1]
                    values[place] += spare[-1]

    def _run(self, kernels: list[Callable[..., None]], rows: float, *arguments: Any) -> None:
        """On as many threads as that many rows are worth."""
        if self._pool is None:
            kernels[0](1, *arguments)
            return
        threads = max(1, min(self._threads, int(rows * self._entries_a_row / ENTRIES_A_THREAD)))
        others = [self._pool.submit(kernel, threads, *arguments) for kernel in kernels[1:threads]]
        kernels[0](threads, *arguments)
        for other in others:
            other.result()
