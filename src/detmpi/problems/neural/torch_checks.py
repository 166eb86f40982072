"""Refuse a PyTorch model whose f would not be a fixed function of x, and a mean over rows.

Otherwise no recorded loss or gradient would be a true one, and batches would not be unbiased.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from detmpi.core.errors import InputError
from detmpi.problems import global_generators
from detmpi.problems.neural.torch_module import trained

NO_MEAN = (
    "the loss of several rows must be the plain mean of their own losses: no sum, and no "
    "division by class weights. Write (weights[targets] * losses).mean() for those"
)
# By what share of their size a row's outputs may differ beside other rows, and alone. A batch of
# another size takes other kernels, which round differently.
ROUNDING_BESIDE_OTHERS, ROUNDING_ALONE = 1e-4, 1e-3
SLOPE_ERROR = 0.05  # by what share finite differences may contradict the gradient


class FaultError(Exception):
    """What is wrong with the model, as the end of a sentence about it."""


@contextmanager
def refusing(name: str, rows: Any) -> Iterator[None]:
    try:
        yield
    except FaultError as fault:
        raise InputError(f"--model {name}: {fault}") from None
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"--model {name}: it or its loss fails on {rows.dtype} rows of shape "
            f"{list(rows.shape)}: {error}"
        ) from None


@torch.no_grad()
def check_outputs(module: nn.Module, rows: Any, classes: int | None) -> bool:
    """Refuse faulty outputs. Tells whether the module has one output for two classes."""
    _check_layers(module)
    outputs = _check_repeatable(module, rows)
    shape = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
    is_single = shape in ([len(rows)], [len(rows), 1])
    if classes is None and not is_single:
        raise FaultError(f"it must give one number for each of {len(rows)} rows, and gives {shape}")
    if classes and shape != [len(rows), classes] and not (is_single and classes <= 2):
        or_one = ", or one," if classes == 2 else ""
        raise FaultError(
            f"it must give {classes} class scores{or_one} for each of {len(rows)} rows, not {shape}"
        )
    _check_parameters_stay(module, rows)
    with _moved(module):
        _check_rows_apart(module, rows)
    return is_single and classes is not None


def _check_layers(module: nn.Module) -> None:
    for path, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and (
            part.training or not part.track_running_stats
        ):
            freeze = ", or return module.eval() to freeze the statistics"
            raise FaultError(
                f"its batch norm {path!r} makes a row's loss depend on the other rows. Use "
                f"nn.GroupNorm{freeze if part.track_running_stats else ''}"
            )
    if not trained(module):
        raise FaultError("it has no parameter to train")
    for name, parameter in trained(module).items():
        if parameter.is_complex():
            raise FaultError(
                f"its parameter {name!r} is complex, and x is real. Keep the two parts in a real "
                "parameter, and use torch.view_as_complex on it"
            )


def _check_repeatable(module: nn.Module, rows: Any) -> Any:
    module(rows.clone())  # it may fill a cache now
    draws, buffers = global_generators.states(), [buffer.clone() for buffer in module.buffers()]
    outputs = module(rows.clone())
    if draws != global_generators.states():
        raise FaultError(
            "it draws random numbers, as dropout does, so no gradient would be a true one. "
            "Return module.eval() to turn dropout off"
        )
    if not all(map(torch.equal, buffers, module.buffers())):
        raise FaultError(
            "each call changes its buffers, so f would change too. Return module.eval()"
        )
    if isinstance(outputs, torch.Tensor) and _differ(outputs, module(rows.clone()), 1e-6):
        raise FaultError(
            "it gives other outputs when it is called again, so f would be no function of x. It "
            "must neither draw random numbers nor remember earlier rows"
        )
    return outputs


@contextmanager
def _moved(module: nn.Module, factor: float = 1) -> Iterator[dict[str, Any]]:
    """Move the weights for a while, since a layer that starts at zero may hide a fault."""
    parameters, draw = trained(module), torch.Generator().manual_seed(0)
    start = {name: own.detach().clone() for name, own in parameters.items()}
    moved = {}
    for name, own in start.items():
        noise = torch.randn(own.shape, generator=draw, dtype=own.dtype) / 20
        moved[name] = factor * (own * (1 + noise) if own.any() else noise)
    try:
        _set(parameters, moved)
        yield moved
    finally:
        _set(parameters, start)


@torch.no_grad()
def _set(parameters: dict[str, Any], values: dict[str, Any]) -> None:
    for name, own in parameters.items():
        own.copy_(values[name])


def _check_parameters_stay(module: nn.Module, rows: Any) -> None:
    """Large weights are tried too, since a limit on them may bind only after some training."""
    for factor in 1, 1000:
        with _moved(module, factor) as weights:
            try:
                module(rows.clone())
            except (RuntimeError, ValueError):
                continue  # it cannot run with such weights
            for name, own in trained(module).items():
                if not torch.equal(own, weights[name]):
                    raise FaultError(
                        f"its forward pass changes the parameter {name!r}, as max_norm of "
                        "nn.Embedding does, so its gradients would be false. Limit a copy instead"
                    )


def _differ(first: Any, second: Any, rounding: float) -> bool:
    first, second = first.reshape(-1).double(), second.reshape(-1).double()
    finite = first.isfinite() & second.isfinite()
    first, second = first[finite], second[finite]
    return bool(finite.any() and (first - second).abs().max() > rounding * first.abs().max())


def _check_rows_apart(module: nn.Module, rows: Any) -> None:
    together, copies, alone = module(rows.clone()), [], []
    for i, row in enumerate(rows):
        copies.append(module(row.repeat(len(rows), 1))[i])
        alone.append(module(row[None].clone()).reshape(-1))
    if _differ(together, torch.stack(copies), ROUNDING_BESIDE_OTHERS) or _differ(
        together, torch.stack(alone), ROUNDING_ALONE
    ):
        raise FaultError(
            "its output for a row depends on the other rows, so f would be no mean over rows. "
            "Rows lie along axis 0: an RNN or attention needs batch_first=True"
        )


def check_loss(module: nn.Module, loss: Any, rows: Any, targets: Any) -> None:
    # Twice, so that a sum differs from a mean even on a shard of one row.
    rows, targets = torch.cat([rows, rows]), torch.cat([targets, targets])

    def of(part: slice = slice(None)) -> Any:
        return loss(module(rows[part].clone()), targets[part])

    with torch.no_grad():
        together = of()
        if not isinstance(together, torch.Tensor) or together.ndim:
            raise FaultError("its loss must give a tensor that holds one number")
        if not together.isfinite():
            raise FaultError(f"its loss is {together.item()} at the start")
        alone = torch.stack([of(slice(i, i + 1)) for i in range(len(rows) // 2)])
    if not abs(together - alone.mean()) <= ROUNDING_ALONE * alone.abs().mean():
        raise FaultError(NO_MEAN)
    with _moved(module) as weights:
        _check_gradient(of, trained(module), weights)


def _check_gradient(loss: Callable[[], Any], parameters: dict[str, Any], x: dict[str, Any]) -> None:
    """Finite differences along the gradient must confirm it, for at least one length of step."""
    value = loss()
    found = torch.autograd.grad(value, [*parameters.values()], materialize_grads=True)
    g = {name: own.to_dense() for name, own in zip(parameters, found, strict=True)}
    noise = 100 * torch.finfo(value.dtype).eps * abs(value.item())
    length = (_dot(x, x) / (_dot(g, g) or 1)) ** 0.5
    shares = []
    for step in (length / 4**k for k in range(1, 13)):
        ends, losses = [], []
        for sign in 1, -1:
            ends.append({name: x[name] + sign * step * g[name] for name in x})
            _set(parameters, ends[-1])
            losses.append(_or_nan(loss))
        rise = _dot(g, {name: ends[0][name] - ends[1][name] for name in x})
        if not rise > noise / SLOPE_ERROR:
            break
        shares.append((losses[0] - losses[1]) / rise)
        if abs(shares[-1] - 1) <= SLOPE_ERROR:
            return
    # None did. That is a fault only if the shortest steps agree with each other on the slope.
    if steady := [b for a, b in pairwise(shares[-3:]) if abs(a - b) <= SLOPE_ERROR / 5]:
        raise FaultError(
            f"its gradient is false: along it, the loss changes {steady[-1]:.2g} times as fast as "
            "it says. detach, or a backward pass of its own, can cause that"
        )


def _dot(first: dict[str, Any], second: dict[str, Any]) -> float:
    return sum((first[name] * second[name]).sum(dtype=torch.float64).item() for name in first)


@torch.no_grad()
def _or_nan(loss: Callable[[], Any]) -> float:
    try:
        return loss().item()
    except (RuntimeError, ValueError):  # a long step may leave its domain
        return torch.nan
