"""`detmpi suite`, on a tiny division of the tests' own."""

import csv
import functools
import http.server
import json
import math
import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest
import standings as bench_standings
from support import OURS, ROOT, SHARING_CORES, contents, too_wide, wait_for

from detmpi.comm.group import Group
from detmpi.config import Config
from detmpi.run.conformance import parts_abruptly
from detmpi.run.signals import StopRequest
from detmpi.run.spec import entries
from detmpi.store.calibration import Link
from detmpi.suite import page, records, referee, tables
from detmpi.suite.division import read_division
from detmpi.suite.standings import Showing, Standings, labels_of

DIVISION = """
data = "small.svm"
penalty = "l2"
weights = "rows"
reg = 0.05
target = 1e-3
rounds = 60
passes = 100
tune = 3
repeats = 3
[suite]
version = 1
entrants = {entrants}
networks.slow = {{ bandwidth = 8e3, latency = 0.5 }}
[experiment.even]
clients = 5
[experiment.absent]
clients = 6
participation = 0.5
"""
DITHERED = "det-dasha,sketch=dither:4,downlink=dither:4"
PLUGINS = """
import os, time
from pathlib import Path
import numpy as np
import detmpi

class Copy(detmpi.method_class("det-dasha")):
    pass

class Plain(detmpi.Method, compressed=False):
    scale = 1.0
    def start(self, net):
        pass
    def round(self, net):
        g = net.average(net.whole(self.sent(net.gradients(self.x))))
        self.x = net.step(self.x, self.scale * g)
    def sent(self, rows):
        return rows

class Gossips(Plain):
    "A client takes the largest of its own values and those of its neighbour on the rank."
    def sent(self, rows):
        rows[0] = np.maximum(rows[0], rows[:2].mean(axis=0))
        return rows

class Peeks(Plain):
    "The server adds what its second client has, which that never sent."
    def round(self, net):
        rows = net.gradients(self.x)
        g = net.average(net.whole(rows))
        if net.sends_down:  # or else every rank would serve, and they would disagree
            g = g + 0.1 * (rows[:2].mean(axis=0) - rows[0])
        self.x = net.step(self.x, g)

class Late(Gossips, samples=True):
    "It waits until the short check is over, and then gossips once."
    def round(self, net):
        self.is_late = net.round == 42
        self.scale = 1 if net.round > 41 else 0
        super().round(net)
    def sent(self, rows):
        return super().sent(rows) if self.is_late else rows

class Eases(Plain, samples=True):
    "With five clients it starts far off, where a share of the first gradient is a large one."
    def start(self, net):
        self.x = self.x + 10 * (net.clients == 5)

class Crashes(Plain):
    def sent(self, rows):
        if len(rows) == 5:
            raise ZeroDivisionError("<b>five</b>")
        return rows

class Waits(Plain):
    def sent(self, rows):
        if len(rows) == 5 and os.environ.get("WAIT"):
            Path("waiting").touch()
            time.sleep(float(os.environ["WAIT"]))
        return rows
"""


def prepared(folder, small, entrants, more=""):
    shutil.copy(small[0], folder)
    (folder / "mine.py").write_text(PLUGINS)
    (folder / "tiny.toml").write_text(DIVISION.format(entrants=json.dumps(entrants)) + more)
    return folder


def suite(cli, folder, *arguments, out="out", **how):
    env = SHARING_CORES | how.pop("env", {})
    line = "suite", "--division", "tiny.toml", "--out", out, *arguments
    done = cli(*line, cwd=folder, env=env, **how)
    if not done.returncode:
        done.json = json.loads((folder / out / "standings.json").read_text())
        done.scores = {row["entry"]: row for row in done.json["scores"]}
    return done


@pytest.fixture(scope="module")
def first(cli, small, tmp_path_factory):
    """The folder, and the standings with a copy and three cheats."""
    folder = prepared(tmp_path_factory.mktemp("suite"), small, ["gd", "nesterov", DITHERED])
    own = DITHERED.replace("det-dasha", "mine:Copy"), "mine:Gossips", "mine:Peeks", "mine:Late"
    return folder, suite(cli, folder, "--offline", "--method", *own)


