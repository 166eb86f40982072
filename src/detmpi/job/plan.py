"""Expand a configuration into runs."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from detmpi.config import DEFAULT_METHODS, NEWER_METHODS, OPTIONS, Config
from detmpi.errors import InputError
from detmpi.exchange import EXCHANGES
from detmpi.methods.rule import extensions
from detmpi.options import Affects, Values, flag
from detmpi.problems.base import Problem
from detmpi.problems.catalogue import declaration
from detmpi.sketches import catalogue
from detmpi.spec import OF_OBJECTIVE, PER_RUN, Entry, RunSpec, entries

MOST_RUNS = 100_000
# The newer methods reach rounding error by then, and 64 ranks on a laptop make each round slow.
FIRST_RUN_ROUNDS = 50
Axes = dict[str, Any]  # the values that each option takes


class Compression(NamedTuple):
    tau: int | None
    share: float  # of a whole vector's bytes
    unbiased: bool
    independent: bool  # between clients


class Plan:
    """Made before the objectives are built, which need its `settings`, and completed by `runs`."""

    def __init__(self, config: Config, ranks: int, decided: dict[str, Any]) -> None:
        """`decided` holds the options whose value comes with the data."""
        self._decided = decided
        self._optional = NEWER_METHODS if config.method == DEFAULT_METHODS else ()
        self.notes: list[str] = []
        self._entries = [(entry, self._axes(config, entry, ranks)) for entry in entries(config)]
        count = sum(math.prod(map(len, axes.values())) for _, axes in self._entries)
        if (count := count * (config.tune or 1)) > MOST_RUNS:
            raise InputError(f"the sweep has {count:,} runs; the limit is {MOST_RUNS:,} a job")
        settings = (
            Values(values)
            for _, axes in self._entries
            for values in _combinations({name: axes[name] for name in OF_OBJECTIVE})
        )
        self.settings = list(dict.fromkeys(settings))
        self._compression = cache(_compression)

    def _axes(self, config: Config, entry: Entry, ranks: int) -> Axes:
        """The entry's value wins, then the job's, then the method's or the problem's default."""
        problem = declaration(str(config.problem))
        axes = {name: _listed(name, getattr(config, name)) for name in PER_RUN}
        defaults = {"clients": ranks, **problem.defaults, **entry.recipe.declares.defaults}
        if entry.text in self._optional and _is_first_run(config):
            defaults["rounds"] = FIRST_RUN_ROUNDS
        for name, value in defaults.items():
            if name not in OPTIONS:
                raise InputError(f"{entry.recipe.name} has a default for {name!r}, no option")
            if name in axes and axes[name] == _listed(name, getattr(Config, name)):
                axes[name] = _listed(name, OPTIONS[name].clean(value))
        fixed = entry.options | dict(problem.fixed) | self._decided
        axes |= {name: [value] for name, value in fixed.items()}
        if min(axes["clients"]) < ranks:
            raise InputError(f"--clients {min(axes['clients'])} is fewer than the {ranks} ranks")
        parameters = Values(entry.recipe.usual_parameters() | entry.parameters)
        rest = {
            "method": [entry.recipe.name],
            "parameters": [parameters],
            "tuned": [" ".join(entry.tuned)],
        }
        return axes | rest | {"repeat": range(config.repeats)}

    def runs(self, problem: Problem, rows: int) -> dict[str, RunSpec]:
        """The runs by name, grouped by objective. `rows` is the total over all clients."""
        self._problem, self._rows = problem, rows
        named = []
        for entry, axes in self._entries:
            try:
                named += list(self._of(entry, axes))
            except InputError as error:
                if entry.text not in self._optional:
                    raise
                self.notes.append(f"{entry.text} is left out: {error}")
        position = {setting: index for index, setting in enumerate(self.settings)}
        return dict(sorted(named, key=lambda pair: position[pair[1].setting]))

    def _of(self, entry: Entry, axes: Axes) -> Iterator[tuple[str, RunSpec]]:
        """An entry's runs, each named by the entry and by the swept options that affect it."""
        given = (RunSpec(values, entry.recipe) for values in _combinations(axes))
        specs = dict.fromkeys(self._settled(spec) for spec in given)
        for name, value in entry.options.items():
            if name != "rule" and all(spec[name] != value for spec in specs):
                raise InputError(f"--method {entry.text}: this run has no use for {flag(name)}")
        for name in entry.parameters:
            if not any(name in spec.parameters for spec in specs):
                needs = flag(entry.recipe.parameters[name].needs)
                raise InputError(f"--method {entry.text}: {name} has no use without {needs}")
        if own := sorted(
            entry.recipe.declares.defaults.keys() & axes.keys() - entry.options.keys()
        ):
            values = (" ".join(dict.fromkeys(str(spec[name]) for spec in specs)) for name in own)
            chosen = (f"{flag(name)} {value}" for name, value in zip(own, values, strict=True))
            self.notes.append(
                f"{entry.text} runs with {', '.join(chosen)}; "
                f"--method {entry.recipe.name},{own[0]}=VALUE overrides one"
            )
        swept = [
            name
            for name, values in axes.items()
            if len(values) > 1 and len({spec[name] for spec in specs}) > 1
        ]
        for spec in specs:
            parts = [f"{flag(name)[2:]}={spec[name]}" for name in swept if spec[name] is not None]
            yield re.sub("[/ ]", "-", ",".join([entry.text, *parts])), spec

    def _settled(self, spec: RunSpec) -> RunSpec:
        """Fill in defaults, refuse what cannot work, and fix what the method ignores."""
        method, dimension, layers = spec.recipe, self._problem.dimension, self._problem.layers
        tau = spec.tau or math.ceil(dimension / 10)
        if tau > dimension:
            raise InputError(f"--tau {tau} exceeds the dimension, {dimension}")
        if len(spec.layer_multipliers or layers) != len(layers):
            raise InputError(
                f"--layer-multipliers needs a value for each of the {len(layers)} layers"
            )
        sketch = spec.sketch if method.declares.compressed else "none"
        up = self._compression(sketch, dimension, tau, spec.clients)
        if method.needs_unbiased and not up.unbiased:
            raise InputError(
                f"{spec.method} needs an unbiased compressor, and {sketch} is biased: its error "
                "would not average out. Use --method ef21, which feeds the error back"
            )
        self._check_sampling(spec, sketch, up)
        spec = spec.replace(downlink=self._downlink(spec, dimension, tau))
        whiten = spec.whiten and "whitened" in method.rules
        rule = "sharp" if whiten else _rule(spec)
        shape = spec.shape if method.matrix_step else "identity"
        own_p = method.own("p")  # a method that has one keeps it, unless --p is given
        p = spec.p or (self._usual_p(spec, up) if own_p is None else None)
        return spec.replace(
            parameters=_applicable(spec),
            observe_every=spec.observe_every or max(1, round(self._batches_a_pass(spec))),
            shape=shape,
            rule=rule,
            whiten=whiten,
            sketch=sketch,
            tau=tau if catalogue.takes_tau(spec.downlink) else up.tau,
            p=p if method.declares.tosses_coin and "p" not in method.parameters else None,
            eps2=spec.eps2 if method.rules[rule].needs_horizon else None,
            layer_multipliers=spec.layer_multipliers if shape == "layerwise" else None,
        )

    def _batches_a_pass(self, spec: RunSpec) -> float:
        return self._rows / spec.clients / spec.batch if spec.batch else 0

    def _usual_p(self, spec: RunSpec, up: Compression) -> float:
        """The p at which uncompressed rounds cost about as much as the rest, in bytes or rows."""
        in_rows = 1 / (1 + self._batches_a_pass(spec))
        return spec.participation * min(up.share, in_rows)

    def _check_sampling(self, spec: RunSpec, sketch: str, up: Compression) -> None:
        asked = sorted(extensions(spec) & {"participation", "batch"})
        if asked and not spec.recipe.declares.samples:
            raise InputError(
                f"{spec.method} needs every client and all rows in each round, so it cannot take "
                f"{flag(asked[0])}. Give that to other methods alone, as in "
                f"--method NAME,{asked[0]}={spec[asked[0]]}"
            )
        if "participation" in asked and not up.independent:
            raise InputError(
                f"--sketch {sketch} shares the coordinates out among all clients, so it cannot go "
                "with --participation"
            )
        if "batch" in asked and not self._problem.takes_batches:
            raise InputError("--batch needs a problem that gives the gradient of chosen rows")

    def _downlink(self, spec: RunSpec, dimension: int, tau: int) -> str:
        if spec.downlink != "none" and EXCHANGES[spec.exchange].every_rank_serves:
            if spec.downlink == spec.recipe.declares.defaults.get("downlink"):
                return "none"
            raise InputError(
                f"--downlink compresses the step, and --exchange {spec.exchange} sends none: every "
                "rank takes it by itself"
            )
        if spec.downlink != "none" and spec.recipe.declares.sends_steps_back:
            raise InputError(
                f"{spec.method} takes moves back, and --downlink {spec.downlink} would spoil a "
                "step back. Let its moves start from a point that every rank keeps, and declare "
                "keeps_anchor=True"
            )
        if not self._compression(spec.downlink, dimension, tau, spec.clients).independent:
            raise InputError(
                f"--downlink {spec.downlink}: it shares a vector out among clients, and the step "
                "has one sender"
            )
        return spec.downlink


