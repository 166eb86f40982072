import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import OURS, Printed, contents
from tables import rows_under

import detmpi
from detmpi.cli.main import main
from detmpi.core.formatting import duration, size
from detmpi.core.phases import PHASES
from detmpi.report import closing
from detmpi.report.analysis.comparison import comparisons
from detmpi.report.analysis.prediction import Scenario
from detmpi.report.analysis.report import analyse
from detmpi.report.render import convergence, prediction, sweeps
from detmpi.store.calibration import Link


def chart(comparison):
    return convergence.chart(comparison, comparison.variants)


def entries(found):
    return {entry["label"]: entry for entry in found["contests"][0]["entries"]}


def test_costs_to_the_target_are_those_in_the_file(result, report):
    found = entries(report(result, "--target", 1e-7))
    expected = []
    for name, run in contents(result).items():
        if name.startswith("marina,step-multiplier=1.0"):
            k = np.argmax(run["grad_norm2"] <= 1e-7 * run["grad_norm2"][0])
            up, down = (run[f"bytes/{way}"][:, : k + 1].sum() for way in ("uplink", "downlink"))
            setup = run["setup/uplink"].sum(), run["setup/downlink"].sum()
            seconds = sum(run[f"seconds/{phase}"][0, : k + 1].sum() for phase in PHASES)
            costs = {
                "rounds": k,
                "uplink_bytes": up,
                "uplink_bytes_with_setup": up + setup[0],
                "bytes_both_ways": up + down,
                "bytes_both_ways_with_setup": up + down + sum(setup),
                "seconds": seconds,
                "seconds_with_setup": seconds + run["setup/seconds"][0],
                "client_bytes": up / 6 + down + run["setup/client_bytes"],
                "rows_read": 61 * (k + 1),
            }
            expected.append(costs)
    medians = {cost: np.median([costs[cost] for costs in expected]) for cost in expected[0]}
    assert found["marina multiplier=1"]["to_target"] == pytest.approx(medians)
    assert found["dcgd multiplier=1"]["to_target"]["rounds"] is None
    assert found["gd multiplier=1e+06"]["marks"] == ["diverged", "no guarantee"]


def test_the_winner_is_the_cheapest_for_a_client(train, small, report, printed, tmp_path):
    """One sends less uplink, and the other less in all, since its clients receive few steps."""
    methods = ["gd", "dasha,sketch=rand,tau=3,rule=sharp,step-multiplier=2"]
    train(data=small[0], clients=6, method=methods, rounds=300, target=1e-6, out=tmp_path / "r.h5")
    first, second = entries(report(tmp_path / "r.h5")).values()
    assert first["to_target"]["client_bytes"] < second["to_target"]["client_bytes"]
    assert first["to_target"]["uplink_bytes"] > second["to_target"]["uplink_bytes"]
    text = printed(tmp_path / "r.h5")
    assert "Cheapest for a client: gd (" in text
    with_setup = [entry["to_target"]["uplink_bytes_with_setup"] for entry in (first, second)]
    assert with_setup[0] < with_setup[1]  # dasha's step cost more than it saved
    assert f"Fewest uplink bytes: gd ({size(with_setup[0])})" in text
    assert re.search(r"Least time in rounds: .* timed, .* wall", text.unwrapped)


class TwoWells:
    """From x = 2 a short step finds the upper well, and a long one jumps into the lower."""

    dimension, smoothness, start = 1, 50.0, np.array([2.0])

    def __init__(self, client):
        pass

    def value_and_gradient(self, x):
        return float((x[0] ** 2 - 1) ** 2 + x[0] / 2 + 1), 4 * x * (x**2 - 1) + 0.5


@pytest.fixture(scope="module")
def wells(tmp_path_factory):
    methods = ["gd,step-multiplier=2", "gd,step-multiplier=6.5,wire=float32"]
    out = tmp_path_factory.mktemp("wells") / "r.h5"
    return detmpi.train(detmpi.Config(problem=TwoWells, method=methods, rounds=60, out=out)).path


