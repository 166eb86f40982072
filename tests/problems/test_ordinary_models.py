"""Batch norm, dropout and sequences, on PyTorch data sets."""

import copy
import csv
import importlib

import numpy as np
import pytest
from support import OURS, TESTS, as_flags, contents

import detmpi
from detmpi import InputError

torch = pytest.importorskip("torch")
nn, functional, TensorDataset = torch.nn, torch.nn.functional, torch.utils.data.TensorDataset
own = importlib.import_module("ordinary_models")  # it needs PyTorch


@pytest.fixture
def fit(tmp_path):
    """Gives the last stored run."""

    def run(model=own.normed, dataset=own.images, **more):
        options = {"problem": "torch", "method": "adamw,lr=0.05", "rounds": 4, "clients": 1}
        options |= {"out": tmp_path / "r.h5", "force": "resume" not in more}
        path = detmpi.train(detmpi.Config(model=model, dataset=dataset, **options | more)).path
        return list(detmpi.read(path).runs.values())[-1]

    return run


def ready(make, dataset):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = make().eval()
        module(dataset()[0][:2][0])
    return module.double().train()


def as_double(rows):
    inputs, targets = rows.tensors
    return inputs.double() if inputs.is_floating_point() else inputs, targets


def loss_of(module, inputs, targets):
    return functional.cross_entropy(module(inputs).movedim(-1, 1), targets)


@pytest.mark.parametrize(
    ("make", "dataset"), [(own.normed, own.images), (own.Reader, own.sentences)]
)
def test_with_one_client_adamw_is_a_plain_pytorch_loop(fit, monkeypatch, make, dataset):
    monkeypatch.setattr("detmpi.problems.neural.pytorch.MOST_ROWS_A_CHUNK", 7)
    start, (train, test) = ready(make, dataset), map(as_double, dataset())
    run, module = fit(start, dataset, rounds=6), copy.deepcopy(start)
    optimiser = torch.optim.AdamW(module.parameters(), lr=0.05)
    for _ in range(6):
        optimiser.zero_grad()
        loss_of(module, *train).backward()
        optimiser.step()
    ours = detmpi.trained_module(run, start)
    assert not ours.training
    torch.testing.assert_close(ours.state_dict(), module.state_dict(), rtol=0, atol=1e-9)
    inputs, targets = test
    assert run["test_loss"][-1] == pytest.approx(loss_of(module.eval(), *test).item(), rel=1e-9)
    is_right = (module(inputs).argmax(-1) == targets)[targets != -100]
    assert run["test_accuracy"][-1] == pytest.approx(is_right.double().mean().item())


def test_each_client_has_its_own_statistics_and_the_first_ones_are_scored(fit):
    start, (inputs, _) = ready(own.normed, own.images), as_double(own.images()[0])
    run = fit(start, clients=2, partition="contiguous", rounds=1)
    first = copy.deepcopy(start)
    first(inputs[:20])
    torch.testing.assert_close(
        detmpi.trained_module(run, start)[1].running_var, first[1].running_var
    )


@pytest.mark.parametrize(
    ("make", "dataset"), [(own.normed, own.images), (own.Reader, own.sentences)]
)
def test_lazy_layers_get_their_shapes_again(fit, make, dataset):
    run = fit(make, dataset, rounds=1)
    loss = loss_of(detmpi.trained_module(run), *as_double(dataset()[1]))
    assert loss.item() == pytest.approx(run["test_loss"][-1])


def test_a_round_beyond_the_passes_leaves_no_statistics(fit):
    assert fit(passes=2.5)["buffers/1.num_batches_tracked"] == 2


def test_draws_differ_by_seed_repeat_round_call_and_client(fit):
    class Drawing(nn.Linear):
        code_version = 1

        def forward(self, rows):
            if self.training:
                seen.append(torch.rand(()).item())
            return super().forward(rows.flatten(1))

    def draws(**more):
        seen.clear()
        fit(lambda: Drawing(32, 3), clients=2, batch=3, rounds=2, **more)
        return seen.copy()

    seen, state = [], torch.get_rng_state()
    swept = draws(method="diloco,local=2", seed=[0, 1], repeats=2)[-32:]
    assert len(set(swept)) == 32
    assert draws(method="diloco,local=2")[-8:] == swept[:8]
    assert torch.equal(state, torch.get_rng_state())


