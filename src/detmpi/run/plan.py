"""Expand a configuration into runs: one for each method and each combination of swept values.

A combination loses the options that its method has no use for (usage.py), so that equal runs fall
together. The rest is completed once the data is known, and named.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from detmpi.compress import catalogue
from detmpi.compress.user import UserSketch
from detmpi.config import OPTIONS, Config
from detmpi.core.errors import InputError
from detmpi.core.operators.algebra import LARGEST_DENSE
from detmpi.core.options import Values, flag, shown
from detmpi.core.plugins import is_reference
from detmpi.methods.rules import extensions
from detmpi.problems.base import Problem
from detmpi.problems.catalogue import declaration
from detmpi.run import observation, usage
from detmpi.run.spec import OF_OBJECTIVE, PER_RUN, MethodEntry, RunSpec, entries, listed
from detmpi.store.schema import EXACT, SAMPLED

MOST_RUNS = 100_000
_WITHOUT = {"sketch": "none", "shape": "identity", "whiten": False}  # if they are `on_request`
Axes = dict[str, Any]  # for each option, the values that a method's runs take


class _Compression(NamedTuple):
    """What planning needs to know of a compressor."""

    tau: int | None
    share: float  # of a whole vector's bytes
    unbiased: bool
    independent: bool  # between clients


class Plan:
    """`settings` has the options of each objective to build. `runs` then needs one of those."""

    def __init__(self, config: Config, ranks: int, decided: dict[str, Any]) -> None:
        """`decided` holds the options whose value comes with the data."""
        self._config, self._decided = config, decided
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

    def _axes(self, config: Config, entry: MethodEntry, ranks: int) -> Axes:
        """The entry's value wins, then the job's, then the method's or the problem's default."""
        if entry.tuned and not config.tune:
            raise InputError(f"--method {entry.text}: {entry.tuned[0]}=tune needs --tune TRIALS")
        problem = declaration(str(config.problem))
        usual = {"clients": ranks, **problem.defaults}
        values = {name: getattr(config, name) for name in PER_RUN}
        defaults = {name: value for name, value in usual.items() if values[name] is None}
        for name, value in (defaults | dict(entry.algorithm.traits.defaults)).items():
            if name not in PER_RUN:
                raise InputError(
                    f"{entry.algorithm.name} has a default for {name!r}, no option of a run"
                )
            if name not in config.given:
                values[name] = OPTIONS[name].clean(value)
        axes = {name: listed(name, value) for name, value in values.items()}
        axes |= {name: [_WITHOUT[name]] for name in entry.algorithm.traits.on_request}
        fixed = entry.options | dict(problem.fixed) | self._decided
        axes |= {name: [value] for name, value in fixed.items()}
        if min(axes["clients"]) < ranks:
            raise InputError(f"--clients {min(axes['clients'])} is fewer than the {ranks} ranks")
        parameters = Values(entry.algorithm.usual_parameters() | entry.parameters)
        takes_float32 = entry.algorithm.traits.float32 and "precision" in problem.options
        rest = {
            "method": [entry.algorithm.name],
            "parameters": [parameters],
            "x_precision": [config.precision if takes_float32 else "float64"],
            "observation": [SAMPLED if vars(config).get("dataset") else EXACT],
            "tuned": [" ".join(entry.tuned)],
        }
        return axes | rest | {"repeat": range(config.repeats)}

    def unused(self) -> dict[str, str]:
        """As `usage.unused`, as far as that shows without the data."""
        runs = {entry.text: self._applied(entry, axes) for entry, axes in self._entries}
        has_layers = declaration(str(self._config.problem)).may_have_layers
        return usage.unused(self._config, runs, None if has_layers else 1)

    def compressors(self) -> list[str]:
        """Those that its runs name, either way."""
        ways, names = ("sketch", "downlink"), dict[str, None]()
        for entry, axes in self._entries:
            few = {name: values if name in ways else values[:1] for name, values in axes.items()}
            names |= dict.fromkeys(spec[way] for spec in self._applied(entry, few) for way in ways)
        return list(names)

    def refuse_unused(self) -> None:
        if faults := self._faults(self.unused()):
            raise InputError(faults)

    def runs(self, problem: Problem, rows: int) -> dict[str, RunSpec]:
        """The runs by name, grouped by objective. `rows` is the total over all clients."""
        completer, layers = _Completer(problem, rows), len(problem.layers)
        runs, left_out = {}, {}
        named: list[tuple[str, RunSpec]] = []
        for entry, axes in self._entries:
            try:
                runs[entry.text] = self._runs_of(entry, axes, completer, layers)
            except InputError as error:
                if "method" in self._config.given:
                    raise
                left_out[entry.text] = error  # nobody asked for this default method
            else:
                named += _named(entry, axes, runs[entry.text])
        if not runs:
            raise next(iter(left_out.values()))
        reasons = [f"{text} is left out: {error}" for text, error in left_out.items()]
        if faults := self._faults(usage.unused(self._config, runs, layers)):
            raise InputError("; ".join([faults, *reasons[:1]]))
        self.notes += reasons
        self.notes += usage.partly_used(self._config, runs, layers)
        position = {setting: index for index, setting in enumerate(self.settings)}
        return dict(sorted(named, key=lambda pair: position[pair[1].setting]))

    def _applied(self, entry: MethodEntry, axes: Axes) -> list[RunSpec]:
        """The combinations that differ in an option which the method uses."""
        offered = (RunSpec(values, entry.algorithm) for values in _combinations(axes))
        return list(dict.fromkeys(usage.applied(s, bool(self._config.tune)) for s in offered))

    def _faults(self, unused: dict[str, str]) -> str:
        return "; ".join(fault for name, fault in unused.items() if not self._may_go_unused(name))

    def _may_go_unused(self, name: str) -> bool:
        return name in (self._config.if_applicable or ())

    def _runs_of(
        self, entry: MethodEntry, axes: Axes, completer: _Completer, layers: int
    ) -> list[RunSpec]:
        specs = list(dict.fromkeys(map(completer.complete, self._applied(entry, axes))))
        if not self._may_go_unused("method"):
            _refuse_unused_keys(entry, specs, layers)
        # Say which of the method's own defaults are in force.
        own = entry.algorithm.traits.defaults.keys() - entry.options.keys() - self._config.given
        chosen = [
            f"{flag(name)} {shown(tuple(dict.fromkeys(spec[name] for spec in specs)))}"
            for name in sorted(own)
        ]
        if chosen:
            self.notes.append(f"{entry.text} runs with {', '.join(chosen)}")
        return specs


class _Completer:
    """Fills in a run's defaults that depend on the data, and refuses what cannot work."""

    def __init__(self, problem: Problem, rows: int) -> None:
        self._problem, self._rows = problem, rows
        self._compression = cache(_compression)

    def complete(self, spec: RunSpec) -> RunSpec:
        method, dimension, layers = spec.algorithm, self._problem.dimension, self._problem.layers
        tau = spec.tau or math.ceil(dimension / 10)
        if tau > dimension:
            raise InputError(f"--tau {tau} exceeds the dimension, {dimension}")
        if len(spec.layer_multipliers or layers) != len(layers):
            raise InputError(
                f"--layer-multipliers needs a value for each of the {len(layers)} layers"
            )
        up = self._compression(spec.sketch, dimension, tau, spec.clients)
        if method.traits.needs_unbiased and not up.unbiased:
            way_out = "Use --method ef21, which feeds the error back"
            if is_reference(spec.method):
                way_out = "If it feeds the error back, declare needs_unbiased=False"
            raise InputError(
                f"{spec.method} needs an unbiased compressor, and {spec.sketch} is biased: its "
                f"error would not average out. {way_out}"
            )
        self._check_sampling(spec, up)
        self._check_matrices(spec, tau)
        if spec.downlink != "none" and method.traits.sends_steps_back:
            raise InputError(
                f"{spec.method} takes moves back, and --downlink {spec.downlink} would spoil a "
                "step back. Let its moves start from a point that every rank keeps, and declare "
                "keeps_anchor=True"
            )
        if method.traits.tries_points and (why := self._problem.why_not_fixed):
            raise InputError(
                f"{spec.method} compares the losses of different rounds, so it needs a fixed f, "
                f"but {why}. Take a method such as adamw"
            )
        if method.traits.tries_points and self._problem.client_state() is not None:
            raise InputError(
                f"{spec.method} compares the losses of different rounds, which is unsound if the "
                "objective declares state that training changes"
            )
        if not self._compression(spec.downlink, dimension, tau, spec.clients).independent:
            raise InputError(
                f"--downlink {spec.downlink}: it shares a vector out among clients, and the step "
                "has one sender"
            )
        spec = observation.planned(spec, self._problem)
        needs_p = usage.takes_p(method) and method.own("p") is None
        rounds_a_pass = self._batches_a_pass(spec) * (spec.rounds / spec.steps if spec.steps else 1)
        return spec.replace(
            observe_every=spec.observe_every or max(1, round(rounds_a_pass)),
            tau=tau if catalogue.takes_tau(spec.downlink) else up.tau,
            p=spec.p or (self._usual_p(spec, up) if needs_p else None),
        )

    def _batches_a_pass(self, spec: RunSpec) -> float:
        return self._rows / spec.clients / spec.batch if spec.batch else 0

    def _usual_p(self, spec: RunSpec, up: _Compression) -> float:
        """The p at which uncompressed rounds cost about as much as the rest, in bytes or rows."""
        in_rows = 1 / (1 + self._batches_a_pass(spec))
        return spec.participation * min(up.share, in_rows)

    def _check_matrices(self, spec: RunSpec, tau: int) -> None:
        """Of the compressors that read L and W, or state V."""
        if spec.whiten and (fitted := spec.fitted_sketches):
            raise InputError(
                f"{fitted[0]} is fitted to L and W, and --whiten compresses in other coordinates, "
                "in which W is I. Choose one of the two"
            )
        traits, dimension = spec.algorithm.traits, self._problem.dimension
        if traits.matrix_step and traits.smoothness and dimension > LARGEST_DENSE:
            # Its rule would find that out only after the set-up of W.
            for name in [spec.downlink] if spec.whiten else [spec.sketch, spec.downlink]:
                if catalogue.is_users(name):
                    UserSketch(name, dimension, tau, spec.clients).refuse_large("variance")

    def _check_sampling(self, spec: RunSpec, up: _Compression) -> None:
        asked = sorted(extensions(spec) & {"participation", "batch"})
        if asked and not spec.algorithm.traits.samples:
            raise InputError(
                f"{spec.method} needs every client and all rows in each round, so it cannot take "
                f"{flag(asked[0])}. Give that to other methods alone, as in "
                f"--method NAME,{asked[0]}={spec[asked[0]]}"
            )
        if "batch" in asked and spec.algorithm.own("takes_batches") is False:
            raise InputError(
                f"{spec.method} compares whole losses, so it cannot take --batch. Give that to "
                f"other methods alone, as in --method NAME,batch={spec.batch}"
            )
        if "participation" in asked and not up.independent:
            raise InputError(
                f"--sketch {spec.sketch} shares the coordinates out among all clients, so it "
                "cannot go with --participation"
            )
        if "batch" in asked and not self._problem.takes_batches:
            raise InputError("--batch needs a problem that gives the gradient of chosen rows")


