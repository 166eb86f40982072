"""Muon and the DiLoCo family, against serial loops on PyTorch's optimisers.

The loops share the random draws and the two codecs, which have tests of their own.
"""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from support import TESTS, as_flags, contents

import detmpi
from detmpi.compress.blocktop import BlockTopCodec
from detmpi.compress.rowwise import RowCodec
from detmpi.core.randomness import Purpose, child, stream, uniforms
from detmpi.core.tensors import Layout, Tensor
from detmpi.methods.coded import MuLoCo

CLIENTS, STEPS, BATCH = 4, 11, 5
SHAPES = [(9, 12), (12,), (12, 7), (7,), (7, 3), (3,)]
JOB = {"problem": "mlp", "widths": [12, 7], "partition": "contiguous", "clients": CLIENTS}
JOB |= {"steps": STEPS, "batch": BATCH, "observe_every": 2}
SHORT = "local=3,lr_warmup=4"
ENTRIES = [
    "adamw,lr=0.02,lr_warmup=4,clip=0.3,weight_decay=0.1",
    "muon,lr_warmup=4,lr_decay=0.5,clip=0.3,weight_decay=0.1,participation=0.6",
    f"fedadam,{SHORT},momentum=0.5,nesterov=false,weight_decay=0.1",
    f"diloco,{SHORT},clip=0.3,outer_lr=0.7,participation=0.6",
    f"muloco,{SHORT},error_decay=0.8,error_start=0.3",
    f"muloco,{SHORT},bins,nesterov=false,down_error_decay=0,participation=0.4",
    f"sparseloco,{SHORT},density=0.2,merged=0,bits=3",
    f"sparseloco,{SHORT},density=0.2,merged=0,adam_only,over_senders,bins,bits=2,error_decay=0.95",
    f"sparseloco,{SHORT},density=0.2,merged=1.5,participation=0.6",
]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not hasattr(torch.optim, "Muon"):
        pytest.skip("this PyTorch has no Muon")
    return torch


@pytest.fixture
def unrounded(torch, monkeypatch):
    """PyTorch's Muon then iterates in the weights' own type."""
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)


class Model:
    """Tensors, with PyTorch's optimisers of one kind. `hidden` are the places of Muon's."""

    def __init__(self, torch, kind, p, shapes=SHAPES, hidden=(0, 2)):
        self.torch, optim = torch, torch.optim
        self.tensors = [torch.zeros(s, dtype=torch.float64, requires_grad=True) for s in shapes]
        decay, rest = {"weight_decay": p["weight_decay"]}, self.tensors
        if kind == "sgd":
            nesterov = p["nesterov"] and p["momentum"] > 0
            self.optimisers = [optim.SGD(rest, p["lr"], p["momentum"], nesterov=nesterov, **decay)]
        else:
            self.optimisers = []
            if kind == "muon" and not p["adam_only"]:
                own = {name: p[name] for name in ("lr", "momentum", "nesterov", "weight_decay")}
                matrices = [self.tensors[i] for i in hidden]
                self.optimisers = [optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **own)]
                rest = [tensor for i, tensor in enumerate(rest) if i not in hidden]
            lr, betas = p["lr"] * p.get("adam_ratio", 1), (p["beta1"], p["beta2"])
            self.optimisers.append(optim.AdamW(rest, lr, betas, p["eps"], **decay))
        self.groups = [(o.param_groups[0], o.param_groups[0]["lr"]) for o in self.optimisers]

    def pieces(self, flat):
        pieces = self.torch.tensor(flat).double().split([t.numel() for t in self.tensors])
        return [(t, piece.view(t.shape)) for t, piece in zip(self.tensors, pieces, strict=True)]

    def load(self, x):
        for tensor, piece in self.pieces(x):
            tensor.data = piece

    def gradient(self, rows, labels):
        w1, b1, w2, b2, w3, b3 = self.tensors
        logits = ((self.torch.tensor(rows) @ w1 + b1).relu() @ w2 + b2).relu() @ w3 + b3
        loss = self.torch.nn.functional.cross_entropy(logits, self.torch.tensor(labels))
        return np.concatenate([g.ravel() for g in self.torch.autograd.grad(loss, self.tensors)])

    def step(self, g, factor=1.0, clip=0):
        for tensor, piece in self.pieces(g):
            tensor.grad = piece
        if clip:
            self.torch.nn.utils.clip_grad_norm_(self.tensors, clip)
        for optimiser, (group, lr) in zip(self.optimisers, self.groups, strict=True):
            group["lr"] = factor * lr
            optimiser.step()
        return np.concatenate([tensor.detach().ravel() for tensor in self.tensors])


def codec_of(method, p, times=1):
    common = {"bits": p["bits"], "levels": "bins" if p["bins"] else "even"}
    if method == "muloco":
        return RowCodec(SHAPES, **common)
    return BlockTopCodec(SHAPES, kept=round(4096 * times * p["density"]), **common)


