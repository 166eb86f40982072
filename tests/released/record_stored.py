"""Store jobs whose defaults or methods have changed since. Run this with the Python of 5ee68fd."""

import json
import os
from pathlib import Path

import detmpi

FOLDER = Path(__file__).parents[1] / "fixtures/5ee68fd"
ROWS = {"data": "../released/rows.svm", "clients": 4, "partition": "dirichlet:1", "reg": 0.01}
JOBS = {
    "defaults": ROWS | {"method": ["det-dasha", "lbfgs", "ef21,rule=sharp"], "eps2": 0.5},
    "corrected": ROWS | {"method": ["gd", "fedavg", "det-qn"], "weights": "rows"},
    "doses": {"data": "doses.csv", "problem": "least-squares", "method": "gd", "reg": 0},
    "generated": {"data": "synthetic:20000", "clients": 2, "method": "gd"},
}

if __name__ == "__main__":
    os.chdir(FOLDER)
    Path("doses.csv").write_text("dose,weight,age\n10,1,0.5\n20,2,1\n10,0.5,2\n20,3,0.5\n")
    losses = {}
    for name, options in JOBS.items():
        detmpi.train(detmpi.Config(**options, rounds=4, out=f"{name}.h5", force=True))
        longer = detmpi.train(detmpi.Config(**options, rounds=9, out="longer.h5", force=True))
        losses[name] = {run.name: run.loss for run in longer.runs}
    Path("longer.h5").unlink()
    Path("losses.json").write_text(json.dumps(losses, indent=1) + "\n")
