"""Every rule with a guarantee makes its method's Lyapunov function fall, on indefinite quadratics.

The drift is exact: tests/drift.py enumerates each round's random choices. A new rule is found and
checked by itself, and a new method with such a rule fails until `RECURSIONS` has its drift.
"""

from dataclasses import dataclass, replace
from functools import cache

import drift
import numpy as np
import pytest

import detmpi
from detmpi.comm.group import Group
from detmpi.comm.transport import Transport
from detmpi.compress import catalogue
from detmpi.compress.rand import Rand
from detmpi.config import Config
from detmpi.core import plugins
from detmpi.core.operators import Dense
from detmpi.core.options import Values
from detmpi.core.tensors import Layout
from detmpi.curvature.shapes import Shape
from detmpi.curvature.smoothness import curvature_for
from detmpi.methods.catalogue import METHODS
from detmpi.methods.rules import Case, Guarantee
from detmpi.problems.base import Problem

N, P = 2, 0.3
HORIZON, EPS2, GAP = 50, 0.1, 0.5  # K, ε² and Δ*, for the methods whose noise stays
ROUNDING, CLEARLY = 1e-12, 1e-4  # a drift below the first is none; one above the second is a rise


class Quadratics(Problem):
    """Hessians with eigenvalues of either sign."""

    layout, clients = Layout.of_shapes((4,)), N
    evaluate = of = None

    def __init__(self, seed):
        rng, d = np.random.default_rng(seed), self.dimension
        bases = np.linalg.qr(rng.normal(size=(N, d, d)))[0]
        values = np.exp(rng.normal(size=(N, 1, d)) * (seed % 3)) * rng.choice([1, 1, -1], (N, 1, d))
        self.row_hessians = (bases * values @ bases.mT)[:, None]  # as if each had one row
        self.bounds = bases * np.abs(values) @ bases.mT
        self.tau = 1 + seed % 3

    def smoothness(self, client):
        return Dense(self.bounds[client])


class Ridges(Quadratics):
    """f_i = mean ±½⟨a, x⟩² over its four rows, so the loss's second derivative has the size 1."""

    layout, bounds_rows = Layout.of_shapes((3,)), True

    def __init__(self, seed):
        rng, d = np.random.default_rng(seed), self.dimension
        self.rows = rng.normal(size=(N, 4, d)) * np.exp(rng.normal(size=d) * (seed % 3) / 2)
        signs = rng.choice([1, 1, 1, -1], (N, 4)) if seed % 2 else np.ones((N, 4))
        self.row_hessians = np.einsum("nr,nrs,nrt->nrst", signs, self.rows, self.rows)
        self.bounds = self.rows.mT @ self.rows / 4
        self.tau, self.downlink_tau = 2 + seed % 2, 1 + seed % 2

    def row_top(self, client, norm):
        return np.sum(norm.apply(self.rows[client]) * self.rows[client], axis=1).max()


@dataclass(frozen=True)
class Round:
    """One round of a method, in the coordinates of its messages."""

    rule: str
    step: np.ndarray  # D
    momentum: float | None
    hessians: list
    bounds: np.ndarray  # the L_i
    omega: float  # of the sketch alone
    q: float  # the chance that a client takes part
    choices: list  # a client's equally likely sketches
    down: list | None  # those of a compressed step
    batches: list | None  # each client's equally likely estimates of its Hessian


def gd(r):
    return drift.descent(r.hessians, r.step, r.down)


def cgd(r, swapped=False):
    """Theorem I.1 needs f to rise by at most this share of mean (f_i − min f_i) in a round."""
    geomean = np.linalg.det(r.step) ** (1 / len(r.step))
    share = min(1 / HORIZON, EPS2 * geomean / (4 * GAP))
    return drift.cgd(r.hessians, r.step, r.choices, r.bounds, share, swapped)


def marina(r, swapped=False):
    return drift.marina(r.hessians, r.step, r.choices, P, swapped, r.down, r.batches)


def dasha(r):
    """The clients' errors are measured in a diagonal norm above V(D)."""
    a, d, diagonal = r.momentum, len(r.step), np.diag(r.step)
    of_sketch = r.omega * (1 if np.array_equal(r.step, np.diag(diagonal)) else d / (d - 1))
    of_absence = np.linalg.eigvalsh(r.step / np.sqrt(np.outer(diagonal, diagonal)))[-1]
    norm = np.diag(diagonal) * (of_sketch / r.q + (1 / r.q - 1) * of_absence)
    kappa = 1 / (2 * a * (2 - a))
    return drift.dasha(r.hessians, r.step, r.choices, a, kappa, 2 * a * kappa / N * norm, r.down)


