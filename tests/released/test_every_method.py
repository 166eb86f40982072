"""Iterates, bytes and checkpoints of every method and exchange, against their recording."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from record_every import JOBS, WITH_HORIZON
from support import OURS, SHARING_CORES, contents

ARCHIVE = Path(__file__).parents[1] / "fixtures/every-method.tar.xz"
EXACT = "bytes/uplink", "bytes/downlink", "rows_read", "test_round"
ROUNDED = "x", "x_sampled", "loss", "grad_norm2", "grad_norm2_d", "test_accuracy", "test_loss"
# The runs of fedavg and scaffold under --downlink, which have changed since: γ comes from the exact
# ℓ_i, and c is compressed too. This holds the job "downlink" for those methods alone.
NEWER = ARCHIVE.with_name("local-downlink.tar.xz")
SCRIPT = """
import sys, record_every
for job in sys.argv[1:]:
    record_every.run(job, f"{job}-half.h5", resume=True)
    # Under --downlink a plug-in now gets a rough step, unless a rule is named.
    *built_in, plugin = record_every.GROWING
    named = {"method": [*built_in, f"{plugin},rule=theorem"]} if job == "downlink" else {}
    record_every.run(job, f"{job}-anew.h5", **named)
"""


def assert_as_recorded(path, recorded, tolerance):
    ours = {name.replace(",rule=theorem", ""): run for name, run in contents(path).items()}
    theirs = contents(recorded)
    assert sorted(ours) == sorted(theirs)
    if recorded.stem == "downlink":
        newer = contents(recorded.with_name("local-downlink.h5"))
        if path.stem.endswith("half"):  # their first half took the earlier steps
            assert all(len(ours[name]["loss"]) == len(theirs.pop(name)["loss"]) for name in newer)
        else:
            theirs |= newer
    for name in [name for name in theirs if name.startswith("det-qn")]:  # another method now
        assert len(ours[name]["loss"]) == len(theirs.pop(name)["loss"])
        assert len(ours[name]["allocations"]) == 1 and "outdated" not in ours[name]
    for name, run in theirs.items():
        state = [path for path in run if path.startswith("end/state/")]
        state = [path for path in state if path != "end/state/wy"]  # lbfgs's second copy of y
        assert state or name.partition(",")[0] in WITH_HORIZON
        for series in run.keys() & EXACT:
            np.testing.assert_array_equal(ours[name][series], run[series], f"{name}: {series}")
        if run["participation"] == 1:
            np.testing.assert_allclose(ours[name]["client_bytes"], run["client_bytes"], rtol=1e-15)
        else:  # absent clients were billed for everything. Such a run starts anew when resumed
            assert ours[name]["client_bytes"].sum() < run["client_bytes"].sum(), name
            assert len(ours[name]["allocations"]) == 1
        for series in (*run.keys() & ROUNDED, *state):
            where = f"{name}: {series}"
            scale = tolerance * max(np.nanmax(np.abs(run[series]), initial=0), 1)
            np.testing.assert_allclose(ours[name][series], run[series], 0, scale, True, where)


@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param(["exchanges"], id="exchanges"),
        pytest.param(
            [job for job in JOBS if job != "exchanges"], marks=pytest.mark.slow, id="rest"
        ),
    ],
)
def test_each_runs_and_resumes_as_recorded(jobs, tmp_path):
    for archive in ARCHIVE, NEWER:
        subprocess.run(["tar", "-xf", archive], cwd=tmp_path, check=True)
    here = SHARING_CORES | {"PYTHONPATH": str(Path(__file__).parent)}
    OURS.launch(2, "-c", SCRIPT, *jobs, cwd=tmp_path, env=here, timeout=600)
    for job in jobs:
        # Other processors round differently, and searches and float32 amplify that.
        is_rough = job in ("float32", "mlp") or job.startswith(tuple(WITH_HORIZON))
        for ours in f"{job}-half.h5", f"{job}-anew.h5":
            assert_as_recorded(tmp_path / ours, tmp_path / f"{job}.h5", 1e-4 if is_rough else 1e-8)