def _is_first_run(config: Config) -> bool:
    """Whether all options but --clients, which a resume fills in, have their defaults."""
    usual = Config(clients=config.clients)
    return all(
        getattr(config, name) == getattr(usual, name)
        for name, declared in OPTIONS.items()
        if declared.affects is not Affects.NOTHING
    )


def _applicable(spec: RunSpec) -> Values:
    """The parameters that have a meaning in this run."""
    needs = {name: parameter.needs for name, parameter in spec.recipe.parameters.items()}
    return Values({n: v for n, v in spec.parameters.items() if not needs[n] or spec.get(needs[n])})


def _rule(spec: RunSpec) -> str:
    """`sharp` takes the place of a `theorem` that does not cover the run's extensions."""
    rules, used = spec.recipe.rules, extensions(spec)
    if spec.rule != "theorem" and spec.rule in rules:
        return spec.rule
    return "sharp" if used and "sharp" in rules and used & {*rules["sharp"].covers} else "theorem"


def _listed(name: str, value: Any) -> list[Any]:
    return list(value) if OPTIONS[name].sweep and isinstance(value, tuple) else [value]


def _combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _compression(name: str, dimension: int, tau: int, clients: int) -> Compression:
    sketch = catalogue.verified(name, dimension, tau, clients)
    share = catalogue.message_bytes(sketch) / (8 * dimension)
    return Compression(catalogue.tau_of(name, sketch), share, sketch.unbiased, sketch.independent)
