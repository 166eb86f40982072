"""det-local against a plain transcription, on real ranks, and its rounding by itself."""

import numpy as np
import pytest
from scipy.linalg import block_diag, sqrtm
from support import OURS, SHARING_CORES, as_flags, assert_one_message, contents

import detmpi
from detmpi.compress.budgeted import BudgetCodec, step_of_mean
from detmpi.compress.eigenbasis import Eigenbasis
from detmpi.compress.entropy import IntegerCoder
from detmpi.core.tensors import Layout, Tensor
from detmpi.methods.det_local import Whitened
from detmpi.optim.momentum import MomentumSgd
from detmpi.problems.neural import factors

pytest.importorskip("constriction")


def spread(count):
    rng = np.random.default_rng(0)
    classes = rng.integers(8, size=count).astype(np.uint8)
    return rng.normal(size=count), 2.0 ** (classes / -2), classes


@pytest.mark.parametrize(("count", "bits"), [(20_000, 0.1), (20_000, 3), (300_000, 1 / 3)])
def test_a_message_fills_its_budget_and_decodes_as_its_sender_expects(count, bits):
    values, weights, classes = spread(count)
    message, sent = BudgetCodec(weights, classes).encode(values, budget := count * bits / 8)
    assert 0.95 * budget < len(message) <= budget
    assert np.array_equal(BudgetCodec(weights, classes).decode(message), sent)
    t, (s, _) = weights * values, np.frombuffer(message[:8], "<f4").tolist()
    q = np.sign(t) * np.floor(abs(t) / s + 0.35)
    assert np.array_equal(IntegerCoder(classes).decode(message[8:]), q)
    ones = abs(q) == 1
    assert np.allclose(weights * sent, q * np.where(ones, abs(t[ones]).mean(), s))


@pytest.mark.parametrize(("value", "decoded"), [(0, 0), (np.inf, np.nan), (np.nan, np.nan)])
def test_no_move_and_a_diverged_one_arrive_as_such(value, decoded):
    codec = BudgetCodec(np.ones(5), np.zeros(5, np.uint8))
    message, _ = codec.encode(np.array([0, 0, value, 0, 0.0]), 1)
    np.testing.assert_array_equal(codec.decode(message), np.full(5, decoded))


def test_blocks_and_diagonals_weigh_an_error_as_their_matrix_does():
    rng = np.random.default_rng(1)
    first, second, diagonal = np.cov(rng.normal(size=(2, 9))), np.cov(rng.random((3, 9))), [1, 4.0]
    broken = [np.zeros((2, 2))], [np.eye(2)]
    layout = Layout.of_shapes((5, 2), (2, 2), ())
    given = [([first, second], [np.array(diagonal)]), broken, None]
    basis, error = Eigenbasis(layout, given, np.dtype(float)), rng.normal(size=15)
    whole = np.block([[first, np.zeros((2, 3))], [np.zeros((3, 2)), second]])
    b, a = (m + 0.01 * np.trace(m) / len(m) * np.eye(len(m)) for m in (whole, np.diag(diagonal)))
    weights, coordinates = basis.weights[:10] ** (1 / 0.35), basis.into(error)
    cost = error[:10] @ np.kron(b, a) @ error[:10] / np.trace(np.kron(b, a))
    assert np.isclose(weights @ coordinates[:10] ** 2 / weights.sum(), cost)
    assert np.array_equal(coordinates[10:], error[10:])
    assert np.allclose(basis.weights[10:14], np.sqrt(np.mean(basis.weights[:10] ** 2)))
    assert np.allclose(basis.out_of(coordinates), error)


def test_gradients_are_whitened_on_the_side_of_their_inputs():
    rng = np.random.default_rng(3)
    first, second = np.cov(rng.normal(size=(2, 9))), np.cov(rng.random((3, 9)))
    layout = Layout((Tensor((4, 5, 1)), Tensor((4, 5), kind="embedding")))
    basis = Eigenbasis(layout, [([np.arange(4.0)], [first, second])] * 2, np.dtype(float))
    gradients = rng.normal(size=(2, 40))
    basis.whitener(0.5)(whitened := gradients.copy())
    expected = gradients[:, :20].reshape(2, 4, 5) @ inverse_root(block_diag(first, second))
    assert np.allclose(whitened[:, :20], expected.reshape(2, 20))
    assert np.array_equal(whitened[:, 20:], gradients[:, 20:])


