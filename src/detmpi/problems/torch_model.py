"""A PyTorch module and its loss, seen as a function of one flat vector."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from itertools import groupby
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import nn

from detmpi import plugins
from detmpi.arrays import Array, Floats
from detmpi.errors import InputError
from detmpi.options import Values
from detmpi.problems.torch_checks import check_model
from detmpi.randomness import Purpose, stream

# Rows go through the module in chunks, so that memory does not grow with the shard.
MOST_ROWS_A_CHUNK = 1024
MOST_ENTRIES_A_CHUNK = 2**20


class Model:
    def __init__(self, given: Values, classes: int | None, inputs: Any, labels: Array) -> None:
        """`classes` is None for regression. The rows are some on which to try the module."""
        self._classes, self._device = classes, torch.device("cpu")
        default = nn.functional.mse_loss if classes is None else nn.functional.cross_entropy
        self._loss = _loss_named(given.loss) if given.loss else default
        few = np.unique(np.linspace(0, len(labels) - 1, 8).astype(int))
        rows, targets = self._tensor(inputs[few]), self._tensor(labels[few])
        plugins.load(given.model)  # before seeding, since its file may seed or draw on import
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(stream(given.seed, Purpose.START))
            self._module = _made(given.model).to(self._device, rows.dtype)
            if isinstance(self._loss, nn.Module):
                self._loss.to(self._device, rows.dtype)
            check_model(given.model, self._module, self._loss, rows, targets, classes)
        self._module(rows)
        self._overwrites_rows = rows._version > 0  # as a first ReLU(inplace=True) would
        self._move_to(given.device)
        named = [pair for pair in self._module.named_parameters() if pair[1].requires_grad]
        self._parameters = [parameter for _, parameter in named]
        self._sizes = [parameter.numel() for parameter in self._parameters]
        # A layer is the parameters of one submodule, such as a weight and its bias.
        by_owner = groupby(named, lambda pair: pair[0].rpartition(".")[0] or pair[0])
        self.layers = tuple(sum(p.numel() for _, p in layer) for _, layer in by_owner)
        self.start: Floats = _flat(self._parameters).astype(float)

    def _move_to(self, device: str) -> None:
        try:
            self._device = torch.device(device)
            torch.zeros(1, device=self._device).item()
            for part in self._module, self._loss:
                if isinstance(part, nn.Module):
                    part.to(self._device)
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"--device {device} cannot be used: {cause}") from None

    def _tensor(self, array: Any, copy: bool = True) -> torch.Tensor:
        dense = array.toarray() if issparse(array) else array
        return torch.asarray(dense, device=self._device, copy=copy or None)

    def _chunks(self, inputs: Any, labels: Array) -> Iterator[tuple[Any, Any, float]]:
        """Outputs, targets, and their share of all the rows."""
        size = max(1, min(MOST_ROWS_A_CHUNK, MOST_ENTRIES_A_CHUNK // inputs.shape[1]))
        for first in range(0, len(labels), size):
            targets = self._tensor(labels[first : first + size])
            rows = self._tensor(inputs[first : first + size], copy=self._overwrites_rows)
            outputs = self._module(rows)
            if self._classes is None:
                outputs = outputs.reshape(len(targets))
            yield outputs, targets, len(targets) / len(labels)

    def load(self, x: Floats) -> None:
        with torch.no_grad():
            pieces = torch.split(self._tensor(x), self._sizes)
            for parameter, piece in zip(self._parameters, pieces, strict=True):
                parameter.copy_(piece.view(parameter.shape))

    @torch.enable_grad()
    def misfit(self, inputs: Any, labels: Array, gradient: Floats) -> float:
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter)  # an unused one keeps its zeros
        total = 0.0
        for outputs, targets, share in self._chunks(inputs, labels):
            loss = share * self._loss(outputs, targets)
            loss.backward()
            total += loss.item()
        gradient[:] = _flat([parameter.grad for parameter in self._parameters])
        return total

    @torch.no_grad()
    def score(self, inputs: Any, labels: Array) -> dict[str, float]:
        loss, right = 0.0, 0
        for outputs, targets, share in self._chunks(inputs, labels):
            loss += share * self._loss(outputs, targets).item()
            if self._classes:
                right += (outputs.argmax(1) == targets).sum().item()
        return {"loss": loss} | ({"accuracy": right / len(labels)} if self._classes else {})


def _made(reference: str) -> nn.Module:
    """A module of our own: the user's instance keeps its weights."""
    given = plugins.load(reference)
    try:
        module = deepcopy(given) if isinstance(given, nn.Module) else given()
    except TypeError as error:
        raise InputError(f"{reference} must make a module with no arguments: {error}") from None
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} gives a {type(module).__name__}, not a torch.nn.Module")
    return module


def _loss_named(reference: str) -> Any:
    given = plugins.load(reference)
    return _made(reference) if isinstance(given, type | nn.Module) else given


def _flat(tensors: list[Any]) -> Array:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu().numpy()
