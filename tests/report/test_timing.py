import generated
import numpy as np
import pytest
from support import OURS, contents
from tables import rows_under

from detmpi.cli.main import main

SLOWED = """
import sys, time
from detmpi.cli.main import main
from detmpi.comm.mpi import MPI
from detmpi.problems.linear.models import Logistic

evaluate = Logistic.evaluate
if MPI.COMM_WORLD.rank == 2:
    Logistic.evaluate = lambda *given, **how: time.sleep(0.005) or evaluate(*given, **how)
sys.exit(main("run --data synthetic:99 --method dasha --rounds 100 --out r.h5".split()))
"""


@pytest.mark.slow  # needs idle cores
def test_a_rank_that_is_slowed_on_purpose_is_named(tmp_path, report):
    OURS.launch(3, "-c", SLOWED, cwd=tmp_path)
    [entry] = report(tmp_path / "r.h5")["contests"][0]["entries"]
    [run] = entry["runs"]
    assert run["slow_ranks"][0]["rank"] == 2
    assert run["slow_ranks"][0]["times_usual"] > 3


@pytest.fixture(params=[False, True], ids=["full", "summary"])
def entry_for(request, result, report, tmp_path):
    def reported(busy):
        path = generated.write(tmp_path / "g.h5", result, generated.lockstep(busy), request.param)
        return report(path)["contests"][0]["entries"][0]

    return reported


def even(rounds=600, ranks=8):
    return 0.01 * np.random.default_rng(0).uniform(0.99, 1.01, (rounds, ranks))


def test_a_stall_counts_once_and_rounds_add_up_to_the_run(entry_for):
    busy = even()
    busy[::3, 5] += 0.04
    entry = entry_for(busy)
    times, [run] = entry["round_seconds"], entry["runs"]
    assert times["median"] == pytest.approx(0.01, rel=0.02)
    expected = np.percentile(busy.max(axis=1)[61:], [0, 99, 100])
    assert [times["min"], times["p99"], times["max"]] == pytest.approx(expected)
    assert entry["timed_seconds"] == pytest.approx(busy.max(axis=1).sum())
    assert entry["wall_seconds"] == pytest.approx(1.25 * entry["timed_seconds"])
    assert sum(entry["phase_seconds"].values()) == pytest.approx(times["mean"], rel=0.005)
    assert [slow["rank"] for slow in run["slow_ranks"]] == [5]
    assert run["imbalance"]["pattern"] == "one rank"
    assert run["imbalance"]["seconds"] == pytest.approx(200 * 0.04, rel=0.01)


def test_a_phases_spread_is_over_ranks_and_rounds(entry_for):
    busy = 1e-4 * np.random.default_rng(1).lognormal(0, 1, (2000, 8))
    spread, timed = entry_for(busy)["phase_spread"], busy[100:]
    exact = {"min": timed.min(), "mean": timed.mean(), "max": timed.max()}
    assert spread["gradient"].pop("p99") == pytest.approx(np.percentile(timed, 99), rel=0.02)
    assert spread["gradient"] == pytest.approx(exact)
    assert set(spread["server"].values()) == {0}


def test_one_noisy_repeat_moves_no_statistic_but_the_largest(result, report, edited, tmp_path):
    files = []
    for seed, factor in enumerate([1, 30, 1.1]):
        path = generated.write(
            tmp_path / f"{seed}.h5", result, generated.lockstep(factor * even(90))
        )
        [name] = contents(path)
        files.append(edited(path, {f"runs/{name}/seed": seed}))
    [entry] = report(*files)["contests"][0]["entries"]
    times = entry["round_seconds"]
    assert times["mean"] <= times["p99"] < 0.012 < 0.29 < times["max"]
    assert 91 * times["mean"] == pytest.approx(entry["timed_seconds"], rel=0.02)
    assert sum(entry["phase_seconds"].values()) == pytest.approx(times["mean"], rel=0.005)
    assert entry["phase_spread"]["gradient"]["mean"] == pytest.approx(0.011, rel=0.005)


def test_even_ranks_get_no_blame(entry_for):
    [run] = entry_for(even())["runs"]
    assert (run["slow_ranks"], run["imbalance"]["pattern"]) == ([], "none")


def test_a_rank_that_is_a_third_slower_is_named(entry_for, printed, tmp_path):
    [run] = entry_for(even() * np.where(np.arange(8) == 6, 1.35, 1))["runs"]
    assert run["slow_ranks"] == [
        {"rank": 6, "host": "n3", "times_usual": pytest.approx(1.35, 0.01)}
    ]
    assert run["imbalance"]["share"] == pytest.approx(0.35 / 1.35, rel=0.01)
    assert [blamed["rank"] for blamed in run["imbalance"]["ranks"]] == [6]
    [row] = rows_under(printed(tmp_path / "g.h5"), "Slow ranks")
    shown = [row[name] for name in ("worst run", "host", "rank", "times the usual")]
    assert shown == [run["name"], "n3", "6", "1.35"]


def test_a_rotating_straggler_shows_though_no_rank_is_slow(entry_for):
    [run] = entry_for(even() + 0.01 * np.tile(np.eye(8), (75, 1)))["runs"]
    assert (run["slow_ranks"], run["imbalance"]["pattern"]) == ([], "several ranks")
    assert run["imbalance"]["share"] == pytest.approx(0.5, rel=0.01)


def test_three_stalls_are_named_even_in_warm_up(entry_for, tmp_path, capsys):
    busy = even(300)
    busy[[7, 120, 299], [3, 0, 3]] += 1.2, 1.1, 1.0
    lost = entry_for(busy)["runs"][0]["imbalance"]
    assert lost["pattern"] == "stalls"
    assert [(k["round"], k["rank"]) for k in lost["rounds"][:3]] == [(7, 3), (120, 0), (299, 3)]
    main(["report", str(tmp_path / "g.h5")])
    [row] = rows_under(capsys.readouterr().out, "Time lost")
    assert row["ranks to blame"] == "3 on n1 (66%), 0 on n0 (33%)"
    assert row["worst rounds"].startswith("7 (1.2 s), 120 (1.1 s)")
