import numpy as np

from detmpi.cli.main import main
from detmpi.run import tuning


def test_the_search_finds_each_layers_best_and_spends_its_budget():
    tried, best = [], np.array([3.0, 5, 2])

    def score(_, point):
        tried.append(point)
        return tuning.Trial("finished", 9, 99, 0, np.sum((point - best) ** 2), np.nan)

    winner = tuning.search(score, 3, 40)
    assert (len(set(tried)), tried[winner.trial], winner.at_edge) == (40, tuple(best), False)


def test_tuning_is_fair_drops_diverged_trials_and_warns_at_the_edge(train, small, tmp_path, capsys):
    options = {"data": small[0], "clients": 3, "method": ["gd", "diana"], "rounds": 12}
    runs = train(tune=4, step_multiplier=1000, repeats=2, out=tmp_path / "r.h5", **options)
    for method in options["method"]:
        trials = [run for run in runs.values() if run.get("tuned_run") == f"{method},repeat=0"]
        assert len(trials) == 4
        assert (
            runs[f"{method},repeat=1"]["step_multiplier"]
            == runs[f"{method},repeat=0"]["step_multiplier"]
        )
    assert (runs["gd,repeat=0,trial=0"]["status"], runs["gd,repeat=0,trial=0"]["rounds"]) == (
        "diverged",
        1,
    )
    finished = [run["loss"][-2:].mean() for run in trials if run["status"] == "finished"]
    assert runs["diana,repeat=0"]["loss"][-2:].mean() == min(finished)
    main(["report", str(tmp_path / "r.h5")])
    assert "at the edge of the grid" in capsys.readouterr().out


def test_a_search_that_starts_among_dead_networks_looks_at_shorter_steps():
    def run(_, point):
        if point[0] < 0:
            return tuning.Trial("finished", 100, 0.7, 0.1, 0.1, 1e-3)
        return tuning.Trial("converged", 50 - point[0], 0.7, 0.69, 0.69, 1e-3)

    assert tuning.search(run, 1, 3).trial == 1
