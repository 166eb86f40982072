"""What a user should know before the first run."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from math import floor, log, log1p, log10

import numpy as np

from detmpi.core.formatting import counted
from detmpi.core.options import flag, shown
from detmpi.jit.load import before_compiling
from detmpi.methods.rules import Guarantee
from detmpi.problems.catalogue import declaration
from detmpi.run.progress import Progress
from detmpi.run.setup.runs import Setup
from detmpi.run.spec import RunSpec

_TUNE = "; consider --tune 12"


def announce_compiling(progress: Progress) -> None:
    notice = "compiling kernels, for up to half a minute; later jobs reuse them"
    before_compiling(partial(progress.say, notice))


def introduce(setup: Setup, pending: Mapping[str, RunSpec], ranks: int, progress: Progress) -> None:
    done = len(setup.specs) - len(pending)
    specs = setup.specs.values()
    models = dict.fromkeys(s.smoothness for s in specs if s.algorithm.traits.smoothness)
    runs = counted(len(specs), "run") + (f" ({done} done)" if done else "")
    progress.say(
        f"{setup.headline}; {runs} on "
        f"{counted(ranks, 'rank')}; smoothness: {', '.join(models) or 'none needed'}"
    )
    progress.say(f"objective: {'; '.join(_objective(setup))}")
    if setup.config.validation:
        rows = counted(setup.facts["shape"][0] - int(setup.first.rows_per_client.sum()), "row")
        progress.say(f"--validation holds {rows} out of training")
    if setup.config.target and "target" not in setup.config.given:
        progress.say(f"runs stop at --target {shown(setup.config.target)}, this job's default")
    notes, warnings = (setup.data.notes, setup.data.warnings) if setup.reads_data else ([], [])
    for note in [*notes, *setup.notes]:
        progress.say(note)
    warnings = list(warnings)
    for name, spec in pending.items():
        if spec.repeat == 0:
            warnings += [*setup.objective(spec).warnings, *_on_run(name, spec, setup)]
    for warning in filter(None, dict.fromkeys(warnings)):
        progress.warn(warning)
    if setup.summarises and not setup.config.timings:
        progress.say(
            f"up to {setup.most_rounds:,} rounds on {ranks:,} ranks: timings are kept as summaries "
            "over ranks; --timings full keeps every rank's series"
        )


def _objective(setup: Setup) -> Iterator[str]:
    """What is minimised, defaults included: they decide the answer as much as what was given."""
    config = setup.config
    problem = str(config.problem)
    read = declaration(problem).options
    yield f"{problem} with the loss {config.loss}" if config.loss else problem
    if declaration(problem).targets == "signs or numbers":
        yield from _signs(json.loads(setup.facts.get("label_mapping", "{}")))
    if "intercept" in read:
        yield "an unpenalised intercept" if config.intercept else "no intercept"
    if "reg" in read:
        regs = dict.fromkeys(spec.reg for spec in setup.specs.values())
        weight = f"λ = {', '.join(f'{reg:g}' for reg in regs)}"
        if "penalty" not in read:
            yield weight
        else:
            yield f"{config.penalty} penalty with {weight}" if any(regs) else "no penalty"
    yield "clients count by their rows" if config.weights == "rows" else "clients count equally"


def _signs(mapping: dict[str, int]) -> Iterator[str]:
    """Say that two labels became ±1, which the author of a regression would not expect."""
    if len(mapping) == 2 and mapping != {"-1": -1, "1": 1}:
        yield "labels " + ", ".join(f"{label} as {sign:+}" for label, sign in mapping.items())


def _on_run(name: str, spec: RunSpec, setup: Setup) -> Iterator[str]:
    method, step = spec.algorithm, setup.steps(spec).of(spec)
    if step.over_proven > 1 + 1e-9:
        # Enough digits to show that it is above 1.
        digits = max(2, 1 - floor(log10(step.over_proven - 1)))
        yield (
            f"{name}: the printed step is {step.over_proven:.{digits}f} times what its theorem "
            "allows, so that gives it no guarantee"
        )
    if step.caveat:
        yield f"{name}: {step.caveat}"
    if spec.target and spec.observe_every > 1 and not setup.config.observe_every:
        yield (
            f"with --batch {spec.batch}, a run is observed every {spec.observe_every:,} rounds, "
            "and its target is seen only then; --observe-every changes that"
        )
    if spec.participation < 1 and (waits := method.waits_a_point(spec.parameters)):
        rounds = waits * ((log(spec.clients) + np.euler_gamma) / -log1p(-spec.participation) + 0.5)
        yield (
            f"{method.name} waits for all clients to report on each point, about {rounds:,.0f} "
            f"rounds, so --rounds {spec.rounds:,} allows about {spec.rounds / rounds:,.0f} points"
        )
    if method.own("omega") is not None:
        yield f"{method.name} keeps its own `omega`; the compressor's is net.omega"
    if setup.config.tune is not None or not method.traits.smoothness:
        return
    if spec.smoothness == "estimate":
        yield f"L is estimated from gradients at the start, so no step has a guarantee{_TUNE}"
    if method.states_no_step:
        yield f"{method.name} has no step_size, so no proven step exists for it{_TUNE}"
    for way in step.unstated:
        yield f"{way} states no omega, so no proven step exists with it{_TUNE}"
    if step.uncovered and spec.step_rule.guarantee is not Guarantee.NONE:
        options = " and ".join(
            f"{flag(option)} {spec[option]}" for option in sorted(step.uncovered)
        )
        yield f"{method.name} has no proven step with {options}{_TUNE}"