def combined(method, p, deltas, errors):
    """The outer gradient. `errors` has each client's, and then the server's."""
    if method in ("fedadam", "diloco"):
        return np.mean([*deltas.values()], axis=0)

    def sent(who, codec, decay, delta):
        owed = decay * errors[who] + delta
        arrived = codec.decode(codec.encode(owed)).astype(float)
        errors[who] = owed - arrived
        return arrived

    arrived = [sent(i, codec_of(method, p), p["error_decay"], d) for i, d in deltas.items()]
    counts = np.count_nonzero(arrived, axis=0) if p.get("over_senders") else len(arrived)
    mean = np.sum(arrived, axis=0) / np.maximum(counts, 1)
    if method == "muloco" or 0 < p["merged"] < len(arrived) - 1:
        return sent(-1, codec_of(method, p, p.get("merged")), p["down_error_decay"], mean)
    return mean


def serial(torch, run, x, rows, labels):
    method, p, q = run["method"], json.loads(run["parameters"]), run["participation"]
    kind = {"adamw": "adamw", "diloco": "adamw", "fedadam": "sgd"}.get(method, "muon")
    models = [Model(torch, kind, p) for _ in range(CLIENTS)]
    if local := p.get("local"):
        of_outer = {name[6:]: value for name, value in p.items() if name.startswith("outer_")}
        outer = Model(torch, "adamw" if method == "fedadam" else "sgd", of_outer)
    shards = np.split(np.arange(len(rows)), np.cumsum(run["rows_per_client"])[:-1])
    rising, falling = np.arange(1, STEPS + 1) / p["lr_warmup"], np.arange(STEPS, 0, -1) / STEPS
    rates = np.minimum(np.minimum(rising, falling / p["lr_decay"]), 1)
    errors = np.zeros((CLIENTS + 1, len(x)))

    def gradient(model, i, key):
        batch = shards[i][(uniforms(child(key, int(i)), BATCH) * len(shards[i])).astype(int)]
        return model.gradient(rows[batch], labels[batch])

    for k, factors in enumerate(np.split(rates, range(local or 1, STEPS, local or 1)), 1):
        keys = [child(stream(0, Purpose.SAMPLE), (k << 16) + n) for n in range(len(factors) + 1)]
        present = np.flatnonzero(uniforms(keys.pop(0), CLIENTS) < q) if q < 1 else range(CLIENTS)
        if not len(present):
            continue
        for model in models:
            model.load(x)
        if not local:
            mean = np.mean([gradient(models[0], i, keys[0]) for i in present], axis=0)
            x = models[0].step(mean, factors[0], p["clip"])
            continue
        deltas = {}
        for i in present:
            models[i].load(x - p.get("error_start", 0) * errors[i])
            for key, factor in zip(keys, factors, strict=False):
                deltas[i] = x - models[i].step(gradient(models[i], i, key), factor, p["clip"])
        outer.load(x)
        x = outer.step(combined(method, p, deltas, errors))
    return x


def test_each_follows_its_serial_loop(torch, unrounded, train, small):
    labels = small[1][:, -3:].argmax(axis=1)  # the weights of two classes would tie in size
    runs = train(data=(small[1], labels), method=["adamw,lr=0", *ENTRIES], **JOB)
    start = runs.pop("adamw,lr=0")["x"]
    for name, run in runs.items():
        expected = serial(torch, run, start, small[1], labels)
        np.testing.assert_allclose(run["x"], expected, 0, 1e-6, err_msg=name)
        assert np.abs(expected - start).max() > 0.02, name


