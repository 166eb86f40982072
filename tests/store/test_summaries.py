"""Summaries over ranks say what the full series would."""

import shutil

import generated
import h5py
import numpy as np
import pytest
from support import TESTS

import detmpi
from detmpi.cli.main import main
from detmpi.store import options
from detmpi.store.schema import COSTS

OLD = TESTS / "fixtures/format-1.h5"


def test_the_stored_summaries_are_those_of_the_series(tmp_path):
    costs = np.random.default_rng(2).integers(1, 99, (700, 5, len(COSTS))).astype(float)
    with h5py.File(generated.write(tmp_path / "r.h5", OLD, costs, summarised=True)) as file:
        [run] = file["runs"].values()
        assert file.attrs["format_version"] == 3
        for path, cost in zip(COSTS, costs.transpose(2, 0, 1), strict=True):
            assert path not in run
            exact = cost.min(1), cost.sum(1), cost.max(1), cost[:, 0]
            for name, values in zip(("min", "total", "max", "rank0"), exact, strict=True):
                np.testing.assert_array_equal(run[f"summary/{name}/{path}"], values)
            np.testing.assert_array_equal(run[f"totals/{path}"], cost.sum(0))
        first, stop, width = run["profile/rounds"]
        assert (first, stop) == (71, 700)
        busy = np.add.reduceat(costs[first:, :, :2].sum(2), np.arange(0, stop - first, width))
        np.testing.assert_array_equal(run["profile/busy_seconds"], busy.T)


def test_a_summarised_job_has_the_same_table(small, tmp_path):
    def run(timings):
        how = {"method": "marina", "clients": 3, "target": 1e-2, "rounds": 10**4}
        config = detmpi.Config(data=small[0], timings=timings, out=tmp_path / timings, **how)
        return detmpi.read(detmpi.train(config).path).runs["marina"]

    full, summarised = run("full"), run("summary")
    assert summarised.rounds < 100  # so it ends within the warm-up that was planned
    ours, theirs = summarised.table(), full.table()
    assert ours.pop("seconds")[-1] == pytest.approx(summarised.attributes["seconds"])
    for column, values in ours.items():
        np.testing.assert_allclose(values, theirs[column], rtol=1e-12)
    assert main(["report", str(tmp_path / "summary")]) == 0
    with pytest.raises(KeyError, match="--timings full"):
        summarised["bytes/uplink"]


def test_a_large_job_is_summarised_and_says_so(cli, small, tmp_path, monkeypatch):
    monkeypatch.setattr(options, "MOST_FULL_RANKS", 0)
    monkeypatch.setattr(options, "MOST_FULL_RANK_ROUNDS", 15)
    for methods, summarised in (["gd"], False), (["gd", "dasha"], True):
        flags = ["--rounds", "10", "--force", "--out", str(tmp_path / "r.h5"), "--method", *methods]
        done = cli("run", "--data", small[0], *flags)
        assert ("kept as summaries" in done.stderr) == summarised
        assert detmpi.read(tmp_path / "r.h5").runs["gd"].summarised == summarised


def test_a_stored_file_of_format_2_opens_and_resumes_on_other_ranks(tmp_path):
    stored = shutil.copy(TESTS / "fixtures/format-2.h5", tmp_path)
    with detmpi.read(stored) as result:
        assert [(run.status, run.ranks, run.summarised) for run in result.runs.values()] == [
            ("finished", 3, True),
            ("interrupted", 3, True),
        ]
        given = result.config | {"resume": True}
    assert main(["report", stored]) == 0
    resumed, whole = (
        detmpi.read(detmpi.train(detmpi.Config(**given | {"out": out})).path)
        for out in (stored, tmp_path / "whole.h5")
    )
    for column in "loss", "uplink_bytes", "client_bytes":
        np.testing.assert_allclose(resumed.table()[column], whole.table()[column], rtol=1e-7)
    for run in resumed.runs.values():
        assert run.table()["seconds"][-1] == pytest.approx(run.attributes["seconds"])
    assert main(["report", stored]) == 0