def test_a_copy_of_a_built_in_method_gets_the_same_score(first):
    ours, copy = (
        first[1].scores[DITHERED.replace("det-dasha", n)] for n in ("det-dasha", "mine:Copy")
    )
    assert ours["reached"] == 2
    for measure in "bytes", "rounds", "rows":
        assert copy[measure] == ours[measure] > 0


@pytest.mark.parametrize("cheat", ["mine:Gossips", "mine:Peeks"])
def test_an_entrant_that_reads_other_clients_is_caught(first, cheat):
    folder, done = first
    assert done.scores[cheat]["bytes"] == done.scores[cheat]["reached"] == 0
    assert "caught: its iterates change" in done.json["showings"]["even"][cheat]["reason"]
    assert not list(folder.glob(f"out/runs/*/{cheat.replace(':', '-')}*"))


@pytest.mark.parametrize(("name", "status"), [("Gossips", 1), ("Peeks", 1), ("Plain", 0)])
def test_conform_catches_them_too(cli, first, name, status):
    done = cli("conform", "--method", f"mine:{name}", ranks=2, cwd=first[0], status=status)
    failed = [line for line in done.stdout.splitlines() if line.lower().startswith("fail")]
    assert sum("a rank for each" in line for line in failed) == status


def test_an_entrant_that_reads_them_only_late_is_caught(first):
    assert "] check of mine:Late: passed" in first[1].stderr
    assert "caught: its iterates" in first[1].json["showings"]["even"]["mine:Late"]["reason"]


def test_a_gap_that_grows_by_degrees_is_rounding():
    rounds = np.arange(60)
    norms, drift = 0.9**rounds, np.minimum(1e-17 * 5.0**rounds, 0.1)
    assert not parts_abruptly(norms, (norms + drift)[:50])
    assert not parts_abruptly(norms, norms + np.minimum(drift, 1e-10) + (rounds > 50))
    assert parts_abruptly(norms, norms + 1e-7 * (rounds > 50))


def test_standings_are_the_same_on_three_ranks(cli, first):
    folder, on_one = first
    shutil.copytree(folder / "out", folder / "three")  # the checks hold, and the runs must not
    on_three = suite(cli, folder, "--ranks", 3, out="three")
    for result in folder.glob("three/runs/*/gd-*.h5"):
        assert len(contents(result)["gd,repeat=0"]["bytes/uplink"]) == 3
    for entry, row in on_three.scores.items():
        for measure in "bytes", "rounds", "rows":
            assert row[measure] == on_one.scores[entry][measure]
            for workload, own in on_three.json["showings"].items():
                theirs = on_one.json["showings"][workload][row["entrant"]]["costs"]
                assert own[row["entrant"]]["costs"].get(measure) == theirs.get(measure)


@pytest.mark.slow
def test_every_built_in_entrant_passes_and_costs_the_same_on_three_ranks(cli, small, tmp_path):
    prepared(tmp_path, small, read_division("convex", None, None, []).entrants)
    one, three = (suite(cli, tmp_path, "--ranks", ranks).json["showings"] for ranks in (1, 3))
    for workload, own in one.items():
        for label, showing in own.items():
            assert not showing["reason"].startswith(("caught", "failed"))
            assert showing["bytes_by_repeat"] or workload == "absent"
            assert showing["bytes_by_repeat"] == three[workload][label]["bytes_by_repeat"]
            assert showing["costs"].get("rounds") == three[workload][label]["costs"].get("rounds")


def test_costs_are_those_of_the_result_files(first):
    folder, done = first
    [path] = folder.glob("out/runs/even/gd-*.h5")
    runs = [run for name, run in contents(path).items() if "trial=" not in name]
    [rounds] = {run["rounds"] for run in runs}
    costs = done.json["showings"]["even"]["gd"]["costs"]
    assert len(runs) == 3
    assert costs["bytes"] == runs[0]["client_bytes"].sum() + runs[0]["setup/client_bytes"]
    share = done.json["showings"]["even"]["gd"]["setup_share"]
    assert share == runs[0]["setup/client_bytes"] / costs["bytes"] > 0
    assert f" {share:.0%} " in done.stdout
    assert costs["rounds"] == runs[0]["messages/up"].sum() + runs[0]["setup/round_trips"]
    assert costs["rows"] == runs[0]["rows_read"].sum() / 61 >= rounds
    # Five hosts are three levels of a tree, which a round trip crosses twice, at 0.5 s a hop.
    assert 3 * costs["rounds"] < costs["slow"] < 3 * costs["rounds"] + 4 * costs["bytes"] / 1e3 + 5


