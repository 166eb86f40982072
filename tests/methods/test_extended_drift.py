"""The exact drift with a compressed step, absent clients and minibatches, alone and together."""

import drift
import numpy as np
import pytest

from detmpi.compress.rand import Rand
from detmpi.core.operators import Dense
from detmpi.core.options import Values
from detmpi.core.tensors import Layout
from detmpi.curvature.smoothness import curvature_for
from detmpi.methods.catalogue import METHODS
from detmpi.methods.rules import Case
from detmpi.problems.base import Problem

D, N, ROWS, P = 3, 2, 4, 0.3


class Ridges(Problem):
    """f_i = mean ±½⟨a, x⟩² over its rows, so the loss's second derivative has the size 1."""

    layout, clients, bounds_rows = Layout.of_vectors(D), N, True
    gradients = of = None

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.rows = rng.normal(size=(N, ROWS, D)) * np.exp(rng.normal(size=D) * (seed % 3) / 2)
        signs = rng.choice([1, 1, 1, -1], (N, ROWS)) if seed % 2 else np.ones((N, ROWS))
        self.of_rows = np.einsum("nr,nrs,nrt->nrst", signs, self.rows, self.rows)

    def smoothness(self, client):
        return Dense(self.rows[client].T @ self.rows[client] / ROWS)

    def row_top(self, client, norm):
        return np.sum(norm.apply(self.rows[client]) * self.rows[client], axis=1).max()


@pytest.fixture(scope="module")
def channel():
    from detmpi.comm.group import Group
    from detmpi.comm.transport import Transport

    return Transport(Group(), "test", N)


def top_drifts(channel, method, rule, used, seed, smoothness="dense"):
    """At the rule's step, and at three times that."""
    problem, tau, algorithm = Ridges(seed), 2 + seed % 2, METHODS[method]
    q, batch = 0.5 if "participation" in used else 1, 1 if "batch" in used else None
    shape = ["inverse", "diag", "inverse"][seed % 3] if algorithm.traits.matrix_step else "identity"
    curvature = curvature_for(smoothness, problem, channel)
    options = Values({"p": P, "participation": q, "batch": batch})
    compressed_step = Rand(D, 1 + seed % 2) if "downlink" in used else None
    case = Case(curvature, curvature.shape(shape), Rand(D, tau), options, None, compressed_step)
    rate, w, of_rows = algorithm.rules[rule].find(case), case.w.dense(), problem.of_rows
    if rule == "whitened":
        back = case.w.halves()[0](np.eye(D)).T
        w, of_rows = np.eye(D), back @ of_rows @ back.T
    hessians, choices = list(of_rows.mean(axis=1)), drift.sketches(D, tau)
    if q < 1:  # absent as often as present
        choices = [s / q for s in choices] + [0 * s for s in choices]
    down = compressed_step and drift.sketches(D, compressed_step.tau)
    for step in rate.gamma * w, 3 * rate.gamma * w:
        if algorithm.family == "cgd":
            yield drift.descent(hessians, step, down)
        elif algorithm.family == "marina":
            swapped, batches = algorithm.traits.clients_apply_step, batch and list(of_rows)
            yield drift.marina(hessians, step, choices, P, swapped, down, batches)
        else:
            a, diagonal = rate.constants["momentum"], np.diag(step)
            own = (D / tau - 1) * (1 if np.array_equal(step, np.diag(diagonal)) else D / (D - 1))
            above = np.linalg.eigvalsh(step / np.sqrt(np.outer(diagonal, diagonal)))[-1]
            norm, kappa = np.diag(diagonal) * (own / q + (1 / q - 1) * above), 1 / (2 * a * (2 - a))
            yield drift.dasha(hessians, step, choices, a, kappa, 2 * a * kappa / N * norm, down)


# Whatever a rule claims to cover: each extension by itself, and all at once.
CLAIMS = [
    (method, name, used)
    for method, algorithm in METHODS.items()
    for name, rule in algorithm.rules.items()
    for used in dict.fromkeys([*((one,) for one in rule.covers), rule.covers])
    if used
]


@pytest.mark.parametrize(("method", "rule", "used"), CLAIMS, ids=str)
def test_a_rule_descends_under_all_that_it_covers(channel, method, rule, used):
    drifts = [list(top_drifts(channel, method, rule, used, seed)) for seed in range(6)]
    at_step, beyond = np.max(drifts, axis=0)
    assert at_step < 1e-12
    assert beyond > 1e-4


@pytest.mark.parametrize("method", ["det-marina", "det-dasha"])
@pytest.mark.parametrize("rule", ["sharp", "whitened"])
def test_matrix_free_rules_do_too(channel, method, rule):
    used = METHODS[method].rules[rule].covers
    for seed in range(3):
        assert next(top_drifts(channel, method, rule, used, seed, "lowrank:1")) < 1e-12
