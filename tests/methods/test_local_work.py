"""`net.local`, as a plug-in uses it, against differences of `net.gradients`."""

import numpy as np
import pytest

import detmpi
from detmpi.core.errors import InputError, PluginError
from detmpi.methods import solver

PROBLEMS = [
    {"problem": "logistic", "intercept": True, "weights": "rows"},
    {"problem": "least-squares"},
    {"problem": "softmax", "intercept": True},
]
ROWS = np.array([21, 20, 20])


@pytest.fixture
def inside(small, train):
    """Gives what `look(net, x)` finds in a method's first round, and the run."""

    def run(look, **options):
        found = []

        class Looks(detmpi.Method, smoothness=False, compressed=False, tosses_coin=False):
            def start(self, net):
                pass

            def round(self, net):
                found.append(look(net, np.cos(np.arange(len(self.x))) / 3))

        given = {"data": small[0], "penalty": "l2", "reg": 0.01} | options
        [result] = train(method=Looks, clients=3, rounds=1, **given).values()
        return found[0] if found else None, result

    return run


def gradients(net, x):
    return net.gradients(x) / net.local.factors


def hessians(net, x):
    steps = 1e-5 * np.eye(len(x))
    return np.stack([gradients(net, x + e) - gradients(net, x - e) for e in steps], 1) / 2e-5


@pytest.mark.parametrize("way", ["direct", "sparse", "iterative", "gradients alone"])
@pytest.mark.parametrize("options", PROBLEMS, ids=lambda options: options["problem"])
def test_each_answer_solves_its_equation(way, options, inside, monkeypatch):
    if way == "sparse":
        monkeypatch.setattr("detmpi.problems.linear.hessian._DENSE_SHARE", 2)
    elif way == "iterative":
        monkeypatch.setattr(solver, "LARGEST_DIRECT", 0)
    elif way == "gradients alone":
        monkeypatch.setattr("detmpi.problems.linear.models.Linear.has_hessian", False)

    def look(net, x):
        local, exact = net.local, hessians(net, x)
        v, damping = np.sin(np.arange(3 * len(x))).reshape(3, -1) / 9, np.linspace(0.1, 1, len(x))
        step, z = local.newton_steps(x, v, damping), local.minimisers(x, v, damping, passes=500)
        errors = [
            local.hessian_products(x, v) - np.einsum("ijk,ik->ij", exact, v),
            np.einsum("ijk,ik->ij", exact, step) + damping * step - v,
            gradients(net, z) + v + damping * (z - x),
            local.minimisers(x, v[0], damping, server=True, passes=500) - z[0],
        ]
        if way != "gradients alone":
            errors.append(local.hessian_diagonals(x) - np.einsum("ijj->ij", exact))
        return [np.abs(error).max() for error in errors]

    assert max(inside(look, **options)[0]) < 1e-5


def test_the_usual_damping_is_half_a_rows_trace_in_each_columns_unit(inside, small):
    rows = small[1][: ROWS[0]]
    counts = np.count_nonzero(rows, axis=0)
    squares = np.sum(rows**2, axis=0) / counts
    squares[counts < len(rows) / 2] = np.median(squares)
    found, _ = inside(
        lambda net, x: net.local.dampings(x, server=True),
        problem="least-squares",
        partition="contiguous",
    )
    np.testing.assert_allclose(found, np.sum(rows**2 / squares) / (2 * ROWS[0] ** 2) * squares)


def test_the_nonconvex_penalty_enters_by_a_parabola_above_it(inside):
    def look(net, x):
        return x, net.local.hessian_diagonals(x, server=True)

    (x, bare), _ = inside(look, reg=0.0)
    (_, found), _ = inside(look, penalty="nonconvex", reg=0.5)
    np.testing.assert_allclose(found - bare, 1 / (1 + x**2) ** 2)


@pytest.mark.parametrize(
    ("look", "direct", "rows"),
    [
        (lambda net, x: net.local.hessian_products(x, x), True, ROWS.sum()),
        (lambda net, x: net.local.dampings(x, server=True), True, ROWS[0]),
        (lambda net, x: net.local.newton_steps(x, x), True, ROWS.sum()),
        (lambda net, x: net.local.newton_steps(x, x, passes=4), False, 4 * ROWS.sum()),
        # A gradient and a Hessian at x, and again at the minimiser, which shows that it is one.
        (lambda net, x: net.local.minimisers(x, server=True), True, 4 * ROWS[0]),
    ],
)
def test_every_pass_is_counted(look, direct, rows, inside, monkeypatch):
    if not direct:
        monkeypatch.setattr(solver, "LARGEST_DIRECT", 0)
    _, run = inside(look, problem="least-squares")
    assert run["rows_read"].tolist() == [0, rows]


def test_a_budget_ends_a_solve_that_would_not_end(inside, monkeypatch):
    """Without a penalty, a steep linear term leaves no minimum."""
    passes, evaluate = [], solver.LocalSolver.evaluate
    monkeypatch.setattr(solver.LocalSolver, "evaluate", lambda *a: passes.append(1) or evaluate(*a))
    found, run = inside(lambda net, x: net.local.minimisers(x, 9, passes=10**4), reg=0.0, passes=2)
    assert found is None
    assert run["rows_read"].sum() <= 2 * ROWS.sum()
    assert 0 < len(passes) < 10


def test_a_wrong_shape_is_named(inside):
    with pytest.raises(InputError, match=r"net.local takes .* not the shape \(2, 9\)"):
        inside(lambda net, x: net.local.minimisers(x, np.zeros((2, 9))))


@pytest.mark.parametrize("batch", [None, 2])
def test_the_clients_of_a_sample_work_alone_on_all_their_rows(batch, small, train):
    found = []

    class Some(detmpi.Method, smoothness=False, compressed=False, samples=True):
        def start(self, net):
            self.whole = net.local.hessian_diagonals(self.x)

        def round(self, net):
            found.append((some := net.sample()).clients)
            own = net.local.hessian_diagonals(self.x, sample=some)
            np.testing.assert_array_equal(own, self.whole[some.clients])
            net.broadcast(np.ones(1))
            with pytest.raises(PluginError, match="not both"):
                net.local.dampings(self.x, server=True, sample=some)

    options = {"data": small[0], "clients": 3, "participation": 0.25, "batch": batch}
    [run] = train(method=Some, rounds=12, **options).values()
    assert {0, 1, 2} <= set(map(len, found))
    assert run["rows_read"][1:].tolist() == [ROWS[clients].sum() for clients in found]
    assert (run["client_bytes"][1:] > 0).tolist() == [len(clients) > 0 for clients in found]
