"""The safeguard's theorem under planners of no use, and which runs are marked as proven."""

from itertools import pairwise
from math import isnan

import numpy as np
import pytest
from safeguard import PLANNERS, Logistic, faults, misled, watch

import detmpi
from detmpi.compress.upper_bound import UpperBound
from detmpi.methods.algorithm import Algorithm
from detmpi.methods.quasi_newton import DetQn
from detmpi.methods.rules import Guarantee
from detmpi.optim.safeguard import Safeguard

BAD = PLANNERS | {
    "nan": lambda move, _: np.full(len(move), np.nan),
    "huge": lambda move, _: np.full(len(move), 1e308),
}
JOB = {"penalty": "l2", "weights": "rows", "reg": 0.05, "clients": 3, "rounds": 3000}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def obeying(rows, labels, entry, **options):
    """The anchors of a run that reaches its target and breaks no claim."""
    options = JOB | {"target": 1e-5} | options
    f = Logistic(rows, labels, options["reg"])
    [(run, trail)] = watch(f, data=(rows, labels), method=entry, **options)
    assert run.status == "converged"
    assert run.loss == pytest.approx(f(np.zeros(rows.shape[1]))[0] - f.most_fall, abs=1e-3)
    assert not faults(f, trail)
    return trail.anchors


@pytest.mark.parametrize("planner", BAD)
@pytest.mark.parametrize("entry", ["det-qn", "lbfgs,safeguard"])
def test_any_planner_reaches_the_target_within_the_bound(small, entry, planner):
    anchors = obeying(*small[1:], misled(entry, BAD[planner]))
    assert any(anchor.steps for anchor in anchors)


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        ("det-qn,warm=false,sketch=top,downlink=top,tau=1", {}),
        ("det-qn", {"participation": 0.6, "partition": "dirichlet:0.5"}),
        slow("det-qn,hessian=false", {}),
        slow("det-qn,sketch=rand,downlink=rand,tau=2", {}),
        slow("det-qn,sketch=natural,downlink=qsgd:1", {}),
        slow("det-qn", {"exchange": "relay"}),
        slow("det-qn", {"exchange": "peers"}),
        slow("det-qn", {"wire": "float32"}),
        slow("det-qn", {"step_multiplier": 1e6}),
        slow("lbfgs,safeguard,sketch=dither:2,downlink=dither:2", {}),
    ],
)
@pytest.mark.parametrize("planner", ["still", slow("uphill"), slow("random")])
def test_the_bound_holds_with_other_options(small, planner, entry, options):
    obeying(*small[1:], misled(entry, BAD[planner]), **options)


def test_the_bound_holds_across_a_new_start(small):
    _, rows, labels = small
    rows = rows.copy()
    rows[21:, 0] *= 100  # so that client 0 misjudges the column
    f, entry = Logistic(rows, labels, JOB["reg"]), misled("det-qn", BAD["still"])
    options = JOB | {"rounds": 150, "partition": "contiguous"}
    [(_, trail)] = watch(f, data=(rows, labels), method=entry, **options)
    assert sum(not anchor.size for anchor in trail.anchors) == 1
    assert not faults(f, trail)


def test_a_mark_takes_ten_points_of_a_planner_that_stands_still(small):
    anchors = obeying(*small[1:], misled("det-qn", BAD["still"]))
    assert [anchor.marks for anchor in anchors].count(anchors[-1].marks - 1) == 10


def test_a_lone_clients_error_is_rounded_up_and_a_refinement_shrinks_it(small):
    entry = misled("lbfgs,safeguard,sketch=rand,tau=1,shape=local", BAD["still"])
    anchors = obeying(*small[1:], entry, clients=1)
    assert all(a.miss <= a.error <= 2 * a.miss for a in anchors if a.miss > 1e-12)
    refined = [(a, b) for a, b in pairwise(anchors) if a.acts and not a.steps and a.miss > 1e-9]
    assert refined
    assert all(b.error < 2 * a.error / 7700 for a, b in refined)


def test_lambda_allows_for_the_error_of_each_new_point(small, monkeypatch):
    allowed, compare = [], Safeguard.compare

    def noting(guard, s, y, error):
        allowed.append(error)
        compare(guard, s, y, error)

    monkeypatch.setattr(Safeguard, "compare", noting)
    anchors = obeying(*small[1:], "det-qn,warm=false")
    assert 0 < anchors[-1].error in allowed


def test_the_checker_finds_a_false_bound_on_the_error(small, monkeypatch):
    _, rows, labels = small
    monkeypatch.setattr(UpperBound, "decode", lambda self, messages, draw: 0.0 * messages)
    f = Logistic(rows, labels, JOB["reg"])
    [(_, trail)] = watch(f, data=(rows, labels), method="det-qn", **JOB | {"rounds": 6})
    assert "e bounds the error" in faults(f, trail)


def test_a_bound_travels_as_the_next_power_of_two():
    bounds, sketch = np.array([[0, 1e-300, 0.3, 1, 1.01, 2.0**127, 2e38, np.nan]]), UpperBound(8)
    sent = sketch.encode(bounds, None)
    assert sent.nbytes == 8
    assert sketch.decode(sent, None).tolist() == [
        [0, 2.0**-126, 0.5, 1, 2, 2.0**127, np.inf, np.inf]
    ]


def test_lambda_learns_from_the_planners_points(small):
    anchors = obeying(*small[1:], "lbfgs,safeguard")
    assert not any(anchor.acts for anchor in anchors)
    assert anchors[-1].ell > 2 * anchors[0].ell


