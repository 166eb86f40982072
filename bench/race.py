"""lbfgs and det-qn against SciPy: python bench/race.py [cost hard other speed link]

Without arguments, `cost` and `hard`. `other` needs scikit-learn, and `link` root and MPICH. The
exit status is 1 if a goal is missed. `detmpi suite` ranks them among their stronger rivals.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np
from scipy.optimize import minimize
from scipy.stats import gmean

import detmpi
from detmpi.core.formatting import table

SETS = common.sized(["a1a", "a9a", "w8a", "mushrooms", "phishing"], ["a1a"])
SETTING = {"clients": 16, "reg": 0.001, "target": 1e-6, "rounds": 20_000, "seed": [0, 1, 2, 3, 4]}
NEWS = {"data": "news20", "positive": list(range(1, 11)), "scale": "rows", "clients": 8}
NEWS |= {"reg": 1e-5, "target": 1e-4}
TINY = {"data": "a1a", "positive": None, "clients": 2, "target": 0.1, "rounds": 30, "seed": [0]}
SCIPY = "race:SciPy"
Goals = Iterator[tuple[str, bool]]


class SciPy(detmpi.Method, compressed=False, smoothness=False, tries_points=True):
    """L-BFGS-B with 20 pairs, on one rank. It runs ahead; each round replays one evaluation.

    Only the job knows when the target is met, so SciPy runs again, further, when it is caught up.
    """

    def start(self, net):
        self.first, self.ahead, self.tried, self.budget = self.x, [], 1, 0
        self.report(net)

    def round(self, net):
        if not self.ahead and self.tried > self.budget:  # or else SciPy stopped by itself
            self.run_ahead(net)
        self.x = net.move(self.x, self.ahead.pop() - self.x if self.ahead else 0 * self.x)
        self.report(net)

    def run_ahead(self, net):
        points, self.budget = [], max(32, 2 * self.tried)

        def evaluate(x):
            points.append(x.copy())
            g = net.gradients(x).mean(axis=0)
            return net.values().mean(), g

        limits = {"maxcor": 20, "ftol": 0, "gtol": 0, "maxfun": self.budget}
        minimize(evaluate, self.first, jac=True, method="L-BFGS-B", options=limits)
        self.ahead, self.tried = points[self.tried :][::-1], len(points)

    def report(self, net):
        net.average(net.whole(net.gradients(self.x)), net.whole(net.values()))


class Outcomes:
    """The runs of one method, one for each seed, and their medians."""

    def __init__(self, runs: list[detmpi.Run]) -> None:
        self.tables = [run.table() for run in runs]
        reached = [run.status == "converged" for run in runs]
        self.all_reached = all(reached)
        self.loss = np.median(self._last("loss"))
        self.cost = np.median(np.where(reached, self._last("client_bytes"), np.inf))
        self.rounds = np.median(np.where(reached, self._last("round"), np.inf))
        self.seconds = np.median([run.attributes["seconds"] for run in runs])
        self.setup_seconds = np.median([run["setup/seconds"].max() for run in runs])

    def _last(self, column: str) -> list[float]:
        return [columns[column][-1] for columns in self.tables]

    def __str__(self) -> str:
        return f"{self.rounds:,.0f} / {self.cost / 1e3:,.1f} / {self.loss:.4g}"


def by_method(path: Path) -> dict[str, Outcomes]:
    runs = defaultdict(list)
    with detmpi.read(path) as result:
        for name, run in result.runs.items():
            runs[name.partition(",seed=")[0]].append(run)
        return {method: Outcomes(own) for method, own in runs.items()}


def race(folder: Path, methods: list[str], **options: object) -> dict[str, Outcomes]:
    """In this process: a client's cost does not depend on the ranks."""
    options = SETTING | options | common.sized({}, TINY)
    config = detmpi.Config(method=methods, out=folder / "out.h5", force=True, **options)
    return by_method(detmpi.train(config).path)


def show(results: dict[str, dict[str, Outcomes]]) -> None:
    methods = list(next(iter(results.values())))
    rows = [
        [case, *map(str, own.values()), f"{own[SCIPY].cost / own['det-qn'].cost:.1f}"]
        for case, own in results.items()
    ]
    names = ["SciPy" if method == SCIPY else method for method in methods]
    print(table(["rounds / kB of a client / loss", *names, "SciPy over det-qn"], rows), "\n")


