"""How cost grows, and what measuring costs, on 2 ranks: python bench/growth.py"""

import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np

import detmpi
from detmpi.core.formatting import size, table

DASHA = {"method": "det-dasha"}
SHRINK = common.sized(1, 500)  # divides rounds and rows


def round_us(out: Path, **options: object) -> dict[str, float]:
    """Each run's microseconds a round, observation included."""
    common.run(2, out, **options | common.sized({}, {"rounds": 3, "clients": 2}))
    with detmpi.read(out) as result:
        return {n: 1e6 * run["loop_seconds"][0] / run.rounds for n, run in result.runs.items()}


def growth(out: Path) -> None:
    rows = []
    for name, values in {
        "data": [f"synthetic:{count // SHRINK}" for count in (16_000, 160_000, 1_600_000)],
        "clients": [10, 100, 1000],
    }.items():
        values = common.sized(values, values[:1])
        times = [round_us(out, rounds=500, **DASHA, **{name: v})["det-dasha"] for v in values]
        rows.append([name, ", ".join(map(str, values)), ", ".join(f"{us:.0f}" for us in times)])
    print(table(["varied", "values", "us a round"], rows, 3))
    for rounds in common.sized([10**5, 10**6], [10]):
        common.run(2, out, data="a1a", rounds=rounds, **DASHA)
        with detmpi.read(out) as result:
            print(f"{rounds:,} rounds: peak memory", *map(size, result.system["peak_memory"]))


def exchanges(out: Path) -> None:
    rows = []
    for method, clients in ("det-gd", 1000), ("det-marina", 1000), ("det-dasha", 2):
        options = {
            "exchange": ["gather", "reduce", "relay", "peers"],
            "wire": ["float64", "float32"],
        }
        options |= {"data": "a1a", "rounds": 3000}
        times = round_us(out, method=method, clients=clients, **options)
        with detmpi.read(out) as result:
            for name, run in result.runs.items():
                sent = (
                    size(run[f"bytes/{way}"].sum() / run.rounds) for way in ("uplink", "downlink")
                )
                floor = f"{np.median(run['grad_norm2'][-100:]):.0e}"
                rows.append([name, str(clients), f"{times[name]:.0f}", *sent, floor])
    print(table(["run", "clients", "us a round", "uplink", "downlink", "last |grad|^2"], rows))


def measuring(out: Path) -> None:
    for every in 1, 20_000:
        common.run(2, out, data="a9a", rounds=20_000 // SHRINK, observe_every=every, **DASHA)
        with detmpi.read(out) as result:
            run = result.runs["det-dasha"]
            share = run.attributes["seconds"] / run["loop_seconds"].max()
            each = 1e6 * run.attributes["seconds"] / run.rounds
        print(f"a9a, observed every {every:,}: {each:.0f} us a round, {share:.1%} of the loop")
    print(common.timed(1, __file__, "timers")[1], end="")


def timers() -> None:
    """The calls of a round, and a block's bookkeeping for each thousand."""
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport
    from detmpi.run.rounds.meter import Meter

    group, blocks = Group(), []
    transport = Transport(group, "rounds", 1)
    meter = Meter(transport, Transport(group, "observation", 1), group, False, 10**5)
    for stop in range(1000, 10**5, 1000):
        started = time.perf_counter()
        meter.begin_block(stop - 1000)
        for _ in range(1000):
            for phase in 1, 3, 4, 1, 0, 1, 2, 3:
                transport.enter(phase)
            meter.end_round()
        meter.report([])
        meter.go_on(None)
        blocks.append(time.perf_counter() - started)
    print(f"timers, counters and the timeline: {1e3 * np.median(blocks):.2f} us a round")


if __name__ == "__main__":
    if sys.argv[1:]:
        timers()
    else:
        common.need_data("a1a", "a9a")
        print(common.hardware())
        with tempfile.TemporaryDirectory() as folder:
            for part in measuring, growth, exchanges:
                part(Path(folder, "out.h5"))