def test_a_run_at_a_worse_loss_does_not_win_even_alone(wells, report, printed):
    lower, upper = entries(report(wells)).values()
    assert upper["last"]["loss"] - lower["last"]["loss"] == pytest.approx(1, abs=0.01)
    assert ("worse loss" in upper["marks"], "worse loss" in lower["marks"]) == (True, False)
    text = printed(wells, "--only", upper["label"])
    assert "Cheapest" not in text
    assert f"near the least that is known, {lower['last']['loss']:.4g}" in text


def test_a_gap_ranks_by_the_loss(wells, report, printed):
    runs = contents(wells)
    least = min(run["loss"].min() for run in runs.values())
    expected = {}
    for name, run in runs.items():
        met = np.flatnonzero(run["loss"] - least <= 1e-4 * (run["loss"][0] - least))
        expected[name] = met[0] if len(met) else None
    found = entries(report(wells, "--target-gap", 1e-4)).values()
    assert {e["runs"][0]["name"]: e["to_target"]["rounds"] for e in found} == expected
    assert [rounds is None for rounds in expected.values()] == [True, False]
    assert "least loss seen" in printed(wells, "--target-gap", 1e-4)
    assert "above 0" in printed(wells, "--target-gap", 0, status=2)


def test_a_gap_is_to_the_minimum_where_that_is_known(train, report, tmp_path):
    options = {"problem": "quadratic", "features": 6, "condition": 50, "method": "gd"}
    [run] = train(**options, rounds=20, out=tmp_path / "r.h5").values()
    [entry] = entries(report(tmp_path / "r.h5", "--target-gap", 1e-6)).values()
    assert entry["last"]["loss_gap"] == pytest.approx(run["loss"][-1] / run["loss"][0])
    assert entry["to_target"]["rounds"] is None


def test_only_observed_rounds_count(train, small, report, printed, tmp_path):
    options = {"data": small[0], "clients": 3, "method": "gd", "rounds": 53}
    [every] = train(**options).values()
    train(**options, observe_every=10, out=tmp_path / "r.h5")
    met = np.argmax(every["grad_norm2"] <= 1e-6 * every["grad_norm2"][0])
    [entry] = entries(report(tmp_path / "r.h5")).values()
    assert met % 10
    assert (entry["to_target"]["rounds"], entry["marks"]) == (met - met % 10 + 10, ["rounded up"])
    assert entry["last"]["loss"] == pytest.approx(every["loss"][-1])
    assert "nan" not in printed(tmp_path / "r.h5")
    [line] = chart(*comparisons([detmpi.read(tmp_path / "r.h5")])).lines
    rounds = [0, 10, 20, 30, 40, 50, 53]
    assert (line.values["round"].tolist(), line.guides) == (rounds, {})
    assert line.values["loss"] == pytest.approx(every["loss"][rounds])


def test_a_stopped_job_says_so_beside_its_winners(sweep, printed):
    answers = printed(sweep).split("\n\n")[1]
    assert answers.startswith("Cheapest for a client")
    assert "stopped after 17 runs" in " ".join(answers.split())


def test_an_interrupted_repeat_ends_where_it_ended(small, train_until, printed, tmp_path):
    options = {"data": small[0], "clients": 3, "method": "dasha", "repeats": 2, "rounds": 300}
    path = train_until(2, **options, out=tmp_path / "r.h5")
    whole, cut = (run["grad_norm2"] for run in contents(path).values())
    assert len(cut) < 200
    [line] = chart(*comparisons([detmpi.read(path)])).lines
    for curve in line.values["grad_norm2"], *line.bands["grad_norm2"]:
        assert curve[len(cut) :] == pytest.approx(whole[len(cut) :])
    text = printed(path)
    assert ("with --resume" in text, "looser" in text) == (True, False)


def test_a_job_closes_with_its_ranking_and_needs_no_charting_library(sweep, hostile):
    code = f"from detmpi.report import closing; print(closing.text({str(sweep)!r}))\n"
    code += "import sys; assert not {'matplotlib', 'plotly', 'jinja2', 'pandas'} & set(sys.modules)"
    text = OURS.launch(0, "-c", code).stdout
    for part in (
        "Cheapest for a client: ",
        "stopped after",
        f"report {sweep} --html",
    ):
        assert part in text
    html = closing.html(hostile)
    assert ("<td>gd,step-multiplier=1.0,repeat=0</td>" in html, "<img" in html) == (True, False)