def det_dasha(r):
    if r.rule not in ("theorem", "printed"):
        return dasha(r)
    a = r.momentum  # the paper measures the clients' errors in the norm of D
    return drift.dasha(r.hessians, r.step, r.choices, a, 1 / a, (1 / a - 1) / N * r.step)


def _weight_of_shifts(r):
    return r.step[0, 0] / (2 * (1 - np.sqrt(1 - r.momentum)))


def diana(r):
    weight = _weight_of_shifts(r) * r.omega / N
    return drift.diana(r.hessians, r.step[0, 0], r.choices, r.momentum, weight)


def ef21(r):
    return drift.ef21(r.hessians, r.step[0, 0], r.choices, r.momentum, _weight_of_shifts(r))


# Each method's own drift, and the extensions that it models.
RECURSIONS = {
    "gd": (gd, {"downlink"}),
    "det-gd": (gd, {"downlink"}),
    "dcgd": (cgd, set()),
    "det-cgd": (cgd, set()),
    "det-cgd2": (lambda r: cgd(r, swapped=True), set()),
    "marina": (marina, {"downlink", "participation", "batch"}),
    "det-marina": (marina, {"downlink", "participation", "batch"}),
    "det-cgd2-vr": (lambda r: marina(r, swapped=True), {"downlink", "participation", "batch"}),
    "dasha": (dasha, {"downlink", "participation"}),
    "det-dasha": (det_dasha, {"downlink", "participation"}),
    "diana": (diana, set()),
    "ef21": (ef21, set()),
}


@cache
def transport():
    """One for all cases, since MPI has a limited number of communicators."""
    return Transport(Group(), "test", N)


def proven_round(problem, method, name, shape, used, smoothness):
    """At the step that the rule `name` finds."""
    rules, d, tau = METHODS[method].rules, problem.dimension, problem.tau
    q = 0.5 if "participation" in used else 1
    batch = 1 if "batch" in used else None
    downlink = Rand(d, problem.downlink_tau) if "downlink" in used else None
    options = {"p": P, "participation": q, "batch": batch, "rounds": HORIZON, "eps2": EPS2}
    curvature = curvature_for(smoothness, problem, transport())
    curvature.gap = lambda: GAP  # an indefinite quadratic has no minimum

    def case_for(w):
        return Case(curvature, w, Rand(d, tau), Values(options), None, downlink)

    if shape == "optimal":
        case = case_for(curvature.optimal_shape(lambda w: rules[name].find(case_for(w)).gamma))
    else:
        case = case_for(curvature.shape(shape))
    rate = rules[name].find(case)
    gamma = rate.gamma
    if rules[name].guarantee is Guarantee.UP_TO_THEOREM:
        gamma = min(gamma, rules["theorem"].find(case).gamma)

    w, row_hessians = case.w.dense(), problem.row_hessians
    if name == "whitened":
        back = case.w.halves()[0](np.eye(d)).T
        w, row_hessians = np.eye(d), back @ row_hessians @ back.T
    choices = drift.sketches(d, tau)
    if q < 1:  # absent as often as present
        choices = [s / q for s in choices] + [0 * s for s in choices]
    return Round(
        rule=name,
        step=gamma * w,
        momentum=rate.constants.get("momentum"),
        hessians=list(row_hessians.mean(axis=1)),
        bounds=problem.bounds,
        omega=d / tau - 1,
        q=q,
        choices=choices,
        down=drift.sketches(d, downlink.tau) if downlink else None,
        batches=list(row_hessians) if batch else None,
    )


def top_drifts(cases, method, rule, stretch, used=(), smoothness="dense"):
    """The largest over these (problem, shape) at the rule's step, and at `stretch` times that."""
    if method not in RECURSIONS:
        pytest.fail(f"{method}'s rule {rule} is untested: add its drift to RECURSIONS")
    recursion, modelled = RECURSIONS[method]
    if untested := set(used) - modelled:
        pytest.fail(f"{method}'s rule {rule} is untested with {untested}, which its drift lacks")
    rounds = [proven_round(p, method, rule, shape, used, smoothness) for p, shape in cases]
    beyond = [replace(r, step=stretch * r.step) for r in rounds]
    return max(map(recursion, rounds)), max(map(recursion, beyond))