def _refuse_unused_keys(entry: MethodEntry, specs: list[RunSpec], layers: int) -> None:
    for name, value in entry.options.items():
        if not usage.is_used(name, value, specs, layers):
            raise InputError(
                f"--method {entry.text}: this run has no use for {flag(name)}: "
                + usage.why_unused(name, value, specs[0])
            )
    for name in entry.parameters:
        if not any(name in spec.parameters for spec in specs):
            needs = flag(entry.algorithm.parameters[name].needs)
            raise InputError(f"--method {entry.text}: {name} has no use without {needs}")


def _named(entry: MethodEntry, axes: Axes, specs: list[RunSpec]) -> Iterator[tuple[str, RunSpec]]:
    """Each run is named by its entry and by the swept options that affect it."""
    swept = [
        name
        for name, values in axes.items()
        if len(values) > 1 and len({spec[name] for spec in specs}) > 1
    ]
    for spec in specs:
        parts = [f"{flag(name)[2:]}={spec[name]}" for name in swept if spec[name] is not None]
        yield re.sub("[/ ]", "-", ",".join([entry.text, *parts])), spec


def _combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _compression(name: str, dimension: int, tau: int, clients: int) -> _Compression:
    sketch = catalogue.verified(name, dimension, tau, clients)
    share = catalogue.message_bytes(sketch) / (8 * dimension)
    return _Compression(catalogue.tau_of(name, sketch), share, sketch.unbiased, sketch.independent)