def rows_of(text):
    """{run: {heading: cell}} of the first table. A long name has a line of its own."""
    lines = re.sub(r"\n +", "  ", text).splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("---"))
    header = [name for name in re.split(r"\s\s+", lines[start - 1]) if name != "marks"]
    rows = [re.split(r"\s\s+", line) for line in lines[start + 1 :] if "  " in line]
    # Only a row's first two cells precede its marks, which it may lack.
    return {
        row[0]: dict(zip(header, row[:2] + row[2 - len(header) :], strict=True)) for row in rows
    }


def test_a_job_that_was_stopped_while_tuning_says_so(small, train_until, printed, tmp_path):
    options = {"data": small[0], "method": "gd", "tune": 3, "rounds": 300}
    path = train_until(1, **options, out=tmp_path / "r.h5")
    [(name, run)] = contents(path).items()
    assert f"interrupted in round {run['rounds']} of {name}" in closing.text(path)
    assert re.search(r" gd +unfinished +1 ", printed(path))


def test_each_runs_totals_are_those_that_train_returned(small, printed, tmp_path):
    options = {"data": small[0], "test_data": small[0], "clients": 3, "rounds": 20}
    config = detmpi.Config(**options, method=["gd", "det-dasha"], out=tmp_path / "r.h5")
    outcome = detmpi.train(config)
    rows = {row["run"]: row for row in rows_under(printed(outcome.path, "--runs"), "==")}
    assert all(float(row.pop("bound")) > float(row["G"]) for row in rows.values())
    assert rows == {
        run.name: {
            "run": run.name,
            "rows read": "1.28k",  # 61 in each of 21 gradients
            "status": "finished",
            "rounds": "20",
            "uplink": size(run.uplink_bytes),
            "downlink": size(run.downlink_bytes),
            "set-up bytes": size(run.setup_bytes),
            "a client": size(run.client_bytes),
            "time": duration(run.seconds),
            "wall": duration(run.wall_seconds),
            "set-up time": duration(run.setup_seconds),
            "G": f"{run.g:.2e}",
            "last |grad|^2": f"{run.grad_norm2:.2e}",
            "last loss": f"{run.loss:.6g}",
            "test accuracy": f"{run.test_accuracy:.2%}",
        }
        for run in outcome.runs
    }


def test_the_spreadsheet_has_a_row_for_each_run_and_names_stay_text(hostile, report):
    found = entries(report(hostile, "--csv", "r.csv"))
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert len(rows) == 24
    assert (rows[0]["file"], rows[0]["hosts"]) == (f"'{hostile}", f"'{hostile[:-3]}</script>")
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]
    assert set(rows[0]) >= set(COLUMNS.split())
    cost = found[rows[0]["label"]]["runs"][0]["to_target"]["client_bytes"]
    assert float(rows[0]["client_bytes_to_target"]) == cost


COLUMNS = """problem target label method shape rule whiten sketch tau p eps2 multiplier
smoothness exchange wire max_rounds ranks file name seed repeat status rounds rounds_to_target
uplink_bytes_to_target uplink_bytes_with_setup_to_target bytes_both_ways_to_target
bytes_both_ways_with_setup_to_target seconds_to_target seconds_with_setup_to_target marks hosts"""


@pytest.mark.parametrize("flag", ["--html", "--csv", "--latex", "--trace"])
def test_no_output_overwrites_an_input_or_another(result, small, printed, tmp_path, flag):
    (tmp_path / "link").symlink_to(result)
    for path in result, small[0], tmp_path / "link":
        before = path.read_bytes()
        assert "will not" in printed(result, flag, path, status=2)
        assert path.read_bytes() == before
    other = "--csv" if flag == "--html" else "--html"
    twice = flag, tmp_path / "out", other, tmp_path / "out"
    assert "different files" in printed(result, *twice, status=2)


