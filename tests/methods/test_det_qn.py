"""The default det-qn: against a serial transcription, byte by byte, on ranks and resumed."""

from collections import Counter

import numpy as np
import pytest
from odd_columns import OPTIONS, rare, written
from scipy.special import expit
from support import as_flags, assert_same_runs, contents

from detmpi.compress.base import Draw
from detmpi.compress.dither import Dither
from detmpi.compress.fixed_rate import FixedRate
from detmpi.core.randomness import Purpose, child, stream
from detmpi.methods.coded_search import CodedSearch, Notice
from detmpi.methods.quasi_newton import DetQn
from detmpi.methods.sampling import DRAWS_A_ROUND

REG = 1e-3
COSTS = "client_bytes", "rows_read", "messages/up", "messages/down"


def signs(folder, clients, each, d, noise):
    """(options, shards). A column has entries of one size, which is its unit on every client."""
    rng = np.random.default_rng(2)
    rows = np.sign(rng.normal(size=(clients * each, d)) + rng.normal(size=(clients * each, 1)))
    labels = np.sign(rows @ rng.normal(size=d) + noise * rng.normal(size=len(rows)))
    rows *= 2.0 ** (np.arange(d) % 3)
    np.savez(folder / "d.npz", X=rows, y=labels)
    options = {"data": folder / "d.npz", "clients": clients, "partition": "contiguous"}
    return options | {"penalty": "l2", "reg": REG}, np.split(labels[:, None] * rows, clients)


def loss(a, x):
    return np.logaddexp(0, -a @ x).mean() + REG * x @ x


def gradient(a, x):
    return -a.T @ expit(-a @ x) / len(a) + 2 * REG * x


def hessian(a, x):
    return a.T * (expit(a @ x) * expit(-a @ x)) @ a / len(a) + 2 * REG * np.eye(len(x))


def damping(a, x):
    units = a[0] ** 2
    return np.diag(units * np.sum((hessian(a, x).diagonal() - 2 * REG) / units) / (2 * len(a)))


def own_minimiser(a):
    z, falls = np.zeros(a.shape[1]), []
    held = damping(a, z)
    while not falls or falls[-1] > 1e-4 * falls[0]:
        g = gradient(a, z) + held @ z
        step = np.linalg.solve(hessian(a, z) + held, g)
        z, falls = z - step, [*falls, g @ step]
    return z


def coded(rows, bits, purpose, k, norm=None):
    """What arrives in round k, and its bytes."""
    sketch = (FixedRate if bits <= 6 else Dither)(rows.shape[1], bits)
    draw = Draw(child(stream(0, purpose, 0), k * DRAWS_A_ROUND), 0)
    in_norm = norm is not None and bits <= 6
    sent = sketch.encode_in_norm(rows[0], draw, norm) if in_norm else sketch.encode(rows, draw)
    return sketch.decode(sent, draw), sent[0].nbytes


