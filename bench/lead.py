"""det-qn's cost over that of each data set's best rival: python bench/lead.py [DATA ...]

A cost is a client's bytes in both directions, with set-up, and the median of five seeds. det-qn
has one setting. A rival gets its best compressors on each set, and if it is as published, its best
μ. The exit status is 1 if the last column's geometric mean is above a half.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import common
import h5py
import numpy as np
from rivals import DANE_MUS, GIANT_MUS, SETTING, published

import detmpi
from detmpi.comm import launch
from detmpi.core.formatting import table

SEEN, UNSEEN = ["a1a", "a9a", "mushrooms"], ["w8a", "phishing"]  # while det-qn was developed
APART = "a8a"  # unseen too, but so like a9a that no mean counts it
GOAL = 0.5
COLUMNS = "as published", "strengthened", "in the norm too"
SEEDS = SETTING["seed"]


class Rival(NamedTuple):
    name: str
    dither: tuple[int, int]  # its best bits, up and down
    vectors: int  # that every round but the first sends at least
    mus: list[float]


RIVALS = (
    Rival("dane", (5, 4), 2, DANE_MUS),
    Rival("dane,everyone", (5, 4), 4, DANE_MUS),
    Rival("giant", (5, 5), 4, GIANT_MUS),
    Rival("lbfgs", (4, 4), 1, []),
)


def entries(rival: Rival, column: str) -> dict[str, int]:
    """Its grid, with the fewest bits that a round takes for each coordinate."""
    up, down = rival.dither
    coder = "" if column == COLUMNS[-1] else ",in_norm=false"
    ways = {f"sketch=coded:{b},downlink=coded:{b}{coder}": b for b in common.sized([3, 2, 4], [3])}
    ways[f"sketch=dither:{up},downlink=dither:{down}"] = min(up, down)
    grid = {}
    for messages, bits in ways.items():
        if not rival.mus:
            shape = "" if column == COLUMNS[0] else ",shape=local-scaled"
            own = [f"{rival.name}{shape},{messages}"]
        elif column == COLUMNS[0]:
            own = published(rival.name, messages, rival.mus)
        else:
            own = [f"{rival.name},{messages}"]
        grid |= dict.fromkeys(own, rival.vectors * bits)
    return grid


def train(data: str, entry: str, out: Path, **options: object) -> list:
    config = detmpi.Config(data=data, method=entry, out=out, force=True, **SETTING | options)
    return list(detmpi.train(config).runs)


def cost(run) -> float:
    return run.client_bytes if run.status == "converged" else np.inf


def ours(data: str, out: Path) -> tuple[np.ndarray, int]:
    """Medians of det-qn's bytes, rounds, round trips and server's seconds; and the dimension."""
    runs, figures = train(data, "det-qn", out), []
    with h5py.File(out) as file:
        for run in runs:
            stored = file["runs"][run.name]
            trips = stored["messages/up"][:].sum() + stored["setup/round_trips"][()]
            figures.append([cost(run), run.rounds, trips, stored["seconds/server"][0].sum()])
    return np.median(figures, axis=0), len(runs[0].x)


def race(data: str) -> tuple[np.ndarray, list[tuple[float, str]]]:
    """det-qn's figures, and for each column the best rival's cost and entry."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.h5")
        figures, dimension = ours(data, out)

        def median_below(best: float, entry: str, bits: int) -> float:
            """Its cost, if that is below the best. Runs that cannot be are cut short."""
            rounds = int(min(SETTING["rounds"], 1 + 8 * best / (bits * dimension)))
            costs, most = [], len(SEEDS) // 2 + 1
            for seeds in SEEDS[:most], SEEDS[most:]:
                if seeds and min(costs, default=0) < best:
                    costs += map(cost, train(data, entry, out, rounds=rounds, seed=seeds))
            return float(np.median(costs))

        winners = []
        for column in COLUMNS:
            best = np.inf, "none converged"
            for rival in RIVALS:
                for entry, bits in entries(rival, column).items():
                    if (found := median_below(best[0], entry, bits)) < best[0]:
                        best = found, entry
            winners.append(best)
    return figures, winners


def main(*sets: str) -> None:
    sets = sets or common.sized((*SEEN, *UNSEEN, APART), SEEN[:1])
    common.need_data(*sets)
    with ProcessPoolExecutor(min(len(sets), len(launch.cpus())), get_context("spawn")) as pool:
        results = dict(zip(sets, pool.map(race, sets), strict=True))
    lines, rivals, ratios = [], [], {}
    for data, ((own, rounds, trips, seconds), winners) in results.items():
        ratios[data] = [own / theirs if own < np.inf else own for theirs, _ in winners]
        figures = f"{own / 1000:.3f}", f"{rounds:g}", f"{trips:g}", f"{seconds:.3f}"
        lines.append([data, *figures, *(f"{ratio:.2f}" for ratio in ratios[data])])
        for column, (theirs, entry) in zip(COLUMNS, winners, strict=True):
            rivals.append([data, column, entry, f"{theirs / 1000:.3f}"])
    means = []
    for name, group in ("seen", SEEN), ("unseen", UNSEEN), ("both", SEEN + UNSEEN):
        if own := [ratios[data] for data in group if data in ratios]:
            means = list(np.prod(own, axis=0) ** (1 / len(own)))
            lines.append([f"mean of {name}", *[""] * 4, *(f"{mean:.2f}" for mean in means)])
    print(common.hardware())
    print(table(["data", "kB", "rounds", "trips", "server, s", *COLUMNS], lines))
    print(table(["data", "rivals", "the best", "kB"], rivals, text_columns=3))
    if means and means[-1] > GOAL:
        common.miss(f"det-qn costs {means[-1]:.2f} of the best rival, and the goal is {GOAL}")


if __name__ == "__main__":
    main(*sys.argv[1:])
