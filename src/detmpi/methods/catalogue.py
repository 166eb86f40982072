"""The named methods, and the recipe of any method."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Mapping
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from detmpi.core import plugins, state
from detmpi.core.errors import InputError
from detmpi.methods.base import Method, declaration_of
from detmpi.methods.rule import Case, Guarantee, Rate, Rule, rule

# A line for each file. Every class in it that has a `name` is a method.
_FAMILIES = (
    "cgd",
    "marina",
    "dasha",
    "diana",
    "ef21",
    "nesterov",
    "local",
    "quasi_newton",
)


@rule(Guarantee.NONE)
def _unit(c: Case) -> Rate:
    """γ = 1, for a method that finds its own scale."""
    return Rate(1.0)


@rule(Guarantee.NONE)
def _cautious(c: Case) -> Rate:
    """γ = reach/(1 + ω), for a method that states no step."""
    return Rate(c.reach / (1 + c.omega))


@rule(Guarantee.NONE)
def _stated(c: Case) -> Rate:
    """The method's own `step_size`, of top(WL) and the root mean square of the top(WL_i)."""
    ell_hat = float(np.sqrt(np.mean(c.curvature.shape_tops(c.shape) ** 2)))
    p = c.options.p or getattr(c.method, "p", np.nan)
    gamma = c.method.step_size(1 / c.reach, ell_hat, c.omega, c.n, p)
    if not (isinstance(gamma, Real) and 0 < float(gamma) < np.inf):
        raise InputError(f"step_size returned {gamma!r}, not a number above 0")
    return Rate(float(gamma))


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, float) and np.isnan(value))


class Recipe:
    """All that a method declares. `source` is its class, or an instance that each run copies."""

    def __init__(self, name: str, source: Any, built_in: bool = False) -> None:
        self._source = source() if isinstance(source, partial) else source
        cls = self._source if isinstance(self._source, type) else type(self._source)
        self.name, self.built_in, self.declares = name, built_in, declaration_of(cls)
        self.family = cls.__module__.rpartition(".")[2] if built_in else name
        self.matrix_step: bool = self._source.matrix_step
        self.needs_unbiased: bool = self._source.needs_unbiased
        self.parameters = state.parameters_of(self._example)
        self.owners = state.owners_of(self._example)
        self.rules = self._rules()

    def _rules(self) -> dict[str, Rule]:
        if self.declares.rules and self.built_in:
            return dict(self.declares.rules)
        if not self.declares.smoothness:
            return {"theorem": _unit}
        return {"theorem": _cautious if self._source.step_size is None else _stated}

    @property
    def states_no_step(self) -> bool:
        return self.rules["theorem"] is _cautious

    def usual_parameters(self) -> dict[str, Any]:
        return state.parameter_values(self._example)

    def vectors(self, parameters: Mapping[str, Any]) -> dict[str, float]:
        """How many of x's length its declared state holds, for each kind of owner."""
        return state.vectors_of(self.create(parameters))

    def own(self, attribute: str) -> Any:
        """The value that the method itself gives to an attribute which is otherwise set for it."""
        value = getattr(self._example, attribute, None)
        return None if is_unset(value) else value

    @cached_property
    def _example(self) -> Method:
        return self.create({})

    def create(self, parameters: Mapping[str, Any]) -> Method:
        source = self._source
        method: Method = source() if isinstance(source, type) else copy.deepcopy(source)
        state.assign(method, parameters)
        return method


METHODS: dict[str, Recipe] = {
    name: Recipe(name, member, built_in=True)
    for family in _FAMILIES
    for member in vars(importlib.import_module(f"detmpi.methods.{family}")).values()
    if isinstance(member, type) and issubclass(member, Method)
    if (name := declaration_of(member).name)
}


def recipe(name: str) -> Recipe:
    return METHODS.get(name) or Recipe(name, plugins.load(name, Method))


def is_bounded(method: str, rule: str) -> bool:
    """Whether a stored run's rule, at its theorem's step or below, proves the bound on G."""
    rules = METHODS[method].rules if method in METHODS else {}
    if rule in rules and rules[rule].guarantee is Guarantee.UP_TO_THEOREM:
        rule = "theorem"
    return rule in rules and rules[rule].guarantee is Guarantee.BOUND
