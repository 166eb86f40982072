"""Make a user's PyTorch module from a seed, and see its weights: the trained and the frozen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from detmpi.core import plugins
from detmpi.core.arrays import Array, Floats
from detmpi.core.errors import InputError
from detmpi.core.fingerprint import arrays, sha256_of
from detmpi.core.randomness import Purpose, stream
from detmpi.core.tensors import Kind, Layout, Tensor
from detmpi.problems import generators

FROZEN, FROZEN_SHA256, INPUTS = "frozen/", "frozen_sha256", "model_inputs"  # in a stored run
# A run keeps frozen weights up to this size, or that of x. Larger ones come from the user's files.
FROZEN_BYTES_KEPT = 2**18
ALIGNMENT = 64  # bytes, of PyTorch's own tensors. BLAS rounds differently on unaligned weights
KINDS: dict[Kind, tuple[type, ...]] = {
    "linear": (nn.Linear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase),
    "convolution": (nn.modules.conv._ConvNd,),
    "embedding": (nn.Embedding, nn.EmbeddingBag),
    "norm": (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase),
}


@contextmanager
def seeded(reference: str, seed: int) -> Iterator[None]:
    plugins.load(reference)  # before seeding, since its file may seed or draw on import
    with generators.seeded(stream(seed, Purpose.START)), torch.enable_grad():
        yield


def made(reference: str) -> nn.Module:
    """A module of our own: the user's instance keeps its weights."""
    given = plugins.load(reference)
    try:
        module = deepcopy(given) if isinstance(given, nn.Module) else given()
    except TypeError as error:
        raise InputError(f"{reference} must make a module with no arguments: {error}") from None
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} gives a {type(module).__name__}, not a torch.nn.Module")
    return module


def in_precision(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """On the CPU. `to(dtype)` would make complex buffers real."""
    return module.cpu().double() if dtype == torch.float64 else module.cpu().float()


def shape_lazy_layers(module: nn.Module, rows: torch.Tensor) -> None:
    if any(map(is_lazy, [*module.parameters(), *module.buffers()])):
        module(rows.clone())


def trained(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: own for name, own in module.named_parameters() if own.requires_grad}


def _tensors(module: nn.Module) -> dict[str, Any]:
    """Its parameters and buffers, and the tensors and arrays that are plain attributes."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, torch.Tensor | np.ndarray)
    }
    return dict(module.named_parameters()) | dict(module.named_buffers()) | plain


def frozen(module: nn.Module) -> dict[str, Any]:
    found = _tensors(module).items()
    return {name: own for name, own in found if not getattr(own, "requires_grad", False)}


def digests(weights: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(name, arrays.digest(own)) for name, own in weights.items() if not is_lazy(own)]


def loaded_weights(reference: str) -> list[tuple[str, str]]:
    """Digests of those that no seed changes, as of a pretrained backbone."""

    def under(seed: int) -> set[tuple[str, str]]:
        with seeded(reference, seed):
            module = made(reference)
        return {*digests(trained(module) | frozen(module))}

    return sorted(under(0) & under(1))


def frozen_sha256(module: nn.Module) -> str:
    return sha256_of(found) if (found := digests(frozen(module))) else ""


def frozen_to_keep(module: nn.Module) -> dict[str, Array]:
    """The smallest first, as long as there is room."""
    room = max(FROZEN_BYTES_KEPT, 8 * sum(own.numel() for own in trained(module).values()))
    dense = {name: own for name, own in frozen(module).items() if _is_storable(own)}
    kept = {}
    for name, own in sorted(dense.items(), key=lambda pair: pair[1].nbytes):
        if (room := room - own.nbytes) >= 0:
            kept[FROZEN + name] = np.asarray(own).copy()
    return kept


def _is_storable(weights: Any) -> bool:
    try:
        return np.asarray(weights).dtype.kind in "biufc"
    except (TypeError, RuntimeError):  # sparse or quantised
        return False


def layout_of(module: nn.Module) -> Layout:
    """A layer is the parameters of one submodule. A tied weight counts for its first owner."""
    tensors, parameters = [], trained(module)
    for name, parameter in parameters.items():
        path = name.rpartition(".")[0]
        owner = module.get_submodule(path)
        kinds = [kind for kind, classes in KINDS.items() if isinstance(owner, classes)]
        tensors.append(Tensor(tuple(parameter.shape), path or name, kinds[0] if kinds else "other"))
    return Layout(tuple(tensors), str(parameter.dtype).removeprefix("torch."))


@torch.no_grad()
def load(module: nn.Module, x: Floats) -> None:
    """Copy x into the parameters, each of which keeps its own memory."""
    for parameter, view in zip(trained(module).values(), layout_of(module).views(x), strict=True):
        parameter.copy_(torch.tensor(view))


class FlatWeights:
    """Makes the trained parameters views of one buffer, and their gradients views of another.

    Then x goes in, and a gradient comes out, in one copy. A parameter that has to keep its own
    memory is copied by itself: `copy_` does nothing where both sides are the same memory.
    """

    def __init__(self, module: nn.Module) -> None:
        self.layout, self._parameters = layout_of(module), list(trained(module).values())
        first = self._parameters[0]
        # x is narrowed on the host, since some devices have no float64.
        self._on_host = torch.empty(self.layout.size, dtype=first.dtype)
        self._weights = self._on_host.to(first.device)  # the same buffer on the CPU
        self._gradient = torch.empty_like(self._weights)
        self._weight_views = self._views(self._weights)
        self._gradient_views = self._views(self._gradient)
        pinned = _pinned_memory(module)
        for parameter, view in zip(self._parameters, self._weight_views, strict=True):
            view.copy_(parameter.detach())
            is_aligned = view.data_ptr() % ALIGNMENT == 0
            if is_aligned and parameter.is_contiguous() and _memory(parameter) not in pinned:
                parameter.data = view

    def _views(self, flat: torch.Tensor) -> list[torch.Tensor]:
        pieces = torch.split(flat, [tensor.size for tensor in self.layout.tensors])
        return [piece.view_as(own) for piece, own in zip(pieces, self._parameters, strict=True)]

    def copy(self) -> Array:
        return self._weights.cpu().numpy().copy()

    @torch.no_grad()
    def load(self, x: Floats) -> None:
        self._on_host.numpy()[:] = x
        self._weights.copy_(self._on_host)
        for parameter, view in zip(self._parameters, self._weight_views, strict=True):
            parameter.copy_(view)

    def zero_gradient(self) -> None:
        """Backward passes then add to it. An unused parameter keeps its zeros."""
        self._gradient.zero_()
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            parameter.grad = view if parameter.is_contiguous() else None

    def gradient(self) -> Array:
        """Valid until the next `zero_gradient`."""
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            if parameter.grad is not None and parameter.grad is not view:
                view.copy_(parameter.grad.to_dense())
        return self._gradient.cpu().numpy()


def _pinned_memory(module: nn.Module) -> set[int]:
    """What must not move: cuDNN's packed weights, and all that a buffer or attribute looks into."""
    parameters = {id(parameter) for parameter in module.parameters()}
    pinned = [own for own in _tensors(module).values() if id(own) not in parameters]
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            pinned += [parameter for parameter in part.parameters() if parameter.is_cuda]
    return {_memory(own) for own in pinned if getattr(own, "layout", None) == torch.strided}


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
