"""Which options a run has a use for. What a user gives must reach some run, or it is refused."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detmpi.comm.exchanges import EXCHANGES
from detmpi.compress.catalogue import takes_tau
from detmpi.config import Config
from detmpi.core.options import Values, flag, shown
from detmpi.methods.algorithm import Algorithm
from detmpi.methods.catalogue import METHODS
from detmpi.methods.rules import extensions
from detmpi.run.spec import PER_RUN, RunSpec, listed

Runs = Mapping[str, Sequence[RunSpec]]  # by their entry of --method


def applied(spec: RunSpec, is_tuned: bool = False) -> RunSpec:
    """With one fixed value for each option that its method has no use for. Needs no data."""
    method, asked = spec.algorithm, spec.algorithm.traits.on_request
    sketch = spec.sketch if method.traits.compressed or "sketch" in asked else "none"
    sends_moves = method.traits.sends_moves and not EXCHANGES[spec.exchange].every_rank_serves
    downlink = spec.downlink if sends_moves else "none"
    wire = spec.x_precision if spec.wire == "float64" else spec.wire  # never wider than x
    wire = wire if _takes_wire(method) else spec.x_precision
    steps = spec.steps if spec.steps and method.steps_a_round(spec.parameters) else None
    spec = spec.replace(sketch=sketch, downlink=downlink, wire=wire, steps=steps)
    whiten = spec.whiten and "whitened" in method.rules
    rule = _rule(spec)
    if whiten and "sharp" in method.rules and rule != "rough":
        rule = "sharp"
    # Only their proofs keep the scalar built-ins from the server's own matrix.
    is_free = rule == "rough" and method.traits.rules and spec.shape in ("local", "local-scaled")
    takes_shape = method.traits.matrix_step or "shape" in asked or whiten or is_free
    shape = spec.shape if takes_shape else "identity"
    # Such a step has no guarantee to lose, and L would be much of the run's bytes.
    is_guess = method.states_no_step and shape == "identity" and spec.rule == "sharp"
    if is_guess and (is_tuned or downlink != "none"):
        rule = "rough"
    needs = {name: parameter.needs for name, parameter in method.parameters.items()}
    return spec.replace(
        parameters=Values(
            {n: v for n, v in spec.parameters.items() if not needs[n] or spec.get(needs[n])}
        ),
        shape=shape,
        rule=rule,
        whiten=whiten,
        tau=spec.tau if takes_tau(sketch) or takes_tau(downlink) else None,
        p=spec.p if takes_p(method) else None,
        eps2=spec.eps2 if method.rules[rule].needs_horizon else None,
        layer_multipliers=spec.layer_multipliers if shape == "layerwise" else None,
    )


def takes_p(method: Algorithm) -> bool:
    return method.traits.tosses_coin and "p" not in method.parameters


def _takes_wire(method: Algorithm) -> bool:
    return method.own("takes_wire") is not False


def _rule(spec: RunSpec) -> str:
    """`sharp` takes the place of a `theorem` that does not cover the run's extensions."""
    rules, used = spec.algorithm.rules, extensions(spec)
    if spec.rule != "theorem" and spec.rule in rules:
        return spec.rule
    return "sharp" if "sharp" in rules and used & {*rules["sharp"].covers} else "theorem"


def is_used(name: str, value: Any, specs: Sequence[RunSpec], layers: int | None) -> bool:
    """`layers` are the problem's, if they are known yet."""
    if (name, value, layers) == ("shape", "layerwise", 1):
        return False
    if name == "rounds":
        specs = [spec for spec in specs if not spec.steps]
    if name == "smoothness":
        specs = [
            s
            for s in specs
            if (traits := s.algorithm.traits).smoothness
            or traits.matrix_step
            or s.shape != "identity"
            or s.fitted_sketches
        ]
    return any(spec[name] == value for spec in specs)


def why_unused(name: str, value: Any, spec: RunSpec) -> str:
    """Why a run does not have the value that it was offered."""
    method, exchange = spec.method, f"--exchange {spec.exchange}"
    if name in spec.algorithm.traits.on_request and spec[name] != value:
        return f"{method} takes it only in its own entry, as in --method {method},{name}={value}"
    if name == "downlink" and EXCHANGES[spec.exchange].every_rank_serves:
        return f"under {exchange} no step is sent, since every rank takes it by itself"
    if name == "rule" and value not in spec.algorithm.rules:
        rules = [rule for rule in spec.algorithm.rules if rule not in ("whitened", "rough")]
        has_any = spec.algorithm.traits.smoothness
        return f"{method} has only {' and '.join(rules)}" if has_any else f"{method} needs no rule"
    if name == "rule" and spec.rule == "sharp" and (spec.whiten or extensions(spec)):
        cause = "whiten" if spec.whiten else min(extensions(spec))
        return f"{flag(cause)} implies sharp"
    if name == "wire" and not _takes_wire(spec.algorithm):
        return f"{method} codes its messages by itself"
    if name == "rounds" and spec.steps:
        return f"--steps sets the rounds of {method}"
    if name == "steps" and not spec.steps:
        return f"{method} states no steps_a_round, so its budget is --rounds or --passes"
    if name == "shape" and spec.shape == value:
        return "the problem has only one layer"
    if name == "layer_multipliers" and spec.shape != "layerwise":
        return "it needs --shape layerwise and a det- method"
    if name == "tau" and spec.algorithm.traits.compressed and not takes_tau(spec.sketch):
        return f"{method} runs with --sketch {spec.sketch}, which takes none"
    if name == "whiten" and spec.algorithm.name not in METHODS:
        return f"{method} takes none, unless it declares whitens=True"
    if spec[name] is None or spec[name] == value or name == "whiten":
        return f"{method} takes none"
    return f"{method} runs with {flag(name)} {shown(spec[name])}"


def unused(config: Config, runs: Runs, layers: int | None = None) -> dict[str, str]:
    """The job's options that were given and that no run uses, each with a message."""
    specs = [spec for of_entry in runs.values() for spec in of_entry]
    found = config.unread()
    for name in (name for name in _given_for_runs(config) if name not in found):
        for value in listed(name, getattr(config, name)):
            if not is_used(name, value, specs, layers):
                reasons = dict.fromkeys(why_unused(name, value, own[0]) for own in runs.values())
                given = _as_typed(name, value)
                found[name] = f"no run has a use for {given}: {', and '.join([*reasons][:3])}"
    if "steps" in found:
        cause = found["steps"] if "method" in config.given else "--steps needs a --method"
        takers = [n for n, own in METHODS.items() if own.steps_a_round(own.usual_parameters())]
        found["steps"] = f"{cause}. These take it: {', '.join(takers)}"
    return found


def partly_used(config: Config, runs: Runs, layers: int) -> Iterator[str]:
    """A note for each given option that some of the job's methods go without."""
    for name in _given_for_runs(config):
        values = listed(name, getattr(config, name))
        without = [
            text
            for text, specs in runs.items()
            if not any(is_used(name, value, specs, layers) for value in values)
        ]
        if without:
            given = _as_typed(name, getattr(config, name))
            yield f"{given} does not apply to {' or '.join(without)}"


def _as_typed(name: str, value: Any) -> str:
    return flag(name) if shown(value) == "True" else f"{flag(name)} {shown(value)}"


def _given_for_runs(config: Config) -> list[str]:
    return [name for name in PER_RUN if name in config.given and name != "method"]