def transcription(shards, rounds):
    """Gives the losses, the bytes from round 1 on, and the cases that arose. No step is safe."""
    own, n, d = shards[0], len(shards), shards[0].shape[1]
    x = x_a = np.zeros(d)
    sizes = (damping(own, x) * (damping(own, x) + hessian(own, x))).diagonal() ** 0.25
    scale = 2.0 ** np.rint(np.log2(sizes / sizes.max()))
    g_i, moves, pairs, seen = np.zeros((n, d)), np.zeros((2, d)), [], Counter()
    f = f_a = np.mean([loss(a, x) for a in shards])
    losses, costs, g_a, weight = [f], [], None, 2.0
    bits, extra, fits, rejections = 3 + (d < 32), 0, np.zeros((0, 3)), 0
    for k in range(1, rounds + 1):
        back, up, finer = 0, 0, bits + int(extra)  # as the last move told the clients
        if k == 1:
            move = at = own_minimiser(own)
        else:
            missed = (np.array([gradient(a, x) for a in shards]) - g_i) / scale
            m_i, up = coded(missed, finer + (n < 8), Purpose.SKETCH, k)
            at_x, up = g_i + scale * m_i, up + 1  # and the size of its error
            g, curved = at_x.mean(axis=0), False
            if g_a is None:
                rejections = int(f > f_a)
                seen["poor guess"] += rejections
            else:
                s, y = x - x_a, g - g_a
                slope = g_a @ s
                curved = s @ y > 1e-4 * abs(slope) and f - f_a < 100 * abs(slope)
                pairs = [*pairs, *[(s, y)] * int(curved)][-3:]
                rejections = 0 if f <= f_a + 1e-4 * min(slope, 0) else rejections + 1
                fall = -1 if rejections else (f - f_a) / slope
                change = 2 if rejections else 1 if fall < 0.25 else -max(extra, 1) / 8
                seen.update(rejected=rejections, poor=int(0 < fall < 0.25))
                seen["eased from over a bit"] += change < -1 / 8
                extra = max(0, extra + change)
            if not rejections:
                x_a, f_a, g_a, g_i = x, f, g, at_x
            b, m, at = hessian(own, x_a), damping(own, x_a), x_a
            h = np.linalg.inv(b + 2 * m)
            if pairs:
                s_k, y_k = pairs[-1]
                new = np.column_stack([b @ s_k, m @ s_k, y_k]) / (b + m).diagonal()[:, None] ** 0.5
                fits = np.vstack([fits / 2**0.5, new / np.linalg.norm(new[:, 2])])
                on_b, on_m = np.linalg.lstsq(fits[:, :2], fits[:, 2])[0]
                on_b = max(on_b, 1e-3)
                seen["least damping"] += on_m < on_b / 128
                ratio = np.clip((max(on_m / on_b, 2**-7) * weight / on_b) ** 0.5, 2**-7, 2**10)
                h = np.linalg.inv(b + ratio * m)
                theta = (s_k @ y_k) / (y_k @ h @ y_k)
                h *= theta
                if not rejections or (curved and rejections % 2 == 0):
                    weight = ratio / theta
            for s_j, y_j in pairs:
                v = np.eye(d) - np.outer(y_j, s_j) / (s_j @ y_j)
                h = v.T @ h @ v + np.outer(s_j, s_j) / (s_j @ y_j)
            move = 0 * x if g_a is None else -h @ g_a
            if move.any() and rejections and not (curved and rejections % 2 == 0):
                back, move = np.clip(-slope / (2 * (f - f_a - slope)), 0.1, 0.5), 0 * x
        norm = (hessian(own, at) + damping(own, at)) / np.outer(scale, scale)
        gram = moves @ norm @ moves.T
        fitted = np.linalg.pinv(gram + 1e-4 * np.diag(gram.diagonal())) @ moves @ norm
        weights = np.array([back, 0]) if back else fitted @ (move * scale)
        known = weights.astype(np.float16).astype(float) @ moves
        rest = 0 * x if back else move * scale - known
        [rest], down = coded(rest[None], finer, Purpose.DOWNLINK, k, norm)
        moves = np.array([known + rest, moves[1 if rejections else 0]])
        x = x_a + moves[0] / scale
        f = np.mean([loss(a, x) for a in shards])
        losses.append(min(f, *losses))  # a run records its best point so far
        costs.append(up + 5 + down + 8)
    return losses, costs, +seen


@pytest.mark.parametrize(
    ("clients", "each", "d", "noise", "cases"),
    [
        (8, 6, 40, 1, {"poor"}),
        (7, 4, 12, 9, {"rejected", "eased from over a bit"}),
        (7, 60, 12, 9, {"poor guess", "least damping"}),
    ],
)
def test_it_follows_the_transcription(clients, each, d, noise, cases, tmp_path, train):
    options, shards = signs(tmp_path, clients, each, d, noise)
    losses, costs, seen = transcription(shards, 9)
    [run] = train(method="det-qn,pairs=3", rounds=9, **options).values()
    assert cases <= seen.keys()
    np.testing.assert_allclose(run["loss"], losses, rtol=1e-9)
    assert run["client_bytes"][1:].tolist() == costs


def test_every_byte_and_trip_is_counted(tmp_path, train):
    """40 values of 3 bits take 17 bytes, a loss 8, an error 1, a header 5, the scales 1 + 10."""
    options, _ = signs(tmp_path, 8, 60, 40, 1)
    runs = train(method=["det-qn", "det-qn,safeguard=false,warm=false"], rounds=2, **options)
    usual, plainer = runs.values()
    assert usual["client_bytes"].tolist() == [11 + 8, 5 + 17 + 8, 17 + 1 + 5 + 17 + 8]
    assert plainer["client_bytes"].tolist() == [11 + 8, 17 + 5 + 17 + 8, 17 + 5 + 17 + 8]
    for run in runs.values():
        assert run["messages/up"].tolist() == [1, 1, 1]
        assert not run["setup/uplink"].any() and not run["setup/downlink"].any()


