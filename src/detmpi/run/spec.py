"""One run's options, and the `NAME,key=value` entries of --method that they come from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from detmpi.compress import catalogue
from detmpi.compress.base import Sketch
from detmpi.compress.user import parameters_of
from detmpi.config import OPTIONS, Config, RunOptions, hint
from detmpi.core import plugins
from detmpi.core.errors import InputError
from detmpi.core.options import Affects, Values
from detmpi.core.spec import RunValues
from detmpi.core.state import parsed
from detmpi.curvature.user import keywords_of
from detmpi.methods.algorithm import Algorithm
from detmpi.methods.catalogue import algorithm
from detmpi.methods.rules import Rule

_OF_METHODS = {entry.name for entry in fields(RunOptions)} - {"tune", "tune_for", "repeats"}
# The options that may differ between the runs of one job.
PER_RUN = [name for name, option in OPTIONS.items() if option.sweep or name in _OF_METHODS]
OF_OBJECTIVE = [name for name in PER_RUN if OPTIONS[name].affects is Affects.OBJECTIVE]
_OF_STEP = [name for name in PER_RUN if OPTIONS[name].affects is Affects.STEP]
_PARAMETERS_OF: dict[str, Callable[[str], Mapping[str, Any]]] = {
    "sketch": parameters_of,
    "downlink": parameters_of,
    "shape": keywords_of,
}


def listed(name: str, value: Any) -> list[Any]:
    """The values that runs take from an option's cleaned value."""
    return list(value) if OPTIONS[name].sweep and isinstance(value, tuple) else [value]


class RunSpec(RunValues):
    """The `PER_RUN` options, `repeat`, the method's `parameters` and the names of the `tuned` ones.

    Options that the method ignores have one fixed value, so that it is run once.
    """

    def __init__(self, values: Mapping[str, Any], algorithm: Algorithm) -> None:
        super().__init__(values)
        self.algorithm = algorithm

    def replace(self, **changes: Any) -> RunSpec:
        """Under --steps the rounds follow the parameters, which tuning may change."""
        values = self._values | changes
        if values.get("steps") and "parameters" in changes:
            each = self.algorithm.steps_a_round(values["parameters"]) or 1
            values["rounds"] = -(-values["steps"] // each)
        return RunSpec(values, self.algorithm)

    @property
    def setting(self) -> Values:
        """The values of the options that decide the objective."""
        return Values({name: self[name] for name in OF_OBJECTIVE})

    @property
    def step_rule(self) -> Rule:
        return self.algorithm.rules[
            "whitened" if self.whiten and self.rule != "rough" else self.rule
        ]

    @property
    def step_options(self) -> Values:
        """The values of the options that decide the step, once the objective is fixed."""
        names = [*_OF_STEP, "parameters"]
        if self.step_rule.needs_horizon:
            names.append("rounds")
        return Values({name: self[name] for name in names})

    @property
    def largest_multiplier(self) -> float:
        """Of the rule's step, in any layer."""
        return self.step_multiplier * max(self.layer_multipliers or [1])

    @property
    def fitted_sketches(self) -> list[str]:
        """Those of its compressors that read L and W."""
        return [*filter(catalogue.reads_curvature, dict.fromkeys([self.sketch, self.downlink]))]

    def build_sketch(self, name: str, dimension: int) -> Sketch:
        return catalogue.build(name, dimension, self.tau or dimension, self.clients, self.wire)


@dataclass(frozen=True)
class MethodEntry:
    """One value of --method: a method, with the options and parameters that it alone has."""

    text: str  # without spaces; its runs' names begin with it
    algorithm: Algorithm
    options: dict[str, Any]
    parameters: dict[str, Any]
    tuned: list[str]  # the parameters that are given as NAME=tune

    def text_with(self, **options: str) -> str:
        """With these options in place of any that it has."""
        name, *pairs = self.text.split(",")
        kept = [p for p in _with_plugins_whole(pairs) if p.partition("=")[0] not in options]
        return ",".join([name, *kept, *map("=".join, options.items())])


def entries(config: Config) -> list[MethodEntry]:
    """Loads each plug-in, and refuses a key or a value that its method does not take."""
    found = []
    for text in dict.fromkeys(config.method):
        name, *pairs = text.split(",")
        method = algorithm(name)
        try:
            found.append(_entry(method, pairs))
        except InputError as error:
            raise InputError(f"--method {text}: {error}") from None
    return found


def _entry(method: Algorithm, pairs: list[str]) -> MethodEntry:
    """`pairs` are the `key=value` parts that follow the method's name."""
    known = {name: OPTIONS[name] for name in PER_RUN if name != "method"}
    known |= {name: parameter.option for name, parameter in method.parameters.items()}
    given: dict[str, Any] = {}
    tuned = []
    for pair in _with_plugins_whole(pairs):
        key, has_value, value = (part.strip() for part in pair.partition("="))
        name = key.replace("-", "_")
        if name not in known:
            raise InputError(_unknown(key, method, list(known)))
        if name in given:
            raise InputError(f"{key} is given twice; to sweep it, list the method once for each")
        if value == "tune" and name in method.parameters and known[name].kind in (int, float):
            tuned.append(name)
            value = str(method.usual_parameters()[name])
        try:
            given[name] = parsed(known[name], value if has_value else None)
        except InputError as error:
            raise InputError(f"{key} {error}") from None
    parameters = {name: given.pop(name) for name in method.parameters if name in given}
    text = ",".join([method.name, *("".join(pair.split()) for pair in pairs)])
    return MethodEntry(text, method, given, parameters, tuned)


def _with_plugins_whole(pairs: list[str]) -> list[str]:
    """The parameters that directly follow `sketch=module:name` or `shape=…` are that plug-in's."""
    joined: list[str] = []
    for pair in pairs:
        way, _, name = (part.strip() for part in "".join(joined[-1:]).partition("="))
        of = _PARAMETERS_OF.get(way) if plugins.reference_in(name) else None
        if of and pair.partition("=")[0].strip().replace("-", "_") in of(name):
            joined[-1] += "," + pair.strip()
        else:
            joined.append(pair)
    return joined


def _unknown(key: str, method: Algorithm, known: list[str]) -> str:
    if key.replace("-", "_") in OPTIONS:
        return f"{key} holds for the whole job; give it as --{key}"
    return (
        f"{key!r} is neither an option nor one of {method.name}'s parameters "
        f"({', '.join(method.parameters) or 'it declares none'}){hint(key, known)}"
    )