def cost(folder: Path) -> Goals:
    results = {data: race(folder, [SCIPY, "lbfgs", "det-qn"], data=data) for data in SETS}
    show(results)
    more = gmean([(own["lbfgs"].rounds + 1) / (own[SCIPY].rounds + 1) for own in results.values()])
    yield f"evaluations of lbfgs over SciPy: {more:.2f} (at most 1.25)", more <= 1.25


def converge(folder: Path, cases: dict[str, dict]) -> Goals:
    results = {
        case: race(folder, [SCIPY, "lbfgs", "det-qn"], **{"rounds": 3000} | options)
        for case, options in cases.items()
    }
    show(results)
    missed = [case for case, own in results.items() if not own["det-qn"].all_reached]
    yield f"cases in which det-qn missed on some seed: {'; '.join(missed) or 'none'}", not missed


def hard(folder: Path) -> Goals:
    cases = {
        "breast-cancer, unscaled": {"data": "breast-cancer"},
        "a9a, dirichlet:0.1": {"data": "a9a", "partition": "dirichlet:0.1"},
        "a9a, 1,000 clients": {"data": "a9a", "clients": 1000},
        "a9a, 2 clients": {"data": "a9a", "clients": 2},
        "a9a, λ = 0.01, to 1e-20": {"data": "a9a", "reg": 0.01, "target": 1e-20},
        "news20": NEWS,
        "news20, raw counts": {key: NEWS[key] for key in ("data", "positive")},
    }
    return converge(folder, cases)


def other(folder: Path) -> Goals:
    """Other data and objectives, none of them scaled."""
    from sklearn import datasets

    cases = {data: {"data": data} for data in ("a8a", "w1a", "heart_scale")}
    cases["w8a, least squares"] = {"data": "w8a", "problem": "least-squares"}
    problems = {"breast_cancer": "logistic", "diabetes": "least-squares"}
    for name, problem in (problems | dict.fromkeys(["digits", "wine"], "softmax")).items():
        rows, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        np.savez(folder / f"{name}.npz", X=rows, y=labels)
        cases[f"sklearn {name}, {problem}"] = {"data": folder / f"{name}.npz", "problem": problem}
    return converge(folder, cases)


def speed(folder: Path) -> Goals:
    for options, rounds in ({"data": "a9a", "clients": 8}, 40), (NEWS, 30):
        own = race(folder, ["lbfgs", "det-qn"], **options | {"rounds": rounds, "target": None})
        plain, ours = (
            np.median([np.diff(columns["seconds"]) for columns in outcomes.tables])
            for outcomes in own.values()
        )
        times = f"lbfgs {plain * 1e3:.2f} ms, det-qn {ours * 1e3:.2f} ms"
        ratio = ours / plain
        yield f"a round on {options['data']}: {times}, {ratio:.2f} (at most 1.5)", ratio <= 1.5


def link(folder: Path) -> Goals:
    """Half of the clients are behind the link."""
    import network

    rows, out = [], folder / "link.h5"
    cases = [{"data": data} for data in ("a9a", "w8a", "mushrooms")]
    with network.linked(folder, "slow", 1500) as emulated:
        for case in cases:
            options = SETTING | {"method": ["det-gd", "lbfgs", "det-qn"], "seed": [0, 1, 2]} | case
            network.launch(emulated, "run", *common.flags(out=out, force=True, **options))
            own = by_method(out)
            cells = (
                f"{o.seconds + o.setup_seconds:.3f} ({o.setup_seconds:.3f})" for o in own.values()
            )
            rows.append([case["data"], *cells])
            yield (
                f"all reached the target on {case['data']}",
                all(o.all_reached for o in own.values()),
            )
    print(table([f"seconds at {network.RATES['slow']} (of them set-up)", *own], rows), "\n")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, hard, other, speed, link)}
    chosen = sys.argv[1:] or common.sized(
        ["cost", "hard"], [name for name in parts if name != "link"]
    )
    if not parts.keys() >= set(chosen):
        sys.exit(__doc__)
    common.need_data(*SETS)
    print(common.hardware())
    with tempfile.TemporaryDirectory() as temporary:
        goals = [goal for name in chosen for goal in parts[name](Path(temporary))]
    print("\n".join(text if met else f"MISSED: {text}" for text, met in goals))
    if not all(met for _, met in goals):
        common.miss("a goal was missed")