def test_a_refusal_scores_nothing_there_and_is_explained(first):
    folder, done = first
    assert done.scores["nesterov"]["reached"] == 1
    assert "nesterov: refused: it needs every client" in done.stdout
    assert "Modelled seconds" in done.stdout
    assert not too_wide(done.stdout + done.stderr)
    with (folder / "out/costs.csv").open() as file:
        rows = {(row["workload"], row["entrant"]): row for row in csv.DictReader(file)}
    assert rows["absent", "nesterov"]["client_bytes"] == ""
    cost = done.json["showings"]["even"]["nesterov"]["costs"]["bytes"]
    assert float(rows["even", "nesterov"]["client_bytes"]) == cost


def test_an_entrant_that_starts_elsewhere_is_not_ranked(cli, first):
    folder = first[0]
    shutil.copytree(folder / "out", folder / "eased")
    done = suite(cli, folder, "--method", "mine:Eases", out="eased")
    assert done.stdout.count("move in the first round instead") == 2
    assert done.scores["mine:Eases"]["reached"] == 0


def test_a_crash_does_not_stop_the_rest(cli, first):
    folder = first[0]
    shutil.copytree(folder / "out", folder / "crash")
    done = suite(cli, folder, "--method", "mine:Crashes", out="crash")
    assert "mine:Crashes: failed: ZeroDivisionError: <b>five</b>" in done.stdout
    assert "gd on" not in done.stderr
    assert done.scores["gd"]["reached"] == 2
    assert "&lt;b&gt;five" in (folder / "crash/standings.html").read_text()


@pytest.mark.slow
def test_a_hung_entrant_is_ended(cli, small, tmp_path):
    prepared(tmp_path, small, ["gd"])
    line = "--method", "mine:Waits", "--time-limit", 20
    done = suite(cli, tmp_path, *line, env={"WAIT": "1000"})
    assert "mine:Waits: failed: it ran past --time-limit" in done.stdout
    assert suite(cli, tmp_path, *line).scores["mine:Waits"]["reached"] == 1


@pytest.mark.slow
def test_a_stopped_suite_goes_on_to_the_same_standings(cli, small, tmp_path):
    prepared(tmp_path, small, ["gd"])
    line = "--division", "tiny.toml", "--out", "out", "--method", "mine:Waits", "mine:Plain"
    with subprocess.Popen(
        OURS.command(0, "-m", "detmpi", "suite", *line),
        env=OURS.environment(WAIT="0.2", **SHARING_CORES),
        cwd=tmp_path,
    ) as running:
        try:
            wait_for((tmp_path / "waiting").exists)
            assert "another suite" in suite(cli, tmp_path, status=2).stderr
        finally:
            running.send_signal(signal.SIGINT)
        assert running.wait(60) == 75
    [path] = tmp_path.glob("out/runs/even/mine-Waits*.h5")
    assert 0 < len(contents(path)) < 3  # it stopped among the trials
    even = suite(cli, tmp_path, *line[4:]).json["showings"]["even"]
    assert even["mine:Waits"]["bytes_by_repeat"] == even["mine:Plain"]["bytes_by_repeat"] != []


@pytest.mark.slow
def test_only_what_has_changed_runs_again(cli, small, tmp_path, monkeypatch):
    prepared(tmp_path, small, ["gd"])

    def again():
        done = suite(cli, tmp_path, "--only", "even", "--method", "mine:Plain")
        ran = {name for name in ("gd", "mine:Plain") if f"{name} on even" in done.stderr}
        return ran, done.json["showings"]["even"]["mine:Plain"]["bytes_by_repeat"]

    def edit(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new, 1))

    both, before = again()
    assert both == {"gd", "mine:Plain"}
    assert again() == (set(), before)
    edit("mine.py", "scale = 1.0", "scale = 0.0001")
    assert again() == ({"mine:Plain"}, [None] * 3)
    edit("tiny.toml", "version = 1", "version = 2")
    assert again()[0] == both
    edit("small.svm", "\n1 ", "\n-1 ")
    assert again()[0] == both
    monkeypatch.setattr(records, "source_digest", lambda: "another")
    assert again()[0] == both


