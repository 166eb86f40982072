"""Every rule against a dense transcription of docs/methods.md."""

import numpy as np
import pytest
import serial
from scipy.linalg import sqrtm
from scipy.optimize import brentq, minimize
from support import PAPERS_METHODS

from detmpi.methods.catalogue import METHODS

N, D, TAU, P, K = 3, 9, 3, 0.2, 50


def top(*factors):
    return np.linalg.eigvals(np.linalg.multi_dot([np.eye(D), *factors])).real.max()


def variance(a):
    return (D - TAU) / (TAU * (D - 1)) * (D * np.diag(np.diag(a)) - a)


def root(c, reach):
    return 2 * reach / (1 + np.sqrt(1 + 4 * c * reach))


def scale(w, mean, mixed):
    return brentq(lambda gamma: gamma * top(w, mean + gamma * mixed) - 1, 0, 1e3, xtol=1e-15)


def gap(rows, labels):
    def least(problem):
        return minimize(
            problem.loss, np.zeros(D), jac=lambda x: problem.gradients(x).mean(axis=0), tol=1e-10
        ).fun

    shards = zip(np.array_split(rows, N), np.array_split(labels, N), strict=True)
    own = [least(serial.Logistic(*shard, 1, 0.3)) for shard in shards]
    return least(serial.Logistic(rows, labels, N, 0.3)) - np.mean(own)


def expected_gamma(run, own, delta):
    method, rule, mean = run["method"], run["rule"], np.mean(own, axis=0)
    w, omega, alpha = serial.shape(run["shape"], own), D / TAU - 1, (1 - P) / (N * P)
    ell, ells, reach = top(mean), np.array([top(a) for a in own]), 1 / top(w, mean)
    ell_hat = ell if rule == "printed" else np.sqrt(np.mean(ells**2))
    printed_reach = 1 if (rule, run["shape"]) == ("printed", "diag") else reach
    beta = np.mean(ells * [top(np.linalg.inv(mean), a) for a in own])

    def mix(norm):
        return np.mean([top(norm, a) * a for a in own], axis=0)

    if method in ("gd", "det-gd"):
        return reach
    if "cgd" in method and method != "det-cgd2-vr":
        noise = variance(w @ mean @ w) if method == "det-cgd" else w @ variance(mean) @ w
        phi = omega * ell * ells.max() if method == "dcgd" else max(top(noise, a) for a in own)
        accurate = N * run["eps2"] * serial.geomean(w) / (4 * phi * delta)
        return min(reach, np.sqrt(N / (K * phi)), accurate)
    if "dasha" not in method:
        swapped = method == "det-cgd2-vr"
        noise = w @ variance(np.linalg.inv(w)) @ w if swapped else variance(w)
        if rule == "sharp":
            return scale(w, mean, alpha * mix(noise))
        if method == "marina":
            return 1 / (ell + ell_hat * np.sqrt(alpha * omega))
        return root(alpha * beta * top(noise), reach if swapped else printed_reach)
    if rule == "sharp":
        q = omega * np.diag(np.diag(w)) * (D / (D - 1) if run["shape"] == "inverse" else 1)
        return scale(w, mean, 2 * (2 * omega + 1) / N * mix(q))
    if method == "dasha":
        return 1 / (ell + ell_hat * np.sqrt(16 * omega * (2 * omega + 1) / N))
    omega_w = top(np.linalg.inv(w)) * top(variance(w))
    assert run["momentum"] == pytest.approx(1 / (2 * omega_w + 1))
    c = top(w) * omega_w * (4 * omega_w + 1) / N
    if rule == "printed":
        return root(4 * c / top(np.linalg.inv(mean)), printed_reach)
    return scale(w, mean, 4 * c * mix(np.eye(D)))


def test_the_papers_rules(train, small):
    path, rows, labels = small
    runs = train(
        data=path, clients=N, partition="contiguous", reg=0.3, tau=TAU, p=P, rounds=K, target=10,
        method=PAPERS_METHODS, shape=["identity", "diag", "inverse"], eps2=[1e-3, 1e3],
        rule=["theorem", "sharp", "printed"],
    )  # fmt: skip
    own, delta = serial.Logistic(rows, labels, N, 0.3).smoothness, gap(rows, labels)
    for name, run in runs.items():
        assert run["gamma"] == pytest.approx(expected_gamma(run, own, delta), rel=1e-6), name


@pytest.mark.parametrize("whiten", [False, True])
def test_all_extensions_together(train, small, whiten):
    path, rows, labels = small
    q, batch = 0.6, 5
    [run] = train(
        data=path, clients=N, partition="contiguous", reg=0.3, tau=TAU, p=P, target=10,
        method="det-marina", downlink="rand", participation=q, batch=batch, whiten=whiten,
        smoothness="dense",
    ).values()  # fmt: skip
    problem = serial.Logistic(rows, labels, N, 0.3)
    w = serial.shape("inverse", problem.smoothness)
    back = sqrtm(w) if whiten else np.eye(D)
    own, w = [back @ a @ back for a in problem.smoothness], np.eye(D) if whiten else w
    noise = (w + variance(w)) / q - w
    rho = [np.sum(a @ back @ (w + noise) * (a @ back), axis=1).max() / 4 for a, _ in problem.shards]
    weights = [top(noise, a) + r / batch for a, r in zip(own, rho, strict=True)]
    mean, mixed = np.mean(own, axis=0), (1 - P) / (N * P) * np.einsum("n,nst->st", weights, own) / N
    assert (run["rule"], run["step_over_proven"], run["bounded"]) == ("sharp", 1, True)
    gamma = scale(w, mean + variance(mean), mixed + variance(mixed))
    assert run["gamma"] == pytest.approx(gamma, rel=1e-6)


def test_what_no_rule_covers_has_no_guarantee(train, small, capfd):
    unproven = ["dasha,batch=4", "gd,participation=0.5", "ef21,downlink=natural", "gd,downlink=top"]
    runs = train(data=small[0], clients=N, method=[*unproven, "nesterov", "fedavg"], rounds=1)
    assert not any(run["bounded"] or run["step_over_proven"] <= 1 for run in runs.values())
    assert capfd.readouterr().err.count("has no proven step with") == len(unproven)


def test_every_rule_says_what_it_is():
    rules = [rule for method in METHODS.values() for rule in method.rules.values()]
    assert [rule.find.__name__ for rule in rules if not rule.find.__doc__] == []
