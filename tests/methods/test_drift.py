"""Proven steps make their Lyapunov function fall, exactly, on indefinite quadratics."""

import drift
import numpy as np
import pytest

from detmpi.compress.rand import Rand
from detmpi.core.operators import Dense
from detmpi.core.options import Values
from detmpi.core.tensors import Layout
from detmpi.methods.catalogue import METHODS
from detmpi.methods.rules import Case
from detmpi.problems.base import Problem

D, N, P = 4, 2, 0.3
CASES = [
    *((method, "identity") for method in ("marina", "dasha")),
    *(
        (method, shape)
        for method in ("det-marina", "det-cgd2-vr", "det-dasha")
        for shape in ("identity", "diag", "inverse")
    ),
]


class Quadratics(Problem):
    layout, clients = Layout.of_vectors(D), N
    gradients = last_loss = of = None

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        bases = np.linalg.qr(rng.normal(size=(N, D, D)))[0]
        values = np.exp(rng.normal(size=(N, 1, D)) * (seed % 3)) * rng.choice([1, 1, -1], (N, 1, D))
        self.hessians = list(bases * values @ bases.mT)
        self._bounds = bases * np.abs(values) @ bases.mT

    def smoothness(self, client):
        return Dense(self._bounds[client])


@pytest.fixture(scope="module")
def channel():
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport

    return Transport(Group(), "test", N)


def found(rule, case):
    rate = rule.find(case)
    return rate.gamma, rate.constants.get("momentum")


def top_drift(channel, method, shape, rule, seed, stretch=1.0):
    from detmpi.curvature.models import DenseCurvature

    problem, tau = Quadratics(seed), 1 + seed % 3
    curvature = DenseCurvature(problem, channel)
    case = Case(
        curvature,
        curvature.shape(shape),
        Rand(D, tau),
        Values({"p": P, "participation": 1, "batch": None}),
    )
    gamma, a = found(METHODS[method].rules[rule], case)
    step, choices = stretch * gamma * case.w.dense(), drift.sketches(D, tau)
    if "dasha" not in method:
        return drift.marina(problem.hessians, step, choices, P, swapped=method == "det-cgd2-vr")
    if method == "det-dasha" and rule == "theorem":
        return drift.dasha(problem.hessians, step, choices, a, 1 / a, (1 / a - 1) / N * step)
    kappa = 1 / (2 * a * (2 - a))
    q = (D / tau - 1) * np.diag(np.diag(step)) * (D / (D - 1) if shape == "inverse" else 1)
    return drift.dasha(problem.hessians, step, choices, a, kappa, 2 * a * kappa / N * q)


@pytest.mark.parametrize("rule", ["theorem", "sharp"])
@pytest.mark.parametrize(("method", "shape"), CASES)
def test_proven_steps_descend(channel, method, shape, rule):
    assert max(top_drift(channel, method, shape, rule, seed) for seed in range(18)) < 1e-12


@pytest.mark.parametrize("method", ["det-marina", "det-cgd2-vr", "det-dasha"])
def test_the_check_catches_a_larger_step(channel, method):
    assert max(top_drift(channel, method, "inverse", "sharp", s, 1.5) for s in range(18)) > 1e-4


def solved(channel, seed, smoothness, shape, rule):
    """The problem, its sketches, and the step's γ, momentum and W."""
    from detmpi.curvature.smoothness import curvature_for

    problem, tau = Quadratics(seed), 1 + seed % 3
    curvature = curvature_for(smoothness, problem, channel)

    def rate(w):
        return found(
            rule,
            Case(curvature, w, Rand(D, tau), Values({"p": P, "participation": 1, "batch": None})),
        )

    w = (
        curvature.optimal_shape(lambda w: rate(w)[0])
        if shape == "optimal"
        else curvature.shape(shape)
    )
    return problem, drift.sketches(D, tau), D / tau - 1, *rate(w), w.w


@pytest.mark.parametrize("smoothness", ["dense", "lowrank:1"])
@pytest.mark.parametrize("method", ["det-marina", "det-dasha"])
@pytest.mark.parametrize(
    ("shape", "whiten"), [("inverse", True), ("optimal", False), ("inverse", False)]
)
def test_whitened_optimal_and_matrix_free_steps_descend(channel, smoothness, method, shape, whiten):

    tops = []
    for seed in range(9):
        problem, choices, omega, gamma, a, w = solved(
            channel,
            seed,
            smoothness,
            shape,
            METHODS[method].rules["whitened" if whiten else "sharp"],
        )
        hessians, step = problem.hessians, gamma * w.dense()
        if whiten:
            back = w.halves()[0](np.eye(D)).T
            hessians, step = [back @ h @ back.T for h in hessians], gamma * np.eye(D)
        for stretched in step, 2.5 * step:
            if method == "det-marina":
                tops.append(drift.marina(hessians, stretched, choices, P))
                continue
            is_diagonal = not np.any(step - np.diag(np.diag(step)))
            q = omega * np.diag(np.diag(stretched)) * (1 if is_diagonal else D / (D - 1))
            kappa = 1 / (2 * a * (2 - a))
            tops.append(drift.dasha(hessians, stretched, choices, a, kappa, 2 * a * kappa / N * q))
    assert max(tops[::2]) < 1e-12
    assert max(tops[1::2]) > 1e-4


@pytest.mark.parametrize("method", ["diana", "ef21"])
def test_the_baselines_steps_descend(channel, method):

    tops = []
    for seed in range(18):
        rule = METHODS[method].rules["sharp" if method == "diana" else "theorem"]
        problem, choices, omega, gamma, a, _ = solved(channel, seed, "dense", "identity", rule)
        theta = 1 - np.sqrt(1 - a)
        for step in gamma, 4 * gamma:
            weight = step / (2 * theta) * (omega / N if method == "diana" else 1)
            tops.append(getattr(drift, method)(problem.hessians, step, choices, a, weight))
    assert max(tops[::2]) < 1e-12
    assert max(tops[1::2]) > 1e-4