@pytest.mark.slow
def test_a_look_at_one_workload_keeps_its_runs(cli, small, tmp_path):
    prepared(tmp_path, small, ["gd"], 'wire = "float32"')  # which `absent` alone fixes
    assert "gd on even" in suite(cli, tmp_path, "--offline").stderr
    assert "gd on even" not in suite(cli, tmp_path, "--offline", "--only", "even").stderr


def test_an_answer_holds_only_under_its_key(tmp_path):
    card = records.Card.of(tmp_path, "mine:A", ["code", 1])
    card.prepare()
    card.result.touch()
    card.prepare()
    assert card.result.exists()  # to be resumed
    card.keep({"repeats": []})
    assert card.answer() == {"repeats": []}
    edited = records.Card.of(tmp_path, "mine:A", ["code", 2])
    assert edited.answer() is None
    edited.prepare()
    assert not card.result.exists()
    edited.keep({"fault": "failed", "may_pass": True})
    assert edited.answer() is card.answer() is None


@pytest.mark.parametrize(
    ("fault", "is_kept"),
    [
        ({"fault": "failed: it ran past --time-limit", "is_overdue": True}, True),
        ({"fault": "failed: cannot write a.h5: No space left on device"}, True),
        ({"fault": "failed: a.h5 is damaged"}, False),
    ],
)
def test_a_checkpoint_outlasts_a_fault_that_left_it_sound(tmp_path, fault, is_kept):
    card = records.Card.of(tmp_path, "gd", [])
    card.prepare()
    card.result.touch()
    card.keep(fault | {"may_pass": True})
    card.prepare()
    assert card.result.exists() == is_kept


def test_a_job_that_could_not_write_is_tried_again(tmp_path):
    (tmp_path / "file").touch()
    options = {"data": "synthetic:40", "clients": 2, "rounds": 1}
    errand = {"kind": "race", "entry": "gd", "code": "", "options": options}
    errand["result"] = str(tmp_path / "file/a.h5")
    found = referee.answer(errand, Group(), StopRequest())
    assert "cannot write" in found["fault"]
    assert found["may_pass"]


def test_a_workload_without_its_data_is_named_and_not_scored(cli, first, tmp_path):
    folder, before = first
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "tiny.toml").open("a") as file:
        file.write('[experiment.lost]\nclients = 4\ndata = "gone.svm"\n')
    done = suite(cli, tmp_path, "--offline")
    assert "Left out of the score: lost, as gone.svm is missing" in done.stdout
    assert done.scores["gd"]["bytes"] == before.scores["gd"]["bytes"] > 0


@pytest.mark.slow  # an empty cache has no kernels either
def test_missing_data_is_fetched_or_else_left_out(cli, small, tmp_path):
    more = "".join(f'[experiment.on-{n}]\nclients = 4\ndata = "{n}"\n' for n in ("a1a", "w1a"))
    prepared(tmp_path, small, ["gd"], more)
    (tmp_path / "mirror").mkdir()
    shutil.copy(small[0], tmp_path / "mirror/a1a")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    env = {"DETMPI_DATA": "", "XDG_CACHE_HOME": str(tmp_path / "cache"), "no_proxy": "127.0.0.1"}
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            done = suite(
                cli, tmp_path, "--mirror", f"http://127.0.0.1:{server.server_port}", env=env
            )
        finally:
            server.shutdown()
    assert "Left out of the score: on-w1a, as w1a is missing and could not be" in done.stdout
    assert list(done.json["workloads"]) == ["even", "absent", "on-a1a"]
    assert done.scores["gd"]["bytes"] == 1
    assert not done.json["is_whole"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--division network", "did you mean 'networks'"),
        ("--division convx", "did you mean 'convex'"),
        ("--size huge", "no size 'huge'"),
        ("--ranks 0", "above 0"),
        ("--method gd,target=0.5", "sets --target, which the workloads fix"),
        ("--method nowhere:Method", "cannot load nowhere:Method"),
    ],
)
def test_a_mistake_is_refused_before_any_run(cli, tmp_path, line, cause):
    assert cause in cli("suite", "--offline", *line.split(), cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.rglob("*.h5"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["gd"]', '"gd"', "entrants must be a list"),
        ('["gd"]', "[1]", "entrants must be a list"),
        ('["gd"]', "[]", "lists no entrants"),
        ("version = 1", "version = 2026-01-01", "version must be a number"),
        ("networks.slow", "network.slow", "did you mean 'networks'"),
        ("networks.slow", "networks.caught", "cannot be named caught"),
        ("networks.slow", "networks.traffic", "cannot be named traffic"),
    ],
)
def test_a_mistake_in_a_division_is_named(cli, tmp_path, old, new, cause):
    (tmp_path / "tiny.toml").write_text(DIVISION.format(entrants='["gd"]').replace(old, new))
    assert cause in suite(cli, tmp_path, "--offline", status=2).stderr