def test_conjugate_gradients_take_about_the_rounds_of_direct_solves(tmp_path, train, monkeypatch):
    options = signs(tmp_path, 8, 200, 40, 3)[0] | {"target": 1e-16}
    options["method"] = "det-qn,in_norm=false"
    [direct] = train(**options).values()
    monkeypatch.setattr("detmpi.methods.solver.LARGEST_DIRECT", 0)
    [iterative] = train(**options).values()
    assert iterative["status"] == direct["status"] == "converged"
    assert iterative["rows_read"].sum() > direct["rows_read"].sum()
    assert iterative["rounds"] <= 1.2 * direct["rounds"]


def test_moves_that_keep_failing_grow_no_longer(tmp_path, train, monkeypatch):
    lengths, play = [], CodedSearch.round

    def watched(self, net):
        play(self, net)
        lengths.append(np.linalg.norm((self.trial - self.origin) * self.coding.scale))

    monkeypatch.setattr(CodedSearch, "round", watched)
    monkeypatch.setattr(DetQn, "direction", lambda self, net: 0.01 * net.round * self.g_a)
    options = signs(tmp_path, 8, 30, 12, 1)[0] | {"rounds": 9, "shape": "diag"}
    train(method="det-qn,safeguard=false,downlink=none", **options)
    assert lengths[2] > 2 * lengths[0]
    assert max(lengths[4:]) < 1.001 * lengths[3]


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_ranks_and_exchanges_change_no_iterate(ranks, cli, tmp_path, train):
    """Without a server no move travels, so those exchanges compare with whole moves."""
    options = signs(tmp_path, 5, 25, 9, 3)[0] | {"rounds": 8}
    alike = {"det-qn": ("reduce", "nodes"), "det-qn,downlink=none": ("relay", "peers")}
    first = {f"det-qn,exchange={e}": name for name, exchanges in alike.items() for e in exchanges}
    options["method"] = [*alike, *first]
    alone = train(**options)
    cli("run", *as_flags(options), "--out", tmp_path / "r.h5", ranks=ranks)
    for name, run in contents(tmp_path / "r.h5").items():
        np.testing.assert_allclose(run["x"], alone[first.get(name, name)]["x"], rtol=0, atol=1e-9)
        for path in COSTS:
            np.testing.assert_array_equal(run[path], alone[name][path], f"{name}: {path}")


@pytest.mark.slow
@pytest.mark.parametrize("participation", [1, 0.7])
def test_it_resumes_after_any_round(participation, tmp_path, train, monkeypatch):
    """Planned moves go uphill, so that safe steps follow the check of the columns."""
    notes, play, decide = [], CodedSearch.round, CodedSearch._decide

    def uphill(self, net):
        move, note = decide(self, net)
        return move if note == Notice.PRECISE else -move, note

    def watched(self, net):
        play(self, net)
        notes.append((self.note, self.reports.are_in))

    monkeypatch.setattr(CodedSearch, "_decide", uphill)
    monkeypatch.setattr(CodedSearch, "round", watched)
    options = OPTIONS | {"data": written(rare, tmp_path)[0], "method": "det-qn"}
    options["participation"] = participation
    for rounds in range(1, round(16 / participation**2)):
        resumed = train(out=tmp_path / "grown.h5", resume=True, rounds=rounds, **options)
    assert len(notes) == rounds
    assert {note for note, _ in notes} == set(Notice)
    assert all(are_in for _, are_in in notes) == (participation == 1)
    whole = train(rounds=rounds, **options)
    assert_same_runs(resumed, whole)
    for path in COSTS:
        np.testing.assert_array_equal(resumed["det-qn"][path], whole["det-qn"][path], path)


@pytest.mark.slow
def test_other_ranks_resume_it(cli, tmp_path, train):
    options = OPTIONS | {"data": written(rare, tmp_path)[0]}
    options["method"] = [
        f"{method},participation={chance}"
        for method in ("det-qn", "det-qn,exchange=peers", "det-qn,hessian=false", "lbfgs")
        for chance in (1, 0.6)
    ]
    for rounds, ranks in (3, 2), (8, 3), (13, 1), (30, 2):
        more = "--out", tmp_path / "r.h5", "--resume", "--rounds", rounds
        cli("run", *as_flags(options), *more, ranks=ranks)
    whole = train(rounds=30, **options)
    for name, run in contents(tmp_path / "r.h5").items():
        np.testing.assert_allclose(run["loss"], whole[name]["loss"], rtol=1e-9, err_msg=name)
        for path in COSTS:
            np.testing.assert_array_equal(run[path], whole[name][path], f"{name}: {path}")
