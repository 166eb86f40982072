"""A PyTorch module's trained parameters as one flat x."""

import torch
from torch import nn

from detmpi.core.arrays import Array, Floats
from detmpi.core.tensors import Kind, Layout, Tensor
from detmpi.problems.neural.torch_module import all_tensors, trained

ALIGNMENT = 64  # bytes, of PyTorch's own tensors. BLAS rounds differently on unaligned weights
KINDS: dict[Kind, tuple[type, ...]] = {
    "linear": (nn.Linear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase),
    "convolution": (nn.modules.conv._ConvNd,),
    "embedding": (nn.Embedding, nn.EmbeddingBag),
    "norm": (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase),
}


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

    Then x goes in, and a gradient comes out, in one copy. A parameter keeps its own memory, and
    is copied by itself, if it is transposed, if its place is unaligned, or if others point into it.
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
            parameter.copy_(view)  # does nothing if it is that view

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
    """What must not move: cuDNN's packed weights, and what a buffer or attribute is a view of."""
    parameters = {id(parameter) for parameter in module.parameters()}
    pinned = [own for own in all_tensors(module).values() if id(own) not in parameters]
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            pinned += [parameter for parameter in part.parameters() if parameter.is_cuda]
    return {_memory(own) for own in pinned if getattr(own, "layout", None) == torch.strided}


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
