"""A method under its name, with all that it declares. Built-ins and plug-ins are alike here."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import isfunction
from math import isnan, nan
from numbers import Integral, Real
from typing import Any

import numpy as np

from detmpi.compress.aggregator import Aggregator
from detmpi.core import state
from detmpi.core.errors import InputError
from detmpi.core.spec import RunValues
from detmpi.curvature.errors import reciprocal
from detmpi.methods.base import Method, traits_of
from detmpi.methods.rules import Case, Guarantee, Rate, Rule, rule
from detmpi.methods.waiting import Wait


class Algorithm:
    def __init__(self, name: str, source: Any) -> None:
        """`source` is a `Method` class, a partial of one, or an instance that each run copies."""
        self.name, self._source = name, source() if isinstance(source, partial) else source
        self._example = example = self.create({})
        state.check_parts(example)
        self.traits = traits_of(example)
        self.parameters, self.owners = state.parameters_of(example), state.owners_of(example)
        self.rules = _rules(example)

    def create(self, parameters: Mapping[str, Any]) -> Method:
        source = self._source
        method: Method = source() if isinstance(source, type) else copy.deepcopy(source)
        state.assign(method, parameters)
        return method

    def for_run(self, options: RunValues, omega: float, constants: Mapping[str, float]) -> Method:
        """With the run's p, its compressor's ω and its rule's `constants` as attributes."""
        method = self.create(options.parameters)
        if options.p or self.own("p") is None:
            vars(method)["p"] = options.p or nan
        if self.own("omega") is None:
            method.omega = omega
        # NumPy multiplies by an array of no dimensions twice as fast as by a float.
        vars(method).update({n: np.array(c, options.x_precision) for n, c in constants.items()})
        return method

    def own(self, attribute: str) -> Any:
        """The value that the method itself gives to an attribute which is otherwise set for it."""
        value = getattr(self._example, attribute, None)
        return None if isinstance(value, float) and isnan(value) else value

    @property
    def family(self) -> str:
        """The name of its file."""
        return self._example.__module__.rpartition(".")[2]

    @property
    def has_aggregator(self) -> bool:
        """Whether it compresses in a way of its own."""
        parts = state.declared(type(self._example), state.Part).values()
        return any(isinstance(part.piece, Aggregator) for part in parts)

    @property
    def states_no_step(self) -> bool:
        return self.rules["theorem"] is _cautious

    def steps_a_round(self, parameters: Mapping[str, Any]) -> int | None:
        """A client's gradient steps, if the method states a fixed number."""
        steps = getattr(self.create(parameters), "steps_a_round", None)
        if steps is not None and not (isinstance(steps, Integral) and int(steps) > 0):
            raise InputError(f"{self.name}: steps_a_round is {steps!r}, not a whole number above 0")
        return None if steps is None else int(steps)

    def waits_a_point(self, parameters: Mapping[str, Any]) -> int:
        """How often it waits for all absent clients, if its step is accepted at once."""
        parts = state.declared(type(self._example), state.Part).values()
        if not any(isinstance(part.piece, Wait) for part in parts):
            return 0
        return getattr(self.create(parameters), "waits_a_point", 1)

    def usual_parameters(self) -> dict[str, Any]:
        return state.parameter_values(self._example)

    def vectors(self, parameters: Mapping[str, Any]) -> dict[str, float]:
        """How many vectors like x its declared state holds, for each kind of owner."""
        return state.vectors_of(self.create(parameters))


def _rules(method: Method) -> dict[str, Rule]:
    """Those that it states, and those without a guarantee that follow from its traits."""
    traits, rules = traits_of(method), _stated_rules(method)
    if traits.whitens or "whiten" in traits.on_request:
        rules.setdefault("whitened", replace(rules["theorem"], guarantee=Guarantee.NONE))
    # A rule may set constants, so a method with rules must say what they are without one.
    if traits.smoothness and (not traits.rules or hasattr(method, "rough_constants")):
        rules["rough"] = _rough
    return rules


def _stated_rules(method: Method) -> dict[str, Rule]:
    traits = traits_of(method)
    if not (traits.smoothness or traits.rules):
        return {"theorem": _unit}
    if method.step_size is not None:
        return {"theorem": _step_size}
    if not traits.rules:
        return {"theorem": _cautious}
    if "theorem" not in traits.rules:
        raise InputError(f"the rules of {type(method).__name__} need one named 'theorem'")
    if _has_changed_since_its_rules(method):
        return {name: replace(own, guarantee=Guarantee.NONE) for name, own in traits.rules.items()}
    return dict(traits.rules)


def _has_changed_since_its_rules(method: Method) -> bool:
    """A subclass inherits the steps, but their proofs only while it is the same method."""
    traits, cls = traits_of(method), type(method)
    bases = [base for base in cls.__mro__ if issubclass(base, Method)]
    author = [base for base in bases if traits_of(base).rules is traits.rules][-1]
    return replace(traits_of(author), defaults=traits.defaults) != traits or any(
        _code(cls, name) is not code
        for name in dir(author)
        if name != "__init__" and (code := _code(author, name))
    )


def _code(cls: type, name: str) -> Any:
    """The function or property of that name, or the class of that part."""
    member = getattr(cls, name, None)
    if isinstance(member, state.Part):
        return type(member.piece)
    return member if isfunction(member) or isinstance(member, property) else None


@rule(Guarantee.NONE)
def _unit(c: Case) -> Rate:
    """γ = 1, for a method that finds its own scale."""
    return Rate(1.0)


@rule(Guarantee.NONE)
def _cautious(c: Case) -> Rate:
    """γ = reach/(1 + ω), for a method that states no step."""
    return Rate(c.reach / (1 + c.omega))


@rule(Guarantee.NONE)
def _rough(c: Case) -> Rate:
    """γ = 1/(ℓ(1 + ω)), or the method's `step_size`, with an ℓ that costs next to no traffic."""
    ell = c.curvature.rough_ell(c.shape)
    gamma = _own_step(c, ell, ell) if c.method.step_size else reciprocal(ell) / (1 + c.omega)
    return Rate(gamma, **c.method.rough_constants(c) if traits_of(c.method).rules else {})


@rule(Guarantee.NONE)
def _step_size(c: Case) -> Rate:
    """The method's `step_size`, of top(WL) and the root mean square of the top(WL_i)."""
    ell_hat = float(np.sqrt(np.mean(c.curvature.shape_tops(c.shape) ** 2)))
    gamma = _own_step(c, 1 / c.reach, ell_hat)
    # A subclass of DASHA, say, still needs the momentum that its parent's rule sets.
    rules = traits_of(c.method).rules
    inherited = rules.get("whitened" if c.options.whiten and "whitened" in rules else "theorem")
    return Rate(gamma, **inherited.find(c).constants if inherited else {})


def _own_step(c: Case, ell: float, ell_hat: float) -> float:
    p = c.options.p or getattr(c.method, "p", nan)
    gamma = c.method.step_size(ell, ell_hat, c.omega, c.n, p)
    if not (isinstance(gamma, Real) and 0 < float(gamma) < np.inf):
        raise InputError(f"step_size returned {gamma!r}, not a number above 0")
    return float(gamma)
