"""A run's totals by rank, its efficiency, and a job's tag."""

import h5py
import numpy as np
import pandas as pd
import pytest
from support import TESTS, assert_one_message, contents

import detmpi

PHASES = "gradient", "compress", "uplink", "server", "downlink", "wait"
COMPUTING = "gradient", "compress", "server"


@pytest.fixture(scope="module")
def resumed(cli, small, tmp_path_factory):
    """For each kind of timings: the file after 10 rounds on 3 ranks, and after 20 more on 2."""
    found, folder = {}, tmp_path_factory.mktemp("resumed")
    for timings in "full", "summary":
        out = folder / f"{timings}.h5"
        job = "run", "--data", small[0], "--clients", 7, "--method", "dasha", "--out", out
        cli(*job, "--rounds", 10, "--timings", timings, "--tag", "07", ranks=3)
        before = contents(out)["dasha"]
        cli(*job, "--rounds", 30, "--resume", ranks=2)
        found[timings] = before, contents(out)["dasha"], out
    return found


def total(run, path):
    return run[path].sum(axis=1) if path in run else run[f"totals/{path}"]


@pytest.mark.parametrize("timings", ["full", "summary"])
def test_a_run_that_was_resumed_on_other_ranks(resumed, timings):
    before, after, path = resumed[timings]
    with detmpi.read(path) as result:
        run = result.runs["dasha"]
        frame, efficiency = pd.DataFrame(result.by_rank()), run.efficiency()
        assert list(run.by_rank()) == list(frame)[1:]
        host = result.system["host"][0]
    rows = after["rows_per_client"]
    expected = {
        "run": "dasha",
        "rank": [0, 1, 2],
        "host": host,
        "clients": [3, 2, 2],
        "rows": [rows[:3].sum(), rows[3:5].sum(), rows[5:].sum()],
        **{phase: total(after, f"seconds/{phase}") for phase in PHASES},
        **{f"{way}_bytes": total(after, f"bytes/{way}") for way in ("uplink", "downlink")},
    }
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected), rtol=1e-12, atol=0)

    first, both = (sum(total(one, f"seconds/{p}") for p in COMPUTING) for one in (before, after))
    second = (both - first)[:2]
    mean, most, seconds = first.mean() + second.mean(), first.max() + second.max(), after["seconds"]
    assert efficiency == pytest.approx(
        {"load_balance": mean / most, "communication": most / seconds, "parallel": mean / seconds}
    )
    assert after["cpu/watched_seconds"][2] == before["cpu/watched_seconds"][2] > 0
    assert after["cpu/watched_seconds"][0] > before["cpu/watched_seconds"][0]


def test_a_resumed_job_keeps_its_tag_and_refuses_another(resumed, cli):
    *_, path = resumed["full"]
    assert detmpi.read(path).config["tag"] == "07"
    done = cli("run", "--resume", "--out", path, "--tag", "7", status=2)
    assert_one_message(done, "--tag was 07 and is now 7")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_old_result_has_nan_for_what_it_lacks(version):
    path = TESTS / f"fixtures/format-{version}.h5"
    with detmpi.read(path) as result, h5py.File(path) as file:
        stages = result.stages()
        known = [stage for stage, seconds in stages.items() if seconds >= 0]
        assert (known, result.config["tag"]) == (["rounds", "observation"], None)
        wall = sum(run["loop_seconds"][0] for run in file["runs"].values())
        assert stages["rounds"] + stages["observation"] == pytest.approx(wall)
        for run in result.runs.values():
            assert run.by_rank()["rows"].sum() == result.data["shape"][0]
            assert 0 < run.efficiency()["parallel"] <= run.efficiency()["load_balance"] <= 1
            assert np.isnan(run.lost_cpu()).all()
