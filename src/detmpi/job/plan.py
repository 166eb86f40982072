"""Expand a configuration into runs."""

import itertools
import math
import re
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from detmpi.config import OPTIONS, Config
from detmpi.errors import InputError
from detmpi.methods.catalogue import Recipe, recipe
from detmpi.methods.rules import RULES, WHITENED
from detmpi.options import Affects, Values
from detmpi.problems.catalogue import declaration
from detmpi.sketches import catalogue
from detmpi.sketches.base import Sketch

MOST_RUNS = 100_000
_SETTING = [n for n, o in OPTIONS.items() if o.sweep and o.affects is Affects.OBJECTIVE]


@dataclass(frozen=True)
class RunSpec:
    """One run. Options that its method ignores have one fixed value, so that it is run once."""

    clients: int
    partition: str
    seed: int
    reg: float
    method: str
    shape: str
    rule: str
    whiten: bool
    sketch: str
    tau: int | None
    p: float | None
    eps2: float | None
    step_multiplier: float
    layer_multipliers: tuple[float, ...] | None
    exchange: str
    wire: str
    rounds: int
    target: float | None
    repeat: int

    @property
    def recipe(self) -> Recipe:
        return recipe(self.method)

    @property
    def setting(self) -> Values:
        return Values({name: getattr(self, name) for name in _SETTING})

    def build_sketch(self, dimension: int) -> Sketch:
        return catalogue.build(
            self.sketch, dimension, self.tau or dimension, self.clients, self.wire
        )


def _axes(config: Config, ranks: int) -> dict[str, Any]:
    axes: dict[str, Any] = {
        entry.name: getattr(config, entry.name, None) or [None] for entry in fields(RunSpec)
    }
    axes["repeat"] = range(config.repeats)
    axes["clients"] = config.clients or [ranks]
    problem = declaration(str(config.problem))
    axes |= {name: getattr(config, name) or [value] for name, value in problem.defaults.items()}
    axes |= {name: [value] for name, value in problem.fixed.items()}
    axes["layer_multipliers"] = [config.layer_multipliers]
    if min(axes["clients"]) < ranks:
        raise InputError(f"--clients {min(axes['clients'])} is fewer than the {ranks} ranks")
    if (count := math.prod(map(len, axes.values())) * (config.tune or 1)) > MOST_RUNS:
        raise InputError(f"the sweep has {count:,} runs; the limit is {MOST_RUNS:,} a job")
    return axes


def settings(config: Config, ranks: int) -> list[Values]:
    axes = _axes(config, ranks)
    combinations = dict.fromkeys(itertools.product(*(axes[name] for name in _SETTING)))
    return [Values(dict(zip(_SETTING, values, strict=True))) for values in combinations]


def plan(config: Config, layers: tuple[int, ...], ranks: int) -> dict[str, RunSpec]:
    """The runs by name, in order. A name holds the method and each swept option that it uses."""
    axes, dimension = _axes(config, ranks), sum(layers)
    axes["tau"] = config.tau or [math.ceil(dimension / 10)]
    if max(axes["tau"]) > dimension:
        raise InputError(f"--tau {max(axes['tau'])} exceeds the dimension, {dimension}")
    if len(config.layer_multipliers or layers) != len(layers):
        raise InputError(f"--layer-multipliers needs a value for each of the {len(layers)} layers")

    traits = cache(
        lambda name, tau, clients: _traits(catalogue.build(name, dimension, tau, clients))
    )

    def settle(spec: RunSpec) -> RunSpec:
        method = spec.recipe
        sketch = spec.sketch if method.compressed else "none"
        tau, share, unbiased = traits(sketch, spec.tau, spec.clients)
        if method.recursion.needs_unbiased and not unbiased:
            raise InputError(
                f"{spec.method} needs an unbiased compressor, and {sketch} is biased: its error "
                "would not average out. Use --method ef21, which feeds the error back"
            )
        whiten = spec.whiten and spec.method in WHITENED
        shape = spec.shape if method.matrix_step else "identity"
        rule = spec.rule if spec.rule in RULES.get(spec.method, ()) else "theorem"
        return replace(
            spec,
            shape=shape,
            rule="sharp" if whiten else rule,
            whiten=whiten,
            sketch=sketch,
            tau=tau if catalogue.takes_tau(sketch) or sketch in ("perm", "none") else None,
            p=(spec.p or min(share, 1)) if method.takes_p else None,
            eps2=spec.eps2 if method.needs_gap else None,
            layer_multipliers=spec.layer_multipliers if shape == "layerwise" else None,
        )

    specs = dict.fromkeys(settle(RunSpec(*values)) for values in itertools.product(*axes.values()))
    swept = [name for name, values in axes.items() if len(values) > 1 and name != "method"]
    named_by = {
        method: [
            name
            for name in swept
            if len({getattr(spec, name) for spec in specs if spec.method == method}) > 1
        ]
        for method in axes["method"]
    }
    return {_name(spec, named_by[spec.method]): spec for spec in specs}


def _traits(sketch: Sketch) -> tuple[int, float, bool]:
    """Its τ, its messages' share of a whole vector's bytes, and whether it is unbiased."""
    return sketch.tau, catalogue.message_bytes(sketch) / (8 * sketch.dimension), sketch.unbiased


def _name(spec: RunSpec, options: list[str]) -> str:
    values = {name.replace("_", "-"): getattr(spec, name) for name in options}
    parts = [f"{name}={value}" for name, value in values.items() if value is not None]
    return re.sub("[/ ]", "-", ",".join([spec.method, *parts]))
