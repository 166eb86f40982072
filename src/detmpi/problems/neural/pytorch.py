"""A user's PyTorch module and its loss as an objective."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import issparse
from torch import nn

from detmpi.core import buffers, plugins
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.randomness import Purpose, child, stream
from detmpi.core.tensors import Factors
from detmpi.data.shards import Shards
from detmpi.problems import global_generators
from detmpi.problems.base import ProblemSpec, Subset
from detmpi.problems.neural import torch_checks
from detmpi.problems.neural import torch_module as modules
from detmpi.problems.neural.base import SAMPLE_ROWS, NeuralNetwork, Rows
from detmpi.problems.neural.torch_data import PADDING
from detmpi.problems.neural.torch_state import Buffers, Modes, Values, batch_norms
from detmpi.problems.neural.torch_weights import FlatWeights

# Rows go through the module in chunks, so that memory does not grow with the shard.
MOST_ROWS_A_CHUNK = 1024
MOST_ENTRIES_A_CHUNK = 2**20
MOST_ROWS_SCORED = 64  # of a data set, where a few tokens may make large activations
TRIED_ROWS = 8  # on which the module is checked
_FIXED_DRAWS = stream(0, Purpose.MODEL)  # for what is not training
_BINARY_CLASSES = nn.BCELoss, nn.BCEWithLogitsLoss
_BINARY = nn.functional.binary_cross_entropy, nn.functional.binary_cross_entropy_with_logits


class TorchNetwork(NeuralNetwork):
    """x holds the module's trainable parameters in their order, each flattened.

    One module serves all of a rank's clients. Each has its own values of the buffers that
    training changes. Those never travel: the server scores with the buffers of its client 0.
    """

    scores_any_rows = True

    def __init__(self, spec: ProblemSpec) -> None:
        """The module is made and checked on the CPU, and then moves to its device."""
        self._data = spec.dataset
        super().__init__(spec)
        given, self.device = spec.options, torch.device("cpu")
        self._dtype, self._model = getattr(torch, given.precision), given.model
        if given.loss:
            plugins.load(given.loss)  # before seeding, since its file may seed or draw on import
        rows, targets = self._some_rows()
        self.input_shape, self.input_dtype = tuple(rows.shape[1:]), rows.dtype
        with modules.seeded(given.model, given.seed):
            module = self._module = modules.in_precision(modules.made(given.model), self._dtype)
            loss = _loss_named(given.loss, self._dtype) if given.loss else None
            self._modes = Modes(module, for_cudnn=given.device.startswith("cuda"))
            with torch_checks.refusing(given.model, rows):
                habits = self._try(spec, loss, rows, targets)
                self._modes.set(training=False)
                self._move_to(given.device, loss, rows)
        self._weights = FlatWeights(module)
        self.layout, self._start = self._weights.layout, self._weights.copy()
        self._weights.load(self._start)  # so the module lets go of its own
        self.lower_bound = -np.inf if given.loss else 0.0

        self._is_seeded = habits.draws or self._data is not None
        self._needs_whole_batches = habits.mixes_rows
        self._buffers, self._first_buffers = Buffers(module, habits.buffers), habits.buffers
        self._held: dict[int, Values] = {}  # of the clients that have trained
        self.begin_run(stream(given.seed, Purpose.MODEL), lambda: 0)
        if self._data and self._data.is_augmented:
            self.why_not_fixed = "the data set draws random numbers"
        self.why_not_fixed = habits.why_not_fixed or self.why_not_fixed

    def _try(self, spec: ProblemSpec, loss: Any, rows: Any, targets: Any) -> torch_checks.Habits:
        """Check the module and its loss, and leave it as it was made."""
        module = self._module
        self._modes.set(training=False)
        modules.shape_lazy_layers(module, rows)
        self.run_attributes = {
            modules.FROZEN_SHA256: modules.frozen_sha256(module),
            **modules.input_attributes(rows),
        }
        self._frozen = modules.frozen_to_keep(module)
        outputs = torch_checks.first_outputs(module, rows)
        is_single = False
        if self._data is None:
            classes = spec.classes if self.classifies else None
            is_single = torch_checks.check_outputs(outputs, len(rows), classes)
        elif self.classifies and isinstance(outputs, torch.Tensor):
            is_single = outputs.numel() == targets.numel() == len(rows)
        if self._data and self.classifies and loss is None:
            least, most = self._data.target_range
            if is_single or targets.is_floating_point():
                torch_checks.check_targets(PADDING if self._data.is_padded else least, most, None)
            elif _are_scores(outputs, targets):
                torch_checks.check_targets(least, most, outputs.shape[-1])
        self._loss = _with_targets(loss, self.classifies, is_single)
        self._classify = _threshold(self._loss, outputs[:1]) if is_single else _largest
        self._has_accuracy = is_single or (self.classifies and _are_scores(outputs, targets))
        habits = torch_checks.habits(module, self._modes, rows)
        torch_checks.check_evaluation(module, self._loss, rows, targets)
        if getattr(loss, "weight", None) is not None:  # class weights
            raise torch_checks.FaultError(torch_checks.NO_MEAN)
        self._overwrites_rows = habits.overwrites_rows
        return habits

    def _converted(self, shard: Shards) -> Rows:
        return (shard.labels, shard.labels) if self._data else super()._converted(shard)

    def _some_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Evenly spaced over all the shards, since one may have a single row or class.

        Those of a data set are the same on all ranks, so that all find the same habits.
        """
        if self._data:
            return self._on_device(self._data.spaced(TRIED_ROWS))
        starts = np.cumsum([0, *(len(labels) for _, labels in self._shards)])
        rows, targets = [], []
        for row in np.linspace(0, starts[-1] - 1, TRIED_ROWS).astype(int):
            client = np.searchsorted(starts, row, "right") - 1
            inputs, labels = self._shards[client]
            rows.append(self._tensor(inputs[[row - starts[client]]]))
            targets.append(self._tensor(labels[[row - starts[client]]]))
        return torch.cat(rows), torch.cat(targets)

    def _move_to(self, device: str, loss: Any, rows: torch.Tensor) -> None:
        try:
            self.device = torch.device(device)
            torch.zeros(1, device=self.device).item()
            for part in self._module, loss:
                if isinstance(part, nn.Module):
                    part.to(self.device)
            with torch_checks.as_it_was(self._module):
                self._module(rows.to(self.device, copy=True))
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            advice = " Add --precision float32" if "float64" in cause else ""
            raise InputError(f"--device {device} cannot be used: {cause}{advice}") from None

    def start(self) -> Floats:
        return self._start.astype(float)

    def start_in(self, precision: str) -> Floats:
        buffers.trim_heap()
        return buffers.copy(self._start, precision)

    # Clients' buffers and draws

    def begin_run(self, key: int, clock: Callable[[], int]) -> None:
        self._key, self._clock, self._calls_round = key, clock, 0
        self._calls: Counter[int] = Counter()  # of each client, in that round
        self._held.clear()

    def of(self, client: int) -> Self:
        """With the first buffers, so that no estimate of L depends on an earlier run."""
        alone = super().of(client)
        alone._held = {}
        return alone

    def client_state(self) -> list[dict[str, Any]] | None:
        if not self._first_buffers:
            return None
        return [self._buffer_arrays(client) for client in self._numbers]

    def restore_client_state(self, items: list[dict[str, Any]]) -> None:
        for client, item in zip(self._numbers, items, strict=True):
            self._held[client] = {name: torch.tensor(own) for name, own in item.items()}

    def _buffer_arrays(self, client: int) -> dict[str, Array]:
        held = self._held.get(client, self._first_buffers)
        return {name: own.numpy(force=True).copy() for name, own in held.items()}

    @property
    def run_arrays(self) -> Mapping[str, Array]:  # type: ignore[override]
        scored = self._buffer_arrays(0).items()
        return self._frozen | {modules.BUFFERS + name: own for name, own in scored}

    def _own_draws(self) -> AbstractContextManager[None]:
        return global_generators.preserved() if self._is_seeded else nullcontext()

    def _enter(self, client: int, training: bool) -> None:
        """Give the module the mode, the client's buffers and the draws of this call."""
        self._modes.set(training)
        self._buffers.write(self._held.get(client, self._first_buffers))
        if not self._is_seeded:
            return
        key = _FIXED_DRAWS
        if training:
            if (index := self._clock()) != self._calls_round:
                self._calls_round, self._calls = index, Counter()
            key = child(child(self._key, index), self._calls[client])
            self._calls[client] += 1
        global_generators.seed(child(key, client))

    def sampled_pair(
        self, x: Floats, y: Floats, clients: Array, rows: Subset = None
    ) -> tuple[Floats, Floats]:
        """With the same draws and buffers, so that they differ by the points alone."""
        calls, held = (self._calls_round, self._calls.copy()), self._held.copy()
        _, at_y = self.evaluate(y, clients, rows, training=True)
        (self._calls_round, self._calls), self._held = calls, held
        _, at_x = self.evaluate(x, clients, rows, training=True)
        return at_x, at_y

    @contextmanager
    def borrowed(self, x: Floats) -> Iterator[nn.Module]:
        """The module at x, alike on all ranks, for other inputs than the clients'.

        It is in evaluation mode with its first buffers, but for the batch norms that train: they
        use the statistics of the batch.
        """
        self._weights.load(x)
        self._buffers.write(self._first_buffers)
        self._modes.set(training=True)
        norms = [own for own in batch_norms(self._module) if own.training]
        self._modes.set(training=False)
        for own in norms:
            own.train()
        try:
            with global_generators.seeded(_FIXED_DRAWS):
                yield self._module
        finally:
            self._modes.forget()

    def layer_factors(self, x: Floats, key: int) -> list[Factors]:
        from detmpi.problems.neural import torch_factors  # which few runs need

        zeros = torch.zeros(2, *self.input_shape, dtype=self.input_dtype, device=self.device)
        with self.borrowed(x) as module:
            return torch_factors.on_made_up_inputs(module, zeros, self._has_accuracy, key)

    # Losses

    def _tensor(self, array: Any, copy: bool = True) -> torch.Tensor:
        """Without `copy`, it shares the array's memory if the device allows that."""
        dense = array.toarray() if issparse(array) else array
        return torch.asarray(dense, device=self.device, copy=True if copy else None)

    def _tensors(self, inputs: Any, labels: Array) -> tuple[torch.Tensor, torch.Tensor]:
        if self._data is None:
            return self._tensor(inputs, copy=self._overwrites_rows), self._tensor(labels)
        return self._on_device(self._data.take(labels))

    def _on_device(self, batch: tuple[Any, Any]) -> tuple[torch.Tensor, torch.Tensor]:
        rows, targets = (
            own.to(self.device, self._dtype if own.is_floating_point() else None) for own in batch
        )
        return rows, targets

    def _chunks(self, inputs: Any, labels: Array) -> Iterator[tuple[Any, torch.Tensor, int]]:
        """Each chunk's rows and targets, and the number of those that count."""
        most = MOST_ROWS_SCORED if self._data and not self._modes.trains else MOST_ROWS_A_CHUNK
        size = max(1, min(most, MOST_ENTRIES_A_CHUNK // prod(self.input_shape)))
        if self._needs_whole_batches[self._modes.trains]:
            size = len(labels)
        for first in range(0, len(labels), size):
            rows, targets = self._tensors(
                inputs[first : first + size], labels[first : first + size]
            )
            count = targets.numel()
            if self._data and self.classifies and not targets.is_floating_point():
                count = int((targets != PADDING).sum())
            if count:
                yield rows, targets, count

    def _loss_or_nan(self, outputs: Any, targets: torch.Tensor) -> Any:
        """Some losses, such as BCELoss, refuse the outputs of a run that has diverged."""
        try:
            return self._loss(outputs, targets)
        except torch_checks.FAILURES:
            if isinstance(outputs, torch.Tensor) and not outputs.isfinite().all():
                return outputs.sum() * torch.nan
            raise

    @torch.enable_grad()
    def _mean_losses(
        self, x: Floats, shards: list[Rows], gradients: Floats, clients: list[int], training: bool
    ) -> list[float]:
        self._weights.load(x)
        losses = [0.0] * len(shards)
        with self._own_draws():
            for i, (client, (inputs, labels)) in enumerate(zip(clients, shards, strict=True)):
                self._enter(client, training)
                self._weights.zero_gradient()
                shares = 0.0
                for rows, targets, count in self._chunks(inputs, labels):
                    share = count * len(targets) / targets.numel() / len(labels)
                    try:
                        loss = share * self._loss_or_nan(self._module(rows), targets)
                        loss.backward()
                    except torch_checks.FAILURES as error:
                        raise torch_checks.failure(self._model, rows, error) from None
                    losses[i], shares = losses[i] + loss.item(), shares + share
                self._weights.gradient(gradients[i])
                if 0 < shares < 1 - 1e-12:  # some targets were padding
                    losses[i] /= shares
                    gradients[i] /= shares
                if training and self._first_buffers:
                    self._held[client] = self._buffers.read()
        return losses

    def sampled_losses(self, x: Floats) -> Floats:
        pairs = zip(self._on_at_most(SAMPLE_ROWS)._shards, self._numbers, strict=True)
        losses = np.array([self._score(x, *rows, client)["loss"] for rows, client in pairs])
        return losses + self.penalty.value(x) if self.penalty.weight else losses

    @torch.no_grad()
    def _score(self, x: Floats, inputs: Any, labels: Array, client: int = 0) -> dict[str, float]:
        self._weights.load(x)
        loss, right, total = 0.0, 0, 0
        with self._own_draws():
            self._enter(client, training=False)
            for rows, targets, count in self._chunks(inputs, labels):
                try:
                    outputs = self._module(rows)
                    loss += count * self._loss_or_nan(outputs, targets).item()
                except torch_checks.FAILURES as error:
                    raise torch_checks.failure(self._model, rows, error) from None
                total += count
                if self._has_accuracy:
                    right += (self._classify(outputs).view_as(targets) == targets).sum().item()
        sums = {"loss": loss} | ({"accuracy": right} if self._has_accuracy else {})
        return {name: value / (total or np.nan) for name, value in sums.items()}


class TorchRegression(TorchNetwork):
    classifies = False


def _loss_named(reference: str, dtype: torch.dtype) -> Any:
    given = plugins.load(reference)
    if isinstance(given, type | nn.Module):
        return modules.in_precision(modules.made(reference), dtype)
    return given


def _with_targets(loss: Any, classifies: bool, is_single: bool) -> Any:
    """The user's loss or the usual one, as a function of the module's outputs and the targets."""
    if not classifies:
        return partial(_of_numbers, loss)
    if not is_single:
        return loss or _cross_entropy
    loss = loss or nn.functional.binary_cross_entropy_with_logits
    function = loss.func if type(loss) is partial else loss
    if isinstance(loss, _BINARY_CLASSES) or function in _BINARY:  # they want targets like outputs
        return lambda outputs, targets: loss(outputs, targets.to(outputs.dtype).view_as(outputs))
    return loss


def _of_numbers(loss: Any, outputs: Any, targets: Any) -> Any:
    """The squared error must never broadcast. A user's loss may take outputs of any form."""
    if loss is None:
        return nn.functional.mse_loss(outputs.reshape(targets.shape), targets.to(outputs.dtype))
    fits = isinstance(outputs, torch.Tensor) and outputs.numel() == targets.numel()
    return loss(outputs.reshape(targets.shape) if fits else outputs, targets)


def _cross_entropy(outputs: Any, targets: Any) -> Any:
    """With the classes on the last axis. Targets are class numbers, or each class's chance."""
    if not isinstance(outputs, torch.Tensor):
        raise TypeError(f"its outputs are a {type(outputs).__name__}, which needs a --loss")
    if outputs.shape == targets.shape and targets.is_floating_point():
        return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten(0, -2))
    if not _are_scores(outputs, targets):
        raise ValueError(
            f"outputs of shape {list(outputs.shape)} are no class scores, along the last axis, "
            f"for {targets.dtype} targets of shape {list(targets.shape)}"
        )
    return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten().long())


def _are_scores(outputs: Any, targets: Any) -> bool:
    fits = isinstance(outputs, torch.Tensor) and outputs.shape[:-1] == targets.shape
    return fits and not targets.is_floating_point()


def _largest(outputs: Any) -> Any:
    return outputs.argmax(-1)


@torch.no_grad()
def _threshold(loss: Any, output: Any) -> Any:
    """A function from one output a row to classes 0 and 1.

    Only the loss knows whether an output is a logit or a probability, and which class a high one
    means. So it is asked at a few outputs.
    """

    def at(value: float, target: int) -> float:
        try:
            return loss(torch.full_like(output, value), torch.tensor([target])).item()
        except (RuntimeError, ValueError):
            return np.nan

    high = int(at(0.75, 1) - at(0.25, 1) <= at(0.75, 0) - at(0.25, 0))
    # A probability's loss cannot fall further below 0, or is not finite there.
    is_logit = at(-1, 1 - high) < at(0, 1 - high) and np.isfinite(at(-1, high))
    middle = 0 if is_logit else 0.5
    return lambda outputs: torch.where(outputs.reshape(-1) > middle, high, 1 - high)
