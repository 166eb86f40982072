"""A generated job of 10,000 ranks, 8 runs and 10,000 rounds: python bench/many_ranks.py

A real job on one rank, whose results are widened to many. Their costs are this rank's, with noise.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import common
import numpy as np

import detmpi
from detmpi.core.formatting import size, table
from detmpi.run import publisher, training
from detmpi.run.progress import Progress
from detmpi.run.rounds import observer, timeline
from detmpi.run.rounds.history import History
from detmpi.store.output import Output
from detmpi.store.run_result import RunResult
from detmpi.store.schema import BUSY, COSTS, SECONDS, Node
from detmpi.store.series import new_series

RANKS, ROUNDS, SLOW_RANK = common.sized((10_000, 10_000, 700), (200, 200, 70))
MOST_BYTES = 200e6
METHODS = ["gd", "det-gd", "dcgd", "det-cgd", "marina", "det-marina", "dasha", "det-dasha"]


def generate(
    out: Path, ranks: int, summarised: bool = True, **options: Any
) -> list[tuple[int, int, float]]:
    """For a checkpoint in the middle of each run: finished runs, bytes written, CPU seconds."""
    rng, checkpoints, seen = np.random.default_rng(0), [], set()
    noise = np.ones((101, ranks, len(COSTS)))
    noise[:, :, SECONDS] = rng.lognormal(0, 0.2, noise[:, :, SECONDS].shape)
    noise[:, SLOW_RANK, BUSY] *= 3
    observer.MOST_ROUNDS_A_BLOCK = observer.BLOCK_BYTES // (8 * ranks)
    timeline.MOST_EVENTS //= ranks

    def add(history: History, block: Any) -> None:
        costs = block.costs * noise[rng.integers(len(noise), size=len(block.costs))]
        real_add(history, replace(block, costs=costs))

    def advance(
        run: training.Training, _: float, progress: Progress, stages: Any
    ) -> tuple[bool, bool]:
        def deadline_in_the_middle(rounds_done: int, *_: float) -> None:
            clock[0] = float(starts_early and rounds_done >= ROUNDS // 2)

        clock[0], starts_early = 0.0, not len(run._history.series)
        progress.advance = deadline_in_the_middle
        return real_advance(run, 0.5, progress, stages)

    def keep(output: Output, name: str, run: RunResult) -> None:
        trace = {
            path: np.tile(values, ranks) if path.startswith("trace/") else values
            for path, values in run.extras.items()
        }
        trace["trace/seconds"] += np.repeat(rng.random(ranks) / 1e5, trace["trace/events"])
        of_all = {"loop_seconds": np.full(ranks, run.loop_seconds[0]), "extras": trace}
        real_keep(output, name, replace(run, allocations=[[0, ranks, 0]], **of_all))

    def publish(output: Output, status: str, config: Any, machine: Node, *rest: Any) -> None:
        by_rank = {name: values * ranks for name, values in machine.arrays.items()}
        by_rank["host"] = [f"node{rank // 128:03}" for rank in range(ranks)]
        machine, started = Node(machine.attributes | {"ranks": ranks}, by_rank), time.process_time()
        real_publish(output, status, config, machine, *rest)
        parts = set(out.parent.glob("*.runs/*"))
        written = sum(path.stat().st_size for path in {out} | parts - seen)
        seen.update(parts)
        finished = sum(run.has_ended for run in output.runs.values())
        checkpoints.append((finished, written, time.process_time() - started))

    Progress.warn = lambda *_: None  # making up costs counts as observation
    publisher.LEAST_SECONDS_BETWEEN_RUNS = np.inf
    clock = [0.0]
    training.monotonic = lambda: clock[0]
    training.new_series = lambda spool, *_: new_series(spool, ranks, summarised, ROUNDS)
    real_add, History.add = History.add, add
    real_advance, training.Training.advance = training.Training.advance, advance
    real_keep, Output.keep = Output.keep, keep
    real_publish, Output.publish = Output.publish, publish
    detmpi.train(detmpi.Config(data="synthetic:999", clients=4, rounds=ROUNDS, out=out, **options))
    return checkpoints


def report(result: Path, *flags: object) -> str:
    """What `detmpi report` takes, if it names the slow rank."""
    command = [sys.executable, "-m", "detmpi", "report", result, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    if f"{SLOW_RANK} on node" not in output:
        sys.exit(f"the report does not blame rank {SLOW_RANK}:\n{output}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {size(1024 * usage.ru_maxrss)} at most"


if __name__ == "__main__":
    print(common.hardware())
    with tempfile.TemporaryDirectory() as folder:
        out, started = Path(folder, "r.h5"), time.process_time()
        *checkpoints, (_, _, merging) = generate(out, RANKS, method=METHODS)
        each = (time.process_time() - started) / len(METHODS) / ROUNDS
        rows = [[str(runs), size(written), f"{cpu:.2f}"] for runs, written, cpu in checkpoints]
        print(table(["finished runs", "a checkpoint writes", "CPU seconds"], rows, 0))
        print(f"the result: {size(out.stat().st_size)}, written in {merging:.1f} s of CPU")
        print(f"making up and recording a round: {1e3 * each:.1f} ms")
        print("its report:", report(out))
        grows = checkpoints[-1][1] > 1.1 * max(written for _, written, _ in checkpoints[:4])
        if out.stat().st_size > MOST_BYTES or grows:
            common.miss("the result is too large, or checkpoints grow with the finished runs")
