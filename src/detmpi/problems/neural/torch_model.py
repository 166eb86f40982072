"""A PyTorch module and its loss, seen as a function of one flat vector."""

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
from detmpi.core.options import Values
from detmpi.problems.neural import torch_checks
from detmpi.problems.neural import torch_module as modules

# Rows go through the module in chunks, so that memory does not grow with the shard.
MOST_ROWS_A_CHUNK = 1024
MOST_ENTRIES_A_CHUNK = 2**20
TRIED_ROWS = 8
_BINARY_CLASSES = nn.BCELoss, nn.BCEWithLogitsLoss
_BINARY = nn.functional.binary_cross_entropy, nn.functional.binary_cross_entropy_with_logits


class Model:
    def __init__(self, given: Values, classes: int | None, shards: list[tuple[Any, Array]]) -> None:
        """`classes` is None for regression. The module is tried on some rows of the shards."""
        self._classes, self._device = classes, torch.device("cpu")
        rows, targets = self._some_rows(shards)
        if given.loss:
            plugins.load(given.loss)
        with modules.seeded(given.model, given.seed):
            module = self._module = modules.in_precision(modules.made(given.model), rows.dtype)
            loss = _loss_named(given.loss, rows.dtype) if given.loss else None
            with torch_checks.refusing(given.model, rows):
                modules.shape_lazy_layers(module, rows)
                self.attributes = {
                    modules.FROZEN_SHA256: modules.frozen_sha256(module),
                    modules.INPUTS: rows.shape[1],
                }
                self.frozen = modules.frozen_to_keep(module)
                if given.device.startswith("cuda"):
                    _let_cudnn_differentiate(module)
                is_single = torch_checks.check_outputs(module, rows, classes)
                self._loss = _with_targets(loss, classes, is_single)
                torch_checks.check_loss(module, self._loss, rows, targets)
                if getattr(loss, "weight", None) is not None:
                    raise torch_checks.FaultError(torch_checks.NO_MEAN)
                module(rows)
        self._overwrites_rows = rows._version > 0  # as a first ReLU(inplace=True) would
        self._classify = _threshold(self._loss, module(rows[:2])[:1]) if is_single else _largest
        self._move_to(given.device, loss, rows)
        self.weights = modules.FlatWeights(module)
        self.start = self.weights.copy()

    def _some_rows(self, shards: list[tuple[Any, Array]]) -> tuple[Any, Any]:
        """Evenly spaced over all the shards, since one may have a single row or class."""
        starts = np.cumsum([0, *(len(labels) for _, labels in shards)])
        picked = np.unique(np.linspace(0, starts[-1] - 1, TRIED_ROWS).astype(int))
        owners = np.searchsorted(starts, picked, "right") - 1
        pairs = [
            [self._tensor(part[[row]]) for part in shards[owner]]
            for owner, row in zip(owners, picked - starts[owners], strict=True)
        ]
        rows, targets = map(torch.cat, zip(*pairs, strict=True))
        return rows, targets

    def _move_to(self, device: str, loss: Any, rows: Any) -> None:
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

    def _tensor(self, array: Any, copy: bool = True) -> torch.Tensor:
        dense = array.toarray() if issparse(array) else array
        return torch.asarray(dense, device=self._device, copy=copy or None)

    def _chunks(self, inputs: Any, labels: Array) -> Iterator[tuple[Any, Any, float]]:
        """Outputs, targets, and their share of all the rows."""
        size = max(1, min(MOST_ROWS_A_CHUNK, MOST_ENTRIES_A_CHUNK // inputs.shape[1]))
        for first in range(0, len(labels), size):
            targets = self._tensor(labels[first : first + size])
            rows = self._tensor(inputs[first : first + size], copy=self._overwrites_rows)
            yield self._module(rows), targets, len(targets) / len(labels)

    @torch.enable_grad()
    def mean_loss(self, inputs: Any, labels: Array, gradient: Floats) -> float:
        self.weights.zero_gradient()
        total = 0.0
        for outputs, targets, share in self._chunks(inputs, labels):
            loss = share * self._loss(outputs, targets)
            loss.backward()
            total += loss.item()
        gradient[:] = self.weights.gradient()
        return total

    @torch.no_grad()
    def score(self, inputs: Any, labels: Array) -> dict[str, float]:
        loss, right = 0.0, 0
        for outputs, targets, share in self._chunks(inputs, labels):
            loss += share * self._loss(outputs, targets).item()
            if self._classes:
                right += (self._classify(outputs) == targets).sum().item()
        return {"loss": loss} | ({"accuracy": right / len(labels)} if self._classes else {})


def _let_cudnn_differentiate(module: nn.Module) -> None:
    """It has no backward pass in evaluation mode. Without dropout, the two modes are the same."""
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
    if (
        isinstance(loss, _BINARY_CLASSES)
        or (loss.func if type(loss) is partial else loss) in _BINARY
    ):
        return lambda outputs, targets: loss(outputs, targets.to(outputs.dtype).view_as(outputs))
    return loss


def _largest(outputs: Any) -> Any:
    return outputs.argmax(1)


@torch.no_grad()
def _threshold(loss: Any, output: Any) -> Any:
    """The classes of single outputs. The loss shows if they are probabilities, and of what."""

    def at(value: float, target: int) -> float:
        try:
            return loss(torch.full_like(output, value), torch.tensor([target])).item()
        except (RuntimeError, ValueError):
            return np.nan

    high = int(at(0.75, 1) - at(0.25, 1) <= at(0.75, 0) - at(0.25, 0))
    is_logit = at(-1, 1 - high) < at(0, 1 - high) and np.isfinite(at(-1, high))
    middle = 0 if is_logit else 0.5
    return lambda outputs: torch.where(outputs.reshape(-1) > middle, high, 1 - high)