def inverse_root(a):
    inverse = np.linalg.inv(a + 0.1 * np.trace(a) / len(a) * np.eye(len(a)))
    return sqrtm(inverse / np.trace(inverse) * len(a))


JOB = {"problem": "mlp", "widths": [8, 7], "partition": "contiguous", "clients": 3}


def logged(monkeypatch, owner, name):
    """What each call of that function gives."""
    results, function = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *a, **k: results.append(function(*a, **k)) or results[-1]
    )
    return results


class Serial:
    """The three layers of `mlp`, a row at a time. A model is the list of its six tensors."""

    SHAPES = (9, 8), (8,), (8, 7), (7,), (7, 2), (2,)

    def __init__(self, start, shards):
        self.x = self.split(start)
        self.shards, self.e, self.v = shards, self.zeros(), self.zeros()
        self.r = [self.zeros() for _ in shards]

    def split(self, whole):
        pieces = np.split(whole, np.cumsum([np.prod(shape) for shape in self.SHAPES])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.SHAPES, strict=True)]

    def zeros(self):
        return [np.zeros(shape) for shape in self.SHAPES]

    @staticmethod
    def row(y, inputs, slope_at):
        """Each layer's inputs, and the gradient in its outputs."""
        first = np.maximum(inputs @ y[0] + y[1], 0)
        second = np.maximum(first @ y[2] + y[3], 0)
        g3 = slope_at(second @ y[4] + y[5])
        g2 = (y[4] @ g3) * (second > 0)
        return (inputs, (y[2] @ g2) * (first > 0)), (first, g2), (second, g3)

    def gradient(self, y, rows, labels):
        total = self.zeros()
        for row, label in zip(rows, np.eye(2)[labels], strict=True):
            layers = self.row(y, row, lambda z, label=label: np.exp(z) / np.exp(z).sum() - label)
            for k, (a, g) in enumerate(layers):
                total[2 * k] += np.outer(self.whiteners[k] @ a, g) / len(rows)
                total[2 * k + 1] += g / len(rows)
        return total

    def find_bases(self, table, slopes):
        rows = [self.row(self.x, a, lambda _, g=g: g) for a, g in zip(table, slopes, strict=True)]
        self.bases, self.whiteners = {}, []
        for k, layer in enumerate(zip(*rows, strict=True)):
            sides = [
                sum(map(np.outer, side, side)) / len(table) for side in zip(*layer, strict=True)
            ]
            self.whiteners.append(inverse_root(sides[0]))
            (a, v), (b, u) = map(np.linalg.eigh, sides)
            self.bases[2 * k] = v, u, np.outer(a + 0.01 * a.mean(), b + 0.01 * b.mean()) ** 0.35
        self.usual = np.sqrt(np.mean(np.hstack([w.ravel() for *_, w in self.bases.values()]) ** 2))

    def turned(self, model):
        own = list(model)
        for k, (v, u, _) in self.bases.items():
            own[k] = v.T @ model[k] @ u
        return own

    def weights(self):
        return [
            self.bases[k][2] / self.usual if k in self.bases else np.ones(shape)
            for k, shape in enumerate(self.SHAPES)
        ]

    def classes(self):
        expected, squares = [w**2 for w in self.weights()], [v**2 for v in self.turned(self.v)]
        if mean := flat(squares).mean():
            for k, own in enumerate(squares):
                seen = own.reshape(len(own), -1) / mean + 0.3
                expected[k] *= np.outer(seen.mean(1), seen.mean(0)).reshape(own.shape) / seen.mean()
        return np.minimum(np.floor(np.log2(flat(expected).max() / flat(expected))), 15)

    def coded(self, move, codes, scale=1):
        """What arrives, and what is left out. The rounding, tested above, is the run's own."""
        codec, given, arrived = next(codes)
        np.testing.assert_allclose(codec[0], flat(self.weights()))
        np.testing.assert_array_equal(codec[1], self.classes())
        wanted = flat(self.turned(move))
        signs = np.sign(given * wanted)  # an eigenvector's sign is free
        np.testing.assert_allclose(abs(given) / scale, abs(wanted), 0, 1e-8)
        sent = self.split(arrived * signs / scale)
        for k, (v, u, _) in self.bases.items():
            sent[k] = v @ sent[k] @ u.T
        return sent, mixed((1, move), (-1, sent))

    def round(self, codes, shares):
        mean = self.e
        for i, shard in enumerate(self.shards):
            y = mixed((1, self.x), (-0.6, self.r[i]))
            for _ in range(3):
                y = mixed((1, y), (-0.3, self.gradient(y, *shard)))
            move = mixed((1, self.x), (-1, y), (0.2, self.r[i]))
            sent, self.r[i] = self.coded(move, codes, len(shares) * shares[i])
            mean = mixed((1, mean), (shares[i], sent))
        delta, left = self.coded(mean, codes)
        self.e, self.v = mixed((0.5, left)), mixed((0.4, self.v), (1, delta))
        pushed = list(self.v)
        for k, (v, u, w) in self.bases.items():
            gains = 2 / (1 + (w / (2 * np.sqrt(np.mean(w**2)))) ** 2)
            pushed[k] = v @ ((v.T @ self.v[k] @ u) * gains) @ u.T
        self.x = mixed((1, self.x), (-1, delta), (-0.4, pushed))


