"""K-FAC's factors of a PyTorch module, from the calls in which it uses its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from detmpi.core.arrays import Array
from detmpi.core.errors import PluginError
from detmpi.core.randomness import child
from detmpi.core.tensors import Factors
from detmpi.problems.neural import factors
from detmpi.problems.neural.torch_checks import FAILURES
from detmpi.problems.neural.torch_module import trained

PATCHES = 8192  # of a convolution, which are enough for its A
REDRAWS = 4  # of made-up text
_CONVOLUTIONS = functional.conv1d, functional.conv2d, functional.conv3d
_ARGUMENTS = "input", "weight", "bias", "stride", "padding", "dilation", "groups"
# Lets a mode see the linear layers within nn.MultiheadAttention. Older releases lack it.
_redispatch = getattr(torch.overrides, "redispatch_function", None)


class _Watch(TorchFunctionMode):
    """Hands each call of a linear layer, convolution or embedding to `see`, which makes it."""

    def __init__(self, see: Callable[[Any, dict[str, Any], Callable[[], Any]], Any]) -> None:
        super().__init__()
        self._see = see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _redispatch:
            with self:
                return _redispatch(func, types, args, kwargs)
        if func in (functional.linear, functional.embedding, *_CONVOLUTIONS):
            given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
            return self._see(func, given, lambda: func(*args, **kwargs))
        return func(*args, **kwargs)


@dataclass
class _Use:
    """One call with a trained weight."""

    probe: torch.Tensor  # zeros, added to its outputs, which so get their gradient
    axis: int  # of the outputs, along which the layer's units lie
    moments: list[torch.Tensor] | None  # of its inputs; None for an embedding
    samples: int = 0  # in those moments


def factors_of(module: nn.Module, rows: torch.Tensor, classes: bool, key: int) -> list[Factors]:
    """For each trained parameter, on these inputs.

    `classes` says that the outputs' last axis holds class scores, unless it has only one.
    """
    uses: dict[int, list[_Use]] = {id(weight): [] for weight in trained(module).values()}

    def see(func: Any, given: dict[str, Any], call: Callable[[], Any]) -> Any:
        outputs, weight = call(), given["weight"]
        if id(weight) not in uses or weight.ndim < 2 or not outputs.numel():
            return outputs
        use = _Use(torch.zeros_like(outputs, requires_grad=True), -1, None)
        if func is not functional.embedding:
            inputs = given["input"].detach()
            if func in _CONVOLUTIONS:
                inputs, use.axis = _patches(inputs, given), 1 - weight.ndim
            inputs = inputs.reshape(-1, prod(weight.shape[1:])).to(weight.dtype)
            use.moments, use.samples = factors.second_moments(inputs), len(inputs)
        uses[id(weight)].append(use)
        return outputs + use.probe

    with torch.enable_grad():
        with _Watch(see):
            outputs = _main_output(module(rows.clone()))
        probes = [use.probe for own in uses.values() for use in own]
        if not (probes and outputs.requires_grad):
            return [None] * len(uses)
        outputs = outputs.reshape(-1, outputs.shape[-1] if outputs.ndim > 1 else 1)
        are_scores = classes and outputs.shape[1] > 1
        slopes = factors.made_up_slopes(key, _array(outputs), are_scores)
        # Handed to `backward`, the slopes would make PyTorch import SymPy, on the run's clock.
        along: Any = (outputs * torch.asarray(slopes).to(outputs)).sum()
        along.backward(inputs=probes)
    return [_summed(uses[id(own)], own, len(outputs)) for own in trained(module).values()]


def _summed(uses: list[_Use], weight: torch.Tensor, predictions: int) -> Factors:
    """A weight that is both an embedding and a linear layer counts as the latter."""
    uses = [use for use in uses if use.probe.grad is not None]
    uses = [use for use in uses if use.moments] or uses
    if not uses:
        return None
    b = _total(map(_slope_moments, uses), predictions)
    if not uses[0].moments:  # its rows are its inputs, each as likely as any other
        return [_array(weight.new_full(weight.shape[:1], 1 / len(weight)))], b
    return b, _total((use.moments for use in uses), sum(use.samples for use in uses))


def _slope_moments(use: _Use) -> list[torch.Tensor]:
    slopes: Any = use.probe.grad
    slopes = slopes.movedim(use.axis, -1)
    return factors.second_moments(slopes.reshape(-1, slopes.shape[-1]))


def _total(moments: Iterable[Any], count: int) -> list[Array]:
    return [_array(sum(blocks) / count) for blocks in zip(*moments, strict=True)]


def _array(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy()


def _patches(images: torch.Tensor, given: dict[str, Any]) -> torch.Tensor:
    """Those of the first images, as [images, places…, channels, kernel…]."""
    kernel = given["weight"].shape[2:]

    def of_each_axis(name: str, default: int) -> list[Any]:
        value = given.get(name, default)
        values = list(value) if isinstance(value, tuple | list) else [value]
        return values * (len(kernel) // len(values))

    strides, gaps = of_each_axis("stride", 1), of_each_axis("dilation", 1)
    spans = [gap * (size - 1) + 1 for gap, size in zip(gaps, kernel, strict=True)]
    margins: list[int] = []
    for span, padding in zip(spans, of_each_axis("padding", 0), strict=True):
        named = {"same": [(span - 1) // 2, span // 2], "valid": [0, 0]}
        margins = named.get(padding, [padding, padding]) + margins
    patches = functional.pad(images.reshape(-1, *images.shape[-len(kernel) - 1 :]), margins)
    for axis, (span, stride, gap) in enumerate(zip(spans, strides, gaps, strict=True), 2):
        patches = patches.unfold(axis, span, stride)[..., ::gap]
    enough = -(-PATCHES // prod(patches.shape[2 : 2 + len(kernel)]))
    return patches[:enough].movedim(1, 1 + len(kernel))


def _main_output(outputs: Any) -> torch.Tensor:
    """Of several, the first."""
    while not isinstance(outputs, torch.Tensor):
        outputs = next(iter(outputs.values() if isinstance(outputs, Mapping) else outputs))
    return outputs


def made_up_inputs(module: nn.Module, zeros: torch.Tensor, key: int) -> torch.Tensor:
    """Tokens, images or a table, by the shape and type of these rows and what the module takes."""
    shape, calls = tuple(zeros.shape[1:]), []

    def note(func: Any, given: dict[str, Any], call: Callable[[], Any]) -> Any:
        inputs, size = given["input"], len(given["weight"])
        calls.append((func, inputs.shape, size))
        if func is functional.embedding and ((inputs < 0) | (inputs >= size)).any():
            raise IndexError("no such token")  # a GPU would not survive the attempt
        return call()

    def outputs_at(value: int) -> torch.Tensor | None:
        with suppress(*FAILURES), torch.no_grad(), _Watch(note):
            return _main_output(module(torch.full_like(zeros, value)))
        return None

    outputs, image = outputs_at(0), shape if len(shape) > 1 else None
    tables = {size for func, _, size in calls if func is functional.embedding}
    if calls and calls[0][0] in _CONVOLUTIONS and prod(calls[0][1]) == zeros.numel():
        image = tuple(calls[0][1][1:])  # the module may reshape flat rows
    if zeros.is_floating_point():  # a table's numbers may be read as tokens
        are_tokens = bool(tables) and outputs_at(-1) is None
    else:
        are_tokens = bool(tables) or not image or zeros.dtype != torch.uint8

    if are_tokens:
        sizes = {*(tables or (() if outputs is None else outputs.shape[-1:])), 2}
        accepted = (size for size in sorted(sizes)[::-1] if outputs_at(size - 1) is not None)
        rows = factors.made_up_tokens(key, shape, next(accepted, 1))
    elif image:
        rows = factors.made_up_images(key, image).reshape(-1, *shape)
        rows = rows if zeros.is_floating_point() else (128 + 64 * rows).clip(0, 255)
    else:
        rows = factors.made_up_table(key, shape)
    return torch.asarray(rows).to(zeros.dtype).to(zeros.device)


def continued(module: nn.Module, rows: torch.Tensor, key: int) -> torch.Tensor:
    """Tokens that a module which predicts the next one might write. Other rows stay as they are.

    A pass draws all tokens anew from the predictions before them, always with the same Gumbel
    noise. So the rows settle on a sample of the module in far fewer passes than they have tokens.
    """
    if rows.ndim != 2 or rows.is_floating_point():
        return rows
    count, noise = int(rows.max()) + 1, None
    for _ in range(REDRAWS):
        with torch.no_grad():
            scores = _main_output(module(rows.clone()))
        if scores.shape[:-1] != rows.shape or scores.shape[-1] < count:
            break
        scores = scores[:, :-1, :count]
        if noise is None:
            noise = torch.asarray(factors.gumbel_noise(key, scores.shape), device=scores.device)
        rows = torch.cat([rows[:, :1], (scores + noise).argmax(-1).to(rows.dtype)], dim=1)
    return rows


def on_made_up_inputs(
    module: nn.Module, zeros: torch.Tensor, classes: bool, key: int
) -> list[Factors]:
    rows = made_up_inputs(module, zeros, child(key, 0))
    try:
        if classes:
            rows = continued(module, rows, child(key, 2))
        return factors_of(module, rows, classes, child(key, 1))
    except FAILURES as error:
        raise PluginError(
            f"det-local runs the model on made-up {rows.dtype} inputs of shape "
            f"{list(rows.shape)}, and it fails on them: {error}. muloco needs none"
        ) from None
