"""Record every method under every exchange: `mpirun -n 2 python record_every.py FOLDER`.

Each job is stored twice, half done and whole. tests/fixtures/every-method.tar.xz holds those of
commit b1cd05a.
"""

import os
import shutil
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import detmpi

ROWS = Path(__file__).parents[1] / "fixtures/released/rows.svm"
EXCHANGES = ["gather", "reduce", "relay", "peers"]
WITH_HORIZON = ["dcgd", "det-cgd", "det-cgd2"]  # they cannot be given more rounds
SAMPLING = [
    *("gd", "det-gd", "marina", "det-marina", "det-cgd2-vr", "dasha", "det-dasha", "diana"),
    *("ef21", "fedavg", "scaffold"),
]
GROWING = [*SAMPLING, "nesterov", "det-nesterov", "lbfgs", "det-qn", "record_every:Tracking"]
NETWORK = {"method": ["gd", "det-dasha", "fedavg", "lbfgs"], "reg": 0, "test_data": "rows.svm"}
COMMON = {"data": "rows.svm", "clients": 5, "reg": 0.05, "tau": 3, "rounds": 14, "seed": 3}
JOBS = {
    "exchanges": {"method": GROWING, "exchange": EXCHANGES},
    "float32": {"method": GROWING, "exchange": ["gather", "peers"], "wire": "float32"},
    "downlink": {"method": GROWING, "downlink": ["natural", "top"]},
    "absent": {"method": SAMPLING, "exchange": ["gather", "peers"], "participation": 0.5},
    "batches": {"method": SAMPLING, "batch": 4, "weights": "rows", "partition": "dirichlet:1"},
    "whitened": {"method": "det-dasha", "whiten": True, "downlink": ["none", "dither:4"]},
    "mlp": NETWORK | {"problem": "mlp", "widths": [3, 3], "precision": "float32"},
    "torch": NETWORK | {"problem": "torch", "model": "record_every:model"},
    **{
        f"{method}-{exchange}": {"method": method, "exchange": exchange, "eps2": 1e3, "rounds": 40}
        | {"sketch": "record_every:Halving"}
        for method in WITH_HORIZON
        for exchange in EXCHANGES
    },
}
if not find_spec("torch"):
    del JOBS["torch"]


def model():
    from torch import nn

    return nn.Sequential(nn.Linear(7, 4), nn.Tanh(), nn.Linear(4, 2))


class Tracking(detmpi.Method):
    """A user's method, with declared and undeclared state."""

    beta = detmpi.Parameter(0.5, low=0, high=1)
    g_i = detmpi.State("client")

    def start(self, net):
        self.g_i, self.seen = net.gradients(self.x), 0
        self.g = net.average(net.whole(self.g_i))

    def round(self, net):
        self.x, self.seen = net.step(self.x, self.g), self.seen + 1
        m_i = net.compress(net.gradients(self.x) - self.g_i)
        m_i.add_to(self.g_i, self.beta / self.seen**0.1)
        self.g = self.g + self.beta / self.seen**0.1 * net.average(m_i)


class Halving(detmpi.Sketch):
    """Drops half of the values. It stops the job after STOP_AFTER rounds, if that is set."""

    omega, code_version = 1.0, 1

    def encode(self, vectors, draw):
        return vectors * (draw.uniforms(*vectors.shape) < 0.5)

    def decode(self, messages, draw):
        if len(messages) == 5 and "STOP_AFTER" in os.environ:
            os.environ["STOP_AFTER"] = str(left := int(os.environ["STOP_AFTER"]) - 1)
            if not left:
                signal.raise_signal(signal.SIGUSR1)
        return 2 * np.asarray(messages)


def run(job, out, **changes):
    options = COMMON | JOBS[job] | {"out": out, "if_applicable": ["tau"]}
    return detmpi.train(detmpi.Config(**options | changes))


def main(folder):
    os.chdir(folder)
    shutil.copy(ROWS, f"rows.svm.{os.getpid()}")
    Path(f"rows.svm.{os.getpid()}").replace("rows.svm")
    for job, options in JOBS.items():
        run(job, f"{job}.h5")
        if "rounds" in options:
            os.environ["STOP_AFTER"] = "4"
            assert run(job, f"{job}-half.h5").status == "interrupted"
            del os.environ["STOP_AFTER"]
        else:
            run(job, f"{job}-half.h5", rounds=7)


if __name__ == "__main__":
    main(sys.argv[1])
