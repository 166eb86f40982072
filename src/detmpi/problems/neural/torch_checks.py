"""Try a PyTorch model on a few rows: find its habits, and refuse what would train wrongly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import nn

from detmpi.core import plugins
from detmpi.core.errors import InputError, PluginError
from detmpi.problems import global_generators
from detmpi.problems.neural.torch_module import trained
from detmpi.problems.neural.torch_state import Buffers, Modes, Values, batch_norms, differing

NO_MEAN = (
    "the loss of several rows must be the plain mean of their own losses: no sum, and no "
    "division by class weights. Write (weights[targets] * losses).mean() for those"
)
# By what share of their size a row's outputs may differ beside other rows, and alone. A batch of
# another size takes other kernels, which round differently.
ROUNDING_BESIDE_OTHERS, ROUNDING_ALONE = 1e-4, 1e-3
FAILURES = RuntimeError, ValueError, TypeError, IndexError, AssertionError  # of PyTorch's calls
SLOPE_ERROR = 0.05  # by what share finite differences may contradict the gradient


class FaultError(Exception):
    """What is wrong with the model, as the end of a sentence about it."""


@contextmanager
def refusing(name: str, rows: Any) -> Iterator[None]:
    try:
        yield
    except FaultError as fault:
        raise InputError(f"--model {name}: {fault}") from None
    except InputError:
        raise
    except FAILURES as error:
        raise InputError(str(failure(name, rows, error))) from None


def failure(name: str, rows: Any, error: Exception) -> PluginError:
    """During a run only this rank meets it, on rows that were not among those tried."""
    advice = ""
    if len(rows) == 1:
        advice = (
            ". That is a single row, which batch norm or squeeze() may not take: give --batch, "
            "every client and the held-out sets at least 2, or use nn.GroupNorm"
        )
    return PluginError(
        f"--model {name}: it or its loss fails on {rows.dtype} rows of shape "
        f"{list(rows.shape)}: {plugins.located(error).rstrip('.')}{advice}"
    )


@contextmanager
def as_it_was(module: nn.Module) -> Iterator[None]:
    """Undo what calls do to its buffers."""
    buffers = Buffers.all_of(module)
    before = buffers.read()
    try:
        yield
    finally:
        Buffers(module, differing(before, buffers.read())).write(before)


@torch.no_grad()
def first_outputs(module: nn.Module, rows: Any) -> Any:
    if not trained(module):
        raise FaultError("it has no parameter to train")
    for name, parameter in trained(module).items():
        if parameter.is_complex():
            raise FaultError(
                f"its parameter {name!r} is complex, and x is real. Keep the two parts in a real "
                "parameter, and use torch.view_as_complex on it"
            )
    buffers = Buffers.all_of(module)
    before, outputs = buffers.read(), module(rows.clone())
    if _call(module, rows).changed:  # else it has at most filled a cache, which may stay
        buffers.write(before)
    return outputs


def check_outputs(outputs: Any, rows: int, classes: int | None) -> bool:
    """For the rows of --data. Tells whether the module has one output for two classes."""
    shape = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
    is_single = shape in ([rows], [rows, 1])
    if classes is None and not is_single:
        raise FaultError(f"it must give one number for each of {rows} rows, and gives {shape}")
    if classes and shape != [rows, classes] and not (is_single and classes <= 2):
        or_one = ", or one," if classes == 2 else ""
        raise FaultError(
            f"it must give {classes} class scores{or_one} for each of {rows} rows, not {shape}"
        )
    return is_single and classes is not None


class Habits(NamedTuple):
    """What a module does beside giving outputs."""

    draws: bool
    buffers: Values  # those that calls change, at their first values
    mixes_rows: dict[bool, bool]  # in training, and otherwise
    overwrites_rows: bool  # as a first ReLU(inplace=True) would
    why_not_fixed: str


class _Call(NamedTuple):
    outputs: Any
    draws: bool
    changed: list[str]
    overwrites_rows: bool


def _call(module: nn.Module, rows: Any) -> _Call:
    """It leaves no trace in the buffers, and always has the same draws."""
    buffers, rows = Buffers.all_of(module), rows.clone()
    with as_it_was(module), global_generators.seeded(0):
        before, draws, version = buffers.read(), global_generators.states(), rows._version
        outputs = module(rows)
        changed = differing(before, buffers.read())
        return _Call(outputs, draws != global_generators.states(), changed, rows._version > version)


def _outputs_differ(first: _Call, second: _Call) -> bool:
    return isinstance(first.outputs, torch.Tensor) and _differ(first.outputs, second.outputs, 1e-6)


@torch.no_grad()
def habits(module: nn.Module, modes: Modes, rows: Any) -> Habits:
    """Found in both modes. It ends in evaluation mode."""
    calls, mixes = [], {}
    for training in True, False:
        modes.set(training)
        with _moved(module):
            calls.append(_call(module, rows))
            if _outputs_differ(calls[-1], _call(module, rows)):
                raise FaultError(
                    "it gives other outputs when it is called again, so no run would repeat. It "
                    "must draw from the global generators, and keep what it remembers in buffers"
                )
        _check_parameters_stay(module, rows)
        mixes[training] = _uses_batch_statistics(module) or bool(calls[-1].changed)
    # A buffer that changes only now and then is likely to lie beside one that always does.
    parts = {name.rpartition(".")[0] for call in calls for name in call.changed}
    found = Buffers.all_of(module).read().items()
    buffers = {name: own for name, own in found if name.rpartition(".")[0] in parts}
    draws = any(call.draws for call in calls)
    reasons = {
        "the module has batch norm, or other buffers that training changes": buffers,
        "the module draws random numbers, as dropout does": draws,
        "the module computes otherwise in training mode": _outputs_differ(*calls),
    }
    why = next((reason for reason, holds in reasons.items() if holds), "")
    return Habits(draws, buffers, mixes, any(call.overwrites_rows for call in calls), why)


def _uses_batch_statistics(module: nn.Module) -> bool:
    return any(own.training or own.running_mean is None for own in batch_norms(module))


def check_targets(least: float, most: float, classes: int | None) -> None:
    """For the default loss. Without `classes` they are chances, or it would fall without end."""
    if classes and not (least >= 0 and most < classes):
        raise FaultError(
            f"it scores {classes:,} classes, which are numbered from 0 to {classes - 1}, but "
            f"--dataset has targets from {least:g} to {most:g}"
        )
    if not classes and not (least >= 0 and most <= 1):
        raise FaultError(
            f"its loss gets targets from {least:.3g} to {most:.3g}, which are no "
            "chances of classes. For numbers use --problem torch-regression; for classes, give an "
            "output for each, and integer targets"
        )


def check_evaluation(module: nn.Module, loss: Any, rows: Any, targets: Any) -> None:
    """In evaluation mode, where most modules treat each row by itself."""
    with torch.no_grad():
        call = _call(module, rows)
        is_plain = not (call.draws or call.changed or _uses_batch_statistics(module))
        if is_plain and isinstance(call.outputs, torch.Tensor):
            with _moved(module):
                _check_rows_apart(module, rows)

    def outputs_of(some: Any) -> Any:
        return module(some.clone()) if is_plain else _call(module, some).outputs

    _check_mean(outputs_of, loss, rows, targets, is_plain)
    if is_plain:
        with _moved(module) as weights:
            _check_gradient(lambda: loss(outputs_of(rows), targets), trained(module), weights)


@contextmanager
def _moved(module: nn.Module, factor: float = 1) -> Iterator[dict[str, Any]]:
    """Move the weights for a while, since a layer that starts at zero may hide a fault."""
    parameters, draw = trained(module), torch.Generator().manual_seed(0)
    start = {name: own.detach().clone() for name, own in parameters.items()}
    moved = {}
    for name, own in start.items():
        noise = torch.randn(own.shape, generator=draw, dtype=own.dtype).div_(20)
        moved[name] = (noise.add_(1).mul_(own) if own.any() else noise).mul_(factor)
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
                _call(module, rows)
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
        copies.append(module(row.expand_as(rows).clone())[i])
        alone.append(module(row[None].clone()).reshape(-1))
    if _differ(together, torch.stack(copies), ROUNDING_BESIDE_OTHERS) or _differ(
        together, torch.stack(alone), ROUNDING_ALONE
    ):
        raise FaultError(
            "its output for a row depends on the other rows, so f would be no mean over rows. "
            "Rows lie along axis 0: an RNN or attention needs batch_first=True"
        )


@torch.no_grad()
def _check_mean(outputs_of: Any, loss: Any, rows: Any, targets: Any, is_plain: bool) -> None:
    outputs = outputs_of(rows)
    together = loss(outputs, targets)
    if not isinstance(together, torch.Tensor) or together.ndim:
        raise FaultError("its loss must give a tensor that holds one number")
    if not together.isfinite():
        raise FaultError(f"its loss is {together.item()} at the start")
    if is_plain and targets.ndim == 1:
        pairs = zip(rows.split(1), targets.split(1), strict=True)
        others = torch.stack([loss(outputs_of(row), target) for row, target in pairs])
    elif isinstance(outputs, torch.Tensor):  # padding may weigh rows unequally, so only twice all
        others = loss(torch.cat([outputs, outputs]), torch.cat([targets, targets]))
    else:
        return
    if not abs(together - others.mean()) <= ROUNDING_ALONE * others.abs().mean():
        raise FaultError(NO_MEAN)


def _check_gradient(loss: Callable[[], Any], parameters: dict[str, Any], x: dict[str, Any]) -> None:
    """Finite differences along the gradient must confirm it, for at least one length of step."""
    value = loss()
    found = torch.autograd.grad(value, [*parameters.values()], materialize_grads=True)
    g = {name: own.to_dense() for name, own in zip(parameters, found, strict=True)}
    noise = 100 * torch.finfo(value.dtype).eps * abs(value.item())
    length = (_dot(x, x) / (_dot(g, g) or 1)) ** 0.5
    shares = []
    for step in (length / 4**k for k in range(1, 13)):
        rise, losses = 0.0, []
        for sign in 1, -1:
            for name, own in parameters.items():
                torch.add(x[name], g[name], alpha=sign * step, out=own.detach())
                rise += sign * _dot({name: g[name]}, {name: own.detach() - x[name]})
            losses.append(_or_nan(loss))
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
    """In pieces, since a sum in float64 makes a copy in that type."""
    pieces = [(own.reshape(-1).split(2**16) for own in (first[n], second[n])) for n in first]
    pairs = (pair for of_both in pieces for pair in zip(*of_both, strict=True))
    return sum((a * b).sum(dtype=torch.float64).item() for a, b in pairs)


@torch.no_grad()
def _or_nan(loss: Callable[[], Any]) -> float:
    try:
        return loss().item()
    except (RuntimeError, ValueError):  # a long step may leave its domain
        return torch.nan