def flat(model):
    return np.hstack([own.ravel() for own in model])


def mixed(*terms):
    return [sum(factor * model[k] for factor, model in terms) for k in range(6)]


class WhitenedSgd(Whitened, MomentumSgd):
    pass


class WithSgd(detmpi.method_class("det-local")):
    """Muon has a transcription of its own."""

    inner = detmpi.Part(WhitenedSgd(lr=0.3), "client")


@pytest.mark.parametrize("weights", ["equal", "rows"])
def test_it_follows_its_transcription_and_bills_its_codes(train, small, monkeypatch, weights):
    job = JOB | {"data": small[0], "reg": 0, "weights": weights}
    [still] = train(method="adamw,lr=0", rounds=1, **job).values()
    monkeypatch.setattr(factors, "SAMPLES", 50)
    tables, slopes = (logged(monkeypatch, factors, f"made_up_{n}") for n in ("table", "slopes"))
    codes, lengths = [], []

    class Logged(BudgetCodec):
        def __init__(self, *given):
            super().__init__(*given)
            self.given = given

        def encode(self, values, *limits):
            message, sent = super().encode(values, *limits)
            codes.append((self.given, values, sent))
            lengths.append(len(message) + 8)  # with a checksum and a length
            return message, sent

    monkeypatch.setattr("detmpi.methods.det_local.BudgetCodec", Logged)
    monkeypatch.setattr(WithSgd, "local", detmpi.Parameter(3), raising=False)
    [run] = train(method=WithSgd, rounds=4, **job).values()

    sizes = run["rows_per_client"]
    cut = [np.split(own, np.cumsum(sizes)[:-1]) for own in (small[1], (small[2] > 0).astype(int))]
    serial = Serial(still["x"], list(zip(*cut, strict=True)))
    steps = iter(codes)
    for table, drawn in zip(tables, slopes, strict=True):
        serial.find_bases(table, drawn)
        serial.round(steps, sizes / sizes.sum() if weights == "rows" else np.full(3, 1 / 3))
    expected = flat(serial.x)
    np.testing.assert_allclose(run["x"], expected, 0, 1e-6)
    assert abs(expected - still["x"]).max() > 0.1
    assert run["bytes/uplink"].sum() == np.reshape(lengths, (4, 4))[:, :3].sum()


def test_bits_set_the_bytes_of_both_ways(train, small):
    job = JOB | {"data": small[0], "widths": [64, 64], "rounds": 2}
    for bits, ratio in (0.5, 1.5), (2, 1):
        [run] = train(method=f"det-local,local=2,bits={bits},down_ratio={ratio}", **job).values()
        budget = (1 + ratio) * bits * len(run["x"]) / 8 + 16
        assert 0.95 * budget < run["client_bytes"][-1] <= budget


def test_the_answer_to_one_client_costs_what_its_message_does(train, small):
    job = JOB | {"data": small[0], "widths": [64, 64], "rounds": 1, "clients": 1}
    [run] = train(method="det-local,local=2,bits=1,down_ratio=9", **job).values()
    assert 1.9 < run["client_bytes"][-1] / (len(run["x"]) / 8) < 2.1