@pytest.mark.slow
def test_more_files_than_may_be_open_into_a_closed_pipe(train, small, tmp_path):
    train(data=small[0], method="gd", rounds=1, out=tmp_path / "0.h5")
    for number in range(1, 1101):
        shutil.copy(tmp_path / "0.h5", tmp_path / f"{number}.h5")
    script = 'ulimit -n 1024; set -o pipefail; "$0" -m detmpi report *.h5 --json --csv c | head -1'
    done = subprocess.run(
        ["bash", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "{\n", "")
    assert len((tmp_path / "c").read_text().splitlines()) == 1 + 1101


def test_unusable_files_get_a_clear_message(result, tmp_path, capsys):
    (tmp_path / "cut.h5").write_bytes(result.read_bytes()[:9000])
    (tmp_path / "text.h5").write_text("hello")
    h5py.File(tmp_path / "foreign.h5", "w").close()
    for name in "newer", "gutted":
        with h5py.File(shutil.copy(result, tmp_path / f"{name}.h5"), "r+") as file:
            if name == "newer":
                file.attrs["format_version"] = 99
            else:
                del next(iter(file["runs"].values()))["bytes"]
    causes = {
        "none": "No such file",
        "cut": "truncated",
        "text": "not an HDF5",
        "foreign": "not one of detmpi's",
        "newer": "Upgrade",
        "gutted": "damaged",
    }
    for name, cause in causes.items():
        assert main(["report", str(tmp_path / f"{name}.h5")]) == 2
        assert cause in capsys.readouterr().err


def test_compare_exits_with_1_on_a_regression(train, small, tmp_path, capsys):
    def compare(*more, **change):
        train(**options | {"out": tmp_path / "new.h5", "force": True} | change)
        status = main(["compare", str(tmp_path / "old.h5"), str(tmp_path / "new.h5"), *more])
        return status, Printed("".join(capsys.readouterr()))

    options = {"data": small[0], "method": "dasha", "tau": 2, "rounds": 20}
    train(out=tmp_path / "old.h5", **options)
    assert compare("--slower", "1e6")[0] == 0
    for change, status, cause in [
        ({"tau": 3}, 1, "more bytes"),
        ({"step_multiplier": 0.5}, 1, "higher loss"),
        ({"method": "marina"}, 1, "missing"),
        ({"reg": 0.2}, 2, "another problem"),
    ]:
        found = compare("--slower", "1e6", **change)
        assert (found[0], cause in found[1]) == (status, True)
    assert "times slower" in compare("--slower", "1e-6")[1]


def test_a_doubt_about_a_step_shows_in_the_ranking_and_a_comparison(
    train, small, report, tmp_path, capsys
):
    path = tmp_path / "r.h5"
    train(data=small[0], method="gd", rounds=2, out=path)
    with h5py.File(path, "r+") as file:
        file["runs/gd"].attrs["step_caveat"] = "its search did not settle"
    assert entries(report(path))["gd"]["marks"] == ["uncertain step"]
    assert main(["compare", str(path), str(path)]) == 0
    assert "gd: its search did not settle" in capsys.readouterr().out


def test_only_runs_with_a_target_have_headings_that_name_one(small, printed, edited, tmp_path):
    options = {"data": small[0], "clients": 2, "batch": 4, "steps": 4, "repeats": 3}
    options |= {"problem": "mlp", "widths": [4, 4], "method": ["adamw,lr=0.01", "adamw,lr=0.02"]}
    config = detmpi.Config(**options, reg=[0.1, 0.2], out=tmp_path / "r.h5")
    whole = detmpi.train(config).path
    names = list(contents(whole))
    stopped = *names[:3], names[-1]  # a variant, and one repeat of another
    path = edited(whole, {f"runs/{name}/status": "interrupted" for name in stopped})

    def wording(*more):
        text = printed(path, "--bandwidth", "1Gbit", "--latency", "1ms", *more)
        found = comparisons([detmpi.read(path)], metric=more[-1] if more else None)
        report = analyse([], found, Scenario(Link(1e-3, 1e8, 1e8), clients=2))
        _, modelled = prediction.views(report, found[-1])
        charts = [*sweeps.within(found[-1]), *sweeps.across(found), modelled]
        assert len(charts) == 3
        axes = [axis.title for chart in charts[:2] for axis in chart.y.values()]
        return text, [*(chart.title for chart in charts), *axes], charts[0].note

    text, headings, note = wording()
    assert not re.search("target|reached", f"{text} {note}".replace(str(tmp_path), ""))
    assert all("of the whole run" in heading for heading in headings)
    text, headings, note = wording("--target-metric", "loss=100")
    assert "core-hours to target" in rows_under(text, "Rates")[0]
    assert all("to the target" in heading for heading in headings)
