"""Record what a release computes: run this with that release's Python, and commit the files.

The files in tests/fixtures/released are those of e9d9817. This uses public names alone.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import detmpi

FOLDER = Path(__file__).parents[1] / "fixtures/released"
DATA = FOLDER / "rows.svm"
METHODS = [
    *("gd", "det-gd", "dcgd", "det-cgd", "det-cgd2", "marina", "det-marina", "det-cgd2-vr"),
    *("dasha", "det-dasha", "diana", "ef21"),
]
COMMON = {"data": str(DATA), "clients": 4, "reg": 0.05, "tau": 3, "rounds": 12, "seed": 3}
RULES = ["theorem", "sharp", "printed"]
JOBS = {
    "rules": {"method": METHODS, "rule": RULES, "shape": ["identity", "diag", "inverse"]},
    "sketches": {"method": METHODS, "rule": RULES[:2], "sketch": ["perm", "natural", "qsgd:3"]},
    "biased": {"method": "ef21", "sketch": "top", "wire": ["float64", "float32"]},
    "loose": {"method": ["dcgd", "det-cgd", "det-cgd2"], "eps2": 1e3, "rounds": 60},
    "whitened": {
        "method": ["det-marina", "det-dasha"],
        "whiten": True,
        "sketch": ["rand", "natural"],
        "shape": ["diag", "inverse"],
    },
    "optimal": {"method": ["det-gd", "det-marina"], "shape": "optimal", "rule": "sharp"},
    "lowrank": {"method": METHODS, "smoothness": "lowrank:2", "rule": RULES[:2]},
    "estimate": {"method": ["gd", "det-dasha"], "smoothness": "estimate"},
    "partitions": {"method": "det-dasha", "partition": ["contiguous", "dirichlet:1"]},
    "least-squares": {"method": ["det-gd", "det-marina"], "problem": "least-squares"},
    "quadratic": {"method": ["dcgd", "det-dasha"], "problem": "quadratic", "data": "synthetic"},
    "mlp": {"method": ["det-gd", "det-dasha"], "problem": "mlp", "widths": [3, 3]},
    "tuned": {"method": ["gd", "det-marina"], "tune": 4, "repeats": 2},
    "exchanges": {
        "method": METHODS,
        "exchange": ["gather", "reduce", "relay"],
        "wire": ["float64", "float32"],
    },
}
RANKS = {"exchanges": 2}
SERIES = (
    *("x", "x_sampled", "loss", "grad_norm2", "grad_norm2_d"),
    *("bytes/uplink", "bytes/downlink", "setup/uplink", "setup/downlink"),
)
CONSTANTS = ("step_geomean", "momentum", "step_over_proven", "tau", "p")


class Interrupting(detmpi.Sketch):
    """No compression. While `armed`, it stops the job in the middle of a run."""

    omega, armed, calls = 0.0, False, 0

    def encode(self, vectors, draw):
        Interrupting.calls += 1
        if self.armed and self.calls == 20:
            signal.raise_signal(signal.SIGUSR1)
        return vectors

    def decode(self, messages, draw):
        return messages


class Heavy(detmpi.Method):
    """State of the server, of the clients, and a number."""

    def start(self, net):
        self.velocity, self.h_i, self.count = np.zeros_like(self.x), net.gradients(self.x), 0

    def round(self, net):
        self.count += 1
        self.velocity = 0.5 * self.velocity + net.average(net.compress(self.h_i))
        self.x = net.step(self.x, self.velocity / self.count**0.5)
        self.h_i = net.gradients(self.x)


SLOWLY = {"rounds": 60, "step_multiplier": 0.05, "sketch": "record:Interrupting"}
CHECKPOINTS = {
    "checkpoint-default": SLOWLY | {"partition": "dirichlet:1"},
    "checkpoint-dasha": SLOWLY | {"method": ["det-gd", "det-dasha", "det-marina"]},
    "checkpoint-plugin": SLOWLY | {"method": "record:Heavy"},
}


def run_job(options, out, ranks=1):
    """{run: {series or constant: array}}."""
    if ranks == 1:
        detmpi.train(detmpi.Config(**COMMON | options, out=out, resume=True))
    else:
        flags = [
            str(part)
            for name, value in (COMMON | options).items()
            for part in (f"--{name.replace('_', '-')}", *np.atleast_1d(value))
        ]
        mpirun = [Path(sys.executable).with_name("mpirun"), "-n", str(ranks), sys.executable]
        command = [*mpirun, "-m", "detmpi.run", *flags, "--out", out]
        subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    with detmpi.read(out) as result:
        return {
            name: {path: run[path] for path in SERIES}
            | {"constants": np.array([run.attributes[key] for key in CONSTANTS], float)}
            for name, run in result.runs.items()
        }


def write_rows():
    rng = np.random.default_rng(11)
    rows = rng.normal(size=(120, 7)) @ (np.eye(7) + 0.3) * np.linspace(0.3, 1.5, 7)
    rows = (rows * (rng.random(rows.shape) < 0.7)).round(3)
    labels = np.where(rows @ rng.normal(size=7) + 2 * rng.normal(size=120) > 0, 1, -1)
    DATA.write_text(
        "".join(
            f"{label} {' '.join(f'{j}:{v}' for j, v in enumerate(row, 1) if v)}\n"
            for label, row in zip(labels, rows.tolist(), strict=True)
        )
    )


def save(name, runs):
    """One row of numbers for each run; they have one length within a job, or are padded."""
    rows = [np.concatenate([array.ravel() for array in run.values()]) for run in runs.values()]
    longest = max(map(len, rows))
    table = np.array([np.pad(row, (0, longest - len(row))) for row in rows])
    np.savez_compressed(FOLDER / f"{name}.npz", names=list(runs), table=table)


def main():
    import record  # under the name that the checkpoints will hold

    write_rows()
    os.chdir(FOLDER)
    COMMON["data"] = DATA.name
    with tempfile.TemporaryDirectory() as folder:
        for name, options in JOBS.items():
            save(name, run_job(options, Path(folder, name), RANKS.get(name, 1)))
        for name, options in CHECKPOINTS.items():
            record.Interrupting.armed = False
            save(name, run_job(options, Path(folder, name)))
            record.Interrupting.armed, record.Interrupting.calls = True, 0
            Path(f"{name}.h5").unlink(missing_ok=True)
            run_job(options, f"{name}.h5")
    prepare = "-m", "detmpi", "data", "prepare", DATA.name, "--out", "rows.detmpi", "--force"
    subprocess.run([sys.executable, *prepare], check=True)


if __name__ == "__main__":
    main()