def test_a_mean_of_messages_arrives_almost_whole_at_their_step_over_their_number():
    codec = BudgetCodec(np.ones(20_000), np.zeros(20_000, np.uint8))
    moves = np.random.default_rng(4).normal(size=(4, 20_000))
    messages, sent = zip(*(codec.encode(move, 800) for move in moves), strict=True)
    answer, arrived = codec.encode(mean := np.mean(sent, 0), 10**6, step_of_mean(messages))
    *steps, own = (np.frombuffer(message[:4], "<f4")[0] for message in (*messages, answer))
    assert own == pytest.approx(np.mean(steps) / 4)
    assert len(answer) < 3 * 800
    assert np.linalg.norm(arrived - mean) < 0.2 * np.linalg.norm(mean)


@pytest.mark.parametrize(("steps", "shares"), [(7, [0.5, 5 / 6, 7 / 6, 1.5]), (2, [1])])
def test_under_steps_the_bytes_grow_about_their_mean(train, small, steps, shares):
    job = JOB | {"data": small[0], "widths": [64, 64], "steps": steps}
    [run] = train(method="det-local,local=2,bits=1,down_ratio=1,growth=0.5", **job).values()
    budgets = 2 * np.array(shares) * len(run["x"]) / 8 + 16
    spent = run["client_bytes"][1:]
    assert np.all((0.95 * budgets < spent) & (spent <= budgets))


@pytest.mark.slow
def test_ranks_and_a_stop_change_no_bit(cli, train, small, tmp_path):
    job = JOB | {"data": small[0], "precision": "float32", "batch": 5, "participation": 0.6}
    job |= {"method": "det-local,local=3", "exchange": ["gather", "peers"]}
    cli("run", *as_flags(job), "--rounds", 3, "--out", tmp_path / "r.h5", ranks=2)
    resumed, whole = (
        train(rounds=6, out=tmp_path / "r.h5", resume=True, **job),
        train(rounds=6, **job),
    )
    for name, run in whole.items():
        np.testing.assert_array_equal(resumed[name]["x"], run["x"])
        np.testing.assert_array_equal(resumed[name]["client_bytes"], run["client_bytes"])


def test_a_wire_is_refused(train, small):
    with pytest.raises(detmpi.InputError, match="codes its messages by itself"):
        train(data=small[0], method="det-local", wire="bfloat16")


def test_a_diverging_run_is_a_result(train, small):
    job = JOB | {"data": small[0], "precision": "float32", "step_multiplier": 1e30}
    [run] = train(method="det-local,local=3", rounds=4, **job).values()
    assert run["status"] == "diverged"


ORDINARY = """
import torch
from torch import nn

def model():
    body = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.Flatten(), nn.Dropout(0.2)
    return nn.Sequential(*body, nn.Linear(27, 2))

def dataset():
    images = torch.randn(90, 1, 5, 5, generator=torch.Generator().manual_seed(0))
    whole = torch.utils.data.TensorDataset(images, (images.mean((1, 2, 3)) > 0).long())
    return whole, whole
"""


@pytest.mark.slow
def test_batch_norm_and_dropout_learn_alike_on_any_ranks_and_resume(cli, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "ordinary.py").write_text(ORDINARY)
    job = {"problem": "torch", "model": "ordinary:model", "dataset": "ordinary:dataset"}
    job |= {"clients": 3, "batch": 8, "precision": "float32", "method": "det-local,local=5"}
    line = "run", *as_flags(job), "--rounds"
    cli(*line, 3, "--out", "two.h5", ranks=2, cwd=tmp_path)
    cli(*line, 8, "--out", "two.h5", "--resume", cwd=tmp_path)
    cli(*line, 8, "--out", "one.h5", cwd=tmp_path)
    [two], [one] = (contents(tmp_path / f"{name}.h5").values() for name in ("two", "one"))
    np.testing.assert_array_equal(two["x"], one["x"])
    assert one["test_loss"][-1] < 0.7 * one["test_loss"][0]


UNLIKE = """
import detmpi
from mpi4py import MPI

class Unlike(detmpi.method_class("det-local")):
    def starting_points(self, net, present):
        self.x = self.x * (1 + 1e-15 * MPI.COMM_WORLD.rank)
        return super().starting_points(net, present)
"""


@pytest.mark.slow
def test_ranks_with_other_eigenvectors_stop(small, tmp_path):
    (tmp_path / "unlike.py").write_text(UNLIKE)
    flags = as_flags(JOB | {"data": small[0], "method": "unlike:Unlike", "rounds": 2})
    done = OURS.run(2, *flags, status=None, cwd=tmp_path, env=SHARING_CORES)
    assert done.returncode
    assert_one_message(done, "round 1", "different eigenvectors")