@pytest.mark.parametrize("shape", ["local-scaled", slow("optimal")])
def test_a_resumed_run_keeps_its_safeguard_and_its_proof(small, train, tmp_path, shape):
    # So long a first move is cut ten times and more, during which the safeguard steps in.
    job = {"data": small[0], "method": "det-qn,hessian=false", "shape": shape, "clients": 3}
    job |= {"step_multiplier": 1e15}
    [whole] = train(**job, rounds=14).values()
    train(**job, rounds=9, out=tmp_path / "cut.h5")
    [resumed] = train(**job, rounds=14, out=tmp_path / "cut.h5", resume=True).values()
    assert resumed["step_over_proven"] == 0
    assert whole["loss"][8] == whole["loss"][0] > whole["loss"][-1]
    np.testing.assert_array_equal(resumed["loss"], whole["loss"])


def test_without_it_a_planner_that_stands_still_gets_nowhere(small, train):
    entry = misled("det-qn,safeguard=false,warm=false", BAD["still"])
    [run] = train(data=small[0], method=entry, rounds=30).values()
    assert np.ptp(run["loss"]) == 0


def waiting(f=1.0, g=1.0, error=0.0, points=8):
    """After that many points at which nothing changed."""
    guard = Safeguard()
    guard.start()
    for _ in range(1 + points):
        guard.see(f, np.array([g]), error)
    return guard


def test_a_mark_needs_a_fall_of_the_least_bound_squared_over_eight_lambda():
    for fall, marks in (0.2499, 0), (0.25, 1):
        guard = waiting(f=4.0, g=3.0, error=1.0, points=0)  # λ = 4²/(2·4)
        guard.see(4.0, np.array([1.5]), 0.5)  # u = 2
        guard.see(4.0 - fall, np.array([9.0]), 0.0)
        assert (guard.ell, guard.marks) == (2, marks)


def test_a_loss_near_zero_does_not_inflate_the_first_lambda():
    assert waiting(f=1e-9, g=2.0, points=0).ell == 2


def test_a_safe_step_waits_for_a_good_gradient_and_a_precise_link():
    g = np.array([4.0])
    assert not waiting(g=4.0, error=1.01).safe_move(g, True).any()
    assert not waiting(g=4.0, error=1.0).safe_move(g, False).any()
    guard = waiting(g=4.0, error=1.0)  # λ = 5²/2
    assert guard.safe_move(g, True) == -4 / 12.5
    for _ in range(2):  # only the step that failed doubles λ
        guard.see(1.0, g, None)
    assert (guard.ell, guard.error) == (25, 1)


def test_lambda_rises_only_to_a_curvature_that_the_errors_cannot_explain():
    guard, s = waiting(error=1.0), np.array([0.5])  # λ = 2
    for y, ell in (3.5, 2), (np.inf, 2), (np.nan, 2), (5.0, 4):
        guard.compare(s, np.array([y]), 2.0)
        assert guard.ell == ell


def test_it_rests_once_rises_that_the_search_lets_pass_could_hide_a_safe_step():
    for points, acts in (7, False), (8, True), (19, True), (21, False):
        guard = waiting(points=0)  # λ = ½, so a mark needs a fall of ‖g‖²/4
        for _ in range(points):
            guard.see(1.0, np.array([8e-12**0.5]), 0.0)
        assert guard.is_acting == acts


class Unstated(detmpi.Sketch):
    def encode(self, vectors, draw):
        return vectors

    def decode(self, messages, draw):
        return messages


class Stated(Unstated):
    omega = 0.0


@pytest.mark.parametrize(
    ("entry", "options", "is_proven"),
    [
        ("det-qn", {}, True),
        ("det-qn,shape=identity", {"step_multiplier": 50}, True),
        ("det-qn,downlink=top", {"participation": 0.5, "tune": 3, "target": 0.1}, True),
        ("det-qn,safeguard=false", {}, False),
        ("det-qn", {"smoothness": "estimate"}, False),
        ("det-qn", {"wire": "bfloat16", "exchange": "relay"}, False),
        ("det-qn", {"downlink": Stated}, True),
        ("det-qn", {"downlink": Unstated}, False),
        ("lbfgs", {}, False),
        ("lbfgs,safeguard", {}, True),
        ("lbfgs,safeguard", {"problem": "mlp"}, False),
        ("lbfgs,safeguard", {"wire": "float16"}, False),
        ("lbfgs,safeguard", {"downlink": Unstated}, False),
    ],
)
def test_which_runs_are_proven(small, train, entry, options, is_proven):
    runs = train(data=small[0], method=entry, clients=2, rounds=8, **options).values()
    for run in runs:
        assert run["step_over_proven"] == 0 if is_proven else isnan(run["step_over_proven"])
        assert not run["bounded"]


def test_the_report_marks_only_the_run_without_it(small, cli, tmp_path):
    out, entries = tmp_path / "out.h5", ["lbfgs", "lbfgs,safeguard", "det-qn"]
    cli("run", "--data", small[0], "--rounds", 5, "--method", *entries, "--out", out)
    marked = [line for line in cli("report", out).stdout.splitlines() if "no guarantee" in line]
    assert [line.split()[:2] for line in marked] == [["lbfgs", "safeguard=False"]]


def test_a_subclass_keeps_the_proof_only_while_it_is_the_same_method():
    class Lax(Safeguard):
        def see(self, f, g, error): ...

    def guarantee(**members):
        return Algorithm("mine", type("Mine", (DetQn,), members)).rules["theorem"].guarantee

    assert guarantee(warm=detmpi.Parameter(False)) is Guarantee.SAFEGUARD
    assert guarantee(guard=detmpi.Part(Safeguard(), "server")) is Guarantee.SAFEGUARD
    assert guarantee(guard=detmpi.Part(Lax(), "server")) is Guarantee.NONE
    assert guarantee(steps_back=property(lambda self: True)) is Guarantee.NONE
    assert guarantee(direction=lambda self, net: self.x) is Guarantee.NONE
