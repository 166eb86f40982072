"""K-FAC's factors, against sums over single examples, and the inputs that are made up for them."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from detmpi.core.errors import PluginError
from detmpi.problems.neural import factors

torch = pytest.importorskip("torch")
nn = torch.nn

from detmpi.problems.neural import torch_factors  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def slopes(monkeypatch):
    """The gradients in the outputs that were drawn, in order."""
    drawn, draw = [], factors.made_up_slopes
    monkeypatch.setattr(
        factors, "made_up_slopes", lambda *given: drawn.append(draw(*given)) or drawn[-1].copy()
    )
    return drawn


def found(module, rows, classes=True):
    each = torch_factors.factors_of(module, rows, classes, 7)
    names = [name for name, own in module.named_parameters() if own.requires_grad]
    return dict(zip(names, each, strict=True))


def patches(layer, image):
    """An output is linear in the weights, so its gradient in them is the patch that it saw."""
    outputs = layer(image[None])[0]
    firsts = range(0, len(outputs), len(outputs) // layer.groups)
    return [
        torch.autograd.grad(output, layer.weight, retain_graph=True)[0][unit].reshape(-1)
        for unit in firsts
        for output in outputs[unit].reshape(-1)
    ]


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(4, 3), (4,)),
        (lambda: nn.Linear(4, 3), (5, 4)),
        (lambda: nn.Conv1d(2, 3, 4, padding="same"), (2, 6)),
        (lambda: nn.Conv2d(2, 3, (3, 2), (2, 1), (1, 0), (1, 2)), (2, 5, 4)),
        (lambda: nn.Conv2d(4, 2, 3, padding=1, groups=2, padding_mode="reflect"), (4, 3, 3)),
        (lambda: nn.Conv3d(1, 2, 2, padding="valid"), (1, 3, 2, 3)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_factors_are_sums_over_single_examples(make, shape, slopes):
    layer, rows = make().double(), torch.randn(3, *shape).double()
    rest = nn.Sequential(nn.ELU(inplace=True), nn.Flatten(), nn.LazyLinear(4).double())
    rest(layer(rows))
    [b], [a] = found(nn.Sequential(layer, rest), rows)["0.weight"]
    inputs, gradients, is_linear = [], [], isinstance(layer, nn.Linear)
    for row, slope in zip(rows, torch.tensor(slopes[0]), strict=True):
        outputs = layer(row[None]).detach().requires_grad_()
        [g] = torch.autograd.grad(rest(outputs.clone())[0] @ slope, outputs)
        gradients += list(g.reshape(-1, 3) if is_linear else g[0].flatten(1).T)
        inputs += list(row.reshape(-1, 4)) if is_linear else patches(layer, row)
    assert np.allclose(a, sum(torch.outer(v, v) for v in inputs).numpy() / len(inputs))
    assert np.allclose(b, sum(torch.outer(g, g) for g in gradients).numpy() / len(rows))


def test_an_embedding_has_its_tokens_along_its_rows(slopes):
    module = nn.Sequential(nn.Embedding(7, 3), nn.Linear(3, 5)).double()
    [a], [b] = found(module, torch.randint(7, (2, 4)))["0.weight"]
    g = slopes[0] @ module[1].weight.detach().numpy()
    assert np.allclose(a, np.full(7, 1 / 7))
    assert np.allclose(b, g.T @ g / 8)


def test_slopes_vary_as_under_labels_drawn_from_the_prediction():
    p = np.array([0.6, 0.3, 0.1])
    outputs = np.tile(np.log(p) + 900, (20_000, 1))
    expected = sum(p[k] * np.outer(p - label, p - label) for k, label in enumerate(np.eye(3)))
    for are_scores, covariance in (True, expected), (False, np.eye(3)):
        g = factors.made_up_slopes(1, outputs, are_scores)
        assert np.allclose(g.T @ g / len(g), covariance, atol=0.02)


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(6, 4), nn.Embedding(50, 4)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.mix, self.unused = nn.Parameter(torch.eye(4)), nn.Linear(4, 4)
        self.twice, self.dropout = nn.Linear(4, 4), nn.Dropout(0.2)
        self.head = nn.Linear(4, 6)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        h = self.tokens(tokens) + self.places(torch.arange(tokens.shape[1]))
        h = self.dropout(self.attention(h, h, h)[0] @ self.mix)
        return self.head(self.twice(self.twice(h).tanh()))


def test_tied_shared_unused_and_unknown_weights():
    module, rows = Odd(), torch.randint(6, (5, 3))
    first = found(module, rows)
    known = {"tokens.weight", "places.weight", "twice.weight"}
    if hasattr(torch.overrides, "redispatch_function"):
        known |= {"attention.in_proj_weight", "attention.out_proj.weight"}
    assert {name for name, own in first.items() if own} == known
    assert [side[0].shape for side in first["tokens.weight"]] == [(6, 6), (4, 4)]
    assert all(own.grad is None for own in module.parameters())


def test_wide_layers_keep_blocks_and_the_widest_a_diagonal():
    samples = np.random.default_rng(0).normal(size=(3, 1301))
    blocks = factors.second_moments(samples)
    assert [len(block) for block in blocks] == [433, 434, 434]
    kept = block_diag(*map(np.ones_like, blocks))
    assert np.allclose(block_diag(*blocks), kept * (samples.T @ samples))
    [diagonal] = factors.second_moments(np.full((2, 200_000), 3.0))
    assert np.array_equal(diagonal, np.full(200_000, 18.0))


def drawn(module, zeros):
    return torch_factors.made_up_inputs(module, zeros, 3)


def likeness_of_neighbours(images):
    images = images.double().numpy()
    return np.corrcoef(images[..., 1:].ravel(), images[..., :-1].ravel())[0, 1]


def test_tokens_fill_the_vocabulary_that_the_module_accepts():
    tokens = drawn(Odd(), torch.zeros(1, 8, dtype=torch.int32))
    assert (tokens.shape, tokens.dtype) == ((128, 8), torch.int32)
    assert tokens.unique().tolist() == [*range(6)]


def test_a_module_that_predicts_the_next_token_writes_its_own_text(monkeypatch):
    chances = torch.tensor([[0.1, 0.9, 0], [0.5, 0, 0.5], [0.2, 0.2, 0.6]])
    module, seen = nn.Embedding.from_pretrained(chances.log()), []
    monkeypatch.setattr(factors, "SAMPLES", 20_000)
    monkeypatch.setattr(torch_factors, "factors_of", lambda _, rows, *__: seen.append(rows))
    for classes in True, False:
        torch_factors.on_made_up_inputs(module, torch.zeros(1, 5, dtype=torch.int32), classes, 0)
    for rows, expected in zip(seen, (chances, 1 / 3), strict=True):
        pairs = (3 * rows[:, :-1] + rows[:, 1:]).ravel().bincount(minlength=9).reshape(3, 3)
        assert (pairs / pairs.sum(1, keepdim=True) - expected).abs().max() < 0.03
    for other in nn.Embedding(3, 2), nn.Sequential(nn.Embedding(3, 3), nn.Flatten()):
        assert torch.equal(torch_factors.continued(other, seen[1], 0), seen[1])


def test_images_are_smooth_even_as_flat_rows_and_tables_are_not():
    convolution = nn.Conv2d(3, 2, 3)
    images = drawn(convolution, torch.zeros(1, 3, 16, 16))
    flat = drawn(nn.Sequential(nn.Unflatten(1, (3, 16, 16)), convolution), torch.zeros(1, 768))
    assert images.shape == (64, 3, 16, 16)
    assert torch.equal(images.flatten(1), flat)
    assert likeness_of_neighbours(images) > 0.6
    assert abs(likeness_of_neighbours(drawn(nn.Linear(9, 2), torch.zeros(1, 9)))) < 0.05


def test_a_module_that_fails_on_made_up_inputs_is_named_as_the_cause():
    class Picky(nn.Linear):
        def forward(self, rows):
            if (rows < 0).any():
                raise ValueError("no negative counts")
            return super().forward(rows)

    module = Picky(2, 2)
    with pytest.raises(PluginError, match=r"made-up .* no negative counts"):
        torch_factors.on_made_up_inputs(module, torch.zeros(1, 2), True, 0)