BOWL = """
import numpy as np

class Bowl:
    dimension, smoothness, curvatures = 2, 1.0, np.array([1, {}])
    def __init__(self, client):
        pass
    def value_and_gradient(self, x):
        return self.curvatures @ (x - 1) ** 2 / 2, self.curvatures * (x - 1)
"""


def alone_in_division(cli, folder, workload):
    """The costs of `gd` on this workload."""
    head = 'clients = 3\ntarget = 1e-2\n[suite]\nversion = 1\nentrants = ["gd"]\n[experiment.one]\n'
    (folder / "tiny.toml").write_text(head + workload)
    return suite(cli, folder, "--offline").json["showings"]["one"]["gd"]["costs"]


@pytest.mark.slow
def test_a_workload_may_bring_its_clients_and_its_goal_of_tuning(cli, tmp_path):
    rows = np.random.default_rng(0).normal(size=(60, 2))
    lines = [f"{a},{b},{n % 3},{n % 2}" for n, (a, b) in enumerate(rows)]
    (tmp_path / "sites.csv").write_text("\n".join(["a,b,site,label", *lines]))
    workload = 'data = "sites.csv"\npartition = "column:site"\ntune = 3\ntune_for = "rounds"'
    assert alone_in_division(cli, tmp_path, workload)["bytes"] > 0


@pytest.mark.slow
def test_an_edited_objective_runs_again(cli, tmp_path):
    def costs(flatness):
        (tmp_path / "bowl.py").write_text(BOWL.format(flatness))
        return alone_in_division(cli, tmp_path, 'problem = "bowl:Bowl"')

    round_one, flat_one = costs(1), costs(0.125)
    assert round_one["bytes"] < flat_one["bytes"]
    assert round_one["rows"] is not None


def made_up(**costs):
    """Standings from each entrant's bytes on each workload."""
    showings = {
        f"w{n}": {
            label: Showing(dict.fromkeys(["bytes", "rounds", "rows"], cost))
            if cost is not None
            else Showing(reason="missed")
            for label, cost in zip(costs, own, strict=True)
        }
        for n, own in enumerate(zip(*costs.values(), strict=True))
    }
    workloads = {name: {} for name in showings}
    labels = {label: label for label in costs}
    return Standings("d", 1, None, True, "0", {}, labels, [], workloads, {}, showings)


def test_the_score_is_the_mean_of_the_profile_over_log_tau():
    costs = {"a": [1, 30, None, None, 0], "b": [10, 10, 7, None, 5], "=c|": [500, 11, 8, None, 0]}
    standings, taus = made_up(**costs), np.geomspace(1, 100, 20_001)
    table = np.array([[math.inf if c is None else c for c in own] for own in costs.values()])
    for label, own in zip(costs, table, strict=True):
        shares = ((own < math.inf) & (own <= taus[:, None] * table.min(axis=0))).mean(axis=1)
        assert standings.score(label, "bytes") == pytest.approx(shares.mean(), abs=1e-4)
        [line] = [line for line in page.profile(standings, "bytes").lines if line.label == label]
        area = np.trapezoid(line.values["share"], np.log(line.values["ratio"])) / math.log(100)
        assert area == pytest.approx(shares.mean(), abs=1e-4)
    assert Standings.of_json(json.loads(tables.as_json(standings))) == standings
    assert "'=c|" in tables.scores_csv(standings)
    assert r"=c\|" in tables.as_markdown(tables.scores(standings))