def test_the_gradients_at_two_points_share_their_draws(fit):
    class Pair(detmpi.Method, smoothness=False, samples=True, compressed=False):
        def start(self, net):
            pass

        def round(self, net):
            first, second = net.gradients_at_both(self.x, self.x, some := net.sample())
            self.x = net.move(self.x, net.average(net.whole(first - second, some)))

    run = fit(own.dropping, own.augmented, method=Pair, batch=4, rounds=2)
    np.testing.assert_array_equal(run["x"], run["x_sampled"])
    assert run["buffers/1.num_batches_tracked"] == 2


RANDOM = {"model": "ordinary_models:dropping", "dataset": "ordinary_models:augmented"}
RANDOM |= {"clients": 3, "batch": 4, "participation": 0.7, "partition": "dirichlet:1"}
RANDOM |= {"validation": 0.2, "rounds": 6}


def test_a_resumed_run_is_the_same_and_other_rows_are_refused(fit, monkeypatch):
    def arrays(run):
        paths = "x", "buffers/1.running_mean", "test_loss", "validation_loss", "loss"
        return [run[path][-1].tolist() for path in paths]

    whole = arrays(fit(**RANDOM))
    fit(**RANDOM | {"rounds": 3})
    assert arrays(fit(**RANDOM, resume=True)) == whole
    monkeypatch.setattr(own.Noisy, "__len__", lambda _: 39)
    with pytest.raises(InputError, match=r"cannot resume .* differs"):
        fit(**RANDOM | {"rounds": 9}, resume=True, same_code=True)


@pytest.mark.slow
def test_the_ranks_change_nothing(train, tmp_path):
    options = RANDOM | {"problem": "torch", "method": ["adamw", "diloco,local=2"]}
    one = train(**options)
    train(**options | {"rounds": 3}, out=tmp_path / "2.h5")
    how = {"cwd": tmp_path, "env": {"PYTHONPATH": str(TESTS)}}
    OURS.run(2, *as_flags(options), "--resume", "--out", "2.h5", **how)
    two = contents(tmp_path / "2.h5")
    for name, run in one.items():
        for path in "x", "buffers/1.running_var":
            np.testing.assert_array_equal(two[name][path], run[path])
        for path in "test_loss", "validation_loss":
            assert two[name][path][-1] == run[path][-1]
    flags = as_flags(options | {"dataset": "ordinary_models:by_process"})
    refused = OURS.run(2, *flags, status=2, **how)
    assert "other rows than on rank 0" in refused.stderr


def test_a_buffer_that_is_filled_once_is_no_state(fit):
    class Caching(nn.Linear):
        def __init__(self):
            super().__init__(32, 3)
            self.register_buffer("ramp", torch.empty(0))

        def forward(self, rows):
            if not len(self.ramp):
                self.ramp = torch.linspace(1, 2, 32, dtype=rows.dtype)
            return super().forward(rows.flatten(1) * self.ramp)

    run = fit(Caching, method="lbfgs")
    assert run["loss"][-1] < run["loss"][0]


def test_regression_on_several_numbers_a_row(fit):
    start = nn.Sequential(nn.Flatten(), nn.Linear(32, 2)).double()
    inputs = as_double(own.images()[0])[0]
    rows = TensorDataset(inputs, inputs[:, :, 0, 0].float())
    run = fit(start, lambda: (rows, rows), problem="torch-regression", rounds=1)
    squares = (start(inputs) - rows.tensors[1]) ** 2
    assert run["test_loss"][0] == pytest.approx(squares.mean().item())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dataset": lambda: own.images()[0]}, r"gives \(train, test\)"),
        ({"dataset": lambda: (own.images()[0], [])}, "test set is empty"),
        ({"dataset": lambda: ([(1, 2, 3)],) * 2}, r"must be \(inputs, targets\)"),
        ({"dataset": lambda: ([(torch.ones(n), 0) for n in (1, 2)],) * 2}, "equal size"),
        ({"data": "a9a"}, "takes no --data"),
        ({"scale": "rows"}, "--dataset takes no --scale"),
        ({"partition": "column:a"}, "takes the partitions"),
        ({"clients": 41}, "40 rows, fewer than the 41 clients"),
        ({"model": lambda: nn.Conv2d(2, 3, 3)}, "along the last axis"),
        ({"loss": nn.CrossEntropyLoss(reduction="sum")}, "plain mean"),
        (
            {"model": lambda: own.normed().eval(), "dataset": own.augmented, "method": "lbfgs"},
            "needs a fixed f, but the data set draws",
        ),
    ],
)
def test_refusals(fit, options, cause):
    with pytest.raises(InputError, match=cause):
        fit(**options)