def shapes_of(method, rule):
    has_matrix = METHODS[method].traits.matrix_step or rule == "whitened"
    return ["identity", "diag", "inverse"] if has_matrix else ["identity"]


def quadratics(shape, count):
    return [(Quadratics(seed), shape) for seed in range(count)]


def ridges(method, count):
    is_matrix = METHODS[method].traits.matrix_step
    shapes = ["inverse", "diag", "inverse"] if is_matrix else ["identity"] * 3
    return [(Ridges(seed), shapes[seed % 3]) for seed in range(count)]


PROVEN = [
    (method, name)
    for method in METHODS
    for name, rule in METHODS[method].rules.items()
    if rule.guarantee not in (Guarantee.NONE, Guarantee.SAFEGUARD)  # see test_safeguard.py
]
IN_EVERY_SHAPE = [
    (method, rule, shape) for method, rule in PROVEN for shape in shapes_of(method, rule)
]
# Whatever a rule claims to cover: each extension by itself, and all at once.
EXTENDED = [
    (method, rule, used)
    for method, rule in PROVEN
    if (covers := METHODS[method].rules[rule].covers)
    for used in dict.fromkeys([*((one,) for one in covers), covers])
]


# Half as much again is too large a step, except for these rules, which need this factor.
CAUTIOUS = {("dasha", "theorem"): 3, ("dasha", "printed"): 3, ("diana", "theorem"): 16}


@pytest.mark.parametrize(("method", "rule", "shape"), IN_EVERY_SHAPE)
def test_a_proven_step_descends_and_a_larger_one_is_caught(method, rule, shape):
    stretch = CAUTIOUS.get((method, rule), 1.5)
    at_step, beyond = top_drifts(quadratics(shape, 18), method, rule, stretch)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


def random_shape(seed, d):
    """A diagonal, a dense matrix far from I or near it, or a function that disturbs L⁻¹."""
    rng = np.random.default_rng(100 + seed)
    factor = rng.normal(size=(d, d + 1)) * np.exp(rng.normal(size=(d, 1)) * (seed % 2))
    w = factor @ factor.T
    forms = w.diagonal(), w, np.eye(d) + w / w.trace() / 4, lambda L: np.linalg.inv(L + w / 10)
    return Config(shape=forms[seed % 4]).shape[0]


def with_users_shapes(kind, count):
    return [(kind(seed), random_shape(seed, kind(seed).dimension)) for seed in range(count)]


@pytest.mark.parametrize(
    ("method", "rule"), [(m, r) for m, r in PROVEN if len(shapes_of(m, r)) > 1]
)
def test_a_users_shape_needs_no_proof_of_its_own(method, rule):
    at_step, beyond = top_drifts(with_users_shapes(Quadratics, 24), method, rule, 1.5)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


@pytest.mark.parametrize(
    ("method", "rule", "used"),
    [(m, r, used) for m, r, used in EXTENDED if len(shapes_of(m, r)) > 1 and len(used) > 1],
    ids=str,
)
def test_nor_does_it_under_all_that_its_rule_covers(method, rule, used):
    at_step, beyond = top_drifts(with_users_shapes(Ridges, 4), method, rule, 3, used)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


@pytest.mark.parametrize("smoothness", ["dense", "lowrank:1"])
@pytest.mark.parametrize("method", ["det-marina", "det-dasha"])
@pytest.mark.parametrize(
    ("rule", "shape"), [("whitened", "inverse"), ("sharp", "optimal"), ("sharp", "inverse")]
)
def test_optimal_and_matrix_free_steps_do_too(smoothness, method, rule, shape):
    at_step, beyond = top_drifts(quadratics(shape, 9), method, rule, 2.5, smoothness=smoothness)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


@pytest.mark.parametrize(("method", "rule", "used"), EXTENDED, ids=str)
def test_a_rule_descends_under_all_that_it_covers(method, rule, used):
    at_step, beyond = top_drifts(ridges(method, 6), method, rule, 3, used)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


@pytest.mark.parametrize("method", ["det-marina", "det-dasha"])
@pytest.mark.parametrize("rule", ["sharp", "whitened"])
def test_matrix_free_rules_do_too(method, rule):
    used = METHODS[method].rules[rule].covers
    at_step, _ = top_drifts(ridges(method, 3), method, rule, 1, used, "lowrank:1")
    assert at_step < ROUNDING