MIXED = Layout(
    (
        Tensor((11, 6), "0", "embedding"),
        Tensor((1, 5, 6), "1"),
        Tensor((8, 3, 2, 2), "2", "convolution"),
        Tensor((8,), "2", "convolution"),
        Tensor((20, 8), "3", "linear"),
        Tensor((4, 5), "4", "norm"),
        Tensor((3, 20), "5", "linear"),
        Tensor((3,), "5", "linear"),
    )
)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_muon_takes_convolutions_and_leaves_embeddings_and_the_last_layer(
    torch, is_rounded, request
):
    if not is_rounded:
        request.getfixturevalue("unrounded")
    muon, rng = detmpi.Muon(weight_decay=0.1), np.random.default_rng(0)
    shapes = [(t.shape[0], t.size // t.shape[0]) for t in MIXED.tensors]
    theirs = Model(torch, "muon", detmpi.core.state.parameter_values(muon), shapes, (2, 4))
    x = rng.normal(size=MIXED.size)
    muon.start(x)
    theirs.load(x)
    for g in rng.normal(size=(4, MIXED.size)):
        expected = theirs.step(g)
        muon.step(x, g, 1.0, MIXED)
    np.testing.assert_allclose(x, expected, 0, 2e-3 if is_rounded else 1e-12)


def assert_same_bits(ours, expected):
    for name, run in expected.items():
        assert run["x"].dtype == np.float32
        np.testing.assert_array_equal(ours[name]["x"], run["x"], name)
        np.testing.assert_array_equal(ours[name]["client_bytes"], run["client_bytes"], name)


def test_ranks_change_no_bit(cli, train, small, tmp_path):
    job = JOB | {"data": small[0], "precision": "float32", "method": ENTRIES[1:]}
    cli("run", *as_flags(job), "--out", tmp_path / "r.h5", ranks=2)
    assert_same_bits(contents(tmp_path / "r.h5"), train(**job))


@pytest.mark.slow
def test_every_exchange_gives_those_iterates(cli, train, small, tmp_path):
    job = JOB | {"data": small[0], "method": ENTRIES[1:]}
    exchanges = "--exchange", "reduce", "nodes", "relay", "peers"
    cli("run", *as_flags(job), *exchanges, "--out", tmp_path / "r.h5", ranks=2)
    runs, alone = contents(tmp_path / "r.h5"), train(**job)
    assert len(runs) == 4 * len(alone)
    for name, run in runs.items():
        np.testing.assert_allclose(run["x"], alone[name.rpartition(",")[0]]["x"], 0, 1e-9)


def test_state_resumes_on_other_ranks(cli, train, small, tmp_path):
    job = JOB | {"data": small[0], "precision": "float32", "observe_every": 1}
    job["method"] = [e.replace(",lr_warmup=4", "").replace(",lr_decay=0.5", "") for e in ENTRIES]
    del job["steps"]
    cli("run", *as_flags(job), "--rounds", 3, "--out", tmp_path / "r.h5", ranks=2)
    resumed = train(rounds=6, out=tmp_path / "r.h5", resume=True, **job)
    assert_same_bits(resumed, train(rounds=6, **job))


def test_weights_by_rows_weigh_the_moves(train, small):
    job = {"data": small[0], "clients": 3, "partition": "dirichlet:0.5", "weights": "rows"}
    plain = "diloco,local=1,outer_momentum=0,beta1=0,beta2=0,eps=1e9,lr=1e8"  # SGD at 0.1
    ours, pooled = (
        train(method=plain, rounds=4, **job),
        train(method=plain, rounds=4, data=small[0]),
    )
    assert len({*ours[plain]["rows_per_client"]}) > 1
    np.testing.assert_allclose(ours[plain]["x"], pooled[plain]["x"], 0, 1e-8)


def test_a_weighted_client_starts_from_its_own_unweighted_error():
    method, shares = MuLoCo(error_start=0.5), np.array([[3.0], [1.0]])
    method.x, method.e_i = np.ones(2), np.array([[3.0, 6.0], [9.0, 9.0], [1.0, -1.0]])
    present = SimpleNamespace(clients=[0, 2], factors=shares, mean_factor=2.0)
    y_i = method.starting_points(SimpleNamespace(weighs_clients=True), present)
    assert y_i.tolist() == [[0, -1], [0, 2]]


def test_a_coded_round_takes_two_round_trips(train, small):
    [run] = train(method="muloco,local=3", data=small[0], **JOB).values()
    assert {*run["messages/up"][1:]} == {*run["messages/down"][1:]} == {2}


def test_a_merged_message_is_sent_only_where_it_bills_less(train, small):
    job = JOB | {"data": small[0], "widths": [64, 64], "clients": [2, 8]}
    runs = train(method=["sparseloco,merged=0", "sparseloco,merged=2"], **job)
    bill = {name[18:]: run["client_bytes"].sum() for name, run in runs.items()}
    assert bill["2,clients=2"] == bill["0,clients=2"]
    assert bill["2,clients=8"] < 0.5 * bill["0,clients=8"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "muloco", "wire": "bfloat16"}, "muloco codes its messages by itself"),
        ({"method": "sparseloco,bins"}, "add bits=2"),
        ({"method": "sparseloco", "sketch": "top"}, "runs with --sketch none"),
        ({"method": "muloco", "downlink": "natural"}, "runs with --downlink none"),
    ],
)
def test_options_that_a_codec_displaces_are_refused(train, small, options, cause):
    with pytest.raises(detmpi.InputError, match=cause):
        train(data=small[0], **options)


def test_a_diverging_run_is_a_result(train, small):
    job = JOB | {"data": small[0], "precision": "float32", "step_multiplier": 1e30}
    runs = train(method=["muon", "muloco,local=3", "sparseloco,local=3"], **job)
    assert {run["status"] for run in runs.values()} == {"diverged"}


def test_the_manuals_recipe_is_diloco_without_an_outer_step(train, small, tmp_path, monkeypatch):
    page = (TESTS.parent / "docs/local-training.md").read_text(encoding="utf-8")
    (tmp_path / "averaged.py").write_text(page.split("```python\n")[1].split("```")[0])
    monkeypatch.chdir(tmp_path)
    methods = ["averaged:Averaged,local=3,adam_ratio=1", "diloco,local=3,outer_momentum=0"]
    ours, diloco = train(data=small[0], clients=2, steps=8, method=methods).values()
    np.testing.assert_allclose(ours["x"], diloco["x"], 1e-12)
