"""The named problems and their options."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from detmpi import plugins
from detmpi.options import Affects, Plugin, between, named_or_plugin, option

if TYPE_CHECKING:
    from detmpi.problems.base import Problem

# Each is imported when it is asked for, so that a rank loads only the one that it runs.
PROBLEMS = {
    "logistic": "linear:Logistic",
    "least-squares": "linear:LeastSquares",
    "quadratic": "quadratic:Quadratic",
    "mlp": "mlp:Mlp",
    "torch": "pytorch:TorchClassifier",
    "torch-regression": "pytorch:TorchRegressor",
}
DEFAULT_REG = 0.1
# Small, and needs no data.
TEST_PROBLEM: dict[str, Any] = {"problem": "quadratic", "features": 12, "condition": 5}


def declaration(name: str) -> type[Problem]:
    """The class that declares and builds a named problem, or a user's."""
    return pkgutil.resolve_name(f"detmpi.problems.{PROBLEMS.get(name, 'user:UserProblem')}")


@dataclass(frozen=True, kw_only=True)
class ProblemOptions:
    """Each problem lists those that it reads in `Problem.options`."""

    # fmt: off
    problem: str | Callable[..., Any] = option(
        "logistic", Plugin, Affects.OBJECTIVE,
        f"the objective: {', '.join(PROBLEMS)} or MODULE:FACTORY", valid=named_or_plugin(PROBLEMS))
    widths: Sequence[int] = option(
        (32, 32), int, Affects.OBJECTIVE, "of the two hidden layers of mlp", "W", many=True,
        valid=between(1, 100_000))
    model: str | Callable[..., Any] | None = option(
        None, Plugin, Affects.OBJECTIVE, "the PyTorch module of torch, or what makes it",
        "MODULE:NAME", valid=(plugins.is_reference, "MODULE:NAME"))
    loss: str | Callable[..., Any] | None = option(
        None, Plugin, Affects.OBJECTIVE,
        "its loss(outputs, targets) (default: cross-entropy; squared error for torch-regression)",
        "MODULE:NAME", valid=(plugins.is_reference, "MODULE:NAME"))
    device: str = option(
        "cpu", str, Affects.RUN, "where PyTorch computes, such as cuda", "NAME")
    precision: str = option(
        "float64", str, Affects.OBJECTIVE, "of the gradients of mlp and torch",
        choices=("float64", "float32"))
    estimate_rows: int | None = option(
        None, int, Affects.STEP, "rows of a client from which mlp and torch estimate L "
        "(default: all)", "N", valid=between(1, 10**9))
    condition: float = option(
        1000.0, float, Affects.OBJECTIVE, "the condition number of quadratic", "C",
        valid=(lambda value: 1 <= value <= 1e12, "between 1 and 1e12"))
    heterogeneity: float = option(
        0.5, float, Affects.OBJECTIVE, "how far the clients of quadratic differ", "H",
        valid=(lambda value: 0 <= value < 1, "at least 0 and below 1"))
    reg: float | Sequence[float] | None = option(
        None, float, Affects.OBJECTIVE,
        f"weight λ of the regulariser (default: {DEFAULT_REG}; 0 for networks)", "LAMBDA",
        sweep=True, valid=(lambda value: 0 <= value <= 1e100, "between 0 and 1e100"))
    # fmt: on


def conflicts(config: Any) -> dict[str, Any]:
    """{message: whether it applies}."""
    has_files = config.data != "synthetic" or config.test_data
    return {
        "--widths takes two values, one for each hidden layer": len(config.widths) != 2,
        f"--problem {config.problem} needs --model MODULE:NAME": config.model is None
        and "model" in declaration(config.problem).options,
        f"--problem {config.problem} is generated, and takes no data": has_files
        and not declaration(config.problem).targets,
    }


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """A result's problem, and those of its options that hold for the whole job and change f."""
    name = config.get("problem", ProblemOptions.problem)
    return {"problem": name} | {
        entry.name: _hashable(config.get(entry.name, entry.default))
        for entry in fields(ProblemOptions)
        if entry.name in declaration(name).options
        and entry.metadata["option"].affects is Affects.OBJECTIVE
        and not entry.metadata["option"].sweep
    }


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