class Unbounded(detmpi.Sketch):
    """Importance sampling's V, for set-up to find a Q by itself."""

    def fit(self, L, W):
        self.q = np.sqrt(np.diag(L) * np.diag(W)) / np.sqrt(np.diag(L) * np.diag(W)).sum()

    def variance(self, a):
        return (np.diag(np.diag(a) / self.q) - a) / self.tau

    def encode(self, vectors, draw):
        return vectors

    decode = encode


def importance_drifts(seed, method, used=(), smoothness="dense", name="importance"):
    """At the sharp step and at 1.5 times that. W is a named shape, or any random matrix."""
    problem, rng = (Ridges if used else Quadratics)(seed), np.random.default_rng(seed)
    curvature = curvature_for(smoothness, problem, transport())
    d, tau = problem.dimension, 1 if used else 1 + seed % 2
    half = rng.normal(size=(d, d)) * np.exp(rng.normal(size=(d, 1)))
    named = [*map(curvature.shape, ["inverse", "diag", "identity"])]
    shape = [*named, Shape("random", Dense(half @ half.T + 0.1 * np.eye(d)))][seed // 2 % 4]
    sketch, present = catalogue.build(name, d, tau, N), 0.5 if "participation" in used else 1
    sketch.adopt(sketch.learn(curvature.mean(), shape.w))
    options = Values({"p": P, "participation": present, "batch": 1 if "batch" in used else None})
    case = Case(curvature, shape, sketch, options, None, sketch if "downlink" in used else None)
    rate = METHODS[method].rules["sharp"].find(case)

    w, hessians = shape.w.dense(), list(problem.row_hessians.mean(axis=1))
    q = np.sqrt(np.diag(w) * np.diag(problem.bounds.mean(axis=0)))
    q, own = q / q.sum(), drift.with_replacement(q / q.sum(), tau)
    choices, down = own, own if "downlink" in used else None
    if present < 1:
        choices = drift.Weighted([*(2 * s for s in own), 0 * own[0]], [*own.chances / 2, 0.5])
    norm = case.diagonal_variance().dense()
    if name == "importance" and not used:
        np.testing.assert_allclose(norm, np.diag(np.diag(w) / (tau * q)))
        assert sketch.omega == pytest.approx(1 / (tau * q.min()))

    def at(gamma):
        if method != "det-dasha":
            batches = list(problem.row_hessians) if "batch" in used else None
            return drift.marina(hessians, gamma * w, choices, P, "cgd2" in method, down, batches)
        a = rate.constants["momentum"]
        kappa = 1 / (2 * a * (2 - a))
        weighed = 2 * a * kappa / N * gamma * norm
        return drift.dasha(hessians, gamma * w, choices, a, kappa, weighed, down)

    return at(rate.gamma), at(1.5 * rate.gamma)


@pytest.mark.parametrize("smoothness", ["dense", "lowrank:1"])
@pytest.mark.parametrize("method", ["det-marina", "det-dasha", "det-cgd2-vr"])
def test_importance_descends_and_a_larger_step_is_caught(method, smoothness):
    at_step, beyond = np.max([importance_drifts(s, method, (), smoothness) for s in range(16)], 0)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


@pytest.mark.parametrize("method", ["det-marina", "det-dasha"])
def test_importance_descends_under_all_that_a_rule_covers(method):
    covers = METHODS[method].rules["sharp"].covers
    for used in *((one,) for one in covers), covers:
        assert max(importance_drifts(seed, method, used)[0] for seed in range(0, 8, 2)) < ROUNDING


@pytest.mark.parametrize("used", [(), ("downlink", "participation")], ids=str)
def test_dasha_descends_with_a_stated_variance_and_no_stated_bound(used):
    name = plugins.reference_to(Unbounded)
    drifts = [importance_drifts(seed, "det-dasha", used, name=name) for seed in range(16)]
    at_step, beyond = np.max(drifts, axis=0)
    assert at_step < ROUNDING
    assert beyond > CLEARLY


def test_a_guarantee_without_its_own_drift_fails():
    with pytest.raises(pytest.fail.Exception, match="nesterov's rule theorem is untested"):
        top_drifts(ridges("nesterov", 1), "nesterov", "theorem", 1)
    with pytest.raises(pytest.fail.Exception, match=r"untested with .*batch"):
        top_drifts(ridges("dasha", 1), "dasha", "sharp", 1, used=["batch"])
