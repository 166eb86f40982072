"""A user's PyTorch module and its loss as an objective."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import nn

from detmpi.core import plugins
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.problems.base import ProblemSpec
from detmpi.problems.neural import torch_checks
from detmpi.problems.neural import torch_module as modules
from detmpi.problems.neural.base import NeuralNetwork, Rows
from detmpi.problems.neural.torch_weights import FlatWeights

# Rows go through the module in chunks, so that memory does not grow with the shard.
MOST_ROWS_A_CHUNK = 1024
MOST_ENTRIES_A_CHUNK = 2**20
TRIED_ROWS = 8  # on which the module is checked
_BINARY_CLASSES = nn.BCELoss, nn.BCEWithLogitsLoss
_BINARY = nn.functional.binary_cross_entropy, nn.functional.binary_cross_entropy_with_logits


class TorchNetwork(NeuralNetwork):
    """x holds the module's trainable parameters in their order, each flattened."""

    def __init__(self, spec: ProblemSpec) -> None:
        """The module is made and checked on the CPU, and then moves to its device."""
        super().__init__(spec)
        given, classes = spec.options, spec.classes if self.classifies else None
        self._device = torch.device("cpu")
        rows, targets = self._some_rows()
        if given.loss:
            plugins.load(given.loss)  # before seeding, since its file may seed or draw on import
        with modules.seeded(given.model, given.seed):
            module = self._module = modules.in_precision(modules.made(given.model), rows.dtype)
            loss = _loss_named(given.loss, rows.dtype) if given.loss else None
            with torch_checks.refusing(given.model, rows):
                modules.shape_lazy_layers(module, rows)
                self.run_attributes = {
                    modules.FROZEN_SHA256: modules.frozen_sha256(module),
                    modules.INPUTS: rows.shape[1],
                }
                self.run_arrays = modules.frozen_to_keep(module)
                if given.device.startswith("cuda"):
                    _let_cudnn_differentiate(module)
                is_single = torch_checks.check_outputs(module, rows, classes)
                self._loss = _with_targets(loss, classes, is_single)
                torch_checks.check_loss(module, self._loss, rows, targets)
                if getattr(loss, "weight", None) is not None:  # class weights
                    raise torch_checks.FaultError(torch_checks.NO_MEAN)
                module(rows)  # the checks passed copies; this shows whether it writes to its input
        self._overwrites_rows = rows._version > 0  # as a first ReLU(inplace=True) would
        self._classify = _threshold(self._loss, module(rows[:2])[:1]) if is_single else _largest
        self._move_to(given.device, loss, rows)
        self._weights = FlatWeights(module)
        self.layout, self._start = self._weights.layout, self._weights.copy()
        self.lower_bound = -np.inf if given.loss else 0.0

    def _some_rows(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Evenly spaced over all the shards, since one may have a single row or class."""
        starts = np.cumsum([0, *(len(labels) for _, labels in self._shards)])
        picked = np.unique(np.linspace(0, starts[-1] - 1, TRIED_ROWS).astype(int))
        rows, targets = [], []
        for row in picked:
            client = np.searchsorted(starts, row, "right") - 1
            inputs, labels = self._shards[client]
            rows.append(self._tensor(inputs[[row - starts[client]]]))
            targets.append(self._tensor(labels[[row - starts[client]]]))
        return torch.cat(rows), torch.cat(targets)

    def _move_to(self, device: str, loss: Any, rows: torch.Tensor) -> None:
        try:
            self._device = torch.device(device)
            torch.zeros(1, device=self._device).item()
            for part in self._module, loss:
                if isinstance(part, nn.Module):
                    part.to(self._device)
            self._module(rows.to(self._device))
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            advice = " Add --precision float32" if "float64" in cause else ""
            raise InputError(f"--device {device} cannot be used: {cause}{advice}") from None

    def start(self) -> Floats:
        return self._start.astype(float)

    def _tensor(self, array: Any, copy: bool = True) -> torch.Tensor:
        """Without `copy`, it shares the array's memory if the device allows that."""
        dense = array.toarray() if issparse(array) else array
        return torch.asarray(dense, device=self._device, copy=True if copy else None)

    def _chunks(self, inputs: Any, labels: Array) -> Iterator[tuple[Any, torch.Tensor, float]]:
        """Each chunk's outputs and targets, and its share of all the rows."""
        size = max(1, min(MOST_ROWS_A_CHUNK, MOST_ENTRIES_A_CHUNK // inputs.shape[1]))
        for first in range(0, len(labels), size):
            targets = self._tensor(labels[first : first + size])
            rows = self._tensor(inputs[first : first + size], copy=self._overwrites_rows)
            yield self._module(rows), targets, len(targets) / len(labels)

    @torch.enable_grad()
    def _mean_losses(self, x: Floats, shards: list[Rows], gradients: Floats) -> list[float]:
        self._weights.load(x)
        losses = [0.0] * len(shards)
        for i, (inputs, labels) in enumerate(shards):
            self._weights.zero_gradient()
            for outputs, targets, share in self._chunks(inputs, labels):
                loss = share * self._loss(outputs, targets)
                loss.backward()
                losses[i] += loss.item()
            gradients[i] = self._weights.gradient()
        return losses

    @torch.no_grad()
    def _score(self, x: Floats, inputs: Any, labels: Array) -> dict[str, float]:
        self._weights.load(x)
        loss, right = 0.0, 0
        for outputs, targets, share in self._chunks(inputs, labels):
            loss += share * self._loss(outputs, targets).item()
            if self.classifies:
                right += (self._classify(outputs) == targets).sum().item()
        return {"loss": loss} | ({"accuracy": right / len(labels)} if self.classifies else {})


class TorchRegression(TorchNetwork):
    classifies = False


def _let_cudnn_differentiate(module: nn.Module) -> None:
    """cuDNN differentiates an RNN in training mode only, which is the same without dropout."""
    for part in module.modules():
        if isinstance(part, nn.RNNBase) and not part.training:
            part.training, part.dropout = True, 0.0


def _loss_named(reference: str, dtype: torch.dtype) -> Any:
    given = plugins.load(reference)
    if isinstance(given, type | nn.Module):
        return modules.in_precision(modules.made(reference), dtype)
    return given


def _with_targets(loss: Any, classes: int | None, is_single: bool) -> Any:
    """The user's loss or the usual one, as a function of the module's outputs and the labels."""
    if classes is None:
        loss = loss or nn.functional.mse_loss
        return lambda outputs, targets: loss(outputs.reshape(len(targets)), targets)
    if not is_single:
        return loss or nn.functional.cross_entropy
    loss = loss or nn.functional.binary_cross_entropy_with_logits
    function = loss.func if type(loss) is partial else loss
    if isinstance(loss, _BINARY_CLASSES) or function in _BINARY:  # they want targets like outputs
        return lambda outputs, targets: loss(outputs, targets.to(outputs.dtype).view_as(outputs))
    return loss


def _largest(outputs: Any) -> Any:
    return outputs.argmax(1)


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
