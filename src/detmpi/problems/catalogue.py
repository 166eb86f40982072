"""The named problems and their options."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from detmpi.core import plugins
from detmpi.core.options import Affects, Plugin, between, named_or_plugin, option

if TYPE_CHECKING:
    from detmpi.problems.base import Problem

# Each is imported when it is asked for, so that a rank loads only the one that it runs.
PROBLEMS = {
    "logistic": "linear.models:Logistic",
    "least-squares": "linear.models:LeastSquares",
    "softmax": "linear.models:Softmax",
    "quadratic": "quadratic:Quadratic",
    "mlp": "neural.mlp:Mlp",
    "torch": "neural.pytorch:TorchClassifier",
    "torch-regression": "neural.pytorch:TorchRegressor",
}
DEFAULT_REG = 0.1
# Small, and needs no data.
TEST_PROBLEM: dict[str, Any] = {"problem": "quadratic", "features": 12, "condition": 5}


def declaration(name: str) -> type[Problem]:
    """The class that declares and builds a named problem, or a user's."""
    return pkgutil.resolve_name(f"detmpi.problems.{PROBLEMS.get(name, 'user.problem:UserProblem')}")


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
    penalty: str = option(
        "nonconvex", str, Affects.OBJECTIVE, "the regulariser: λΣx²/(1 + x²), or λΣx²",
        choices=("nonconvex", "l2"))
    intercept: bool = option(
        False, bool, Affects.OBJECTIVE,
        "give a linear model one more weight, the last, without a penalty")
    weights: str = option(
        "equal", str, Affects.OBJECTIVE, "of the clients in f: all alike, or by their rows",
        choices=("equal", "rows"))
    threads: int = option(
        1, int, Affects.RUN, "for a rank's gradients of logistic and least-squares", "N",
        valid=between(1, 1024))
    # fmt: on


OPTIONS = {entry.name: entry for entry in fields(ProblemOptions) if entry.name != "problem"}


def options_of(problem: str) -> tuple[str, ...]:
    """Those that it reads. Any problem with rows can be weighted by them."""
    declared = declaration(problem)
    return (*declared.options, "weights") if declared.targets else declared.options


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
    """A result's problem, and those of its options that hold for the whole job and change f.

    Those at their defaults are left out.
    """
    problem = config.get("problem", ProblemOptions.problem)
    found = {"problem": problem}
    for name, entry in OPTIONS.items():
        declared, value = entry.metadata["option"], _hashable(config.get(name, entry.default))
        changes_f = declared.affects is Affects.OBJECTIVE and name in options_of(problem)
        if changes_f and not declared.sweep and value != entry.default:
            found[name] = value
    return found


def title(config: Mapping[str, Any]) -> str:
    """Such as "mlp 32-32" or "softmax, penalty l2, weights rows"."""
    return "".join(_in_title(*pair) for pair in identity(config).items()).removeprefix(", problem ")


def _in_title(name: str, value: Any) -> str:
    if isinstance(value, tuple):
        return f" {'-'.join(map(str, value))}"
    return f", {name}" if value is True else f", {name} {value}"


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