@pytest.mark.parametrize("outputs", [1, 3])
def test_numbers_are_not_taken_for_chances_of_classes(fit, outputs):
    rows = TensorDataset(torch.ones(8, 2), torch.linspace(-2, 2, 8 * outputs).view(8, outputs))
    with pytest.raises(InputError, match="torch-regression"):
        fit(lambda: nn.Linear(2, outputs), lambda: (rows, rows))


def test_a_data_set_with_nan_is_refused(fit):
    inputs = torch.ones(600, 2)
    inputs[1, 0] = torch.nan  # in a row that the fingerprint's sample skips
    rows = TensorDataset(inputs, torch.arange(600) % 2)
    with pytest.raises(InputError, match="NaN in it"):
        fit(lambda: nn.Linear(2, 2), lambda: (rows, rows))


class Spoilt(torch.utils.data.Dataset):
    """Row 1, which no check samples, is what `spoil` makes of it."""

    code_version = 1

    def __init__(self, spoil):
        self.spoil = spoil

    def __len__(self):
        return 600

    def __getitem__(self, row):
        whole = torch.tensor([row / 600, 1]), row % 2
        return self.spoil(*whole) if row == 1 else whole


@pytest.mark.parametrize(
    ("outputs", "label", "cause"),
    [(2, 2, "0 to 1, but .* from 0 to 2"), (2, -1, "from -1 to 1"), (1, 2, "no chances")],
)
@pytest.mark.parametrize("place", [1, 601])
def test_a_label_out_of_range_is_refused_at_once(fit, outputs, label, cause, place):
    labels = torch.arange(1200) % 2
    labels[place] = label
    sets = [TensorDataset(torch.ones(600, 2), half) for half in labels.chunk(2)]
    with pytest.raises(InputError, match=cause):
        fit(lambda: nn.Linear(2, outputs), lambda: sets)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda inputs, _: (inputs, 7), "--model .* Target 7 is out of bounds"),
        (lambda inputs, _: {}["image"], r"--dataset .*test_ordinary_models.py, line \d+: KeyError"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_fails_later_is_named(fit, spoil, cause, order):
    sets = (Spoilt(spoil), Spoilt(lambda *row: row))[::order]
    with pytest.raises(InputError, match=cause):
        fit(lambda: nn.Linear(2, 2), lambda: sets)


@pytest.mark.parametrize("options", [{"batch": 1}, {"clients": 40}])
def test_batch_norm_on_a_single_row_is_explained(fit, options):
    with pytest.raises(InputError, match=r"round 1: .* single row, which batch norm"):
        fit(lambda: own.normed(nn.BatchNorm1d(12)), **options)


def test_a_run_diverges_though_its_loss_refuses_nan(fit):
    def model():
        return nn.Sequential(nn.Linear(2, 5), nn.Linear(5, 1), nn.Sigmoid())

    rows = TensorDataset(torch.linspace(-1, 1, 16).view(8, 2), torch.arange(8) % 2)
    options = {"loss": nn.BCELoss, "method": "fedadam,lr=1e38", "precision": "float32"}
    assert fit(model, lambda: (rows, rows), **options).status == "diverged"


def test_a_missing_device_is_not_the_models_fault(fit):
    with pytest.raises(InputError, match=r"^--device cuda:99 cannot be used"):
        fit(device="cuda:99")


def test_a_paper_and_a_spreadsheet_get_the_loss_that_ranks(fit, cli, tmp_path):
    loss = fit(rounds=2)["test_loss"][-1]
    cli("report", tmp_path / "r.h5", "--latex", tmp_path / "r.tex", "--csv", tmp_path / "r.csv")
    assert f"{loss:.4g}" in (tmp_path / "r.tex").read_text()
    [row] = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert float(row["last_test_loss"]) == loss


def test_an_accuracy_in_percent_is_no_target():
    with pytest.raises(InputError, match=r"0\.45 for 45%"):
        detmpi.Config(target_metric="test_accuracy=70")
