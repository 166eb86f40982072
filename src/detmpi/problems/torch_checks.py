"""Refuse a PyTorch model whose f would not be a fixed function of x, and a mean over rows.

Otherwise no recorded loss or gradient would be a true one, and batches would not be unbiased.
"""

from typing import Any

import torch
from torch import nn

from detmpi.errors import InputError


def check_model(
    name: str, module: nn.Module, loss: Any, rows: Any, targets: Any, classes: int | None
) -> None:
    try:
        fault = _fault_of_module(module, rows, classes) or _fault_of_loss(
            module, loss, rows, targets, classes
        )
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        fault = f"it or its loss fails on {rows.dtype} rows of shape {list(rows.shape)}: {error}"
    if fault:
        raise InputError(f"--model {name}: {fault}")


def _fault_of_module(module: nn.Module, rows: Any, classes: int | None) -> str | None:
    for path, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and (
            part.training or not part.track_running_stats
        ):
            return (
                f"its batch norm {path!r} makes a row's loss depend on the other rows. Use "
                "nn.GroupNorm, or return module.eval() to freeze the statistics"
            )
    module(rows.clone())  # lazy layers take their shapes now
    draws, buffers = torch.get_rng_state(), [buffer.clone() for buffer in module.buffers()]
    outputs = module(rows.clone())
    if not torch.equal(draws, torch.get_rng_state()):
        return (
            "it draws random numbers, as dropout does, so no gradient would be a true one. "
            "Return module.eval() to turn dropout off"
        )
    if not all(map(torch.equal, buffers, module.buffers())):
        return "each call changes its buffers, so f would change too. Return module.eval()"
    if not any(parameter.requires_grad for parameter in module.parameters()):
        return "it has no parameter to train"
    shape = list(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
    if classes is None and shape not in ([len(rows)], [len(rows), 1]):
        return f"it must give one number for each of {len(rows)} rows, and gives {shape}"
    if classes and shape != [len(rows), classes]:
        return f"it must give {classes} class scores for each of {len(rows)} rows, not {shape}"
    return None


@torch.no_grad()
def _fault_of_loss(
    module: nn.Module, loss: Any, rows: Any, targets: Any, classes: int | None
) -> str | None:
    def of(part: slice) -> Any:
        outputs = module(rows[part].clone())
        return loss(outputs if classes else outputs.reshape(-1), targets[part])

    # Twice, so that a sum differs from a mean even on a shard of one row.
    rows, targets = torch.cat([rows, rows]), torch.cat([targets, targets])
    together = of(slice(None))
    if not isinstance(together, torch.Tensor) or together.ndim:
        return "its loss must give a tensor that holds one number"
    if not together.isfinite():
        return f"its loss is {together.item()} at the start"
    alone = torch.stack([of(slice(i, i + 1)) for i in range(len(rows))])
    if getattr(loss, "weight", None) is not None or not (
        abs(together - alone.mean()) <= 1e-3 * alone.abs().mean()
    ):
        return (
            "the loss of several rows must be the plain mean of their own losses: no sum, and no "
            "division by class weights. Write (weights[targets] * losses).mean() for those"
        )
    return None
