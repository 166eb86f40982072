"""Whatever is asked for is done or refused, and no run ends worse than it began without a mark."""

import random

import numpy as np
import pytest

import detmpi
from detmpi.config import OPTIONS
from detmpi.methods.catalogue import METHODS
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.analysis.report import analyse
from detmpi.report.render.records import as_json
from detmpi.run.spec import PER_RUN

CHOICES = {
    "problem": ["logistic", "least-squares", "softmax", "mlp"],
    "reg": [0, 1e-4, 0.1, 3.0],
    "penalty": ["nonconvex", "l2"],
    "weights": ["equal", "rows"],
    "intercept": [True],
    "scale": ["none", "rows", "columns"],
    "clients": [1, 3, 12],
    "partition": ["shuffle", "contiguous", "dirichlet:0.3"],
    "rule": ["theorem", "sharp", "printed"],
    "shape": ["identity", "diag", "inverse", "layerwise", "local", "local-scaled"],
    "smoothness": ["dense", "narrow", "lowrank:2", "estimate"],
    "whiten": [False, True],
    "sketch": ["rand", "top", "perm", "natural", "qsgd:3", "dither:4", "none"],
    "downlink": ["none", "rand", "top", "natural", "dither:4"],
    "tau": [1, 4],
    "p": [0.05, 1.0],
    "eps2": [0.01, 100.0],
    "participation": [1.0, 0.3],
    "batch": [1, 8],
    "step_multiplier": [0.25, 1.0, 16.0, 200.0],
    "exchange": ["gather", "reduce", "relay", "peers"],
    "wire": ["float64", "float32"],
    "target": [1e-2, 1e-8],
    "observe_every": [1, 7],
    "seed": [0, 5],
}


def drawn(seed):
    chance = random.Random(seed)
    options = {name: chance.choice(CHOICES[name]) for name in chance.sample(list(CHOICES), 5)}
    methods = chance.sample(list(METHODS), chance.choice([1, 2, 4]))
    return options | {"method": methods, "rounds": chance.choice([3, 30])}


def check(options, data, out):
    """Whether the job ran, and how many of its runs rose."""
    try:
        detmpi.train(detmpi.Config(data=data, out=out, **options))
    except detmpi.InputError:
        assert not out.exists()
        return False, 0
    with detmpi.read(out) as result:
        runs = [run.attributes for run in result.runs.values()]
        assert [run["method"] for run in runs] == options.pop("method")
        assert {run["max_rounds"] for run in runs} == {options.pop("rounds")}
        for name, value in options.items():
            held = [run[name] for run in runs] if name in PER_RUN else [result.config[name]]
            assert value in held or OPTIONS[name].clean(value) in held, name
        rose = {
            name
            for name, run in result.runs.items()
            if not run["loss"][-1] <= run["loss"][0] * (1 + 1e-6)
        }
        for comparison in as_json(analyse([result], comparisons([result])))["contests"]:
            for entry in comparison["entries"]:
                if rose & {run["name"] for run in entry["runs"]}:
                    assert {"loss rose", "diverged"} & {*entry["marks"]}, entry["label"]
    return True, len(rose)


@pytest.mark.parametrize("count", [40, pytest.param(300, marks=pytest.mark.slow)])
def test_seeded_random_configurations(small, tmp_path, count):
    found = []
    for seed in range(count):
        print(seed, drawn(seed))
        found.append(check(drawn(seed), small[0], tmp_path / f"{seed}.h5"))
    ran, rose = np.sum(found, axis=0)
    print(f"{ran} of {count} ran, and {rose} runs rose")
    assert ran >= count / 4
    assert rose > 0