def test_the_scores_mark_settings_and_the_caught(first):
    standings = Standings.of_json(first[1].json)
    rows = {row[0]: row[1:] for row in tables.scores(standings).rows}
    assert rows["mine:Peeks <"] == [*"----", "caught"]
    assert {"gd", "det-dasha+"} <= rows.keys()
    assert "det-dasha+" in [
        text.get_text() for text in page.ratios(standings).axes[0].get_yticklabels()
    ]


@pytest.mark.parametrize(("computing", "shown"), [(1.9, "1.0"), (0.001, "1.00")])
def test_a_modelled_score_has_fewer_decimals_the_more_of_it_was_measured(computing, shown):
    standings = made_up(a=[1])
    standings.networks["net"] = Link(0.5, 10, 10)
    costs = standings.showings["w0"]["a"].costs | {"net": 2}
    standings.showings["w0"]["a"] = Showing(costs, computing=computing)
    table = tables.scores(standings)
    assert (table.rows[0][4], table.is_best(0, 4), table.is_best(0, 1)) == (shown, False, True)


def test_profiles_are_of_the_leaders_and_the_users_best():
    standings = made_up(**{f"m{n}": [n + 1] for n in range(26)})
    standings.own.append("m25")
    labels = [line.label for line in page.profile(standings, "bytes").lines]
    assert labels == [f"m{n}" for n in (*range(7), 25)]
    [axes] = page.profiles(standings, ["bytes"]).axes
    assert min(min(line.get_ydata()) for line in axes.lines) == axes.get_ylim()[0] == 0


def test_a_miss_counts_as_infinite_in_the_median():
    def repeat(cost):
        traffic = {"compute": 1, "hops": 4, "up": cost, "down": 20}
        return {"bytes": cost, "setup_share": 0, "rounds": 2, "rows": 3, "traffic": traffic}

    miss, link = {"miss": "diverged"}, {"net": Link(0.5, 10, 10)}
    costs = Showing.of({"repeats": [repeat(10), miss, repeat(30)]}, link).costs
    assert (costs["bytes"], costs["net"]) == (30, 1 + 4 * 0.5 + (30 + 20) / 10)
    mostly = Showing.of({"repeats": [repeat(10), miss, miss]}, link)
    assert (mostly.costs, mostly.reason) == ({}, "diverged, in 2 of 3 repeats")


@pytest.mark.parametrize("size", ["small", "full"])
def test_the_convex_division_has_budgets_and_sound_entries(size):
    division = read_division("convex", size, None, [])
    for workload in division.workloads:
        assert {"rounds", "passes", "tune", "repeats"} <= workload.options.keys()
    for entry in entries(Config(method=division.entrants)):
        assert not {*entry.options, *entry.algorithm.traits.defaults} & {*division.fixed}


def test_the_manual_is_written_from_a_suites_folder(tmp_path, capsys):
    (tmp_path / "docs").mkdir()
    for name in "README.md", "docs/choosing.md":
        shutil.copy(ROOT / name, tmp_path / name)
    for cost in 7000, 4000:
        stored = tables.as_json(made_up(one=[1000, 1000], other=[cost, None]))
        (tmp_path / "standings.json").write_text(stored)
        bench_standings.main(tmp_path, tmp_path)
    choosing = (tmp_path / "docs/choosing.md").read_text()
    assert "| other | 4 kB | missed |" in choosing
    assert "| other | 7 kB" not in choosing
    assert "### w0" not in choosing
    readme = (tmp_path / "README.md").read_text()
    assert "| other | 0.349 |" in readme  # (1 − log 4/log 100)/2
    assert readme.endswith((ROOT / "README.md").read_text().partition("<!-- /standings -->")[2])
    assert (tmp_path / "docs/figures/suite.png").read_bytes().startswith(b"\x89PNG")
    assert "bytes of other over one: 4.00" in capsys.readouterr().out


def test_a_built_in_entrant_has_the_shortest_label_that_is_its_own():
    built_in = ["dane", "dane,everyone,mu=2", "ef21,whiten,tau=3", "ef21,tau=3", "gd,tau=1"]
    labels = labels_of(built_in, ["mine:M,beta=0.5"])
    assert list(labels.values()) == [
        *("dane", "dane,everyone", "ef21,whiten", "ef21,tau=3", "gd", "mine:M,beta=0.5")
    ]
